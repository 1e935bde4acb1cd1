"""Builds a closed mesh from a point cloud and a predicted solid. Lengths are in frame units."""

from dataclasses import replace

import numpy as np

from wfcli.completion.mesh.base import Constraints, add_base
from wfcli.completion.mesh.colors import extend_colors, interpolate_colors
from wfcli.completion.mesh.distance_grid import MARGIN, DistanceGrid
from wfcli.completion.mesh.implicit import (
    MIN_CELL_SIZE,
    choose_cell_size,
    correct_prediction,
    extract_surface,
)
from wfcli.completion.mesh.surfels import Surfels, compute_voxel_keys, fit_surfels
from wfcli.completion.mesh.topology import compute_signed_volumes, compute_vertex_normals, label_vertices
from wfcli.completion.mesh.walls import remove_false_cores
from wfcli.errors import WfError
from wfcli.geometry.subsampling import sample_distinct_points
from wfcli.io import Mesh
from wfcli.ops import cpu

MAX_POINT_COUNT = 2_000_000
# The grid has about one vertex for each surfel.
CELL_PER_SPACING = 1.3
CELL_PER_THICKNESS = 0.75
# A vertex is measured if a surfel that faces its way is within this many spacings, and within the limit.
MEASURED_SPACINGS = 2.0
MAX_MEASURED_DISTANCE = 0.035
WALL_CANDIDATE_COUNT = 8
# A component is kept if it has this fraction of all vertices and follows a surfel, or follows this many and
# this fraction of the surfels.
MIN_COMPONENT_FRACTION = 0.02
MIN_COMPONENT_SURFELS = 16
MIN_COMPONENT_SURFEL_FRACTION = 0.002
# A cavity is kept only if this fraction of it was measured.
MIN_MEASURED_CAVITY_FRACTION = 0.7


def select_usable_points(points: np.ndarray, prior: DistanceGrid) -> np.ndarray:
    """Return the indices of distinct points within the grid, sorted so that neighbours are near in memory."""
    indices = sample_distinct_points(points, MAX_POINT_COUNT)[0]
    candidates = points.take(indices, axis=0)
    is_inside = (candidates > prior.corner + MARGIN / 2) & (candidates < prior.far_corner - MARGIN / 2)
    indices = indices[is_inside.all(axis=1)]
    return indices[np.argsort(compute_voxel_keys(points[indices], 2 * prior.cell), kind="stable")]


def match_surfels(mesh: Mesh, surfels: Surfels, cell: float) -> np.ndarray:
    """Return the index of the surfel that each vertex follows, or -1 for a synthetic vertex."""
    vertices = mesh.vertices.astype(np.float32)
    # In a thin wall, the nearest surfels may be those of the other side.
    candidate_count = WALL_CANDIDATE_COUNT if np.isfinite(surfels.thicknesses).any() else 1
    squared_distances, indices = cpu.knn(vertices, surfels.centres, candidate_count)
    limits = (MEASURED_SPACINGS * surfels.spacings[indices]).clip(cell, max(cell, MAX_MEASURED_DISTANCE))
    cosines = np.einsum("nc,nkc->nk", compute_vertex_normals(vertices, mesh.faces), surfels.normals[indices])
    return np.where((squared_distances < limits**2) & (cosines > 0), indices, -1).max(axis=1)


def remove_fragments(mesh: Mesh, surfel_indices: np.ndarray) -> Mesh:
    """Return `mesh` with its synthetic flags set, and without small components and unmeasured cavities."""
    if not len(mesh.faces):
        raise WfError("its points enclose no volume, so it has no mesh")
    labels = label_vertices(mesh.faces, len(mesh.vertices))
    sizes = np.bincount(labels)
    is_measured = surfel_indices >= 0
    surfel_labels = np.full(surfel_indices.max() + 1, -1)
    surfel_labels[surfel_indices[is_measured]] = labels[is_measured]
    surfel_counts = np.bincount(surfel_labels[surfel_labels >= 0], minlength=len(sizes))
    measured_sizes = np.bincount(labels, is_measured)
    volumes = np.bincount(labels[mesh.faces[:, 0]], compute_signed_volumes(mesh.vertices, mesh.faces))
    is_kept = (sizes > MIN_COMPONENT_FRACTION * sizes.sum()) & (surfel_counts > 0)
    is_kept |= surfel_counts > max(MIN_COMPONENT_SURFELS, MIN_COMPONENT_SURFEL_FRACTION * surfel_counts.sum())
    is_kept &= (volumes > 0) | (measured_sizes > MIN_MEASURED_CAVITY_FRACTION * sizes)
    if not (is_kept & (volumes > 0)).any():
        is_kept[volumes.argmax()] = True
    return replace(mesh, synthetic=~is_measured).select_vertices(is_kept[labels])


def reconstruct_cloud(
    points: np.ndarray,
    directions: np.ndarray | None,
    colors: np.ndarray | None,
    prior: DistanceGrid,
    constraints: Constraints,
) -> Mesh:
    """Return a closed, outward, manifold mesh without intersections, with colours and synthetic flags.

    `directions` are optional unit vectors from each point away from the object.
    """
    indices = select_usable_points(points, prior)
    points = points.take(indices, axis=0).astype(np.float32)
    surfels = fit_surfels(points, None if directions is None else directions[indices], prior, MIN_CELL_SIZE)
    if (is_on_wall := np.isfinite(surfels.thicknesses)).any():
        prior = remove_false_cores(prior, surfels.centres[is_on_wall], surfels.normals[is_on_wall])
    coarse = correct_prediction(prior, surfels, constraints)
    coarse, base = add_base(coarse, surfels, surfels.centres, constraints)
    resolutions = np.minimum(
        CELL_PER_SPACING * np.median(surfels.spacings), CELL_PER_THICKNESS * surfels.thicknesses
    )
    cell = choose_cell_size(coarse, float(np.quantile(resolutions, 0.05)))
    mesh = Mesh(*extract_surface(coarse, surfels, cell, base))
    mesh = remove_fragments(mesh, match_surfels(mesh, surfels, cell))
    if colors is None:
        return mesh
    assert mesh.synthetic is not None
    vertex_colors = interpolate_colors(mesh.vertices, points, colors[indices])
    return replace(mesh, colors=extend_colors(mesh.vertices, mesh.faces, vertex_colors, ~mesh.synthetic))
