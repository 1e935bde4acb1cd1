"""Marching cubes on a block-sparse grid. The mesh is closed and manifold for any values.

scikit-image's implementation needs a dense grid, which is too large at a scan's resolution.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np

BLOCK_SIZE = 8
# Entries of `block_indices` for blocks that store no values.
OUTSIDE_BLOCK = -1
INSIDE_BLOCK = -2
# Vertices stay this fraction of a cell away from the nodes, so that no face is degenerate.
NODE_CLEARANCE = 0.03
# Moves each vertex along its edge by up to this fraction of its distance to the nearer node. Open3D's
# intersection test reports false positives among faces that are coplanar to within rounding error.
DITHER = 0.02
MAX_CELL_TRIANGLES = 5

type Corner = tuple[int, ...]
type Edge = tuple[Corner, Corner]

_CORNERS = list(product((0, 1), repeat=3))
_EDGES = [(a, b) for a in _CORNERS for b in _CORNERS if a < b and np.abs(np.subtract(a, b)).sum() == 1]


def _iterate_cell_faces() -> Iterator[list[Corner]]:
    """Yield the corners of each face of a cell, anticlockwise as seen from outside."""
    for axis, side in product(range(3), range(2)):
        square = [(0, 0), (1, 0), (1, 1), (0, 1)]
        corners = [tuple(np.roll((side, *uv), axis).tolist()) for uv in square]
        yield corners if side else corners[::-1]


def _triangulate_loop(loop: list[int], costs: np.ndarray) -> tuple[float, list[tuple[int, int, int]]]:
    """Return the triangulation whose diagonals have the least total cost, and that cost."""
    if len(loop) < 3:
        return 0.0, []
    candidates = []
    for apex in range(1, len(loop) - 1):
        total_cost = 0.0
        triangles = [(loop[0], loop[apex], loop[-1])]
        for side in (loop[: apex + 1], loop[apex:]):
            if len(side) > 2:
                cost, side_triangles = _triangulate_loop(side, costs)
                total_cost += cost + costs[side[0], side[-1]]
                triangles += side_triangles
        candidates.append((total_cost, triangles))
    return min(candidates)


@cache
def _build_triangle_table() -> np.ndarray:
    """Return (256, 5, 3) indices into `_EDGES`, padded with -1. Bit i of a case is set if corner i is inside.

    On an ambiguous face the inside corners are connected, whichever cell it belongs to. No diagonal lies in
    a face of the cell, where the adjacent cell could duplicate it.
    """
    edge_indices = {ends: index for index, edge in enumerate(_EDGES) for ends in (edge, edge[::-1])}
    midpoints = np.mean(_EDGES, axis=1)
    shares_face = ((midpoints[:, None] == midpoints) & (midpoints != 0.5)).any(axis=2)
    costs = np.where(shares_face, np.inf, np.linalg.norm(midpoints[:, None] - midpoints, axis=2))
    cell_faces = list(_iterate_cell_faces())
    table = np.full((256, MAX_CELL_TRIANGLES, 3), -1)
    for case in range(1, 255):
        inside = {corner for bit, corner in enumerate(_CORNERS) if case >> bit & 1}
        successors = {}
        for corners in cell_faces:
            sides = zip(corners, corners[1:] + corners[:1], strict=True)
            crossed = [side for side in sides if (side[0] in inside) != (side[1] in inside)]
            for index, side in enumerate(crossed):
                if side[1] in inside:
                    successors[edge_indices[side]] = edge_indices[crossed[index - 1]]
        triangles = []
        while successors:
            loop = [next(iter(successors))]
            while (successor := successors.pop(loop[-1])) != loop[0]:
                loop.append(successor)
            triangles += _triangulate_loop(loop, costs)[1]
        table[case, : len(triangles)] = triangles
    return table


def _gather_padded_blocks(block_indices: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (B, 3) blocks that may contain surface, and their values with one more layer of nodes."""
    shape = np.array(block_indices.shape) - 1
    neighbours = [block_indices[tuple(map(slice, corner, shape + corner))] for corner in _CORNERS]
    is_mixed = np.any([indices != neighbours[0] for indices in neighbours], axis=0)
    constant_blocks = np.ones((2, *values.shape[1:]), values.dtype)
    constant_blocks[INSIDE_BLOCK] = -1
    all_values = np.concatenate([values, constant_blocks])
    padded = np.empty((np.count_nonzero(is_mixed), *3 * [BLOCK_SIZE + 1]), values.dtype)
    for corner, indices in zip(_CORNERS, neighbours, strict=True):
        source = [slice(1 if step else BLOCK_SIZE) for step in corner]
        target = [slice(BLOCK_SIZE, None) if step else slice(BLOCK_SIZE) for step in corner]
        padded[:, *target] = all_values[:, *source][indices[is_mixed]]
    return np.argwhere(is_mixed), padded


