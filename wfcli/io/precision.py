"""Chooses a number type that can represent a cloud's coordinates."""

import logging
from pathlib import Path

import numpy as np

from wfcli.io.cloud import Cloud

log = logging.getLogger(__name__)

# Rounding errors as fractions of the cloud's size. The first is far below any scanner's noise.
_MAX_RELATIVE_ERROR = 1e-5
_MAX_CONVERSION_ERROR = 1e-6
# 0.1 mm, for coordinates in metres.
MAX_ABSOLUTE_ERROR = 1e-4
_FLOAT32_EPSILON = 2.0**-24
_SAMPLE_SIZE = 2000


def is_exactly_representable(dtype: np.dtype | type, values: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        parts = (values[:1000], values[-1000:], values)  # Most failures show in the first or last rows.
        return all(np.array_equal(part.astype(dtype), part, equal_nan=True) for part in parts)


def sample_rows(values: np.ndarray) -> np.ndarray:
    """Return a view of at most 2,000 evenly spaced rows."""
    return values[:: len(values) // _SAMPLE_SIZE + 1]


def estimate_float32_error(points: np.ndarray) -> float:
    """Return the largest rounding error of a coordinate, ignoring the farthest 2% of the points."""
    magnitudes = np.sort(np.abs(sample_rows(points)).max(axis=1))
    return float(magnitudes[-1 - len(magnitudes) // 50]) * _FLOAT32_EPSILON if len(magnitudes) else 0.0


def estimate_size(points: np.ndarray) -> float:
    """Return twice the shortest interval with half the distinct values, which outliers cannot inflate."""
    sides = [0.0]
    for column in np.sort(sample_rows(points).T):
        values = column[np.diff(column, prepend=-np.inf) > 0]  # Faster than np.unique.
        if half := len(values) // 2:
            sides.append(2 * (values[half:] - values[:-half]).min())
    return max(sides)


def is_float32_sufficient(points: np.ndarray, max_relative_error: float = _MAX_RELATIVE_ERROR) -> bool:
    """False at map coordinates, where float32 moves points by decimetres."""
    max_error = min(max_relative_error * estimate_size(points), 1e30)
    return estimate_float32_error(points) <= max_error or is_exactly_representable(np.float32, points)


def find_decimal_step(values: np.ndarray) -> float | None:
    """Return the largest of 1, 0.1, ... 1e-9 that divides every value, as in text or LAS, or None."""

    def has_decimals(part: np.ndarray, decimal_count: int) -> bool:
        steps = part * 10.0**decimal_count
        # The second term shrinks with the values, so that a tiny cloud is not taken for zeros.
        tolerance = 1e-14 * np.abs(steps) + 1e-9 * min(1, np.abs(steps).max(initial=0))
        return bool((np.abs(steps - np.rint(steps)) <= np.minimum(1e-3, tolerance)).all())

    with np.errstate(all="ignore"):
        for decimal_count in range(10):
            if has_decimals(values[:1000], decimal_count) and has_decimals(values, decimal_count):
                return 10.0**-decimal_count
    return None


def has_digits_beyond_float32(values: np.ndarray) -> bool:
    """Whether a column that was parsed from text has measurable digits that float32 would change."""
    sample = sample_rows(values)
    sample = sample[np.abs(sample) < np.finfo(np.float32).max]
    if not len(sample):
        return False
    error = np.abs(sample.astype(np.float32) - sample).max()
    max_error = min(MAX_ABSOLUTE_ERROR, _MAX_RELATIVE_ERROR * np.ptp(sample)) or MAX_ABSOLUTE_ERROR
    # The text of a float32 differs from it by at most half a unit of its last digit.
    return bool(error > max_error and error > 0.51 * (find_decimal_step(sample) or 0))


def _is_float32_lossless(points: np.ndarray) -> bool:
    if is_exactly_representable(np.float32, points):
        return True
    error = np.abs(points).max(initial=0) * _FLOAT32_EPSILON
    is_negligible = error <= _MAX_CONVERSION_ERROR * estimate_size(points)
    return is_negligible and 2 * error < (find_decimal_step(points) or 0)


def choose_coordinate_type(cloud: Cloud, format_name: str, path: Path, float32: bool = False) -> np.dtype:
    """Return the source's type if it represents the points; else float32 if it is sufficient, or float64.

    `float32` overrides the choice.
    """
    source_type = cloud.source.coordinate_type
    points = cloud.points
    if float32:
        if not is_float32_sufficient(points):
            log.warning("%s: float32 moves coordinates by up to %.2g", path, estimate_float32_error(points))
        return np.dtype(np.float32)
    is_integer = source_type.kind in "iu"
    if cloud.source.format == format_name:
        if is_integer and is_exactly_representable(source_type, points):
            return source_type
        if source_type == np.float64:
            return source_type
    if is_integer:
        is_sufficient = is_float32_sufficient(points) and np.abs(points).max(initial=0) <= 2**24
    elif source_type == np.float32:
        is_sufficient = is_float32_sufficient(points)
    else:
        is_sufficient = _is_float32_lossless(points)
    if not is_sufficient and (cloud.source.format or format_name == "pcd"):
        report_double_precision(path, format_name)
    return np.dtype(np.float32 if is_sufficient else np.float64)


def report_double_precision(path: Path, format_name: str) -> None:
    message = "%s: coordinates are stored as double, because float32 would lose digits"
    if format_name in ("pcd", "ply"):
        message += "; PCL needs `float32=True`"
    log.info(message, path)
