"""Triangle intersection tests, by separating axes and a bounding volume hierarchy."""

import numpy as np

from wfcli.completion.mesh.kernels.vectors import Vector, add_scaled, cross, dot, load_vector, subtract
from wfcli.ops.cpu.jit import helper, kernel

type Triangle = tuple[Vector, Vector, Vector]

# Triangles that share a vertex are shrunk by this fraction, so that their contact there does not count.
# It must be far below the ratio of their sizes, or the larger would retreat past the smaller.
SHRINKAGE = 1e-5
SHARED_VERTEX_GAP = 1e-13


@helper
def _load_triangle(vertices: np.ndarray, faces: np.ndarray, index: int, shrinkage: float) -> Triangle:
    a = load_vector(vertices, faces[index, 0])
    b = load_vector(vertices, faces[index, 1])
    c = load_vector(vertices, faces[index, 2])
    centre = ((a[0] + b[0] + c[0]) / 3, (a[1] + b[1] + c[1]) / 3, (a[2] + b[2] + c[2]) / 3)
    return (
        add_scaled(a, shrinkage, subtract(centre, a)),
        add_scaled(b, shrinkage, subtract(centre, b)),
        add_scaled(c, shrinkage, subtract(centre, c)),
    )


@helper
def _is_separating(axis: Vector, first: Triangle, second: Triangle, min_gap: float) -> bool:
    a = (dot(axis, first[0]), dot(axis, first[1]), dot(axis, first[2]))
    b = (dot(axis, second[0]), dot(axis, second[1]), dot(axis, second[2]))
    gap = max(min(a[0], a[1], a[2]) - max(b[0], b[1], b[2]), min(b[0], b[1], b[2]) - max(a[0], a[1], a[2]))
    return gap > 0 and gap * gap > min_gap * min_gap * dot(axis, axis)


@helper
def _are_intersecting(first: Triangle, second: Triangle, min_gap: float) -> bool:
    first_edges = (subtract(first[1], first[0]), subtract(first[2], first[1]), subtract(first[0], first[2]))
    second_edges = (
        subtract(second[1], second[0]),
        subtract(second[2], second[1]),
        subtract(second[0], second[2]),
    )
    first_normal = cross(first_edges[0], first_edges[1])
    second_normal = cross(second_edges[0], second_edges[1])
    # Edge normals within each plane come first: they separate most neighbours on a smooth surface.
    for index in range(17):
        if index < 3:
            axis = cross(first_normal, first_edges[index])
        elif index < 6:
            axis = cross(second_normal, second_edges[index - 3])
        elif index < 8:
            axis = first_normal if index == 6 else second_normal
        else:
            axis = cross(first_edges[(index - 8) // 3], second_edges[(index - 8) % 3])
        if _is_separating(axis, first, second, min_gap):
            return False
    return True


@helper
def _are_boxes_overlapping(boxes: np.ndarray, first: int, second: int) -> bool:
    is_overlapping = True
    for axis in range(3):
        is_overlapping &= boxes[first, axis] <= boxes[second, axis + 3]
        is_overlapping &= boxes[second, axis] <= boxes[first, axis + 3]
    return is_overlapping


@helper
def _build_boxes(vertices: np.ndarray, faces: np.ndarray, margin: float, boxes: np.ndarray) -> None:
    first_leaf = len(boxes) // 2
    for node in range(len(boxes) - 1, 0, -1):
        for axis in range(3):
            low = np.inf
            high = -np.inf
            if node < first_leaf:
                low = min(boxes[2 * node, axis], boxes[2 * node + 1, axis])
                high = max(boxes[2 * node, axis + 3], boxes[2 * node + 1, axis + 3])
            elif node - first_leaf < len(faces):
                for corner in range(3):
                    coordinate = vertices[faces[node - first_leaf, corner], axis]
                    low = min(low, coordinate - margin)
                    high = max(high, coordinate + margin)
            boxes[node, axis] = low
            boxes[node, axis + 3] = high


@kernel
def mark_intersections(
    vertices: np.ndarray,
    faces: np.ndarray,
    boxes: np.ndarray,
    is_query: np.ndarray,
    min_gap: float,
    is_intersecting: np.ndarray,
) -> None:
    """Mark both faces of each pair that is closer than `min_gap` and includes a query face.

    `boxes` is scratch space for a complete binary tree in heap order, with the root at 1 and a leaf for each
    face. A row is the minimum and the maximum corner.
    """
    _build_boxes(vertices, faces, min_gap, boxes)
    first_leaf = len(boxes) // 2
    for index in range(len(faces)):
        node = 1 if is_query[index] else 0
        while node:
            if _are_boxes_overlapping(boxes, first_leaf + index, node):
                if node < first_leaf:
                    node *= 2
                    continue
                other = node - first_leaf
                if other > index or not is_query[other]:
                    is_adjacent = False
                    for corner in range(9):
                        is_adjacent |= faces[index, corner // 3] == faces[other, corner % 3]
                    shrinkage = SHRINKAGE if is_adjacent else 0.0
                    first = _load_triangle(vertices, faces, index, shrinkage)
                    second = _load_triangle(vertices, faces, other, shrinkage)
                    if _are_intersecting(first, second, SHARED_VERTEX_GAP if is_adjacent else min_gap):
                        is_intersecting[index] = True
                        is_intersecting[other] = True
            # Move to the next sibling of the nearest ancestor that has one.
            while node & 1:
                node >>= 1
            if node:
                node += 1
