"""Traverses a tree with a packet of 16 neighbouring queries at a time, one in each lane.

A lane keeps its k lowest (distance, index) keys. A box's key is (distance to the box, lowest index), a lower
bound for every point inside, so the search is exact and duplicate points are pruned like any others.

A ball query is the same search with distances inside the ball replaced by zero: the lowest keys are
then the first points in the ball, or else the nearest outside.
"""

from typing import Any

import numpy as np

from wfcli.ops.cpu import lanes
from wfcli.ops.cpu.jit import helper, kernel
from wfcli.ops.cpu.lanes import WIDTH
from wfcli.ops.cpu.layout import MAX_FLOAT, allocate_aligned, get_point, make_unsigned_range
from wfcli.ops.cpu.tree import CHILD, MAX_DEPTH, MIN_INDEX, START, STOP, Tree

MAX_KEY = np.iinfo(np.int64).max
MIN_OUTSIDE_KEY = 1 << 32  # The lowest key of a distance above zero.
INDEX_MASK = 0xFFFFFFFF
INFINITY_BITS = 0x7F800000
CHUNK_SIZE = 32


def search_tree(
    queries: Tree, rows: slice, tree: Tree, squared_radius: float, distances: np.ndarray, indices: np.ndarray
) -> None:
    """Fill `indices` for the sorted queries in `rows`, and `distances` too if `squared_radius` is 0."""
    k = indices.shape[1]
    _search_packets(
        queries.points[rows],
        queries.order[rows],
        *tree,
        squared_radius,
        distances.view(np.int32),
        indices,
        allocate_aligned((k + CHUNK_SIZE + 1, WIDTH), np.int64),
        np.empty(MAX_DEPTH, np.uint64),
    )


@kernel
def _search_packets(
    queries: np.ndarray,
    output_rows: np.ndarray,
    points: np.ndarray,
    order: np.ndarray,
    nodes: np.ndarray,
    boxes: np.ndarray,
    squared_radius: float,
    distance_bits: np.ndarray,
    indices: np.ndarray,
    key_buffer: np.ndarray,
    stack: np.ndarray,
) -> None:
    k = indices.shape[1]
    threshold = np.float32(squared_radius)
    is_ball_query = threshold > 0
    best_keys = key_buffer[:k]
    candidates = key_buffer[k:]
    for first_query in range(0, len(queries), WIDTH):
        lane_count = min(WIDTH, len(queries) - first_query)
        packet = _load_packet(queries, first_query, lane_count)
        # The results go to scattered rows, which can load during the search.
        for lane in range(lane_count):
            _prefetch_row(indices, output_rows[first_query + lane])
            _prefetch_row(distance_bits, output_rows[first_query + lane])
        bound = lanes.broadcast(MAX_KEY)
        for rank in range(k):
            lanes.store(best_keys, rank * WIDTH, bound)
        stack[0] = 0
        depth = 1
        while depth:
            depth -= 1
            node = stack[depth]
            active_mask = _compute_box_keys(packet, threshold, nodes, boxes, node) < bound
            while active_mask and nodes[node, CHILD]:
                left = np.uint64(nodes[node, CHILD])
                right = np.uint64(nodes[node, CHILD] + 1)
                left_keys = _compute_box_keys(packet, threshold, nodes, boxes, left)
                right_keys = _compute_box_keys(packet, threshold, nodes, boxes, right)
                left_mask = left_keys < bound
                right_mask = right_keys < bound
                active_mask = left_mask | right_mask
                right_votes = lanes.count_lanes(right_mask & (right_keys < left_keys))
                is_right_first = 2 * right_votes > lanes.count_lanes(active_mask)
                node = right if is_right_first else left
                # The other child is pushed only if both are needed.
                stack[depth] = left if is_right_first else right
                depth += (left_mask != 0) & (right_mask != 0)
            if not active_mask:
                continue
            start = nodes[node, START]
            stop = nodes[node, STOP]
            if k == 1 and not is_ball_query:
                for row in make_unsigned_range(start, stop):
                    distances = lanes.compute_squared_distance(packet, get_point(points, row))
                    bound = lanes.minimum(bound, lanes.pack_keys(distances, order[row]))
                lanes.store(best_keys, 0, bound)
                continue
            # Few leaves change a ball query, and a float minimum excludes a leaf faster than keys do.
            if is_ball_query:
                distances = _compute_min_distances(packet, points, start, stop)
                active_mask = _compute_keys(distances, threshold, nodes[node, MIN_INDEX]) < bound
                if not active_mask:
                    continue
            for chunk_start in range(start, stop, CHUNK_SIZE):
                # Appending without a branch is faster than testing each candidate.
                candidate_count = 0
                for row in make_unsigned_range(chunk_start, min(chunk_start + CHUNK_SIZE, stop)):
                    distances = lanes.compute_squared_distance(packet, get_point(points, row))
                    keys = _compute_keys(distances, threshold, order[row])
                    lanes.store(candidates, candidate_count * WIDTH, keys)
                    candidate_count += (keys < bound) != 0
                _insert_candidates(best_keys, candidates, candidate_count)
                bound = lanes.load(best_keys, (k - 1) * WIDTH)
                if is_ball_query:
                    bound = lanes.maximum(lanes.minimum(bound, MIN_OUTSIDE_KEY), lanes.load(best_keys, 0))
        for lane in range(lane_count):
            row = np.uint64(output_rows[first_query + lane])
            if is_ball_query:
                for rank in range(k):
                    source_rank = rank if best_keys[rank, lane] < MIN_OUTSIDE_KEY else 0
                    indices[row, rank] = best_keys[source_rank, lane] & INDEX_MASK
                continue
            x, y, z = get_point(queries, first_query + lane)
            is_finite = abs(x) < MAX_FLOAT and abs(y) < MAX_FLOAT and abs(z) < MAX_FLOAT
            for rank in range(k):
                indices[row, rank] = best_keys[rank, lane] & INDEX_MASK
                distance_bits[row, rank] = best_keys[rank, lane] >> 32 if is_finite else INFINITY_BITS