def extract_isosurface(block_indices: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices, in cells, and the outward faces of the boundary of the region of negative values.

    `values` is (B, 8, 8, 8). `block_indices` is (X, Y, Z), and holds an index into `values`, OUTSIDE_BLOCK
    or INSIDE_BLOCK. Everything beyond it is outside.
    """
    block_indices = np.pad(block_indices, 1, constant_values=OUTSIDE_BLOCK)
    blocks, padded = _gather_padded_blocks(block_indices, values)
    is_inside = (padded < 0).view(np.uint8)
    cases = np.zeros((len(blocks), *3 * [BLOCK_SIZE]), np.uint8)
    for bit, corner in enumerate(_CORNERS):
        cases |= is_inside[:, *(slice(step, step + BLOCK_SIZE) for step in corner)] << bit
    cell_indices = np.flatnonzero((cases != 0) & (cases != 255))
    cell_blocks, *local_cells = np.unravel_index(cell_indices, cases.shape)
    cases = cases.ravel()[cell_indices]
    cells = blocks[cell_blocks] * BLOCK_SIZE + np.column_stack(local_cells)

    # A grid edge is identified by its lower node and its axis. That node's cell creates its vertex.
    grid_shape = np.array(block_indices.shape) * BLOCK_SIZE
    key_strides = 3 * np.array([grid_shape[1] * grid_shape[2], grid_shape[2], 1])
    cell_keys = cells @ key_strides
    padded_indices = np.ravel_multi_index((cell_blocks, *local_cells), padded.shape)
    vertices = []
    vertex_keys = []
    rng = np.random.default_rng(0)
    for axis in range(3):
        is_crossed = (cases & 1) != (cases >> (4 >> axis) & 1)
        start = padded.ravel()[padded_indices[is_crossed]]
        end = padded.ravel()[padded_indices[is_crossed] + (BLOCK_SIZE + 1) ** (2 - axis)]
        positions = cells[is_crossed].astype(np.float64)
        fractions = (start / (start - end)).clip(NODE_CLEARANCE, 1 - NODE_CLEARANCE)
        dither = rng.uniform(-DITHER, DITHER, len(fractions)) * np.minimum(fractions, 1 - fractions)
        positions[:, axis] += fractions + dither
        vertices.append(positions - BLOCK_SIZE)
        vertex_keys.append(cell_keys[is_crossed] + axis)
    keys = np.concatenate(vertex_keys)
    order = np.argsort(keys)

    table = _build_triangle_table()
    edge_keys = np.array([np.dot(a, key_strides) + np.argmax(np.subtract(b, a)) for a, b in _EDGES])
    triangle_cells, slots = np.nonzero((table[:, :, 0] >= 0)[cases])
    corner_keys = cell_keys[triangle_cells, None] + edge_keys[table][cases[triangle_cells], slots]
    return np.concatenate(vertices)[order], np.searchsorted(keys[order], corner_keys)
