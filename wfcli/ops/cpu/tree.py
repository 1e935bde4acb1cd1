"""Sorts a cloud spatially, and builds a binary tree of bounding boxes over it.

Each node halves its cell along the longest side. One counting sort resolves up to 12 such levels at once.
A cell with more than `leaf_size` points is sorted again within its own bounds, so clusters and outliers
cost one or two more passes and never degrade the tree.
"""

from typing import NamedTuple

import numpy as np

from wfcli.ops.cpu.jit import helper, kernel
from wfcli.ops.cpu.layout import get_finite_point, get_point, make_unsigned_range

MAX_CODE_BITS = 12
# Every level halves a side or a run of duplicates: float32 allows 278 halvings per axis, int32 31 per run.
MAX_DEPTH = 1024
# The columns of `Tree.nodes`.
START, STOP, CHILD, MIN_INDEX = range(4)


class Tree(NamedTuple):
    points: np.ndarray  # (N, 3) float32, sorted
    order: np.ndarray  # (N,) int32: the original index of each sorted point
    nodes: np.ndarray  # (M, 4) int32; children are CHILD and CHILD + 1, and a leaf's CHILD is 0
    boxes: np.ndarray  # (M, 6) float32: low corner, high corner


def build_tree(points: np.ndarray, leaf_size: int) -> Tree:
    """A cloud of at most `leaf_size` points keeps its order, and searching it is brute force."""
    point_count = len(points)
    # The worst case is one point per leaf. Pages that are never written cost no memory.
    node_capacity = 2 * point_count if point_count > leaf_size else 1
    sorted_points = np.empty((point_count, 3), np.float32)
    order = np.empty(point_count, np.int32)
    nodes = np.empty((node_capacity, 4), np.int32)
    boxes = np.empty((node_capacity, 6), np.float32)
    point_buffer = np.empty((point_count, 3), np.float32)
    integer_buffers = np.empty((3, point_count), np.int32)
    tables = np.empty((5, 1 << MAX_CODE_BITS), np.int32)
    node_count = _build_nodes(
        points, leaf_size, sorted_points, order, nodes, boxes, point_buffer, integer_buffers, tables
    )
    return Tree(sorted_points, order, nodes[:node_count], boxes[:node_count])


@kernel
def _build_nodes(
    input_points: np.ndarray,
    leaf_size: int,
    points: np.ndarray,
    order: np.ndarray,
    nodes: np.ndarray,
    boxes: np.ndarray,
    point_buffer: np.ndarray,
    integer_buffers: np.ndarray,
    tables: np.ndarray,
) -> int:
    codes = integer_buffers[0]
    stack = tables[4]
    for row in range(len(input_points)):
        points[row, 0], points[row, 1], points[row, 2] = get_finite_point(input_points, row)
        order[row] = row
        codes[row] = 0
    nodes[0, START] = 0
    nodes[0, STOP] = len(input_points)
    node_count = 1
    stack[0] = 0
    depth = 1
    while depth:
        depth -= 1
        node = np.int64(stack[depth])
        start = np.int64(nodes[node, START])
        stop = np.int64(nodes[node, STOP])
        nodes[node, CHILD] = 0
        if stop - start <= leaf_size:
            continue
        if codes[start] == codes[stop - 1]:
            _sort_cell(points, order, start, stop, point_buffer, integer_buffers, tables)
        middle = _find_split(codes, start, stop)
        nodes[node, CHILD] = node_count
        nodes[node_count, START] = start
        nodes[node_count, STOP] = middle
        nodes[node_count + 1, START] = middle
        nodes[node_count + 1, STOP] = stop
        stack[depth] = node_count + 1
        stack[depth + 1] = node_count
        node_count += 2
        depth += 2
    for parent in range(node_count - 1, -1, -1):
        _fit_node(points, order, nodes, boxes, parent)
    return node_count


@helper
def _compute_bounds(points: np.ndarray, start: int, stop: int) -> tuple[float, ...]:
    min_x, min_y, min_z = get_point(points, start)
    max_x, max_y, max_z = get_point(points, start)
    for row in make_unsigned_range(start, stop):
        x, y, z = get_point(points, row)
        min_x = x if x < min_x else min_x
        min_y = y if y < min_y else min_y
        min_z = z if z < min_z else min_z
        max_x = x if x > max_x else max_x
        max_y = y if y > max_y else max_y
        max_z = z if z > max_z else max_z
    return min_x, min_y, min_z, max_x, max_y, max_z


