"""The surfaces that fill large holes: parts of the predicted surface, and flat caps.

A patch stops short of its hole's boundary, and stitching closes the gap. Lengths are in frame units.
"""

import numpy as np

from wfcli.completion.mesh.base import UNDERSIDE_HEIGHT, BasePlane
from wfcli.completion.mesh.distance_grid import DistanceGrid
from wfcli.completion.mesh.repair.boundary import Boundary, trace_loops
from wfcli.completion.mesh.surfels import Surfels
from wfcli.completion.mesh.topology import (
    NO_TWIN,
    compute_vertex_normals,
    find_twins,
    get_half_edges,
    label_vertices,
    sum_by_index,
)
from wfcli.geometry.vectors import normalise_rows
from wfcli.io import Mesh
from wfcli.io.formats.mesh.container import concatenate_meshes
from wfcli.ops import cpu

# In cells: the gap between a patch and the boundary, and the distances within which the scan covers a
# vertex that faces any way, or the same way.
BOUNDARY_GAP = 1.2
GAP_SLOPE = 0.3
MAX_EXTRA_GAP = 1.0
CONTACT_DISTANCE = 0.7
COVERED_DISTANCE = 3.0
# A patch belongs to a loop if its own boundary comes within this many cells of it.
ATTACHMENT_DISTANCE = 3.0
MIN_PATCH_FACES = 12
# Relative to the loop's radius: its largest deviation from a plane, and the limits of a cap's edge length.
MAX_PLANAR_DEVIATION = 0.03
CAP_SPACING_LIMITS = (1 / 40, 1 / 6)
MIN_CAP_RADIUS = 2.5  # in cells
MAX_RIM_VARIATION = 0.01  # in cells
# As fractions of a cap's edge length: within its plane, and across it.
CAP_DITHER = 0.15
TILTED_CAP_DITHER = 0.002


def _trim_patch(mesh: Mesh) -> Mesh:
    """Remove the faces with two boundary edges, and those at vertices where the boundary touches itself."""
    faces = mesh.faces
    while True:
        is_boundary = find_twins(faces) == NO_TWIN
        is_pinched = np.bincount(faces.ravel()[is_boundary], minlength=len(mesh.vertices)) > 1
        is_removed = is_pinched[faces].any(axis=1) | (is_boundary.reshape(-1, 3).sum(axis=1) > 1)
        if not is_removed.any():
            return Mesh(mesh.vertices, faces).select_faces(~is_removed)
        faces = faces[~is_removed]


def _relax_vertices(mesh: Mesh, base: BasePlane | None) -> Mesh:
    """Move the vertices halfway to their neighbours' mean within the tangent plane, to widen slivers."""
    starts, ends = get_half_edges(mesh.faces)
    degrees = np.bincount(starts, minlength=len(mesh.vertices)).clip(min=1)[:, None]
    steps = sum_by_index(starts, mesh.vertices[ends], len(mesh.vertices)) / degrees - mesh.vertices
    normals = compute_vertex_normals(mesh.vertices, mesh.faces)
    steps -= normals * np.einsum("ij,ij->i", steps, normals)[:, None]
    if base:  # On the base's edge, the tangent plane is not the base.
        steps[base.compute_heights(mesh.vertices + steps / 2) < 0] = 0
        steps[base.compute_heights(mesh.vertices) <= 0] *= base.up == 0
    return Mesh(mesh.vertices + steps / 2, mesh.faces)


def _cut_uncovered_surface(
    solid: Mesh, surfels: Surfels, boundary_points: np.ndarray, gaps: np.ndarray, cell: float
) -> Mesh:
    squared_distances, nearest = cpu.knn(solid.vertices, surfels.centres, 1)
    distances = np.sqrt(squared_distances[:, 0]) / cell
    squared_distances, nearest_points = cpu.knn(solid.vertices, boundary_points, 1)
    boundary_distances = np.sqrt(squared_distances[:, 0]) / cell
    normals = compute_vertex_normals(solid.vertices, solid.faces)
    is_aligned = np.einsum("ij,ij->i", normals, surfels.normals[nearest[:, 0]]) > 0
    is_covered = is_aligned & (distances < COVERED_DISTANCE) & (distances < boundary_distances)
    is_covered |= (distances < CONTACT_DISTANCE) | (boundary_distances < gaps[nearest_points[:, 0]])
    return _trim_patch(solid.select_vertices(~is_covered))


