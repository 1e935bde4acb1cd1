"""Transfers a scan's colours to a mesh, and extends them smoothly over its synthetic vertices."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from wfcli.completion.mesh.surfels import compute_voxel_keys
from wfcli.completion.mesh.topology import get_half_edges, label_graph, sum_by_index
from wfcli.ops import cpu

NEIGHBOUR_COUNT = 4
CLUSTER_SIZE = 0.02  # in frame units
SMOOTHING_ITERATIONS = 30
# The weight of the nearest known colour, which decides only in a component that has no known vertex.
FALLBACK_WEIGHT = 1e-6


def interpolate_colors(positions: np.ndarray, points: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Return the inverse-distance-weighted colours of the `points` nearest to `positions`."""
    squared_distances, indices = cpu.knn(positions, points, min(NEIGHBOUR_COUNT, len(points)))
    weights = 1 / (squared_distances.astype(np.float64) + 1e-20) ** 2
    return np.einsum("nk,nkc->nc", weights / weights.sum(axis=1, keepdims=True), colors[indices])


def extend_colors(
    vertices: np.ndarray, faces: np.ndarray, colors: np.ndarray, is_known: np.ndarray
) -> np.ndarray:
    """Return uint8 `colors`, replaced by their harmonic extension along the surface where not `is_known`.

    Laplace's equation is solved on connected clusters of vertices, and the result is then smoothed.
    """
    colors = colors.astype(np.float64)
    unknown = np.flatnonzero(~is_known)
    if len(unknown) and is_known.any():
        starts, ends = get_half_edges(faces[~is_known[faces].all(axis=1)])
        adjacency = sparse.csr_array((np.ones(len(starts)), (starts, ends)), (len(vertices), len(vertices)))[
            unknown
        ]
        degrees = adjacency.sum(axis=1).clip(min=1)
        known_degrees = adjacency @ is_known
        known_totals = adjacency @ (colors * is_known[:, None])
        adjacency = adjacency[:, unknown]

        rows, columns = adjacency.nonzero()
        voxels = compute_voxel_keys(vertices[unknown], CLUSTER_SIZE)
        is_internal = voxels[rows] == voxels[columns]
        clusters = label_graph(len(unknown), rows[is_internal], columns[is_internal])
        prolongation = sparse.csr_array((np.ones(len(unknown)), (np.arange(len(unknown)), clusters)))
        laplacian = sparse.diags_array(adjacency.sum(axis=1) + known_degrees) - adjacency
        cluster_count = prolongation.shape[1]
        system = prolongation.T @ laplacian @ prolongation + FALLBACK_WEIGHT * sparse.eye_array(cluster_count)
        representatives = unknown[np.unique(clusters, return_index=True)[1]]
        fallback = interpolate_colors(vertices[representatives], vertices[is_known], colors[is_known])
        targets = sum_by_index(clusters, known_totals, cluster_count) + FALLBACK_WEIGHT * fallback
        values = splu(system.tocsc()).solve(targets)[clusters]
        for _ in range(SMOOTHING_ITERATIONS):
            values = (adjacency @ values + known_totals) / degrees[:, None]
        colors[unknown] = values
    return np.rint(colors).clip(0, 255).astype(np.uint8)