@helper
def _prefetch_row(array: np.ndarray, row: int) -> None:
    lanes.prefetch(array, row * array.shape[1])
    lanes.prefetch(array, (row + 1) * array.shape[1] - 1)


@helper
def _load_packet(queries: np.ndarray, first_query: int, lane_count: int) -> tuple[Any, Any, Any]:
    """Lanes from `lane_count` on repeat the first query."""
    x, y, z = get_point(queries, first_query)
    x_lanes = lanes.broadcast(x)
    y_lanes = lanes.broadcast(y)
    z_lanes = lanes.broadcast(z)
    for lane in range(1, lane_count):
        x, y, z = get_point(queries, np.uint64(first_query + lane))
        x_lanes = lanes.where(1 << lane, x, x_lanes)
        y_lanes = lanes.where(1 << lane, y, y_lanes)
        z_lanes = lanes.where(1 << lane, z, z_lanes)
    return x_lanes, y_lanes, z_lanes


@helper
def _compute_min_distances(packet: Any, points: np.ndarray, start: int, stop: int) -> Any:
    min_distances = lanes.broadcast(np.float32(np.inf))
    for row in make_unsigned_range(start, stop):
        distances = lanes.compute_squared_distance(packet, get_point(points, row))
        min_distances = lanes.minimum(min_distances, distances)
    return min_distances


@helper
def _compute_keys(distances: Any, threshold: float, index: int) -> Any:
    """Distances below `threshold` count as zero."""
    return lanes.pack_keys(lanes.where(distances < threshold, 0.0, distances), index)


@helper
def _compute_box_keys(packet: Any, threshold: float, nodes: np.ndarray, boxes: np.ndarray, node: int) -> Any:
    high = (boxes[node, 3], boxes[node, 4], boxes[node, 5])
    distances = lanes.compute_box_distance(packet, get_point(boxes, node), high)
    return _compute_keys(distances, threshold, nodes[node, MIN_INDEX])


@helper
def _insert_candidates(best_keys: np.ndarray, candidates: np.ndarray, candidate_count: int) -> None:
    """Insert into each lane's sorted list, two candidates at a time to halve the loads and stores."""
    lanes.store(candidates, candidate_count * WIDTH, lanes.broadcast(MAX_KEY))
    for offset in range(0, candidate_count * WIDTH, 2 * WIDTH):
        first_keys = lanes.load(candidates, offset)
        second_keys = lanes.load(candidates, offset + WIDTH)
        for slot in range(0, len(best_keys) * WIDTH, WIDTH):
            stored_keys = lanes.load(best_keys, slot)
            lower_keys = lanes.minimum(stored_keys, first_keys)
            first_keys = lanes.maximum(stored_keys, first_keys)
            lanes.store(best_keys, slot, lanes.minimum(lower_keys, second_keys))
            second_keys = lanes.maximum(lower_keys, second_keys)
