"""A tree with up to 16 children per node, so that one vector operation tests a point against all of them.

Each slot of a node holds either another node or a leaf of the binary tree. Points are stored in chunks of 16.
"""

from typing import Any, NamedTuple

import numpy as np

from wfcli.ops.cpu import lanes
from wfcli.ops.cpu.jit import helper, kernel
from wfcli.ops.cpu.lanes import WIDTH
from wfcli.ops.cpu.layout import allocate_aligned, get_point, make_unsigned_range
from wfcli.ops.cpu.tree import CHILD, START, STOP, build_tree

# The ratio between the point limits of successive levels. Cells are uneven, so it leaves spare slots.
LEVEL_RATIO = 10
# How far the prefetch runs ahead of the scattered stores to `positions`.
PREFETCH_ROWS = 32
# The rows of a chunk, after x, y and z. VALUE is left to the operator.
VALUE, TAG = range(3, 5)
CHUNK_ROWS = 5
# The rows of a node's links. LENGTH is a leaf's chunk count, and 0 in any other slot.
TARGET, LENGTH = range(2)


class WideTree(NamedTuple):
    chunks: np.ndarray  # (C, 5, 16) float32. Padding has infinite coordinates.
    tags: np.ndarray  # `chunks` as int32. Row TAG is a point's inverted index, and 0 in padding.
    positions: np.ndarray  # (N,) int32: 16 * chunk + lane of each point
    boxes: np.ndarray  # (M, 6, 16) float32: each slot's low corner and high corner; infinite if unused
    links: np.ndarray  # (M, 2, 16) int32. TARGET is a leaf's first chunk, a child node, or 0 if unused.


def build_wide_tree(points: np.ndarray, leaf_size: int) -> WideTree:
    """Node 0 is the root, and a child has a higher index than its parent."""
    tree = build_tree(points, leaf_size)
    leaf_count = (len(tree.nodes) + 1) // 2
    # These are the worst cases. Pages that are never written cost no memory.
    chunks = allocate_aligned((len(points) // WIDTH + leaf_count, CHUNK_ROWS, WIDTH), np.float32)
    tags = chunks.view(np.int32)
    positions = np.empty_like(tree.order)
    boxes = allocate_aligned((leaf_count, 6, WIDTH), np.float32)
    links = np.empty((leaf_count, 2, WIDTH), np.int32)
    node_count = _widen_tree(*tree, leaf_size, chunks, tags, positions, boxes, links)
    return WideTree(chunks, tags, positions, boxes[:node_count], links[:node_count])


@kernel
def _widen_tree(
    points: np.ndarray,
    order: np.ndarray,
    cells: np.ndarray,
    cell_boxes: np.ndarray,
    leaf_size: int,
    chunks: np.ndarray,
    tags: np.ndarray,
    positions: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
) -> int:
    """Return the node count. `cells` are the binary tree's nodes; a pending node has its cell in slot 0."""
    links[0, TARGET, 0] = 0
    node_count = 1
    chunk_count = 0
    node = 0
    while node < node_count:
        slot_count = _select_cells(cells, leaf_size, links[node, TARGET])
        for slot in range(WIDTH):
            cell = links[node, TARGET, slot]
            for side in range(6):
                boxes[node, side, slot] = cell_boxes[cell, side] if slot < slot_count else np.inf
            links[node, TARGET, slot] = 0
            links[node, LENGTH, slot] = 0
            if slot >= slot_count:
                continue
            if cells[cell, CHILD]:
                links[node, TARGET, slot] = node_count
                links[node_count, TARGET, 0] = cell
                node_count += 1
                continue
            length = _copy_leaf(points, order, cells[cell], chunk_count, chunks, tags, positions)
            links[node, TARGET, slot] = chunk_count
            links[node, LENGTH, slot] = length
            chunk_count += length
        node += 1
    return node_count


@helper
def _select_cells(cells: np.ndarray, leaf_size: int, selected: np.ndarray) -> int:
    """Replace the cell `selected[0]` with up to 16 of its descendants, and return their count."""
    max_size = leaf_size
    while max_size * LEVEL_RATIO < _get_size(cells, selected[0]):
        max_size *= LEVEL_RATIO
    count = 1
    while count < WIDTH:
        largest = 0
        for slot in range(1, count):
            if _get_size(cells, selected[slot]) > _get_size(cells, selected[largest]):
                largest = slot
        if _get_size(cells, selected[largest]) <= max_size:
            break
        first_child = cells[selected[largest], CHILD]
        for slot in range(count, largest, -1):
            selected[slot] = selected[slot - 1]
        selected[largest] = first_child
        selected[largest + 1] = first_child + 1
        count += 1
    return count


@helper
def _get_size(cells: np.ndarray, cell: int) -> int:
    return cells[cell, STOP] - cells[cell, START]


@helper
def _copy_leaf(
    points: np.ndarray,
    order: np.ndarray,
    cell: np.ndarray,
    first_chunk: int,
    chunks: np.ndarray,
    tags: np.ndarray,
    positions: np.ndarray,
) -> int:
    """Copy the points of `cell` to the chunks from `first_chunk`, and return their count."""
    length = (cell[STOP] - cell[START] + WIDTH - 1) // WIDTH
    last_chunk = first_chunk + length - 1
    for axis in range(3):
        lanes.store(chunks, get_chunk_offset(last_chunk, axis), lanes.broadcast(np.float32(np.inf)))
    lanes.store(tags, get_chunk_offset(last_chunk, TAG), lanes.broadcast(np.int32(0)))
    position = first_chunk * WIDTH
    for row in make_unsigned_range(cell[START], cell[STOP]):
        chunk, lane = split_position(position)
        chunks[chunk, 0, lane], chunks[chunk, 1, lane], chunks[chunk, 2, lane] = get_point(points, row)
        tags[chunk, TAG, lane] = ~order[row]
        positions[np.uint32(order[row])] = position
        later_row: Any = min(np.int64(row) + PREFETCH_ROWS, len(order) - 1)
        lanes.prefetch(positions, order[later_row])
        position += 1
    return length


@helper
def split_position(position: int) -> tuple[Any, Any]:
    """Return the chunk and the lane."""
    return np.uint64(position) // np.uint64(WIDTH), np.uint64(position) % np.uint64(WIDTH)


@helper
def get_chunk_offset(chunk: int, row: int) -> int:
    return (chunk * CHUNK_ROWS + row) * WIDTH


@helper
def load_coordinates(array: np.ndarray, offset: int) -> tuple[Any, Any, Any]:
    """Return the x, y and z lanes in the three rows from `offset`."""
    return lanes.load(array, offset), lanes.load(array, offset + WIDTH), lanes.load(array, offset + 2 * WIDTH)


@helper
def compute_slot_distances(point: Any, boxes: np.ndarray, node: int) -> Any:
    """Return the squared distance from `point` to the box of each slot of `node`."""
    offset = node * 6 * WIDTH
    return lanes.compute_box_distance(
        point, load_coordinates(boxes, offset), load_coordinates(boxes, offset + 3 * WIDTH)
    )
