"""The earth mover's distance."""

import torch
from torch import Tensor

from wfcli.errors import UsageError
from wfcli.formatting import format_count
from wfcli.ops.checks import MAX_EMD_POINTS
from wfcli.ops.indexing import gather
from wfcli.ops.runtime.dispatch import check_clouds, convert_to_float32, get_result_dtype, run_operator
from wfcli.ops.runtime.padding import (
    PerCloudIntegers,
    compute_masked_mean,
    convert_lengths,
    repeat_into_padding,
)

# Any larger tolerance has the same effect, and could overflow the kernels' float32.
MAX_TOLERANCE = 1e30


def emd(a: Tensor, b: Tensor, tolerance: float = 0.005, *, lengths: PerCloudIntegers | None = None) -> Tensor:
    """Return the mean distance (B,), not squared, when `a` and `b` (B, N, 3) are matched one to one.

    It is never below the exact value, and above it by at most the fraction `tolerance`.
    `lengths` applies to both clouds.
    """
    matching = emd_matching(a, b, tolerance, lengths=lengths)
    counts = convert_lengths("lengths", lengths, a)
    dtype = get_result_dtype(a, b)
    offsets = repeat_into_padding(a.to(dtype), counts) - gather(b.to(dtype), matching)
    # Unlike the square root of a sum, the norm has a gradient, zero, where two points coincide.
    return compute_masked_mean(torch.linalg.vector_norm(offsets, dim=2), counts)


def emd_matching(
    a: Tensor, b: Tensor, tolerance: float = 0.005, *, lengths: PerCloudIntegers | None = None
) -> Tensor:
    """Return the permutation (B, N) that `emd` measures: `a[:, i]` is matched to `b[:, matching[:, i]]`."""
    check_clouds(a=a, b=b)
    point_count = a.shape[1]
    if point_count != b.shape[1]:
        sizes = f"{format_count(point_count, 'point')} to {b.shape[1]}"
        raise UsageError(f"EMD matches one to one, not {sizes}; downsample one cloud with fps")
    if point_count > MAX_EMD_POINTS:
        raise UsageError(
            f"EMD matches at most {MAX_EMD_POINTS:,} points, not {point_count:,}; downsample both with fps"
        )
    if not 0 < tolerance < torch.inf:
        raise UsageError(f"tolerance = {tolerance}: choose a fraction above 0, such as 0.005")
    counts = convert_lengths("lengths", lengths, a)
    clouds = [repeat_into_padding(cloud.detach(), counts) for cloud in (a, b)]
    scaled = _scale_to_unit_cube(torch.cat(clouds, dim=1))
    if counts is None:
        counts = a.new_full(a.shape[:1], point_count, dtype=torch.int64)
    return run_operator(
        "emd", *convert_to_float32(*scaled.chunk(2, dim=1)), counts, min(float(tolerance), MAX_TOLERANCE)
    )


def _scale_to_unit_cube(points: Tensor) -> Tensor:
    """The auction terminates only if every cost is finite, and its prices need magnitudes near 1."""
    points = points.to(get_result_dtype(points)).nan_to_num(0, 0, 0)
    max_magnitude = points.abs().amax(dim=(1, 2), keepdim=True).clamp_min(torch.finfo(points.dtype).tiny)
    # Dividing by a power of two is exact. The largest such divisor overflows, hence two divisions.
    return points / 2 / (max_magnitude.log2().ceil() - 1).exp2()
