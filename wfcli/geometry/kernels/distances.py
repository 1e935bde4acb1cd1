"""Distances of many points from planes and height grids, without numpy's temporary arrays."""

import numpy as np

from wfcli.geometry.vectors import Array
from wfcli.ops.cpu.jit import kernel


def compute_polytope_distance(planes: Array, positions: Array) -> Array:
    """Return a lower bound of the distance to the convex region of (K, 4) `planes`, negative inside it."""
    distances = np.empty(len(positions))
    _find_highest_plane(
        np.array(planes, np.float64, order="C"), np.require(positions, np.float64, ["C", "W"]), distances
    )
    return distances


def interpolate_grid(grid: Array, rows: Array, columns: Array) -> Array:
    """Return the bilinear interpolation of `grid`, which is constant beyond its border."""
    values = np.empty(len(rows))
    _interpolate_cells(grid, rows, columns, values)
    return values


@kernel
def _find_highest_plane(planes: Array, positions: Array, distances: Array) -> None:
    for row in range(len(positions)):
        x = positions[row, 0]
        y = positions[row, 1]
        z = positions[row, 2]
        distance = -np.inf
        for index in range(len(planes)):
            height = planes[index, 0] * x + planes[index, 1] * y + planes[index, 2] * z + planes[index, 3]
            distance = height if height > distance else distance
        distances[row] = distance


@kernel
def _interpolate_cells(grid: Array, rows: Array, columns: Array, values: Array) -> None:
    last_row = grid.shape[0] - 1
    last_column = grid.shape[1] - 1
    for index in range(len(values)):
        row = min(rows[index], last_row) if rows[index] > 0 else 0.0
        column = min(columns[index], last_column) if columns[index] > 0 else 0.0
        top = int(row)
        left = int(column)
        bottom = min(top + 1, last_row)
        right = min(left + 1, last_column)
        upper = grid[top, left] + (column - left) * (grid[top, right] - grid[top, left])
        lower = grid[bottom, left] + (column - left) * (grid[bottom, right] - grid[bottom, left])
        values[index] = upper + (row - top) * (lower - upper)
