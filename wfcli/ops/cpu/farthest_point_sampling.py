"""Farthest point sampling that skips the points whose distance a new sample cannot change.

Each slot of a wide tree has the key of its farthest point: (squared distance to the nearest sample, inverted
index), so that the largest key is the next sample. A sample visits only the boxes nearer than their key.

Consecutive samples are far apart, so in a large cloud each would miss the processor's cache. But samples have
decreasing keys, and a point that cannot change any point with a larger key will be selected with the key
that it has now. So a large cloud is swept in spatial order, selecting all keys above a falling threshold, and
the samples are sorted afterwards. The result is the same.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wfcli.ops.cpu import lanes
from wfcli.ops.cpu.jit import helper, kernel
from wfcli.ops.cpu.lanes import WIDTH
from wfcli.ops.cpu.layout import allocate_aligned
from wfcli.ops.cpu.wide_tree import (
    LENGTH,
    TAG,
    TARGET,
    VALUE,
    build_wide_tree,
    compute_slot_distances,
    get_chunk_offset,
    load_coordinates,
    split_position,
)

LEAF_SIZE = 160
# The distance of samples and of padding. It is below 0, the distance of a sample's duplicates.
EXCLUDED_DISTANCE = -1.0
EMPTY_KEY = np.iinfo(np.int64).min
UNVISITED_KEY = np.iinfo(np.int64).max
INDEX_MASK = 0xFFFFFFFF
# A smaller cloud fits the processor's cache.
MIN_SWEPT_POINTS = 200_000
# The factor by which one sweep multiplies the sample count of a cloud that fills a volume.
SWEEP_GROWTH = 3
# The candidates that a sweep remembers while it selects the larger keys around them.
MAX_DEFERRED_KEYS = 1024
# The columns of `visits`, which lists the nodes that one sample changes.
NODE, PARENT_VISIT, PARENT_SLOT, MAX_KEY = range(4)


def sample_farthest_points(points: np.ndarray, indices: np.ndarray, prune: bool) -> None:
    """Fill `indices`. Without `prune`, the cloud is one leaf in its original order."""
    tree = build_wide_tree(points, LEAF_SIZE if prune else len(points))
    keys = allocate_aligned((len(tree.links), WIDTH), np.int64)
    select_samples = partial(_select_samples, *tree, keys, np.empty((len(keys), 4), np.int64))
    if prune and len(points) >= MIN_SWEPT_POINTS:
        indices[:] = _sweep_cloud(select_samples, keys[0], len(indices))
    else:
        select_samples(indices, 0, 0, indices[:0])
    np.bitwise_and(~indices, INDEX_MASK, out=indices)


def _sweep_cloud(select_samples: Callable[..., int], root_keys: np.ndarray, n: int) -> np.ndarray:
    """Return the keys of the first `n` samples, in order. `select_samples` updates `root_keys`."""
    sample_keys = np.empty(2 * n, np.int64)
    deferred_keys = np.empty(MAX_DEFERRED_KEYS, np.int64)
    count = select_samples(sample_keys[:1], 0, 0, deferred_keys)
    while count < n:
        max_distance = np.int32(root_keys.max() >> 32).view(np.float32)
        # The margin ends the approach to `n` after a few sweeps.
        growth = min(SWEEP_GROWTH, 1.02 * n / count)
        min_distance = np.float32(max_distance / growth ** (2 / 3))
        count = select_samples(sample_keys, count, int(min_distance.view(np.int32)) << 32, deferred_keys)
    while True:
        sample_keys[:count] = np.sort(sample_keys[:count])[::-1]
        last_key = int(sample_keys[n - 1])
        if root_keys.max() < last_key:
            return sample_keys[:n]
        # The sweep filled `sample_keys` before it had selected every key above its threshold.
        count = select_samples(sample_keys, n, last_key, deferred_keys)


@kernel
def _select_samples(
    chunks: np.ndarray,
    tags: np.ndarray,
    positions: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    keys: np.ndarray,
    visits: np.ndarray,
    sample_keys: np.ndarray,
    sample_count: int,
    min_key: int,
    deferred_keys: np.ndarray,
) -> int:
    """Append keys of at least `min_key` to the first `sample_count` of `sample_keys`, and return the count.

    They come in a sweep, or in order if `deferred_keys` is empty.
    """
    if not sample_count:
        _reset_distances(chunks, tags, links, keys)
    max_key = _find_max_key(keys, 0, 0)
    deferred_count = 0
    while sample_count < len(sample_keys) and max_key >= min_key:
        key = max_key
        if deferred_count:
            deferred_count -= 1
            key = deferred_keys[deferred_count]
        elif len(deferred_keys):
            key = _find_sweep_start(links, keys, min_key)
        chunk, lane = split_position(positions[~key & INDEX_MASK])
        point = (chunks[chunk, 0, lane], chunks[chunk, 1, lane], chunks[chunk, 2, lane])
        if key != max_key:
            if tags[chunk, VALUE, lane] != key >> 32:
                continue  # A sample changed this point's distance while it was deferred.
            larger_key = _find_larger_key(point, key, boxes, links, keys, visits)
            if larger_key > key:
                deferred_count = min(deferred_count + 2, len(deferred_keys))
                deferred_keys[deferred_count - 2] = key
                deferred_keys[deferred_count - 1] = larger_key
                continue
        sample_keys[sample_count] = key
        sample_count += 1
        chunks[chunk, VALUE, lane] = EXCLUDED_DISTANCE
        max_key = _add_sample(point, key, chunks, tags, boxes, links, keys, visits)
    return sample_count


@helper
def _reset_distances(chunks: np.ndarray, tags: np.ndarray, links: np.ndarray, keys: np.ndarray) -> None:
    infinity = lanes.broadcast(np.float32(np.inf))
    for node in range(len(links)):
        for slot in range(WIDTH):
            target = links[node, TARGET, slot]
            length = links[node, LENGTH, slot]
            keys[node, slot] = UNVISITED_KEY if target or length else EMPTY_KEY
            for chunk in range(target, target + length):
                padding_mask = lanes.load(tags, get_chunk_offset(chunk, TAG)) == 0
                distances = lanes.where(padding_mask, EXCLUDED_DISTANCE, infinity)
                lanes.store(chunks, get_chunk_offset(chunk, VALUE), distances)


@helper
def _add_sample(
    point: Any,
    key: int,
    chunks: np.ndarray,
    tags: np.ndarray,
    boxes: np.ndarray,
    links: np.ndarray,
    keys: np.ndarray,
    visits: np.ndarray,
) -> int:
    """Update the distances and keys for the sample at `point`, and return the largest key."""
    visits[0, NODE] = 0
    visit_count = 1
    visit = 0
    while visit < visit_count:
        node = visits[visit, NODE]
        mask = _find_affected_slots(point, key, boxes, keys, node)
        max_key = _find_max_key(keys, node, mask)
        while mask:
            slot = lanes.find_first_lane(mask)
            mask &= mask - 1
            target = links[node, TARGET, slot]
            length = links[node, LENGTH, slot]
            if length:
                leaf_key = _update_leaf(point, chunks, tags, target, length)
                keys[node, slot] = leaf_key
                max_key = max(max_key, leaf_key)
            else:
                visits[visit_count, NODE] = target
                visits[visit_count, PARENT_VISIT] = visit
                visits[visit_count, PARENT_SLOT] = slot
                visit_count += 1
        visits[visit, MAX_KEY] = max_key
        visit += 1
    for child_visit in range(visit_count - 1, 0, -1):
        parent_visit = visits[child_visit, PARENT_VISIT]
        child_key = visits[child_visit, MAX_KEY]
        keys[visits[parent_visit, NODE], visits[child_visit, PARENT_SLOT]] = child_key
        visits[parent_visit, MAX_KEY] = max(visits[parent_visit, MAX_KEY], child_key)
    return visits[0, MAX_KEY]


@helper
def _find_sweep_start(links: np.ndarray, keys: np.ndarray, min_key: int) -> int:
    """Return the largest key in the node that holds the first leaf with at least `min_key`."""
    node = 0
    while True:
        slot = lanes.find_first_lane(min_key <= lanes.load(keys, node * WIDTH))
        if links[node, LENGTH, slot]:
            return _find_max_key(keys, node, 0)
        node = links[node, TARGET, slot]


@helper
def _find_larger_key(
    point: Any, key: int, boxes: np.ndarray, links: np.ndarray, keys: np.ndarray, stack: np.ndarray
) -> int:
    """Return the key of a leaf that `point` may change, if there is one above `key`. Else return `key`."""
    stack[0, NODE] = 0
    depth = 1
    while depth:
        depth -= 1
        node = stack[depth, NODE]
        mask = _find_affected_slots(point, key, boxes, keys, node) & (key < lanes.load(keys, node * WIDTH))
        while mask:
            slot = lanes.find_first_lane(mask)
            mask &= mask - 1
            if links[node, LENGTH, slot]:
                return keys[node, slot]
            stack[depth, NODE] = links[node, TARGET, slot]
            depth += 1
    return key


@helper
def _find_affected_slots(point: Any, key: int, boxes: np.ndarray, keys: np.ndarray, node: int) -> int:
    """Return the mask of the slots that `point` may change. The tag in its `key` includes its own slot."""
    distances = compute_slot_distances(point, boxes, node)
    return lanes.pack_keys(distances, np.int32(key)) <= lanes.load(keys, node * WIDTH)


@helper
def _find_max_key(keys: np.ndarray, node: int, excluded_mask: int) -> int:
    return lanes.reduce_max(lanes.where(excluded_mask, EMPTY_KEY, lanes.load(keys, node * WIDTH)))


@helper
def _update_leaf(point: Any, chunks: np.ndarray, tags: np.ndarray, first_chunk: int, length: int) -> int:
    """Lower the leaf's distances by the new sample `point`, and return the leaf's new key."""
    max_keys = lanes.broadcast(EMPTY_KEY)
    for chunk in range(first_chunk, first_chunk + length):
        distances = lanes.compute_squared_distance(
            point, load_coordinates(chunks, get_chunk_offset(chunk, 0))
        )
        distances = lanes.minimum(distances, lanes.load(chunks, get_chunk_offset(chunk, VALUE)))
        lanes.store(chunks, get_chunk_offset(chunk, VALUE), distances)
        max_keys = lanes.maximum(
            max_keys, lanes.pack_keys(distances, lanes.load(tags, get_chunk_offset(chunk, TAG)))
        )
    return lanes.reduce_max(max_keys)
