"""Minimum density sampling, from MSN (Liu et al., 2020)."""

import numpy as np
import torch
from torch import Tensor

from wfcli.ops import cpu
from wfcli.ops.checks import check_count
from wfcli.ops.runtime.dispatch import check_clouds, get_result_dtype
from wfcli.ops.runtime.padding import PerCloudIntegers, convert_lengths


def mds(points: Tensor, n: int, *, lengths: PerCloudIntegers | None = None) -> Tensor:
    """Return distinct indices (B, n) into `points` (B, N, 3), each of the least dense point so far.

    The first is 0. A sample adds exp(-d^2 / 5 L^2) to the density, where L is 0.6 times the median spacing of
    `n` farthest points. The candidates are the first 8 `n` farthest points. Entries from `lengths` on are
    padding. Every device uses the CPU kernel.
    """
    check_clouds(points=points)
    check_count("n", n, points.shape[1])
    clouds = points.detach().cpu().to(get_result_dtype(points))
    counts = convert_lengths("lengths", lengths, clouds)
    indices = np.zeros((len(clouds), n), np.int64)
    for item, cloud in enumerate(clouds.numpy()):
        length = len(cloud) if counts is None else int(counts[item])
        indices[item, :length] = cpu.mds(cloud[:length], min(n, length))
    return torch.from_numpy(indices).to(points.device)
