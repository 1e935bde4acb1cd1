"""The hardware, its memory and the versions, as far as the system reports them."""

import ctypes
import math
import platform
import re
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import wfcli
from wfcli.ops.cuda import driver

PACKAGES = (
    "torch",
    "numba",
    "cuda-bindings",
    "scipy",
    "pykdtree",
    "fpsample",
    "pot",
    "pytorch3d",
    "plyfile",
    "laspy",
)


def describe_machine(device: torch.device) -> dict[str, Any]:
    versions = {"wf": wfcli.__version__, "python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    if device.type == "cuda":
        versions["CUDA"] = str(torch.version.cuda)
        with suppress(ImportError, RuntimeError):
            versions["driver"] = driver.get_driver_version()
            versions["NVRTC"] = driver.get_nvrtc_version()
    return {
        "system": platform.platform(terse=True),
        "cpu": _read_field("/proc/cpuinfo", "model name") or platform.processor() or platform.machine(),
        "threads": torch.get_num_threads(),
        "gpu": _get_gpu_name(device),
        "versions": versions,
    }


def get_free_memory(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    # If the system does not report it, assume 4 GB.
    return min(_read_bytes_field("/proc/meminfo", "MemAvailable") or 4e9, _read_container_limit())


def track_peak_memory(device: torch.device) -> Callable[[], float | None]:
    """Return a function that returns the peak bytes allocated since this call, or None if unknown."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        initial_bytes = torch.cuda.memory_allocated(device)
        return lambda: torch.cuda.max_memory_allocated(device) - initial_bytes
    try:
        # Freed memory that the allocator still holds would be reused without being counted.
        with suppress(AttributeError, TypeError):
            ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets this process's high-water mark.
    except OSError:
        return lambda: None
    initial_bytes = _read_bytes_field("/proc/self/status", "VmRSS")
    return lambda: max(0, _read_bytes_field("/proc/self/status", "VmHWM") - initial_bytes)


def _get_gpu_name(device: torch.device) -> str | None:
    if device.type != "cuda":
        return "Apple GPU" if device.type == "mps" else None
    try:
        return torch.cuda.get_device_name(device)
    except (RuntimeError, torch.cuda.DeferredCudaCallError):  # `wf bench --check` reports on broken GPUs too.
        return "unknown GPU"


def _read_container_limit() -> float:
    with suppress(OSError, ValueError):
        return int(Path("/sys/fs/cgroup/memory.max").read_text())
    return math.inf


def _read_field(path: str, name: str) -> str | None:
    with suppress(OSError):
        if match := re.search(rf"^{name}\s*:\s*(.+)$", Path(path).read_text(), re.MULTILINE):
            return match[1]
    return None


def _read_bytes_field(path: str, name: str) -> int:
    return 1024 * int((_read_field(path, name) or "0").split()[0])
