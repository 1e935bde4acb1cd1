"""Selects and verifies the torch device, and configures precision, seeds and memory allocation for it."""

import ctypes
import logging
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch

from wfcli.errors import UsageError, WfError
from wfcli.formatting import format_count
from wfcli.ops import cache as disk_cache
from wfcli.ops.runtime import backends

log = logging.getLogger(__name__)

# Parameters of mallopt, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
# Failures that depend on what else is using the GPU. They are never cached.
_TRANSIENT_FAILURE = re.compile(r"out.of.memory|ALLOC_FAILED|UNAVAILABLE|busy", re.IGNORECASE)


def choose_device(name: str | torch.device = "auto", needs_float64: bool = True) -> torch.device:
    """Return the device `name`. A GPU that fails verification is an error, except that "auto" falls back.

    MPS has no float64, so it is accepted only without `needs_float64`. "auto" never selects it.
    """
    name = str(name).lower()
    if name == "auto":
        return _choose_automatically()
    device = parse_device(name)
    if device.type == "mps" and needs_float64:
        raise UsageError(f"`device='{name}'` has no float64, which this task needs; use `device='cpu'`")
    if device.type != "cpu" and (
        cause := find_torch_failure(device) or _find_cached_kernel_failure(device, True)
    ):
        raise WfError(f"`device='{name}'` is unusable: {cause}; use `device='cpu'`")
    return device


def parse_device(name: str) -> torch.device:
    """Return the device `name` without verifying it. It must exist. "auto" is CUDA if torch finds it."""
    name = name.lower()
    if name == "auto":
        return torch.device("cuda" if _count_devices("cuda") else "cpu")
    if not re.fullmatch(r"cpu|mps(:0)?|cuda(:(0|[1-9]\d?))?", name):
        raise UsageError(f"`device='{name}'` is unknown; choose auto, cpu, cuda, cuda:N or mps")
    device = torch.device(name)
    if device.type != "cpu":
        device_count = _count_devices(device.type)
        if (device.index or 0) >= device_count:
            noun = f"{device.type.upper()} device"
            available = format_count(device_count, noun) if device_count else f"no {noun}"
            raise UsageError(f"`device='{name}'` is unavailable: torch finds {available}; use `device='cpu'`")
    return device


@cache
def _choose_automatically() -> torch.device:
    device = parse_device("auto")
    if device.type == "cpu":
        return device
    torch_failure = find_torch_failure(device)
    kernel_failure = None if torch_failure else _find_cached_kernel_failure(device, False)
    # A kernel's fault, such as an illegal address, makes the GPU unusable for the rest of the process.
    if torch_failure or (kernel_failure and find_torch_failure(device)):
        log.warning("running on the CPU, because the GPU failed: %s", torch_failure or kernel_failure)
        return torch.device("cpu")
    if kernel_failure:
        log.warning("running the network on the GPU and the point operators on the CPU: %s", kernel_failure)
        backends.cpu_fallback_devices.add(_add_index(device))
    return device


def find_torch_failure(device: torch.device) -> str | None:
    """Return why torch cannot compute on `device`, or None if it can."""
    try:
        # torch warns at length about an unsupported GPU before it fails on it.
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones(8, 8, device=device)
            return None if (ones @ ones).sum().item() == 512 else "a matrix product is wrong"
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return _get_first_line(error)


def find_kernel_failure(device: torch.device) -> str | None:
    """Verify every CUDA kernel on `device`, cache the verdict, and return the first failure or None."""
    from wfcli.ops.verification import KERNEL_CHECKS, verify_kernel

    backends.cpu_fallback_devices.discard(_add_index(device))
    cause = None
    try:
        for name in KERNEL_CHECKS:
            verify_kernel(name, device)
    except (WfError, RuntimeError) as error:
        if isinstance(error, UsageError):
            raise
        cause = _get_first_line(error)
    if not (cause and _TRANSIENT_FAILURE.search(cause)):
        disk_cache.write_entry(_get_verdict_path(_add_index(device)), (cause or "").encode())
    return cause


def _find_cached_kernel_failure(device: torch.device, retry_failure: bool) -> str | None:
    if device.type != "cuda" or torch.version.hip:
        return None
    verdict = disk_cache.read_entry(_get_verdict_path(_add_index(device)))
    if verdict is None or (verdict and retry_failure):
        return find_kernel_failure(device)
    return verdict.decode() or None


@cache
def _get_verdict_path(device: torch.device) -> Path:
    """The path depends on the GPU's model, the driver, the libraries and the kernels' sources."""
    from wfcli.ops.cuda import driver, jit

    try:
        versions = [driver.get_driver_version(), driver.get_nvrtc_version()]
    except (ImportError, RuntimeError) as error:
        versions = [str(error)]
    sources = [path.read_bytes() for path in sorted(jit.SOURCE_DIRECTORY.glob("*.*"))]
    model = torch.cuda.get_device_name(device)
    return disk_cache.get_entry_path("verdict", model, versions, torch.__version__, sources)


def _count_devices(device_type: str) -> int:
    if device_type == "mps":
        return int(torch.backends.mps.is_available())
    # With a driver that is too old, torch warns and reports CUDA as unavailable.
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        device_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if caught_warnings and not device_count:
        log.warning("torch cannot use CUDA: %s", _get_first_line(caught_warnings[0].message))
    return device_count


def _add_index(device: torch.device) -> torch.device:
    return device if device.index is not None else torch.device(device.type, torch.cuda.current_device())


def _get_first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def use_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that uses bfloat16 if the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        has_bfloat16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16)


@contextmanager
def fork_seeded_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators for the CPU and for `device`, and restore their states afterwards."""
    is_gpu = device.type in ("cuda", "mps")
    with torch.random.fork_rng([device] if is_gpu else [], device_type=device.type if is_gpu else "cuda"):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif device.type == "mps":
            torch.mps.manual_seed(seed)
        yield


def tune_process(training: bool = False) -> None:
    """Speed up tensor work on the CPU. This changes the whole process, so only the command line calls it."""
    # Saturated units give denormal gradients, on which arithmetic is many times slower.
    # Only in training: with denormals flushed, scipy's k-d tree crashes on many equal coordinates.
    torch.set_flush_denormal(training)
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # By default glibc unmaps each large tensor's pages, and the next tensor faults them in again.
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
        # Outside training, arrays of 32 MiB or more are still unmapped: fragmentation would add a gigabyte.
        libc.mallopt(M_MMAP_THRESHOLD, 1 << 30 if training else 1 << 25)
