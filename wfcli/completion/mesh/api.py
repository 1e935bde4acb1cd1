"""Builds a closed mesh of one object from its scan and its prediction."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from wfcli.completion.mesh.base import Constraints
from wfcli.completion.mesh.decimation import limit_face_count
from wfcli.completion.mesh.distance_grid import DistanceGrid, build_predicted_distances
from wfcli.completion.mesh.from_cloud import reconstruct_cloud
from wfcli.completion.mesh.repair.cleaning import orient_faces, weld_faces
from wfcli.completion.mesh.repair.from_mesh import close_mesh
from wfcli.completion.mesh.topology import (
    compute_signed_volumes,
    compute_vertex_normals,
    find_faces_at,
)
from wfcli.completion.prediction import Prediction
from wfcli.errors import WfError
from wfcli.geometry.evidence import Evidence
from wfcli.geometry.mesh_sampling import SurfaceSamples, compute_face_areas, sample_surface
from wfcli.geometry.vectors import normalise_rows
from wfcli.io import Mesh
from wfcli.ops import cpu

__all__ = ["build_mesh", "limit_face_count", "measure_mesh", "sample_scan_surface"]

SCAN_SAMPLE_LIMITS = (50_000, 2_000_000)
# A file's normals orient the surface only if this fraction of them agree with the prediction.
MIN_NORMAL_AGREEMENT = 0.75
ROUNDING_TOLERANCE = 1e-13  # in frame units


@dataclass(frozen=True)
class _LocalFrame:
    """The prediction's frame without its rotation, so that the mesh's grid follows the input's axes."""

    centre: np.ndarray
    scale: float

    def from_input(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) * self.scale

    def to_input(self, points: np.ndarray) -> np.ndarray:
        return points / self.scale + self.centre


def sample_scan_surface(mesh: Mesh, seed: int = 0) -> SurfaceSamples:
    """Return the points that represent `mesh` as a scan, with outward normals.

    They are uniform by area, and about as many as the vertices. Their indices refer to `mesh`.
    """
    welded_faces, indices = weld_faces(mesh.vertices, mesh.faces)
    faces = np.zeros_like(mesh.faces)  # Repeated faces get no area.
    faces[indices] = mesh.faces[indices]
    if len(indices):
        reversed_indices = indices[orient_faces(mesh.vertices, welded_faces)[:, 0] != welded_faces[:, 0]]
        faces[reversed_indices] = faces[reversed_indices, ::-1]
    count = int(np.clip(len(mesh.vertices), *SCAN_SAMPLE_LIMITS))
    return sample_surface(replace(mesh, faces=faces, texture=None), count, seed)


def build_mesh(
    prediction: Prediction,
    points: np.ndarray,
    *,
    colors: np.ndarray | None = None,
    confidence: np.ndarray | None = None,
    evidence: Evidence | None = None,
    source: Mesh | None = None,
) -> Mesh:
    """Return the object's closed mesh, with synthetic flags and confidence, in the coordinates of `points`.

    `points` is the whole (N, 3) scan, with optional (N, 3) uint8 `colors`. `confidence` is below 1 for the
    points that an earlier completion added. If the scan is the mesh `source`, its faces are kept and only
    its holes are filled.
    """
    if len(prediction.pool) == 1:
        raise WfError("a single point has no size, so it has no mesh; leave out `mesh`")
    frame = _LocalFrame(prediction.frame.centre[0, 0].numpy(), float(prediction.frame.scale))
    evidence = evidence or Evidence()
    constraints = _convert_constraints(evidence, prediction.constraints, frame)
    if source is not None:
        local_source = replace(source, vertices=frame.from_input(source.vertices))
        prior = _build_prior(prediction, local_source.vertices[np.unique(source.faces)])
        mesh, source_indices = close_mesh(local_source, prior, constraints)
        mesh = _add_confidence(mesh, prediction, source_indices < 0)
        return replace(mesh, vertices=_restore_coordinates(mesh.vertices, source_indices, source, frame))

    prior = _build_prior(prediction, prediction.pool.numpy() @ prediction.frame.axes[0].numpy().T)
    local_points = frame.from_input(points)
    directions = _get_outward_directions(points, local_points, evidence, prior)
    mesh = reconstruct_cloud(local_points, directions, colors, prior, constraints)
    assert mesh.synthetic is not None
    mesh = _add_confidence(mesh, prediction, mesh.synthetic)
    if confidence is not None and (confidence < 1).any():
        mesh = _inherit_confidence(mesh, local_points, confidence)
    return replace(mesh, vertices=frame.to_input(mesh.vertices))


