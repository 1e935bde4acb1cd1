"""Height fields: terrain by the simple morphological filter (Pingel et al., 2013), and smooth surfaces.

Points are in upright coordinates, where z is up.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from wfcli.completion.scene.graph import BoolArray
from wfcli.geometry.evidence import Array
from wfcli.geometry.kernels.distances import interpolate_grid
from wfcli.io.records import compute_bounds

# Lengths are in voxel sizes.
CELL_SIZE = 4.0
MAX_STEP = 1.0  # of the terrain, at once
MAX_PIT_DEPTH = 2.5
MAX_SLOPE = 0.15
WINDOW_RADII = (1, 2, 4, 8, 16, 32)  # in cells
MAX_GRID_SIZE = 1500
SURFACE_GRID_SIZE = 32


@dataclass(frozen=True)
class HeightField:
    corner: Array  # (2,): the position of heights[0, 0]
    cell_size: float
    heights: Array

    def compute_clearance(self, points: Array) -> Array:
        """Return the height of (N, 3) `points` above the field, which is constant beyond its border."""
        rows, columns = ((points[:, axis] - self.corner[axis]) / self.cell_size for axis in range(2))
        return points[:, 2] - interpolate_grid(self.heights, rows, columns)


def fit_terrain(points: Array, voxel_size: float) -> HeightField:
    """Return the lower envelope of `points`, without what stands on it."""
    lower, upper = (bound[:2] for bound in compute_bounds(points))
    cell_size = max(CELL_SIZE * voxel_size, float((upper - lower).max()) / MAX_GRID_SIZE)
    rows, columns = (((points[:, axis] - lower[axis]) / cell_size).astype(np.intp) for axis in range(2))
    minima = np.full((rows.max() + 1, columns.max() + 1), np.inf)
    cell_indices = rows * minima.shape[1] + columns
    np.minimum.at(minima.reshape(-1), cell_indices, points[:, 2])

    # Reflections in wet roads and windows lie under the ground.
    is_ground = np.isfinite(minima)
    is_ground &= (
        minima >= ndimage.median_filter(_fill_nearest(minima, is_ground), 5) - MAX_PIT_DEPTH * voxel_size
    )
    surface = _fill_nearest(minima, is_ground)
    for radius in WINDOW_RADII:
        opened = ndimage.grey_opening(surface, 2 * radius + 1, mode="nearest")
        is_ground &= surface - opened < MAX_STEP * voxel_size + MAX_SLOPE * (radius - 1) * cell_size
    envelope = HeightField(lower + cell_size / 2, cell_size, _fill_nearest(minima, is_ground))

    # The lowest point of a cell lies under the mean of the noise, and at the foot of a slope.
    clearance = envelope.compute_clearance(points)
    is_near = (np.abs(clearance) < MAX_STEP * voxel_size) & is_ground.reshape(-1)[cell_indices]
    counts = np.bincount(cell_indices[is_near], minlength=minima.size).reshape(minima.shape)
    sums = np.bincount(cell_indices[is_near], clearance[is_near], minima.size).reshape(minima.shape)
    heights = _fill_nearest(envelope.heights + sums / counts.clip(min=1), counts > 0)
    return HeightField(envelope.corner, cell_size, ndimage.median_filter(heights, 3, mode="nearest"))


def fit_smooth_surface(points: Array, weights: Array) -> HeightField:
    """Return a quadratic surface through `points`. Depth cameras bend a flat table by a few millimetres."""
    centre = points.mean(0)
    radius = float(np.abs(points - centre)[:, :2].max()) or 1.0

    def build_terms(positions: Array) -> Array:
        x, y = positions.T
        return np.column_stack([np.ones(len(x)), x, y, x * x, x * y, y * y])

    terms = build_terms((points - centre)[:, :2] / radius)
    weighted = terms.T * (weights / weights.sum())
    # The ridge penalty keeps the surface flat where it has no points.
    ridge = np.diag([0, 1e-9, 1e-9, 1e-4, 1e-4, 1e-4])
    coefficients = np.linalg.solve(weighted @ terms + ridge, weighted @ (points[:, 2] - centre[2]))
    grid = np.indices(2 * [SURFACE_GRID_SIZE + 1]).reshape(2, -1).T * (4 / SURFACE_GRID_SIZE) - 2
    heights = (centre[2] + build_terms(grid) @ coefficients).reshape(2 * [SURFACE_GRID_SIZE + 1])
    return HeightField(centre[:2] - 2 * radius, 4 * radius / SURFACE_GRID_SIZE, heights)


def _fill_nearest(values: Array, is_known: BoolArray) -> Array:
    """Return `values` with each unknown cell set to the nearest known one."""
    if not is_known.any():
        return np.zeros_like(values)
    nearest = ndimage.distance_transform_edt(~is_known, return_distances=False, return_indices=True)
    return values[tuple(nearest)]
