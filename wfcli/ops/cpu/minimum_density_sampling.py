"""Minimum density sampling over a wide tree in which each slot stores its point of lowest density."""

import math
from typing import Any

import numpy as np

from wfcli.ops.cpu import lanes
from wfcli.ops.cpu.jit import helper, kernel
from wfcli.ops.cpu.lanes import WIDTH
from wfcli.ops.cpu.layout import allocate_aligned
from wfcli.ops.cpu.wide_tree import (
    CHUNK_ROWS,
    LENGTH,
    TAG,
    TARGET,
    build_wide_tree,
    compute_slot_distances,
    get_chunk_offset,
    load_coordinates,
    split_position,
)

LEAF_SIZE = 128
SQUARED_CUTOFF = 9.0  # Beyond it, a sample would add less than 0.0002 to the density.
# For tests in float32, which must pass every point that the test in float64 does.
LOOSE_SQUARED_CUTOFF = 9.001
MIN_TAG = np.iinfo(np.int32).min


def sample_minimum_density(points: np.ndarray, n: int) -> np.ndarray:
    """Return indices (n,). Each sample adds exp(-d^2) to the density, and ties go to the lowest index."""
    tree = build_wide_tree(points, LEAF_SIZE)
    indices = np.empty(n, np.int64)
    densities = allocate_aligned((len(tree.chunks), WIDTH), np.float64)
    slot_shape = (len(tree.links), WIDTH)
    slot_densities = allocate_aligned(slot_shape, np.float64)
    slot_tags = allocate_aligned(slot_shape, np.int32)
    visits = np.empty((slot_tags.size, 2), np.int64)
    _select_samples(*tree, densities, slot_densities, slot_tags, visits, indices)
    return indices


@kernel
def _select_samples(
    chunks: np.ndarray,
    tags: np.ndarray,
    positions: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    densities: np.ndarray,
    slot_densities: np.ndarray,
    slot_tags: np.ndarray,
    visits: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Each row of `visits` is a node and one of its slots. Parents come before their children."""
    visit_count = _reset_densities(tags, links, densities, slot_densities, visits)
    sample_index = 0
    for iteration in range(len(indices)):
        indices[iteration] = sample_index
        chunk, lane = split_position(positions[sample_index])
        point = (chunks[chunk, 0, lane], chunks[chunk, 1, lane], chunks[chunk, 2, lane])
        densities[chunk, lane] = np.inf
        if iteration:
            visit_count = _list_nearby_slots(point, chunks, boxes, links, densities, visits)
        for visit in range(visit_count - 1, -1, -1):
            node = visits[visit, 0]
            slot = visits[visit, 1]
            target = links[node, TARGET, slot]
            length = links[node, LENGTH, slot]
            if length:
                _add_density(point, chunks, densities, target, length)
                density, tag = _find_leaf_minimum(tags, densities, target, length)
            else:
                density, tag = _find_node_minimum(slot_densities, slot_tags, target)
            slot_densities[node, slot] = density
            slot_tags[node, slot] = tag
        sample_index = ~_find_node_minimum(slot_densities, slot_tags, 0)[1]


@helper
def _reset_densities(
    tags: np.ndarray, links: np.ndarray, densities: np.ndarray, slot_densities: np.ndarray, visits: np.ndarray
) -> int:
    """Padding and unused slots get an infinite density. List every used slot, and return their count."""
    visit_count = 0
    for node in range(len(links)):
        for slot in range(WIDTH):
            slot_densities[node, slot] = np.inf
            target = links[node, TARGET, slot]
            length = links[node, LENGTH, slot]
            for chunk in range(target, target + length):
                padding_mask = lanes.load(tags, get_chunk_offset(chunk, TAG)) == 0
                lanes.store(densities, chunk * WIDTH, lanes.where(padding_mask, np.inf, lanes.broadcast(0.0)))
            if target or length:
                visits[visit_count, 0] = node
                visits[visit_count, 1] = slot
                visit_count += 1
    return visit_count


@helper
def _list_nearby_slots(
    point: Any,
    chunks: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    densities: np.ndarray,
    visits: np.ndarray,
) -> int:
    """List the slots within the cutoff of `point`, prefetch the leaves among them, and return their count."""
    node = 0
    visit = 0
    visit_count = 0
    while True:
        mask = compute_slot_distances(point, boxes, node) < LOOSE_SQUARED_CUTOFF
        while mask:
            visits[visit_count, 0] = node
            visits[visit_count, 1] = lanes.find_first_lane(mask)
            mask &= mask - 1
            visit_count += 1
        length = 1
        while length:
            if visit == visit_count:
                return visit_count
            node = links[visits[visit, 0], TARGET, visits[visit, 1]]
            length = links[visits[visit, 0], LENGTH, visits[visit, 1]]
            visit += 1
            for chunk in range(node, node + length):
                lanes.prefetch(densities, chunk * WIDTH)
                for row in range(CHUNK_ROWS):
                    lanes.prefetch(chunks, get_chunk_offset(chunk, row))


@helper
def _add_density(
    point: Any, chunks: np.ndarray, densities: np.ndarray, first_chunk: int, length: int
) -> None:
    for chunk in range(first_chunk, first_chunk + length):
        coordinates = load_coordinates(chunks, get_chunk_offset(chunk, 0))
        mask = lanes.compute_squared_distance(point, coordinates) < LOOSE_SQUARED_CUTOFF
        while mask:
            lane = lanes.find_first_lane(mask)
            mask &= mask - 1
            squared_distance = 0.0
            for axis in range(3):
                squared_distance += (chunks[chunk, axis, lane] - point[axis]) ** 2
            if squared_distance < SQUARED_CUTOFF:
                densities[chunk, lane] += math.exp(-squared_distance)


@helper
def _find_leaf_minimum(
    tags: np.ndarray, densities: np.ndarray, first_chunk: int, length: int
) -> tuple[Any, Any]:
    """Return the lowest density, and the highest tag that has it."""
    minima = lanes.broadcast(np.inf)
    for chunk in range(first_chunk, first_chunk + length):
        minima = lanes.minimum(minima, lanes.load(densities, chunk * WIDTH))
    density = lanes.reduce_min(minima)
    max_tags = lanes.broadcast(np.int32(MIN_TAG))
    for chunk in range(first_chunk, first_chunk + length):
        mask = lanes.load(densities, chunk * WIDTH) == density
        max_tags = lanes.maximum(
            max_tags, lanes.where(mask, lanes.load(tags, get_chunk_offset(chunk, TAG)), MIN_TAG)
        )
    return density, lanes.reduce_max(max_tags)


@helper
def _find_node_minimum(slot_densities: np.ndarray, slot_tags: np.ndarray, node: int) -> tuple[Any, Any]:
    """Return the lowest density, and the highest tag that has it."""
    densities = lanes.load(slot_densities, node * WIDTH)
    density = lanes.reduce_min(densities)
    return density, lanes.reduce_max(
        lanes.where(densities == density, lanes.load(slot_tags, node * WIDTH), MIN_TAG)
    )
