"""Connectivity of triangle meshes. Half-edge 3 * f + c runs from corner c of face f to the next corner."""

import numpy as np
from scipy import sparse

from wfcli.geometry.kernels.components import label_components
from wfcli.geometry.mesh_sampling import compute_area_vectors
from wfcli.geometry.vectors import normalise_rows

NO_TWIN = -1  # on a boundary
INVALID_TWIN = -2  # on an edge with more than two faces
UNKNOWN_TWIN = -3  # on an edge outside the region that was examined


def get_half_edges(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and the end vertex of every half-edge."""
    return faces.ravel(), faces[:, [1, 2, 0]].ravel()


def get_next_half_edges(half_edges: np.ndarray) -> np.ndarray:
    return half_edges + np.where(half_edges % 3 == 2, -2, 1)


def compute_edge_keys(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return an integer for each edge that does not depend on its direction."""
    return np.minimum(starts, ends) << 32 | np.maximum(starts, ends)


def find_twins(faces: np.ndarray) -> np.ndarray:
    """Return the other half-edge on each half-edge's edge, whatever its direction."""
    keys = compute_edge_keys(*get_half_edges(faces))
    order = np.argsort(keys)
    run_starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    run_lengths = np.diff(run_starts, append=len(keys))
    twins = np.full(len(keys), INVALID_TWIN)
    twins[order[run_starts[run_lengths == 1]]] = NO_TWIN
    pair_starts = run_starts[run_lengths == 2]
    twins[order[pair_starts]] = order[pair_starts + 1]
    twins[order[pair_starts + 1]] = order[pair_starts]
    return twins


def is_closed(faces: np.ndarray) -> bool:
    """Whether each edge has as many half-edges in one direction as in the other."""
    starts, ends = get_half_edges(faces)
    return np.array_equal(np.sort(starts << 32 | ends), np.sort(ends << 32 | starts))


def label_graph(node_count: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the index of each node's connected component. The indices are consecutive."""
    roots = label_components(np.ones(node_count, bool), starts.astype(np.intp), ends.astype(np.intp)[:, None])
    return (np.cumsum(roots == np.arange(node_count)) - 1)[roots]


def label_vertices(faces: np.ndarray, vertex_count: int) -> np.ndarray:
    return label_graph(vertex_count, faces[:, :2].ravel(), faces[:, 1:].ravel())


def label_fans(twins: np.ndarray) -> np.ndarray:
    """Label the half-edges, so that those which leave a vertex through edge-connected faces share a label."""
    paired = np.flatnonzero(twins >= 0)
    return label_graph(len(twins), paired, get_next_half_edges(twins[paired]))


def find_local_twins(faces: np.ndarray, is_active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the faces at the active vertices, and the twins among those faces."""
    indices = np.flatnonzero(find_faces_at(faces, is_active))
    twins = find_twins(faces[indices])
    starts, ends = get_half_edges(faces[indices])
    twins[~is_active[starts] & ~is_active[ends]] = UNKNOWN_TWIN
    return indices, twins


def find_non_manifold_faces(faces: np.ndarray, twins: np.ndarray, is_active: np.ndarray) -> np.ndarray:
    """Mark the faces at edges with too many faces or opposite windings, or at non-manifold active vertices.

    Several open fans may share a vertex: filling the gaps between them makes it manifold.
    """
    starts, _ = get_half_edges(faces)
    is_invalid = (twins == INVALID_TWIN) | ((twins >= 0) & (starts == starts[twins.clip(min=0)]))
    if not is_invalid.any():
        fans = label_fans(twins)
        fan_vertices = np.empty(fans.max(initial=-1) + 1, np.intp)
        fan_vertices[fans] = starts
        fan_counts = np.bincount(fan_vertices, minlength=len(is_active))
        open_fan_counts = np.bincount(starts[twins == NO_TWIN], minlength=len(is_active))
        is_invalid = (is_active & (fan_counts > np.maximum(open_fan_counts, 1)))[starts]
    return is_invalid.reshape(-1, 3).any(axis=1)


def find_faces_at(faces: np.ndarray, vertex_mask: np.ndarray) -> np.ndarray:
    """Mark the faces that use a vertex of `vertex_mask`."""
    corners = vertex_mask[faces]
    return corners[:, 0] | corners[:, 1] | corners[:, 2]


def compute_vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    incidence = sparse.csc_array(
        (np.ones(faces.size, vertices.dtype), faces.ravel(), np.arange(0, faces.size + 1, 3)),
        (len(vertices), len(faces)),
    )
    return normalise_rows(incidence @ compute_area_vectors(vertices, faces))


def compute_signed_volumes(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return each face's contribution to the enclosed volume."""
    centred = vertices - vertices.mean(axis=0)
    return np.einsum("ij,ij->i", centred[faces[:, 0]], compute_area_vectors(centred, faces)) / 3


def sum_by_index(indices: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Return the (count, C) totals of the (N, C) `rows` that have each index."""
    return np.column_stack([np.bincount(indices, column, count) for column in rows.T])