def _build_prior(prediction: Prediction, scan: np.ndarray) -> DistanceGrid:
    grid = prediction.grid
    assert grid is not None
    logits = DistanceGrid(grid.values.numpy(), grid.corner.numpy(), grid.cell)
    return build_predicted_distances(logits, prediction.frame.axes[0].numpy(), grid.growth, scan)


def _add_confidence(mesh: Mesh, prediction: Prediction, is_new: np.ndarray) -> Mesh:
    """Set the confidence of the new synthetic vertices. The others keep theirs, which is 1 by default."""
    assert prediction.grid is not None and mesh.synthetic is not None
    confidence = np.ones(len(is_new), np.float32) if mesh.confidence is None else mesh.confidence.copy()
    is_new = is_new & mesh.synthetic
    if is_new.any():
        axes = prediction.frame.axes[0].numpy()
        normals = compute_vertex_normals(mesh.vertices, mesh.faces[find_faces_at(mesh.faces, is_new)])
        tensors = (torch.from_numpy(values[is_new] @ axes).float() for values in (mesh.vertices, normals))
        confidence[is_new] = prediction.grid.compute_confidence(*tensors).numpy()
    return replace(mesh, confidence=confidence)


def _restore_coordinates(
    local_vertices: np.ndarray, source_indices: np.ndarray, source: Mesh, frame: _LocalFrame
) -> np.ndarray:
    """Return input coordinates in which the source's vertices and axis-aligned planes are exact."""
    vertices = frame.to_input(local_vertices)
    tolerance = ROUNDING_TOLERANCE / frame.scale
    for column, source_column in zip(vertices.T, np.sort(source.vertices.T), strict=True):
        candidates = source_column[np.searchsorted(source_column[:-1], column - tolerance)]
        np.copyto(column, candidates, where=np.abs(candidates - column) < tolerance)
    is_original = source_indices >= 0
    vertices[is_original] = source.vertices[source_indices[is_original]]
    return vertices


def _convert_constraints(evidence: Evidence, enforced: Evidence | None, frame: _LocalFrame) -> Constraints:
    """`enforced` is the evidence that constrained the prediction."""
    if enforced is None:
        return Constraints(up=evidence.up)

    def compute_clearance(positions: np.ndarray) -> np.ndarray:
        return frame.scale * enforced.compute_signed_distance(frame.to_input(positions))

    support_height = None
    if enforced.up is not None and enforced.support_height is not None:
        support_height = frame.scale * float(enforced.support_height - frame.centre @ enforced.up)
    return Constraints(compute_clearance, enforced.up, support_height)


def _get_outward_directions(
    points: np.ndarray, local_points: np.ndarray, evidence: Evidence, prior: DistanceGrid
) -> np.ndarray | None:
    if evidence.viewpoint is not None:
        return normalise_rows(evidence.viewpoint - points)
    if evidence.normals is None:
        return None
    normals = normalise_rows(np.nan_to_num(evidence.normals, posinf=0, neginf=0))
    probes = slice(None, None, len(points) // 2000 + 1)
    gradients = prior.compute_gradients(local_points[probes], prior.cell)
    votes = np.einsum("ij,ij->i", normals[probes], gradients)
    return normals if votes.clip(min=0).sum() > MIN_NORMAL_AGREEMENT * np.abs(votes).sum() else None


def _inherit_confidence(mesh: Mesh, points: np.ndarray, confidence: np.ndarray) -> Mesh:
    """Mark the vertices that follow points of an earlier completion as synthetic too."""
    nearest_confidence = confidence[cpu.knn(mesh.vertices, points, 1)[1][:, 0]]
    assert mesh.synthetic is not None and mesh.confidence is not None
    inherited = np.where(mesh.synthetic, mesh.confidence, nearest_confidence)
    return replace(mesh, synthetic=mesh.synthetic | (inherited < 1), confidence=inherited)


def measure_mesh(mesh: Mesh) -> dict[str, int | float]:
    """Return the counts, volume and area of a closed mesh, and the fraction of the area that was measured."""
    areas = compute_face_areas(mesh.vertices, mesh.faces)
    is_measured = (
        np.ones(len(areas), bool) if mesh.synthetic is None else ~mesh.synthetic[mesh.faces].any(axis=1)
    )
    return {
        "vertices": len(mesh.vertices),
        "faces": len(mesh.faces),
        "volume": float(compute_signed_volumes(mesh.vertices, mesh.faces).sum()),
        "area": float(areas.sum()),
        "measured_fraction": float(areas[is_measured].sum() / areas.sum()),
    }
