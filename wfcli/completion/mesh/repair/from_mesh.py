"""Closes a scanned mesh with patches of the predicted surface. Lengths are in frame units."""

import logging
from dataclasses import replace

import numpy as np

from wfcli.completion.mesh.base import Constraints, add_base
from wfcli.completion.mesh.colors import extend_colors
from wfcli.completion.mesh.distance_grid import DistanceGrid
from wfcli.completion.mesh.from_cloud import reconstruct_cloud
from wfcli.completion.mesh.implicit import choose_cell_size, correct_prediction, extract_surface
from wfcli.completion.mesh.intersections import find_intersecting_faces
from wfcli.completion.mesh.repair.boundary import Boundary
from wfcli.completion.mesh.repair.cleaning import orient_faces, weld_faces
from wfcli.completion.mesh.repair.partial_surface import PartialSurface
from wfcli.completion.mesh.repair.patches import build_patches
from wfcli.completion.mesh.surfels import Surfels
from wfcli.completion.mesh.topology import compute_signed_volumes, find_faces_at, is_closed, label_vertices
from wfcli.errors import WfError
from wfcli.geometry.mesh_sampling import SurfaceSamples, compute_face_areas, sample_surface
from wfcli.io import Mesh
from wfcli.io.formats.mesh.container import concatenate_meshes

log = logging.getLogger(__name__)

CELL_SIZE_LIMITS = (0.002, 0.005)
# Finer patches fit between close faces, but are slower. They are tried after a loss above MAX_SILENT_LOSS.
RETRY_CELL_SIZE = 0.003
SAMPLES_PER_CELL = 1.5
MAX_SAMPLE_COUNT = 1_000_000
# The scan's own intersections are repaired if they affect at most this fraction of its faces.
MAX_REPAIRED_FRACTION = 0.008
# A warning reports a larger loss of the scan's faces. Beyond MAX_LOSS, the scan is remeshed instead.
MAX_SILENT_LOSS = 0.02
MAX_LOSS = 0.15


def _sample_uniformly(mesh: Mesh, cell: float) -> tuple[SurfaceSamples, float]:
    """Return samples of `mesh` that resolve `cell`, and their spacing."""
    area = compute_face_areas(mesh.vertices, mesh.faces).sum()
    count = int(np.clip(SAMPLES_PER_CELL * area / cell**2, 1000, MAX_SAMPLE_COUNT))
    return sample_surface(mesh, count), float(np.sqrt(area / count))


def _predict_patches(
    mesh: Mesh, boundary: Boundary, prior: DistanceGrid, constraints: Constraints, cell: float
) -> Mesh:
    samples, spacing = _sample_uniformly(mesh, cell)
    count = len(samples.points)
    arrays = (
        samples.points,
        samples.normals,
        np.zeros((count, 6)),
        np.full(count, spacing),
        np.ones(count),
        np.full(count, np.inf),
    )
    surfels = Surfels(*(values.astype(np.float32) for values in arrays))
    solid = correct_prediction(prior, surfels, constraints)
    solid, base = add_base(solid, surfels, mesh.vertices[mesh.faces.ravel()], constraints)
    surface = Mesh(*extract_surface(solid, surfels, cell, base))
    return build_patches(boundary, surface, solid, surfels, cell, base)


def _remove_unattached_patches(faces: np.ndarray, is_new: np.ndarray, vertex_count: int) -> np.ndarray:
    """Return a mask of the faces in components that contain some of the scan."""
    labels = label_vertices(faces, vertex_count)[faces[:, 0]]
    return np.isin(labels, labels[~is_new])


def _mark_new_faces(mesh: Mesh, is_new: np.ndarray) -> Mesh:
    """Split each new face that has no synthetic vertex at its centroid, so that the flags show it."""
    assert mesh.synthetic is not None
    is_split = is_new & ~mesh.synthetic[mesh.faces].any(axis=1)
    corners = mesh.faces[is_split]
    centres = Mesh(
        mesh.vertices[corners].mean(axis=1), np.empty((0, 3)), synthetic=np.ones(len(corners), bool)
    )
    centre_indices = len(mesh.vertices) + np.arange(len(corners))
    fans = [np.column_stack([corners[:, side - 1], corners[:, side], centre_indices]) for side in range(3)]
    return replace(concatenate_meshes([mesh, centres]), faces=np.vstack([mesh.faces[~is_split], *fans]))


def _orient_outward(mesh: Mesh) -> Mesh:
    if compute_signed_volumes(mesh.vertices, mesh.faces).sum() >= 0:
        return mesh
    return replace(mesh, faces=mesh.faces[:, ::-1])


