"""Looks up the indices that the other operators return."""

import torch
from torch import Tensor

from wfcli.errors import UsageError


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """Return the rows of `values` (B, N, C) at `indices` (B, ...), as (B, ..., C).

    An index outside 0 to N - 1 raises `UsageError` on the CPU, and a device-side assertion on CUDA.
    """
    if values.ndim != 3 or indices.shape[:1] != values.shape[:1]:
        shapes = f"{tuple(values.shape)} at indices {tuple(indices.shape)}"
        raise UsageError(f"cannot gather {shapes}; expected (batch, rows, channels) and (batch, ...)")
    batch_size, row_count, channel_count = values.shape
    try:
        flat_indices = indices
        if batch_size > 1:
            # Unlike adding each cloud's offset, this lookup checks the range of every index, on the device.
            row_ids = torch.arange(batch_size * row_count, device=indices.device).view(batch_size, row_count)
            flat_indices = row_ids.gather(1, indices[..., None].flatten(1).long())
        # One flat index_select copies whole rows, and its backward pass is much faster than torch.gather's.
        rows = values.reshape(batch_size * row_count, channel_count).index_select(0, flat_indices.reshape(-1))
    except (IndexError, RuntimeError):
        if indices.is_cpu and len(invalid := indices[(indices < 0) | (indices >= row_count)]):
            raise UsageError(
                f"`indices` contains {invalid[0].item()}; expected 0 to {row_count - 1}"
            ) from None
        raise
    return rows.view(*indices.shape, channel_count)
