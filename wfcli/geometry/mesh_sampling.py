"""Uniform random samples of a triangle mesh's surface."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wfcli.errors import WfError
from wfcli.io import Mesh
from wfcli.io.records import apply_in_blocks


def compute_area_vectors(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return (F, 3) face normals whose lengths are the faces' areas."""
    first, second, third = vertices.take(faces.T, axis=0)
    second -= first
    third -= first
    # np.cross is slower, because it copies its arguments.
    for axis in range(3):
        first[:, axis] = second[:, axis - 2] * third[:, axis - 1] - second[:, axis - 1] * third[:, axis - 2]
    return first / 2


def compute_face_areas(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    return apply_in_blocks(lambda block: np.linalg.norm(compute_area_vectors(vertices, block), axis=1), faces)


@dataclass(frozen=True)
class SurfaceSamples:
    """N points on a mesh. Each property is computed on first use."""

    mesh: Mesh
    face_indices: np.ndarray  # (N,)
    weights: np.ndarray  # (N, 3), barycentric

    def select(self, indices: np.ndarray) -> "SurfaceSamples":
        return SurfaceSamples(self.mesh, self.face_indices[indices], self.weights[indices])

    def interpolate(self, vertex_values: np.ndarray) -> np.ndarray:
        """Interpolate (V, C) float values to (N, C)."""

        def interpolate_block(rows: np.ndarray) -> np.ndarray:
            first, second, third = vertex_values.take(self.mesh.faces[self.face_indices[rows]].T, axis=0)
            weights = self.weights[rows]
            return first + weights[:, 1:2] * (second - first) + weights[:, 2:] * (third - first)

        return apply_in_blocks(interpolate_block, np.arange(len(self.face_indices)))

    @cached_property
    def points(self) -> np.ndarray:
        return self.interpolate(self.mesh.vertices)

    @cached_property
    def normals(self) -> np.ndarray:
        """The unit normal of each sample's face."""
        vectors = compute_area_vectors(self.mesh.vertices, self.mesh.faces[self.face_indices])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=np.finfo(float).tiny)

    @cached_property
    def vertex_indices(self) -> np.ndarray:
        """The corner of each sample's face that has the largest weight."""
        return self.mesh.faces[self.face_indices, self.weights.argmax(axis=1)]

    @cached_property
    def colors(self) -> np.ndarray | None:
        if self.mesh.texture is not None:
            return self.mesh.texture.sample_colors(self.face_indices, self.weights)
        if self.mesh.colors is None:
            return None
        return np.rint(self.interpolate(self.mesh.colors.astype(np.float32))).astype(np.uint8)

    @cached_property
    def synthetic(self) -> np.ndarray | None:
        """Whether each sample's face has a synthetic vertex."""
        if self.mesh.synthetic is None:
            return None
        return self.mesh.synthetic[self.mesh.faces[self.face_indices]].any(axis=1)

    @cached_property
    def confidence(self) -> np.ndarray | None:
        if self.mesh.confidence is None:
            return None
        return self.interpolate(self.mesh.confidence[:, None])[:, 0].astype(np.float32)


def sample_surface(mesh: Mesh, count: int, seed: int = 0) -> SurfaceSamples:
    """Draw `count` samples, stratified by area and in face order. Raise WfError if the area is 0."""
    cumulative_areas = np.cumsum(compute_face_areas(mesh.vertices, mesh.faces))
    if not len(cumulative_areas) or not 0 < cumulative_areas[-1] < np.inf:
        raise WfError("the mesh has no surface")
    rng = np.random.default_rng(seed)
    quantiles = (np.arange(count) + rng.random(count)) / count
    face_indices = np.searchsorted(cumulative_areas, quantiles * cumulative_areas[-1])
    edge_weights = rng.random((count, 2))
    is_outside = edge_weights.sum(axis=1) > 1
    edge_weights[is_outside] = 1 - edge_weights[is_outside]
    weights = np.column_stack([1 - edge_weights.sum(axis=1), edge_weights])
    return SurfaceSamples(mesh, face_indices.clip(max=len(mesh.faces) - 1), weights)
