"""Trilinear interpolation on a regular grid. torch's `grid_sample` is several times slower on a CPU."""

import numpy as np
from numpy.typing import NDArray

from wfcli.ops.cpu.jit import helper, kernel


def interpolate_trilinear(values: NDArray[np.float32], positions: np.ndarray) -> NDArray[np.float32]:
    """Return (Q, C) samples of (X, Y, Z, C) `values` at (Q, 3) fractional indices, clamped to the grid."""
    samples = np.empty((len(positions), values.shape[3]), np.float32)
    _interpolate(
        np.ascontiguousarray(values, np.float32), np.ascontiguousarray(positions, np.float32), samples
    )
    return samples


@helper
def _find_nodes(position: np.float32, size: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """Return the indices of the nodes on either side of `position`, and the weight of the upper one."""
    clamped = min(position, np.float32(size - 1)) if position > 0 else np.float32(0)  # NaN becomes 0.
    lower = int(clamped)
    return np.uint64(lower), np.uint64(min(lower + 1, size - 1)), np.float32(clamped - np.float32(lower))


@helper
def _lerp(start: float, end: float, weight: float) -> float:
    return start + weight * (end - start)


@kernel
def _interpolate(values: np.ndarray, positions: np.ndarray, samples: np.ndarray) -> None:
    for row in range(len(positions)):
        x0, x1, x_weight = _find_nodes(positions[row, 0], values.shape[0])
        y0, y1, y_weight = _find_nodes(positions[row, 1], values.shape[1])
        z0, z1, z_weight = _find_nodes(positions[row, 2], values.shape[2])
        for channel in range(values.shape[3]):
            edge00 = _lerp(values[x0, y0, z0, channel], values[x0, y0, z1, channel], z_weight)
            edge01 = _lerp(values[x0, y1, z0, channel], values[x0, y1, z1, channel], z_weight)
            edge10 = _lerp(values[x1, y0, z0, channel], values[x1, y0, z1, channel], z_weight)
            edge11 = _lerp(values[x1, y1, z0, channel], values[x1, y1, z1, channel], z_weight)
            face0 = _lerp(edge00, edge01, y_weight)
            face1 = _lerp(edge10, edge11, y_weight)
            samples[row, channel] = _lerp(face0, face1, x_weight)
