"""Groups points into voxels in one pass, with a hash table."""

import math

import numpy as np
from numpy.typing import NDArray

from wfcli.geometry.vectors import Array
from wfcli.io.records import apply_in_blocks
from wfcli.ops.cpu import lanes
from wfcli.ops.cpu.jit import helper, kernel

# This keeps points on a regular grid off the voxel boundaries, where rounding would decide.
CELL_OFFSET = 0.3183
MAX_CELL = 1e15
# Keys sort in the order of the cells, so that neighbours are close in memory. Distant cells may collide.
GRID_RADIX = 2**21 + 1
POLAR_RADIX = 2**16 + 1
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
BLOCK_SIZE = 128  # of the points whose slots are prefetched together
_SLOT = np.dtype([("key", "i8"), ("count", "i4"), ("row", "i4"), ("x", "f8"), ("y", "f8"), ("z", "f8")])


def assign_voxels(
    points: Array, origin: Array, size: float, unit_range: float, expected_count: int
) -> tuple[Array, NDArray[np.int32], NDArray[np.int32]]:
    """Return each voxel's centroid and first row in `points`, and each point's voxel.

    If `unit_range` is 0, voxels are cubes. Otherwise `size` is relative to the range from `origin`.
    """
    points = np.require(points, np.float64, ["C", "W"])
    origin = np.array(origin, np.float64)
    slot_indices = np.empty(len(points), np.int32)
    slots = np.zeros(2 * expected_count + 1024, _SLOT)
    buffers = np.empty((2, BLOCK_SIZE), np.int64)
    while not _fill_slots(points, origin, float(size), float(unit_range), slots, slot_indices, buffers):
        slots = np.zeros(3 * len(slots), _SLOT)
    occupied = np.flatnonzero(slots["count"])
    occupied = occupied[slots["key"][occupied].argsort()]
    voxel_indices = np.empty(len(slots), np.int32)
    voxel_indices[occupied] = np.arange(len(occupied))
    voxels = slots.take(occupied)
    centroids = np.column_stack([voxels[axis] / voxels["count"] for axis in "xyz"]) + origin
    return centroids, voxels["row"], apply_in_blocks(voxel_indices.take, slot_indices)


@kernel
def _fill_slots(
    points: Array,
    origin: Array,
    size: float,
    unit_range: float,
    slots: np.ndarray,
    slot_indices: np.ndarray,
    buffers: np.ndarray,
) -> bool:
    """Accumulate `points` in `slots` by linear probing. Return False if the table is too small."""
    keys = buffers[0]
    hashes = buffers[1]
    free_count = 3 * len(slots) // 4
    for start in range(0, len(points), BLOCK_SIZE):
        block = points[start : start + BLOCK_SIZE]
        for row in range(len(block)):
            keys[row] = _compute_key(block, row, origin, size, unit_range)
            hashes[row] = np.int64(np.uint64(keys[row]) * HASH_MULTIPLIER >> np.uint64(32)) * len(slots) >> 32
            lanes.prefetch(slots, hashes[row])
        for row in range(len(block)):
            index = hashes[row]
            while slots[index]["key"] != keys[row] and slots[index]["count"]:
                index = index + 1 if index + 1 < len(slots) else 0
            slot = slots[index]
            if not slot["count"]:
                if not free_count:
                    return False
                free_count -= 1
                slot["key"] = keys[row]
                slot["row"] = start + row
            slot["count"] += 1
            slot["x"] += block[row, 0] - origin[0]
            slot["y"] += block[row, 1] - origin[1]
            slot["z"] += block[row, 2] - origin[2]
            slot_indices[start + row] = index
    return True


@helper
def _compute_key(points: Array, row: int, origin: Array, size: float, unit_range: float) -> int:
    x = points[row, 0] - origin[0]
    y = points[row, 1] - origin[1]
    z = points[row, 2] - origin[2]
    scale = 1 / size
    radix = GRID_RADIX
    key = 0
    if unit_range:
        distance = max(math.sqrt(x * x + y * y + z * z), 1e-100)
        key = _find_cell(math.log(distance / unit_range) * scale)
        scale /= distance
        radix = POLAR_RADIX
    key = key * radix + _find_cell(x * scale)
    key = key * radix + _find_cell(y * scale)
    return key * radix + _find_cell(z * scale)


@helper
def _find_cell(coordinate: float) -> int:
    return math.floor(min(max(coordinate + CELL_OFFSET, -MAX_CELL), MAX_CELL))
