"""The implicit surface: the scan's surfels where there are any, blended into the corrected prediction.

Lengths are in frame units, in which an object's diagonal is about 1.25.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.sparse.linalg import LinearOperator, cg

from wfcli.completion.mesh.base import BasePlane, Constraints
from wfcli.completion.mesh.distance_grid import CELL_SIZE, DistanceGrid, get_node_indices, upsample_cubic
from wfcli.completion.mesh.kernels.grids import splat_surfels
from wfcli.completion.mesh.marching_cubes import (
    BLOCK_SIZE,
    DITHER,
    INSIDE_BLOCK,
    OUTSIDE_BLOCK,
    extract_isosurface,
)
from wfcli.completion.mesh.surfels import Surfels, select_one_per_voxel

MIN_CELL_SIZE = 0.0015
MAX_CELL_SIZE = 0.008
MAX_SURFACE_CELLS = 1_000_000
# A surfel's radius of influence, in spacings, and its limits in cells.
RADIUS_PER_SPACING = 2.9
FINE_RADIUS_LIMITS = (2.2, 8.0)
COARSE_RADIUS_LIMITS = (2.0, 3.0)
MAX_RADIUS = 0.03
# How far a surfel's tangent plane holds, in spacings and at least in cells. It bounds the overhang at a rim.
EXTENT_PER_SPACING = 2.4
MIN_EXTENT = 1.1
# The surfels alone decide wherever the radial falloff of one of them exceeds this.
FULL_COVERAGE = 0.6
# Between these depths behind a surfel, its influence ends. A sheet seen from one side is about this thick.
INTERIOR_DEPTHS = (0.006, 0.014)
# In a wall that was scanned from both sides, it ends at this fraction of the thickness.
WALL_DEPTH_FRACTION = 0.75
# The prediction's error at the scan decays over this distance.
CORRECTION_RANGE = 0.04
CORRECTION_STIFFNESS = 20.0
FLATNESS_ORDER = 3  # of the correction at the rim of the scan
BASE_EDGE_SHARPNESS = 8


def _apply_smoothstep(values: np.ndarray) -> np.ndarray:
    values = values.clip(0, 1)
    return values * values * (3 - 2 * values)


def _splat_distances(
    surfels: Surfels,
    corner: np.ndarray,
    cell: float,
    radius_limits: tuple[float, float],
    block_indices: np.ndarray,
    shape: tuple[int, ...],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the signed distance to the surfels, and its weight from 0 to 1, as arrays of `shape` blocks."""
    radii = ((RADIUS_PER_SPACING * surfels.spacings).clip(max=MAX_RADIUS) / cell).clip(*radius_limits)
    extents = (EXTENT_PER_SPACING * surfels.spacings / cell).clip(MIN_EXTENT, radii)
    columns = [
        (surfels.centres - corner) / cell,
        surfels.normals,
        surfels.curvatures * cell,
        radii,
        surfels.reliabilities,
        extents,
        WALL_DEPTH_FRACTION * surfels.thicknesses / cell,
    ]
    totals = np.zeros((*shape, 3), np.float32)
    splat_surfels(np.column_stack(columns).astype(np.float32), block_indices, totals)
    distances = np.float32(cell) * totals[..., 0] / (totals[..., 1] + np.float32(1e-30))
    shallow, deep = INTERIOR_DEPTHS
    weights = np.minimum(totals[..., 2] / FULL_COVERAGE, (distances + deep) / (deep - shallow))
    return distances, _apply_smoothstep(weights)


def _diffuse_residuals(residuals: np.ndarray, weights: np.ndarray, cell: float) -> np.ndarray:
    """Return a smooth field that matches `residuals` where `weights` is 1, and decays to 0 far from there.

    It solves screened Laplace equations at half the resolution.
    """

    def downsample(values: np.ndarray) -> np.ndarray:
        for axis in range(3):
            values = ndimage.correlate1d(values, [0.25, 0.5, 0.25], axis)[
                (*axis * [slice(None)], slice(None, None, 2))
            ]
        return values

    targets = CORRECTION_STIFFNESS * downsample(weights * residuals)
    stiffness = CORRECTION_STIFFNESS * downsample(weights)
    screening = stiffness + np.float32((2 * cell / CORRECTION_RANGE) ** 2)

    def apply_operator(vector: np.ndarray) -> np.ndarray:
        values = vector.reshape(targets.shape)
        return (screening * values - ndimage.laplace(values, mode="nearest")).ravel()

    matrix_shape = (targets.size, targets.size)
    operator = LinearOperator(matrix_shape, apply_operator, dtype=np.float32)
    diagonal = screening.ravel() + 6
    preconditioner = LinearOperator(matrix_shape, lambda vector: vector / diagonal, dtype=np.float32)
    solution, influence = (
        cg(operator, values.ravel(), rtol=1e-3, maxiter=40, M=preconditioner)[0]
        for values in (targets, stiffness)
    )
    # The solution decays like `influence`, which is steepest at the scan's rim and would leave a crease.
    influence = influence.clip(1e-3, 1)
    solution *= (1 - (1 - influence) ** FLATNESS_ORDER) / influence
    return upsample_cubic(solution.reshape(targets.shape))


