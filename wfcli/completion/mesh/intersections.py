"""Finds the faces of a mesh that intersect others."""

import numpy as np

from wfcli.completion.mesh.kernels.intersections import mark_intersections
from wfcli.io.records import compute_bounds

# Faces that share no vertex and are closer than this fraction of the mesh's size count as intersecting,
# because rounding to float32 could make them so.
MIN_RELATIVE_GAP = 2e-7
_MORTON_BITS = 10


def _compute_morton_codes(points: np.ndarray) -> np.ndarray:
    """Return the index along a Z-order curve of each of the (N, 3) `points` in the unit cube."""
    coordinates = np.arange(2**_MORTON_BITS)
    spread_bits = sum((coordinates >> bit & 1) << 3 * bit for bit in range(_MORTON_BITS))
    x, y, z = np.take(spread_bits, (points.T * (2**_MORTON_BITS - 1)).astype(np.intp))
    return x << 2 | y << 1 | z


def find_intersecting_faces(
    vertices: np.ndarray, faces: np.ndarray, is_query: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask of the faces that cross, touch or overlap another one, apart from at shared vertices.

    With `is_query`, only pairs that include a face of that mask are tested.
    """
    result = np.zeros(len(faces), bool)
    if not len(faces):
        return result
    low, high = compute_bounds(vertices)
    vertices = (vertices - low) / ((high - low).max() or 1)
    order = np.argsort(_compute_morton_codes(vertices)[faces[:, 0]])
    boxes = np.empty((2 << (len(faces) - 1).bit_length(), 6), np.float32)
    sorted_queries = np.ones(len(faces), bool) if is_query is None else is_query[order]
    sorted_result = np.zeros(len(faces), bool)
    mark_intersections(
        np.ascontiguousarray(vertices),
        faces.take(order, axis=0),
        boxes,
        sorted_queries,
        MIN_RELATIVE_GAP,
        sorted_result,
    )
    result[order] = sorted_result
    return result
