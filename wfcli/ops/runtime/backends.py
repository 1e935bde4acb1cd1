"""Selects the back end, CPU or CUDA, that runs a kernel for a tensor's device."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

# The CUDA devices whose kernels failed verification. Their tensors use the CPU kernels.
cpu_fallback_devices: set[torch.device] = set()


def run_kernel(name: str, *arguments: Any) -> Any:
    """Call the back end's function `name`, and return its tensors on the device of the first argument."""
    device = arguments[0].device
    values = [value.contiguous() if isinstance(value, Tensor) else value for value in arguments]
    if uses_cuda_kernels(device):
        return getattr(_import_backend("cuda"), name)(*values)
    values = [value.cpu().numpy() if isinstance(value, Tensor) else value for value in values]
    results = getattr(_import_backend("cpu"), name)(*values)
    if isinstance(results, tuple):
        return tuple(torch.from_numpy(result).to(device) for result in results)
    return torch.from_numpy(results).to(device)


def uses_cuda_kernels(device: torch.device) -> bool:
    """Every other device, such as MPS or ROCm, uses the CPU kernels."""
    return device.type == "cuda" and torch.version.hip is None and device not in cpu_fallback_devices


@cache
def _import_backend(name: str) -> ModuleType:
    return import_module(f"wfcli.ops.{name}.backend")
