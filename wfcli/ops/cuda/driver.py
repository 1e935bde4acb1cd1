"""The calls into NVRTC and the CUDA driver, through cuda-bindings. This module does not use torch.

Every function raises ImportError without cuda-bindings, and RuntimeError if a library is missing or fails.
"""

import ctypes
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

# Each kernel argument occupies a slot of this size in `packed_arguments`.
ARGUMENT_BYTES = 8


@dataclass(frozen=True)
class Kernel:
    context: Any
    function: Any

    def launch(
        self, block_count: int, thread_count: int, stream_handle: int, packed_arguments: bytes
    ) -> None:
        """Enqueue the kernel on a one-dimensional grid. The driver copies the arguments before it returns."""
        driver = _import_driver()
        buffer = ctypes.create_string_buffer(packed_arguments)
        start = ctypes.addressof(buffer)
        addresses = range(start, start + len(packed_arguments), ARGUMENT_BYTES)
        pointers = (ctypes.c_void_p * len(addresses))(*addresses)
        dimensions = (block_count, 1, 1, thread_count, 1, 1)
        # The calling thread may have no current context, or that of another device.
        _call(driver.cuCtxPushCurrent, self.context)
        try:
            _call(
                driver.cuLaunchKernel,
                self.function,
                *dimensions,
                0,
                stream_handle,
                ctypes.addressof(pointers),
                0,
            )
        finally:
            driver.cuCtxPopCurrent()


def load_kernel(code: bytes, name: str, device_index: int) -> Kernel:
    """Load the kernel `name` from cubin or PTX `code` into the device's primary context, which torch uses."""
    driver = _import_driver()
    context = _retain_primary_context(device_index)
    _call(driver.cuCtxPushCurrent, context)
    try:
        module = _call(driver.cuModuleLoadData, code)
        return Kernel(context, _call(driver.cuModuleGetFunction, module, name.encode()))
    finally:
        driver.cuCtxPopCurrent()


def compile_program(source: str, name: str, architecture: str, options: tuple[str, ...]) -> bytes:
    """Return a cubin if `architecture` is like "sm_90", or NUL-terminated PTX if it is like "compute_90"."""
    nvrtc = _import_nvrtc()
    flags = [flag.encode() for flag in (f"--gpu-architecture={architecture}", *options)]
    program = _call(nvrtc.nvrtcCreateProgram, source.encode(), name.encode(), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status != 0:
            log = _read_output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise RuntimeError(f"{status.name}: {log[:-1].decode(errors='replace')}")
        if architecture.startswith("sm_"):
            return _read_output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return _read_output(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def select_architecture(capability: tuple[int, int]) -> str:
    """Return the `architecture` of `compile_program` for a device of this compute capability."""
    requested = 10 * capability[0] + capability[1]
    supported = _call(_import_nvrtc().nvrtcGetSupportedArchs)
    if requested in supported:
        return f"sm_{requested}"
    if requested < min(supported):
        raise RuntimeError(
            f"NVRTC {get_nvrtc_version()} needs compute capability {min(supported) / 10}, and this GPU has "
            f"{requested / 10}; install a torch built for an older CUDA"
        )
    # The device is newer than NVRTC, so its driver compiles the PTX.
    return f"compute_{max(older for older in supported if older < requested)}"


def get_nvrtc_version() -> str:
    _, major, minor = _import_nvrtc().nvrtcVersion()
    return f"{major}.{minor}"


def get_driver_version() -> str:
    """Return the newest CUDA version that the driver supports."""
    version = _call(_import_driver().cuDriverGetVersion)
    return f"{version // 1000}.{version % 1000 // 10}"


@cache
def _retain_primary_context(device_index: int) -> Any:
    driver = _import_driver()
    _call(driver.cuInit, 0)
    return _call(driver.cuDevicePrimaryCtxRetain, _call(driver.cuDeviceGet, device_index))


def _read_output(program: Any, get_size: Any, get_content: Any) -> bytes:
    buffer = bytearray(_call(get_size, program))
    _call(get_content, program, buffer)
    return bytes(buffer)


def _call(function: Any, *arguments: Any) -> Any:
    """Return the output of a cuda-bindings function, if it has one. An error status raises RuntimeError."""
    status, *outputs = function(*arguments)
    if status != 0:
        raise RuntimeError(f"{function.__name__} returned {status.name}")
    return outputs[0] if outputs else None


@cache
def _import_driver() -> ModuleType:
    from cuda.bindings import driver

    return driver


def _import_nvrtc() -> ModuleType:
    from cuda.bindings import nvrtc

    return nvrtc
