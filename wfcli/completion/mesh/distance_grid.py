"""A signed distance function on a dense grid, and its construction from a model's logits.

Lengths are in frame units, in which an object's diagonal is about 1.25.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from wfcli.completion.interpolation import interpolate_trilinear
from wfcli.completion.mesh.kernels.grids import sweep_distances

CELL_SIZE = 0.01
MAX_NODE_COUNT = 4_000_000
MARGIN = 0.05
MAX_DISTANCE = 0.08
# Points of the scan with a larger coordinate are outliers, which the grid does not contain.
MAX_COORDINATE = 3.0
# Removing the model's dilation leaves a sheet or a wire at least this half thickness.
MIN_HALF_THICKNESS = 0.007


@dataclass(frozen=True)
class DistanceGrid:
    """Values at `corner + cell * index`, negative inside."""

    values: np.ndarray  # (X, Y, Z) float32
    corner: np.ndarray  # (3,)
    cell: float

    @property
    def far_corner(self) -> np.ndarray:
        return self.corner + self.cell * (np.array(self.values.shape) - 1)

    def interpolate(self, positions: np.ndarray) -> np.ndarray:
        """Return the (Q,) values at (Q, 3) `positions`, which are clamped to the grid."""
        return self.interpolate_indices((positions - self.corner) / self.cell)

    def interpolate_indices(self, indices: np.ndarray) -> np.ndarray:
        return interpolate_trilinear(self.values[..., None], indices)[:, 0]

    def compute_gradients(self, positions: np.ndarray, step: float) -> np.ndarray:
        """Return (Q, 3) central differences over twice `step`."""
        indices = ((positions - self.corner) / self.cell).astype(np.float32)
        offsets = np.eye(3, dtype=np.float32) * np.float32(step / self.cell)
        columns = [
            self.interpolate_indices(indices + row) - self.interpolate_indices(indices - row)
            for row in offsets
        ]
        return np.column_stack(columns) / np.float32(2 * step)


def get_node_indices(shape: tuple[int, ...]) -> np.ndarray:
    """Return the (X * Y * Z, 3) float32 indices of a grid's nodes, in row-major order."""
    return np.moveaxis(np.indices(shape, np.float32), 0, -1).copy().reshape(-1, 3)


def upsample_cubic(values: np.ndarray) -> np.ndarray:
    """Insert a node between each two along every axis, by Catmull-Rom interpolation."""
    for _ in range(3):
        padded = np.concatenate([values[:1], values, values[-1:]])
        result = np.empty((2 * len(values) - 1, *values.shape[1:]), np.float32)
        result[::2] = values
        result[1::2] = (9 * (values[:-1] + values[1:]) - padded[:-3] - padded[3:]) / 16
        values = np.moveaxis(result, 0, -1)
    return np.ascontiguousarray(values)


def _convert_to_distances(levels: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the signed distance, in cells, to the zero level of `levels`."""
    is_inside = levels < 0
    is_interface = np.zeros(levels.shape, bool)
    squared_slopes = np.zeros_like(levels)
    for axis in range(3):
        lower = (*axis * [slice(None)], slice(-1))
        upper = (*axis * [slice(None)], slice(1, None))
        is_crossed = is_inside[lower] != is_inside[upper]
        is_interface[lower] |= is_crossed
        is_interface[upper] |= is_crossed
        # A central difference vanishes inside a thin part, so a crossed edge's own slope is a lower bound.
        slopes = np.abs(np.gradient(levels, axis=axis))
        crossed_slopes = np.abs(np.diff(levels, axis=axis)) * is_crossed
        np.maximum(slopes[lower], crossed_slopes, out=slopes[lower])
        np.maximum(slopes[upper], crossed_slopes, out=slopes[upper])
        squared_slopes += slopes**2
    distances = np.full(levels.shape, max_distance, np.float32)
    distances[is_interface] = np.abs(levels[is_interface]) / np.sqrt(squared_slopes[is_interface])
    sweep_distances(distances, is_interface)
    return np.where(is_inside, -distances, distances)


def build_predicted_distances(
    logits: DistanceGrid, axes: np.ndarray, growth: float, scan: np.ndarray
) -> DistanceGrid:
    """Return the distance to the predicted surface, on a grid that also contains the (N, 3) `scan`.

    `logits` is positive inside the solid dilated by `growth`. Its coordinates are `position @ axes`.
    """
    solid = (logits.corner + logits.cell * np.argwhere(logits.values > 0)) @ axes.T
    contents = np.vstack([solid, scan[np.abs(scan).max(axis=1) < MAX_COORDINATE]])
    corner = contents.min(axis=0) - MARGIN
    size = contents.max(axis=0) + MARGIN - corner
    cell = max(CELL_SIZE, float(np.cbrt(size.prod() / MAX_NODE_COUNT)))
    shape = tuple(2 * np.ceil(size / (2 * cell)).astype(int) + 1)  # Odd, so that it can be halved.

    smooth_logits = DistanceGrid(upsample_cubic(logits.values), logits.corner, logits.cell / 2)
    linear = (axes * cell / smooth_logits.cell).astype(np.float32)
    offset = ((corner @ axes - logits.corner) / smooth_logits.cell).astype(np.float32)
    levels = -smooth_logits.interpolate_indices(get_node_indices(shape) @ linear + offset).reshape(shape)
    distances = np.float32(cell) * _convert_to_distances(levels, MAX_DISTANCE / cell)

    max_depths = -ndimage.minimum_filter(distances, 2 * round(growth / cell) + 3)
    erosion = np.where(max_depths > 0, max_depths - MIN_HALF_THICKNESS, growth).clip(0, growth)
    return DistanceGrid(distances + ndimage.uniform_filter(erosion.astype(np.float32), 3), corner, cell)
