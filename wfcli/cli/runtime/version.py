"""`wf --version`: the installation details that a bug report needs."""

import platform
from importlib import metadata

import torch

from wfcli import __version__
from wfcli.benchmarks.machine import describe_machine
from wfcli.devices import choose_device
from wfcli.formatting import format_count
from wfcli.ops import cache


def format_version_lines() -> list[str]:
    device = choose_device()
    machine = describe_machine(device)
    name = machine["gpu"] or f"{machine['cpu']}, {format_count(machine['threads'], 'thread')}"
    rows = {
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "torch": torch.__version__,
        "numba": _get_package_version("numba"),
        "CUDA": torch.version.cuda or "not in this build of torch",
        "cuda-bindings": _get_package_version("cuda-bindings"),
        "NVRTC": _get_nvrtc_version(),
        "device": f"{device} ({name})",
        "kernel cache": cache.get_cache_directory(),
    }
    return [f"wf {__version__}", *(f"{title + ':':<15}{value}" for title, value in rows.items())]


def _get_package_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _get_nvrtc_version() -> str:
    """Return the version that compiles the kernels, which need not come from a Python package."""
    try:
        from cuda.bindings import nvrtc

        return ".".join(map(str, nvrtc.nvrtcVersion()[1:]))
    except (ImportError, RuntimeError):
        return "not found"