def correct_prediction(prior: DistanceGrid, surfels: Surfels, constraints: Constraints) -> DistanceGrid:
    """Return `prior` deformed so that it passes through the surfels, at its own resolution."""
    sample = surfels.select(select_one_per_voxel(surfels.centres, prior.cell / 2))
    # Curvatures measured at the scan's resolution do not hold over the larger radius.
    sample = replace(
        sample, curvatures=np.zeros_like(sample.curvatures), reliabilities=sample.reliabilities.clip(min=0.3)
    )
    one_block = np.zeros((1, 1, 1), np.int64)
    shape = (1, *prior.values.shape)
    (distances,), (weights,) = _splat_distances(
        sample, prior.corner, prior.cell, COARSE_RADIUS_LIMITS, one_block, shape
    )
    values = prior.values + _diffuse_residuals(distances - prior.values, weights, prior.cell)
    if constraints.clearance is not None:
        is_near = values < 2 * prior.cell
        positions = prior.corner + prior.cell * np.argwhere(is_near)
        values[is_near] = np.maximum(values[is_near], -constraints.clearance(positions))
    return replace(prior, values=values + weights * (distances - values))


def choose_cell_size(coarse: DistanceGrid, spacing: float) -> float:
    """Return the scan's `spacing`, within the limits on the resolution and on the size of the mesh."""
    area = coarse.cell**2 * np.count_nonzero(np.abs(coarse.values) < coarse.cell / 2)
    cell = min(max(spacing, MIN_CELL_SIZE), MAX_CELL_SIZE)
    # The coarse grid's cell exceeds its default only for a very large solid.
    return max(cell, float(np.sqrt(area / MAX_SURFACE_CELLS)), coarse.cell - CELL_SIZE)


def _cut_at_plane(values: np.ndarray, heights: np.ndarray, cell: float) -> None:
    """Remove the solid below height 0, in place."""
    # The inside is steepened next to the plane, so that the plane alone positions the vertices on it.
    values[(np.abs(heights) < cell) & (values < 0)] *= BASE_EDGE_SHARPNESS
    np.maximum(values, -heights, out=values)


def extract_surface(
    coarse: DistanceGrid, surfels: Surfels, cell: float, base: BasePlane | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and faces of the zero level above `base`.

    It is sampled at `cell`, in the blocks that it crosses.
    """
    corner = coarse.corner
    if base and base.is_axis_aligned:
        # Midway between two layers of nodes, no other vertices are near those of the base.
        corner = corner + base.up * ((cell / 2 - base.compute_heights(corner)) % cell)
    block_width = BLOCK_SIZE * cell
    shape = tuple(np.ceil((coarse.far_corner - coarse.corner) / block_width).astype(int))
    block_corners = get_node_indices(shape) * np.float32(block_width / coarse.cell)
    block_corners += (corner - coarse.corner) / coarse.cell
    block_centres = block_corners + (block_width - cell) / 2 / coarse.cell
    centre_values = coarse.interpolate_indices(block_centres)
    if base:
        depths = -base.compute_heights(coarse.corner + coarse.cell * block_centres)
        # A block just below the plane holds the base's outer nodes, so it is evaluated at the plane.
        raised_centres = block_centres + np.outer(depths.clip(min=0) / coarse.cell, base.up)
        centre_values = np.maximum(coarse.interpolate_indices(raised_centres), depths)
    centre_values = centre_values.reshape(shape)
    is_active = np.abs(centre_values) < block_width + coarse.cell / 2
    surfel_blocks = ((surfels.centres - corner) / block_width).astype(np.intp)
    is_active[tuple(surfel_blocks.clip(0, np.array(shape) - 1).T)] = True
    block_indices = np.where(centre_values < 0, INSIDE_BLOCK, OUTSIDE_BLOCK)
    block_indices[is_active] = np.arange(np.count_nonzero(is_active))

    block_shape = (BLOCK_SIZE, BLOCK_SIZE, BLOCK_SIZE)
    node_offsets = get_node_indices(block_shape) * np.float32(cell / coarse.cell)
    nodes = block_corners[is_active.ravel(), None] + node_offsets
    values = coarse.interpolate_indices(nodes.reshape(-1, 3)).reshape(-1, *block_shape)
    del nodes
    distances, weights = _splat_distances(
        surfels, corner, cell, FINE_RADIUS_LIMITS, block_indices, values.shape
    )
    values += weights * (distances - values)
    if base:
        block_heights = base.compute_heights(coarse.corner + coarse.cell * block_corners[is_active.ravel()])
        heights = np.add.outer(block_heights, coarse.cell * node_offsets @ base.up, dtype=np.float32)
        _cut_at_plane(values, heights.reshape(values.shape), cell)
    vertices, faces = extract_isosurface(block_indices, values / np.float32(cell))
    vertices = corner + cell * vertices
    if base and base.is_axis_aligned:
        is_on_base = base.compute_heights(vertices) < DITHER * cell
        vertices[is_on_base] = base.project_points(vertices[is_on_base])
    return vertices, faces