def _find_enclosed_points(points: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Mark the (N, 2) `points` inside the polygon `outline`, by the even-odd rule."""
    is_inside = np.zeros(len(points), bool)
    for start, end in zip(outline, np.roll(outline, -1, axis=0), strict=True):
        rows = np.flatnonzero((points[:, 1] < start[1]) != (points[:, 1] < end[1]))
        fractions = (points[rows, 1] - start[1]) / (end[1] - start[1])
        is_inside[rows] ^= points[rows, 0] < start[0] + fractions * (end[0] - start[0])
    return is_inside


def _build_cap(
    outline: np.ndarray, axes: np.ndarray, centre: np.ndarray, spacing: float, edge_points: np.ndarray
) -> Mesh:
    """Return a grid of faces inside the (N, 2) `outline`, which has coordinates along `axes[:2]`."""
    lines = [
        np.arange(low, high + spacing, spacing)
        for low, high in zip(outline.min(0), outline.max(0), strict=True)
    ]
    nodes = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
    indices = np.arange(nodes.size // 2).reshape(nodes.shape[:2])
    corners = np.stack([indices[:-1, :-1], indices[1:, :-1], indices[1:, 1:], indices[:-1, 1:]], axis=-1)
    faces = corners.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    # Open3D's intersection test reports false positives at collinear edges, and among faces that are
    # coplanar to within rounding error. A plane of one constant coordinate has no such error.
    dither = spacing * np.random.default_rng(0).uniform(-1, 1, (indices.size, 3))
    is_tilted = np.count_nonzero(axes[2]) > 1
    planar = nodes.reshape(-1, 2) + CAP_DITHER * dither[:, :2]
    vertices = centre + planar @ axes[:2] + (TILTED_CAP_DITHER if is_tilted else 0) * dither[:, 2:] * axes[2]
    is_inside = _find_enclosed_points(planar, outline)
    is_inside &= cpu.knn(vertices, edge_points, 1)[0][:, 0] > (0.8 * spacing) ** 2
    return _trim_patch(Mesh(vertices, faces).select_vertices(is_inside))


def _find_flat_cap(
    boundary: Boundary,
    loop: np.ndarray,
    edge_points: np.ndarray,
    surfels: Surfels,
    solid: DistanceGrid,
    cell: float,
) -> Mesh | None:
    """Return a cap if `loop` is planar and the prediction does not continue the surface beyond it."""
    points = boundary.positions[loop]
    edges = boundary.edges[loop]
    centre = edge_points.mean(axis=0)
    area_vector = np.cross(points - points[0], edges).sum(axis=0) / 2
    lengths = np.linalg.norm(edges, axis=1)
    radius = 2 * np.linalg.norm(area_vector) / lengths.sum()
    normal = normalise_rows(area_vector)
    if (
        radius < MIN_CAP_RADIUS * cell
        or np.abs((points - centre) @ normal).max() > MAX_PLANAR_DEVIATION * radius
    ):
        return None
    first_axis = normalise_rows(edges[lengths.argmax()] - normal * (edges[lengths.argmax()] @ normal))
    axes = np.stack([first_axis, np.cross(normal, first_axis), normal])
    outline = (points - centre) @ axes[:2].T
    spacing = max(cell, np.clip(lengths.mean(), *np.multiply(CAP_SPACING_LIMITS, radius)))
    cap = _build_cap(outline, axes, centre, spacing, edge_points)
    if not len(cap.faces):
        return None

    # Other scanned surface in the opening, such as a cup's inner wall, rules out a cap.
    edge_distances = np.sqrt(cpu.knn(cap.vertices, edge_points, 1)[0][:, 0])
    surfel_distances = np.sqrt(cpu.knn(cap.vertices, surfels.centres, 1)[0][:, 0])
    if (surfel_distances < np.minimum(edge_distances / 4, 2 * cell)).any():
        return None
    # A spherical cap that continued the adjacent faces would reach this height.
    slopes = np.einsum("ij,ij->i", boundary.edge_normals[loop], np.cross(normalise_rows(edges), normal))
    angle = np.average(np.arctan2(slopes, boundary.edge_normals[loop] @ normal), weights=lengths)
    height = edge_distances.max() * np.tan(np.clip(angle, -np.pi / 2, np.pi / 2) / 2)
    probe = cap.vertices[edge_distances.argmax()] + height / 2 * normal
    is_continued = abs(height) > cell and solid.interpolate(probe[None])[0] * height < 0
    return None if is_continued else cap


def _is_uneven_rim(heights: np.ndarray, cell: float) -> bool:
    """Whether a loop at these `heights` above the base surrounds it, and is not horizontal."""
    return bool(heights.max() < UNDERSIDE_HEIGHT and np.ptp(heights) > MAX_RIM_VARIATION * cell)


def build_patches(
    boundary: Boundary,
    surface: Mesh,
    solid: DistanceGrid,
    surfels: Surfels,
    cell: float,
    base: BasePlane | None,
) -> Mesh:
    """Return the parts of the closed `surface` that span the scan's holes, or flat caps instead."""
    boundary_points, point_nodes = boundary.sample_points(cell / 2)
    point_loops = boundary.loop_labels[point_nodes]
    loop_sizes = np.bincount(point_loops)
    caps = {}
    for loop in trace_loops(boundary.successors):
        label = boundary.loop_labels[loop[0]]
        if loop_sizes[label] < 4 * np.pi * MIN_CAP_RADIUS:
            continue
        if base and _is_uneven_rim(base.compute_heights(boundary.positions[loop]), cell):
            continue  # The rim would protrude below a cap.
        if cap := _find_flat_cap(boundary, loop, boundary_points[point_loops == label], surfels, solid, cell):
            caps[label] = cap

    # The faces that connect a long edge to a patch need a wider gap, or they overlap its irregular rim.
    corner_offsets = boundary_points - boundary.positions[point_nodes]
    corner_distances = np.minimum(
        np.linalg.norm(corner_offsets, axis=1),
        np.linalg.norm(corner_offsets - boundary.edges[point_nodes], axis=1),
    )
    gaps = BOUNDARY_GAP + np.minimum(GAP_SLOPE * corner_distances / cell, MAX_EXTRA_GAP)
    patch = _cut_uncovered_surface(_relax_vertices(surface, base), surfels, boundary_points, gaps, cell)
    if not len(patch.faces):
        return concatenate_meshes([patch, *caps.values()])
    labels = label_vertices(patch.faces, len(patch.vertices))
    rim = patch.faces.ravel()[find_twins(patch.faces) == NO_TWIN]
    is_needed = np.zeros(labels.max() + 1, bool)
    if len(rim):
        squared_distances, nearest = cpu.knn(patch.vertices[rim], boundary_points, 1)
        is_attached = squared_distances[:, 0] < (ATTACHMENT_DISTANCE * cell) ** 2
        components = labels[rim[is_attached]]
        loops = point_loops[nearest[is_attached, 0]]
        is_needed[components[~np.isin(loops, list(caps))]] = True
        is_needed &= np.bincount(labels[patch.faces[:, 0]]) >= MIN_PATCH_FACES
        for label in np.unique(loops[is_needed[components]]):
            caps.pop(label, None)
    return concatenate_meshes([patch.select_vertices(is_needed[labels]), *caps.values()])