def _stitch_patches(
    scan: Mesh, surface: PartialSurface, prior: DistanceGrid, constraints: Constraints
) -> tuple[Mesh, PartialSurface] | None:
    """Return `scan` with the patches' vertices, and `surface` closed by them. Return None on failure."""
    min_face_count = (1 - MAX_LOSS) * len(scan.faces)
    boundary = surface.find_manifold_boundary()
    if boundary is None:
        return (scan, surface) if surface.close_gaps(CELL_SIZE_LIMITS[0], min_face_count) else None
    open_mesh = replace(scan, faces=surface.faces)
    edge_length = np.median(np.linalg.norm(boundary.edges, axis=1))
    first_cell = choose_cell_size(prior, float(np.clip(0.7 * edge_length, *CELL_SIZE_LIMITS)))
    retry_cell = choose_cell_size(prior, RETRY_CELL_SIZE)
    best = None
    for cell in [first_cell, retry_cell] if retry_cell < first_cell else [first_cell]:
        patches = _predict_patches(open_mesh, boundary, prior, constraints, cell)
        patches = replace(patches, synthetic=np.ones(len(patches.vertices), bool))
        mesh = concatenate_meshes([open_mesh, patches])
        is_new = np.pad(surface.is_new, (0, len(patches.faces)), constant_values=True)
        candidate = PartialSurface(mesh.vertices, mesh.faces, is_new, len(scan.vertices))
        if candidate.close_gaps(cell, min_face_count):
            best = mesh, candidate
            min_face_count = candidate.scan_face_count + 1
            if candidate.scan_face_count >= (1 - MAX_SILENT_LOSS) * len(scan.faces):
                break
    return best


def _fill_holes(scan: Mesh, prior: DistanceGrid, constraints: Constraints) -> Mesh | None:
    """Return `scan` closed, with new vertices after its own, or None if stitching fails."""
    vertex_count = len(scan.vertices)
    is_outlier = ((scan.vertices < prior.corner) | (scan.vertices > prior.far_corner)).any(axis=1)
    faces = scan.faces[~find_faces_at(scan.faces, is_outlier)]
    # Vertices that no face uses any longer would set the scale of the tolerances.
    scan = replace(scan, vertices=scan.vertices.clip(prior.corner, prior.far_corner))
    is_intersecting = find_intersecting_faces(scan.vertices, faces)
    if is_intersecting.sum() <= MAX_REPAIRED_FRACTION * len(faces):
        faces = faces[~is_intersecting]
    else:
        log.warning("%s faces of the input intersect each other, and are kept", f"{is_intersecting.sum():,}")
    surface = PartialSurface(scan.vertices, faces, np.zeros(len(faces), bool), vertex_count)
    if boundary := surface.find_manifold_boundary():
        surface.fill_small_holes(boundary)
    if not (stitched := _stitch_patches(scan, surface, prior, constraints)):
        return None
    mesh, surface = stitched
    mesh = replace(mesh, vertices=surface.vertices)
    faces = surface.faces
    is_new = surface.is_new
    if (lost_count := len(scan.faces) - surface.scan_face_count) > MAX_SILENT_LOSS * len(scan.faces):
        counts = f"{lost_count:,} of the mesh's {len(scan.faces):,}"
        log.warning("%s faces were replaced, because they are not manifold or obstruct a hole", counts)
    is_kept = _remove_unattached_patches(faces, is_new, len(mesh.vertices))
    mesh = _mark_new_faces(replace(mesh, faces=faces[is_kept]), is_new[is_kept])
    if mesh.colors is None:
        return mesh
    is_original = np.arange(len(mesh.vertices)) < vertex_count
    return replace(mesh, colors=extend_colors(mesh.vertices, mesh.faces, mesh.colors, is_original))


def close_mesh(source: Mesh, prior: DistanceGrid, constraints: Constraints) -> tuple[Mesh, np.ndarray]:
    """Return `source` closed and facing outward, and each vertex's index in `source`, or -1 if it is new."""
    synthetic = np.zeros(len(source.vertices), bool) if source.synthetic is None else source.synthetic
    scan = Mesh(source.vertices, source.faces, source.colors, synthetic, source.confidence)
    faces, _ = weld_faces(source.vertices, source.faces)
    if not len(faces):
        raise WfError("the mesh has no surface")
    if is_closed(source.faces) and compute_signed_volumes(source.vertices, source.faces).sum().round(12):
        return _orient_outward(scan), np.arange(len(source.vertices))
    if not is_closed(faces):
        faces = orient_faces(source.vertices, faces)
    scan = replace(scan, faces=faces)
    mesh = scan if is_closed(faces) else _fill_holes(scan, prior, constraints)
    if mesh is None:
        log.warning(
            "the mesh's holes cannot be closed without intersections, so it was remeshed from its surface"
        )
        samples, _ = _sample_uniformly(scan, CELL_SIZE_LIMITS[1])
        mesh = reconstruct_cloud(samples.points, samples.normals, samples.colors, prior, constraints)
        return mesh, np.full(len(mesh.vertices), -1)
    indices = np.unique(mesh.faces)
    mesh = _orient_outward(mesh.select_faces(np.arange(len(mesh.faces))))
    return mesh, np.where(indices < len(source.vertices), indices, -1)
