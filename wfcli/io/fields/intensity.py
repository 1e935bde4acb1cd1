"""Intensity scales. A scale depends on the source's format or number type, never on a file's extremes."""

import numpy as np

from wfcli.io.fields.names import Attributes, find_fields, list_scalar_fields

type IntensityRange = tuple[float, float]

UNIT_RANGE = (0.0, 1.0)
BYTE_RANGE = (0.0, 255.0)
WORD_RANGE = (0.0, 65535.0)
PTS_RANGE = (-2048.0, 2047.0)


def find_intensity_field(attributes: Attributes) -> str | None:
    scalar_names = list_scalar_fields(attributes)
    for target in ("intensity", "reflectance"):
        if names := find_fields(scalar_names, target):
            return names[0]
    return None


def is_within_range(values: np.ndarray, limits: IntensityRange) -> bool:
    """NaN counts as within any range."""
    return not ((values < limits[0]) | (values > limits[1])).any()


def find_intensity_range(
    values: np.ndarray, format_range: IntensityRange | None, is_type_declared: bool
) -> IntensityRange | None:
    """Return the full scale of `values`, or None if neither the format nor the number type gives one."""
    if format_range and is_within_range(values, format_range):
        return format_range
    if is_type_declared and values.dtype == np.uint8:
        return BYTE_RANGE
    if is_type_declared and values.dtype == np.uint16:
        return WORD_RANGE
    if values.dtype.kind == "f" and is_within_range(values, UNIT_RANGE):
        return UNIT_RANGE
    return None


def rescale_intensity(values: np.ndarray, source: IntensityRange, target: IntensityRange) -> np.ndarray:
    fractions = (values.astype(np.float64) - source[0]) / (source[1] - source[0])
    return target[0] + fractions * (target[1] - target[0])
