"""Converts the arrays and tensors that callers pass to float64 coordinates."""

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wfcli.errors import UsageError


def detach_tensor(values: Any) -> Any:
    """numpy cannot read a tensor that is on a GPU, has a gradient or is in bfloat16."""
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu()
    return tensor.float() if tensor.element_size() < 4 else tensor


def is_masked_array(values: Any) -> bool:
    """The first test avoids importing `numpy.ma`."""
    return hasattr(values, "mask") and isinstance(values, np.ma.MaskedArray)


def convert_to_float64(values: ArrayLike, name: str) -> np.ndarray:
    """Masked values become NaN."""
    try:
        if is_masked_array(values):
            return np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
        return np.asarray(detach_tensor(values), dtype=np.float64)
    except (TypeError, ValueError) as error:
        hint = "; wfcli.read loads a file" if isinstance(values, str | PathLike) else ""
        raise UsageError(
            f"{name} must be an N x 3 array of numbers, not {type(values).__name__}{hint}"
        ) from error


def as_points(values: ArrayLike, name: str = "points") -> np.ndarray:
    """Return `values` as N x 3 float64. `name` is the argument's name in an error."""
    points = convert_to_float64(values, name)
    if points.ndim != 2 or points.shape[1] != 3:
        hint = "; transpose it" if points.ndim == 2 and len(points) == 3 else ""
        raise UsageError(f"{name} must be an N x 3 array, but the shape is {points.shape}{hint}")
    return points


def is_point_image(array: np.ndarray) -> bool:
    """Whether `array` is an H x W x 3 image of points, and not a batch of clouds, which has the same shape.

    An image has pixels without a return, or adjacent rows that are much closer than distant ones.
    """
    if array.ndim != 3 or array.shape[2] < 3 or min(array.shape[:2]) < 2:
        return False
    sample = array[:, :: array.shape[1] // 32 + 1, :3].astype(np.float64)
    if not np.isfinite(array[..., 0]).all():
        return True
    sample[~sample.any(axis=2)] = np.nan
    adjacent = np.abs(sample[1:] - sample[:-1]).sum(axis=2)
    distant = np.abs(sample - np.roll(sample, (len(sample) // 2, sample.shape[1] // 3), (0, 1))).sum(axis=2)
    if np.isnan(adjacent).all() or np.isnan(distant).all():
        return bool(np.isnan(sample).any())
    return bool(np.nanmedian(adjacent) < 0.5 * np.nanmedian(distant))
