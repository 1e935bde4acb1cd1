"""A stand-in GPU for machines without one.

Tensors hold real values in CPU memory, but report the stand-in device and obey its rules: an operation on
tensors of both devices raises, as does `numpy()` on the device, and float64 on MPS. Each call that would make
the host wait for a real GPU is recorded. Autograd's own backward functions are not checked.
"""

import sys
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import wfcli
from wfcli import devices
from wfcli.ops.runtime import backends

CPU = torch.device("cpu")
IMPORT_BACKEND = backends._import_backend
PACKAGE_DIRECTORY = str(Path(wfcli.__file__).parent)
# They return values to the host, have a result whose shape depends on values, or check a status on the host.
SYNCHRONISING_FUNCTIONS = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "equal", "allclose"),
    *("nonzero", "argwhere", "unique", "unique_consecutive", "masked_select", "bincount"),
    *("linalg_eigh", "linalg_eigvalsh", "linalg_svd", "linalg_solve", "linalg_inv", "linalg_cholesky"),
}
INDEXING_FUNCTIONS = {"__getitem__", "__setitem__"}
# They only compare or assign metadata, so their tensors may be on different devices.
METADATA_FUNCTIONS = {"__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "reshape_as"}


def iterate_tensors(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iterate_tensors(item)


def is_on_device(tensor):
    """The mark is on the storage, so views and in-place results share it."""
    return hasattr(tensor.untyped_storage(), "is_on_stand_in_device")


class StandInDevice(TorchFunctionMode):
    def __init__(self, device_type):
        super().__init__()
        self.device = torch.device(device_type, 0)
        self.waits = Counter()  # by (function name, source location)
        self.has_queued_work = False
        self.generators = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu", "is_cuda", "is_mps"):
            device = self.device if is_on_device(args[0]) else CPU
            attribute = function.__self__.__name__
            return device if attribute == "device" else attribute == f"is_{device.type}"
        # Gradient clipping groups tensors in C++, which sees the CPU, and then moves them to that device.
        if name == "to" and sys._getframe(1).f_code.co_filename.endswith("clip_grad.py"):
            return args[0]
        if name in ("to", "cpu", "type_as"):
            return self.transfer(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0].clone()
        if name == "_parse_to" or (name == "device" and not isinstance(args[0], Tensor)):
            return function(*args, **kwargs)

        tensors = list(iterate_tensors([*args, *kwargs.values()]))
        device_tensors = [tensor for tensor in tensors if is_on_device(tensor)]
        is_output_on_device = bool(device_tensors)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            is_output_on_device = torch.device(kwargs["device"]).type != "cpu"
            kwargs["device"] = CPU
        elif device_tensors:
            self.check_operands(name, args, tensors)
            if name == "copy_":
                is_output_on_device = is_on_device(args[0])
        if kwargs.get("generator") is not None and is_output_on_device != (
            kwargs["generator"] in self.generators
        ):
            raise RuntimeError(f"{name}: the generator is not on the device of the output")
        if is_output_on_device and self.is_synchronising(name, args, kwargs):
            self.record_wait(name)

        result = function(*args, **kwargs)
        if name in ("as_tensor", "asarray") and is_output_on_device != bool(device_tensors):
            result = result.clone()
        if is_output_on_device:
            # A view launches no kernel. In-place operations are missed, but never stand alone.
            self.has_queued_work |= not all(map(is_on_device, iterate_tensors(result)))
            self.mark_on_device(result, name)
        return result

    def check_operands(self, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert a {self.device} tensor to numpy")
        if name in METADATA_FUNCTIONS or name == "copy_":
            return
        if name in INDEXING_FUNCTIONS and is_on_device(args[0]):
            tensors = list(iterate_tensors(args[2:]))  # Indices may be on the CPU.
        if any(tensor.ndim and not is_on_device(tensor) for tensor in tensors):
            raise RuntimeError(f"{name}: expected all tensors on one device, but found {self.device} and cpu")

    def is_synchronising(self, name, args, kwargs):
        if name in INDEXING_FUNCTIONS:
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            is_masked_fill = name == "__setitem__" and not isinstance(args[2], Tensor)
            return any(
                isinstance(index, list)
                or (isinstance(index, Tensor) and not is_on_device(index))
                or (isinstance(index, Tensor) and index.dtype == torch.bool and not is_masked_fill)
                for index in indices
            )
        if name == "repeat_interleave":
            return len(list(iterate_tensors(args))) > 1 and "output_size" not in kwargs
        # These copy from pageable host memory, which first waits for the stream.
        is_upload = name in ("tensor", "as_tensor") and not isinstance(args[0], Tensor)
        return is_upload or name == "new_tensor" or name in SYNCHRONISING_FUNCTIONS

    def transfer(self, name, tensor, *args, **kwargs):
        was_on_device = is_on_device(tensor)
        to_device = was_on_device and name != "cpu"
        dtype = tensor.dtype
        for value in [*args, kwargs.get("device"), kwargs.get("dtype")]:
            if isinstance(value, Tensor):
                to_device = is_on_device(value)
                dtype = value.dtype
            elif isinstance(value, torch.device | str):
                to_device = torch.device(value).type != "cpu"
            elif isinstance(value, torch.dtype):
                dtype = value
        if to_device != was_on_device and not kwargs.get("non_blocking"):
            self.record_wait("upload" if to_device else "download")
        result = tensor.to(dtype, copy=kwargs.get("copy", False) or to_device != was_on_device)
        if to_device:
            self.mark_on_device(result, name)
        return result

    def mark_on_device(self, result, name):
        for tensor in iterate_tensors(result):
            if self.device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError(f"{name}: MPS does not support float64")
            tensor.untyped_storage().is_on_stand_in_device = True

    def record_wait(self, name):
        """Synchronising with an idle device is not a wait."""
        if not self.has_queued_work:
            return
        self.has_queued_work = False
        frame = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
            frame = frame.f_back
        location = f"{Path(frame.f_code.co_filename).name}:{frame.f_code.co_name}" if frame else "test"
        self.waits[name, location] += 1

    def run_kernel(self, name, *arguments):
        """Run the CPU kernel in place of a CUDA one, which needs no copy and no wait."""
        self.check_operands(name, arguments, list(iterate_tensors(arguments)))
        arrays = [
            value.to(CPU, non_blocking=True).numpy() if isinstance(value, Tensor) else value
            for value in arguments
        ]
        self.has_queued_work = True
        results = getattr(IMPORT_BACKEND("cpu"), name)(*arrays)
        if isinstance(results, tuple):
            return tuple(torch.from_numpy(result).to(self.device, non_blocking=True) for result in results)
        return torch.from_numpy(results).to(self.device, non_blocking=True)


@contextmanager
def use_stand_in_device(device_type, cache_directory):
    """Within the block, torch finds one GPU of `device_type`. Yield its `StandInDevice`."""
    stand_in = StandInDevice(device_type)
    real_generator = torch.Generator
    run_thread = threading.Thread.run

    class Generator(real_generator):
        def __new__(cls, device="cpu"):
            generator = real_generator()
            if torch.device(device).type != "cpu":
                stand_in.generators.append(generator)
            return generator

    class CudaBackend:
        def __getattr__(self, name):
            return lambda *arguments: stand_in.run_kernel(name, *arguments)

    def run_thread_in_mode(thread):
        with stand_in:
            run_thread(thread)

    replacements = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "device": lambda device: nullcontext(),
        "get_device_name": lambda device=None: "Stand-in GPU",
        "get_device_capability": lambda device=None: (7, 5),
        "get_device_properties": lambda device=None: SimpleNamespace(total_memory=8e9, major=7, minor=5),
        "manual_seed": lambda seed: None,
        "manual_seed_all": lambda seed: None,
        "get_rng_state": lambda device=None: None,
        "set_rng_state": lambda state, device=None: None,
        "mem_get_info": lambda device=None: (8e9, 8e9),
        "memory_allocated": lambda device=None: 0,
        "max_memory_allocated": lambda device=None: 0,
        "reset_peak_memory_stats": lambda device=None: None,
        "is_bf16_supported": lambda **options: True,
        "is_current_stream_capturing": lambda: False,
        "_lazy_init": lambda: None,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, replacement in replacements.items():
            patch.setattr(getattr(torch, device_type), name, replacement, raising=False)
        if device_type == "mps":
            patch.setattr(torch.backends.mps, "is_available", lambda: True)
            patch.setattr(torch.cuda, "is_available", lambda: False)
        patch.setattr(torch.accelerator, "current_accelerator", lambda **options: None)
        patch.setattr(torch.accelerator, "synchronize", lambda device: stand_in.record_wait("synchronize"))
        patch.setattr(torch, "Generator", Generator)
        patch.setattr(threading.Thread, "run", run_thread_in_mode)
        patch.setattr(
            backends,
            "_import_backend",
            lambda name: CudaBackend() if name == "cuda" else IMPORT_BACKEND(name),
        )
        patch.setattr(backends, "cpu_fallback_devices", set())
        patch.setattr(devices, "_get_verdict_path", lambda device: cache_directory / "verdict")
        patch.setattr(devices, "_choose_automatically", devices._choose_automatically.__wrapped__)
        with stand_in:
            yield stand_in
