"""Ball query by a linear scan. It stops at the k-th hit, so a large radius needs no tree."""

from typing import Any

import numpy as np

from wfcli.ops.cpu import lanes
from wfcli.ops.cpu.jit import helper, kernel
from wfcli.ops.cpu.lanes import WIDTH
from wfcli.ops.cpu.layout import get_finite_point, load_points

SCAN_STRIDE = 4 * WIDTH  # One bit per point in a 64-bit mask, and so one branch per 64 points.


@kernel
def scan_points(queries: np.ndarray, columns: np.ndarray, squared_radius: float, indices: np.ndarray) -> int:
    """Fill `indices` and return the count of points read. `columns` is padded to SCAN_STRIDE."""
    k = indices.shape[1]
    threshold = np.float32(squared_radius)
    scanned_count = 0
    for row in range(len(queries)):
        query = get_finite_point(queries, row)
        hit_count = 0
        start = 0
        min_distances = lanes.broadcast(np.float32(np.inf))
        while hit_count < k and start < columns.shape[1]:
            hit_mask = 0
            for offset in range(0, SCAN_STRIDE, WIDTH):
                distances = lanes.compute_squared_distance(query, load_points(columns, start + offset))
                hit_mask |= (distances < threshold) << offset
                min_distances = lanes.minimum(min_distances, distances)
            while hit_mask and hit_count < k:
                indices[row, np.uint64(hit_count)] = start + lanes.find_first_lane(hit_mask)
                hit_mask &= hit_mask - 1
                hit_count += 1
            start += SCAN_STRIDE
        scanned_count += start
        if not hit_count:
            indices[row, 0] = _find_first_within(query, columns, lanes.reduce_min(min_distances))
        for rank in range(hit_count, k):
            indices[row, rank] = indices[row, 0]
    return scanned_count


@helper
def _find_first_within(query: Any, columns: np.ndarray, squared_distance: float) -> int:
    for start in range(0, columns.shape[1], WIDTH):
        hit_mask = lanes.compute_squared_distance(query, load_points(columns, start)) <= squared_distance
        if hit_mask:
            return start + lanes.find_first_lane(hit_mask)
    return 0
