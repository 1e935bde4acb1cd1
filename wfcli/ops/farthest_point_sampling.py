"""Farthest point sampling."""

from numbers import Integral

import torch
from torch import Tensor

from wfcli.ops.checks import check_count
from wfcli.ops.indexing import gather
from wfcli.ops.runtime.dispatch import check_clouds, convert_to_float32, run_operator
from wfcli.ops.runtime.padding import (
    PerCloudIntegers,
    convert_lengths,
    convert_per_cloud,
    fill_padding,
    repeat_into_padding,
)


def fps(
    points: Tensor,
    n: int,
    *,
    lengths: PerCloudIntegers | None = None,
    start: int | PerCloudIntegers | None = None,
) -> Tensor:
    """Return indices (B, n) into `points` (B, N, 3), each of the point farthest from all before it.

    The first is `start`, one index or one per cloud, by default 0. Ties go to the lowest index, and no index
    is repeated, even among duplicate points. Entries from `lengths` on are padding.
    """
    check_clouds(points=points)
    check_count("n", n, points.shape[1])
    counts = convert_lengths("lengths", lengths, points)
    (cloud,) = convert_to_float32(repeat_into_padding(points, counts))
    if start is None:
        return fill_padding(run_operator("fps", cloud, n), counts)
    # The kernels start at index 0. Moving `start` to the front keeps the order of ties.
    starts = _convert_start(start, points, counts)[:, None]
    positions = torch.arange(points.shape[1], device=points.device)
    order = torch.where(positions == 0, starts, positions - (positions <= starts).long())
    return fill_padding(order.gather(1, run_operator("fps", gather(cloud, order), n)), counts)


def _convert_start(start: int | PerCloudIntegers, points: Tensor, lengths: Tensor | None) -> Tensor:
    values = [int(start)] * points.shape[0] if isinstance(start, int | Integral) else start
    maximum = points.shape[1] - 1 if lengths is None else lengths - 1
    return convert_per_cloud("start", values, points, 0, maximum)
