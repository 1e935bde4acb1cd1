"""Batches of clouds of unequal length, padded to a common size. Kernels need no knowledge of the padding.

Ties go to the lowest index, so a duplicate in the padding is never preferred to its original.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from wfcli.errors import UsageError
from wfcli.ops.indexing import gather

type PerCloudIntegers = Tensor | Sequence[int]


def convert_per_cloud(
    name: str, values: PerCloudIntegers, cloud: Tensor, minimum: int, maximum: int | Tensor
) -> Tensor:
    """Return `values` as an int64 tensor (B,) on the device of `cloud`.

    Values outside `minimum` to `maximum` are an error on the CPU. On a GPU or under `torch.compile` they are
    clamped, because reading them would synchronise with the device or break the graph.
    """
    tensor = torch.as_tensor(values)
    if tensor.shape != cloud.shape[:1] or tensor.is_floating_point() or tensor.dtype == torch.bool:
        raise UsageError(
            f"`{name}` is {tensor.dtype} with shape {tuple(tensor.shape)}; "
            f"expected integers with shape ({cloud.shape[0]},)"
        )
    tensor = tensor.long()
    maxima = torch.as_tensor(maximum)
    if tensor.is_cpu and maxima.is_cpu and not torch.compiler.is_compiling():
        for item, (value, limit) in enumerate(
            zip(tensor.tolist(), maxima.expand_as(tensor).tolist(), strict=True)
        ):
            if not minimum <= value <= limit:
                raise UsageError(f"`{name}[{item}]` is {value}; expected {minimum} to {limit}")
    tensor = tensor.to(cloud.device, non_blocking=cloud.is_cuda)
    return tensor.clamp(min=minimum).clamp(max=maximum)


def convert_lengths(name: str, lengths: PerCloudIntegers | None, cloud: Tensor) -> Tensor | None:
    return None if lengths is None else convert_per_cloud(name, lengths, cloud, 1, cloud.shape[1])


def repeat_into_padding(cloud: Tensor, lengths: Tensor | None) -> Tensor:
    """Return `cloud` (B, N, C) with its valid rows repeated cyclically over the padding."""
    if lengths is None:
        return cloud
    return gather(cloud, torch.arange(cloud.shape[1], device=cloud.device) % lengths[:, None])


def fill_padding(values: Tensor, lengths: Tensor | None, fill_value: float = 0, dim: int = 1) -> Tensor:
    """Return `values` (B, ...) with `fill_value` from index `lengths` on, along `dim`."""
    if lengths is None:
        return values
    is_padding = torch.arange(values.shape[dim], device=values.device) >= lengths[:, None]
    shape = [size if axis in (0, dim) else 1 for axis, size in enumerate(values.shape)]
    return values.masked_fill(is_padding.view(shape), fill_value)


def compute_masked_mean(values: Tensor, lengths: Tensor | None) -> Tensor:
    """Return the mean (B,) of the first `lengths` entries of `values` (B, N)."""
    return values.mean(1) if lengths is None else fill_padding(values, lengths).sum(1) / lengths
