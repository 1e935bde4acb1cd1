"""Memory layouts of points: rows of an (N, 3) array, or 16 at a time from a (3, N) array."""

import ctypes
import math
from typing import Any

import numpy as np

from wfcli.ops.cpu import lanes
from wfcli.ops.cpu.jit import helper, kernel
from wfcli.ops.cpu.lanes import WIDTH

CACHE_LINE_BYTES = 64
MAX_FLOAT = np.finfo(np.float32).max


def allocate_aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return an uninitialised array that starts on a cache line: a load across two lines costs double."""
    buffer: np.ndarray = np.empty(math.prod(shape) + CACHE_LINE_BYTES, dtype)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    return np.ndarray(shape, dtype, buffer, -address % CACHE_LINE_BYTES)


def round_up(count: int, multiple: int = WIDTH) -> int:
    return -(-count // multiple) * multiple


def convert_to_columns(points: np.ndarray, multiple: int = WIDTH) -> np.ndarray:
    """Return `points` (N, 3) as (3, N rounded up to `multiple`), padded with points at infinity."""
    columns = allocate_aligned((3, round_up(len(points), multiple)), np.float32)
    _transpose_points(points, columns)
    return columns


@kernel
def _transpose_points(points: np.ndarray, columns: np.ndarray) -> None:
    for row in range(len(points)):
        columns[0, row], columns[1, row], columns[2, row] = get_finite_point(points, row)
    for row in range(len(points), columns.shape[1]):
        for axis in range(3):
            columns[axis, row] = np.inf


@helper
def make_unsigned_range(start: int, stop: int) -> range:
    """An unsigned index avoids numba's test for a negative index at every array access."""
    return range(np.uint64(start), np.uint64(stop))


@helper
def get_point(points: np.ndarray, row: int) -> tuple[float, float, float]:
    return points[row, 0], points[row, 1], points[row, 2]


@helper
def _clamp_to_finite(value: Any) -> Any:
    value = value if value < MAX_FLOAT else MAX_FLOAT
    return value if value > -MAX_FLOAT else -MAX_FLOAT


@helper
def get_finite_point(points: np.ndarray, row: int) -> tuple[float, float, float]:
    """NaN and infinities become the extreme float32 values, so that no distance is NaN."""
    x, y, z = get_point(points, row)
    return _clamp_to_finite(x), _clamp_to_finite(y), _clamp_to_finite(z)


@helper
def load_points(columns: np.ndarray, start: int) -> tuple[Any, Any, Any]:
    """Return the x, y and z lanes of the 16 points from index `start`."""
    stride = columns.shape[1]
    return (
        lanes.load(columns, start),
        lanes.load(columns, stride + start),
        lanes.load(columns, 2 * stride + start),
    )
