"""Prepares a scanned mesh for hole filling: shared vertices, no invalid faces, and an outward winding."""

import numpy as np

from wfcli.completion.mesh.surfels import choose_signs
from wfcli.completion.mesh.topology import find_twins, label_graph, sum_by_index
from wfcli.geometry.mesh_sampling import compute_area_vectors, compute_face_areas
from wfcli.io.formats.mesh.container import find_distinct_vertices

# A surface is inside out if its normals point toward its centroid by this mean cosine, and it is nearly
# closed: its area vectors cancel to this fraction of its area. Otherwise the file's winding stands.
MIN_CONCAVITY = 0.05
MAX_OPENNESS = 0.4
# A component's winding is arbitrary if more than this fraction of its area disagrees with the rest.
MAX_DISAGREEMENT = 0.2


def weld_faces(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the faces that are neither collapsed nor repeated, with one vertex index for each position.

    Also return their indices in `faces`.
    """
    first_indices, inverse = find_distinct_vertices(vertices)
    faces = first_indices[inverse][faces]
    indices = np.flatnonzero((faces != faces[:, [1, 2, 0]]).all(axis=1))
    indices = indices[find_distinct_vertices(np.sort(faces[indices], axis=1))[0]]
    return faces[indices], indices


def _find_inverted_groups(vertices: np.ndarray, faces: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return whether the faces with each label are inside out."""
    vectors = compute_area_vectors(vertices, faces)
    areas = np.linalg.norm(vectors, axis=1) + 1e-300
    centres = vertices[faces].mean(axis=1)
    total_areas = np.bincount(labels, areas)
    offsets = centres - (sum_by_index(labels, areas[:, None] * centres, 0) / total_areas[:, None])[labels]
    outflows = np.bincount(labels, np.einsum("ij,ij->i", vectors, offsets))
    is_concave = outflows < -MIN_CONCAVITY * np.bincount(labels, areas * np.linalg.norm(offsets, axis=1))
    return is_concave & (
        np.linalg.norm(sum_by_index(labels, vectors, 0), axis=1) < MAX_OPENNESS * total_areas
    )


def _reverse_faces(faces: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.where(mask[:, None], faces[:, ::-1], faces)


def orient_faces(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return welded `faces`, in order, wound consistently within each component and facing outward."""
    twins = find_twins(faces)
    half_edges = np.flatnonzero(twins > np.arange(len(twins)))
    pairs = np.column_stack([half_edges, twins[half_edges]])
    is_consistent = np.diff(faces.ravel()[pairs], axis=1)[:, 0] != 0
    if not is_consistent.all():
        areas = compute_face_areas(vertices, faces)
        is_reversed = choose_signs(pairs // 3, np.where(is_consistent, 1.0, -1.0), areas) < 0
        faces = _reverse_faces(faces, is_reversed)
        labels = label_graph(len(faces), pairs[:, 0] // 3, pairs[:, 1] // 3)
        is_arbitrary = np.bincount(labels, areas * is_reversed) > MAX_DISAGREEMENT * np.bincount(
            labels, areas
        )
        faces = _reverse_faces(faces, (is_arbitrary & _find_inverted_groups(vertices, faces, labels))[labels])
    labels = np.zeros(len(faces), np.intp)
    return _reverse_faces(faces, _find_inverted_groups(vertices, faces, labels)[labels])