@helper
def _plan_grid(
    x: float, y: float, z: float, bit_count: int, tables: np.ndarray
) -> tuple[float, float, float]:
    """Halve a box with sides `x`, `y` and `z` `bit_count` times, and return the cells per unit on each axis.

    tables[axis, cell] is set to the bits that the cell contributes to a point's code.
    """
    for axis in range(3):
        tables[axis, 0] = 0
    x_cell_count = 1
    y_cell_count = 1
    z_cell_count = 1
    for bit in range(bit_count - 1, -1, -1):
        if x >= y and x >= z:
            x_cell_count = _split_cells(tables, 0, x_cell_count, bit)
            x /= 2
        elif y >= z:
            y_cell_count = _split_cells(tables, 1, y_cell_count, bit)
            y /= 2
        else:
            z_cell_count = _split_cells(tables, 2, z_cell_count, bit)
            z /= 2
    scale = 0.999999  # Slightly below 1, so that the high face falls in the last cell.
    return scale / x if x else 0.0, scale / y if y else 0.0, scale / z if z else 0.0


@helper
def _split_cells(tables: np.ndarray, axis: int, cell_count: int, bit: int) -> int:
    """Halve each cell of `axis`, set `bit` in the upper halves, and return the new cell count."""
    for cell in range(cell_count - 1, -1, -1):
        tables[axis, 2 * cell + 1] = tables[axis, cell] | (1 << bit)
        tables[axis, 2 * cell] = tables[axis, cell]
    return 2 * cell_count


@helper
def _sort_cell(
    points: np.ndarray,
    order: np.ndarray,
    start: int,
    stop: int,
    point_buffer: np.ndarray,
    integer_buffers: np.ndarray,
    tables: np.ndarray,
) -> None:
    """Give rows `start` to `stop` new codes within their own bounds, and sort them stably by code."""
    codes = integer_buffers[0]
    code_buffer = integer_buffers[1]
    order_buffer = integer_buffers[2]
    offsets = tables[3]
    bit_count = 3
    while bit_count < MAX_CODE_BITS and (1 << bit_count) < stop - start:
        bit_count += 1
    box = _compute_bounds(points, start, stop)
    # float64, because a side may overflow float32.
    min_x = np.float64(box[0])
    min_y = np.float64(box[1])
    min_z = np.float64(box[2])
    x_scale, y_scale, z_scale = _plan_grid(box[3] - min_x, box[4] - min_y, box[5] - min_z, bit_count, tables)
    for code in range(1 << bit_count):
        offsets[code] = 0
    for row in make_unsigned_range(start, stop):
        x, y, z = get_point(points, row)
        cell = np.uint32(
            tables[0, np.uint32((x - min_x) * x_scale)]
            | tables[1, np.uint32((y - min_y) * y_scale)]
            | tables[2, np.uint32((z - min_z) * z_scale)]
        )
        offsets[cell] += 1
        code_buffer[row] = cell
        order_buffer[row] = order[row]
        point_buffer[row, 0] = x
        point_buffer[row, 1] = y
        point_buffer[row, 2] = z
    offset = start
    for code in range(1 << bit_count):
        cell_size = offsets[code]
        offsets[code] = offset
        offset += cell_size
    for row in make_unsigned_range(start, stop):
        cell = np.uint32(code_buffer[row])
        new_row = np.uint32(offsets[cell])
        offsets[cell] += 1
        codes[new_row] = cell
        order[new_row] = order_buffer[row]
        points[new_row, 0], points[new_row, 1], points[new_row, 2] = get_point(point_buffer, row)


@helper
def _find_split(codes: np.ndarray, start: int, stop: int) -> int:
    """Return the first row where the highest differing code bit is 1, or the middle row for equal codes."""
    first_code = codes[start]
    differing_bits = first_code ^ codes[stop - 1]
    if not differing_bits:
        return (start + stop) // 2
    shift = 0
    while differing_bits >> shift > 1:
        shift += 1
    length = stop - start
    while length > 1:
        half = length >> 1
        start += half if (codes[np.uint64(start + half)] ^ first_code) >> shift == 0 else 0
        length -= half
    return start + 1


@helper
def _fit_node(points: np.ndarray, order: np.ndarray, nodes: np.ndarray, boxes: np.ndarray, node: int) -> None:
    """Set the box and the lowest index of `node`. Those of its children must already be set."""
    child = nodes[node, CHILD]
    if child:
        for axis in range(3):
            boxes[node, axis] = min(boxes[child, axis], boxes[child + 1, axis])
            boxes[node, 3 + axis] = max(boxes[child, 3 + axis], boxes[child + 1, 3 + axis])
        nodes[node, MIN_INDEX] = min(nodes[child, MIN_INDEX], nodes[child + 1, MIN_INDEX])
        return
    start = nodes[node, START]
    stop = nodes[node, STOP]
    box = _compute_bounds(points, start, stop)
    for side in range(6):
        boxes[node, side] = box[side]
    min_index = order[start]
    for row in make_unsigned_range(start, stop):
        min_index = min(min_index, order[row])
    nodes[node, MIN_INDEX] = min_index
