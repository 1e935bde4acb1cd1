"""Infers the meaning of unnamed columns from their values, and refuses when two readings are plausible."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wfcli.io.errors import FormatError
from wfcli.io.fields.colours import COLOUR
from wfcli.io.fields.names import AXES, NORMAL, is_numeric

_SAMPLE_SIZE = 2000
# Fewer rows may ascend by chance.
_MIN_SORTED_ROWS = 8
# Seconds since 1970 or 1980 exceed this, and map coordinates do not.
_MIN_TIMESTAMP = 1e8
# Below this, coordinates are taken to be local, and not on a survey grid.
_MIN_GRID_COORDINATE = 1000
_MAX_HEIGHT = 3e4  # In feet.
_GEOCENTRIC_RADII = (6.35e6, 6.39e6)
_UTM_EASTINGS = (1e5, 9e5)
_UTM_NORTHINGS = (1e6, 1e7)


@dataclass(frozen=True)
class Inference:
    """A name for each column, the indices of x, y and z, and what was assumed, for a message."""

    names: list[str]
    axes: list[int]
    assumption: str = ""


@np.errstate(invalid="ignore")
def _sample_column(column: np.ndarray) -> np.ndarray:
    sample = column[:: len(column) // _SAMPLE_SIZE + 1].astype(np.float64)
    return sample[np.isfinite(sample)]


def _is_integral(sample: np.ndarray) -> bool:
    return bool((sample == np.rint(sample)).all())


def _is_between(sample: np.ndarray, limits: tuple[float, float]) -> bool:
    return bool(len(sample) and limits[0] <= np.median(sample) <= limits[1])


def _is_distinct(sample: np.ndarray, fraction: float = 1.0) -> bool:
    return len(np.unique(sample)) >= fraction * len(sample)


def _is_evenly_spaced(sample: np.ndarray) -> bool:
    steps = np.diff(sample)
    return len(steps) >= 3 and steps[0] > 0 and np.allclose(steps, steps[0], 1e-3, 0)


def _has_implausible_magnitudes(*samples: np.ndarray) -> bool:
    """Whether the magnitudes of four columns suit time, x, y, z better than x, y, z and an attribute."""
    first, second, third, fourth = (np.median(np.abs(sample)) if len(sample) else 0 for sample in samples)
    if first > _MIN_TIMESTAMP > second:
        return True
    if first > max(_MAX_HEIGHT, 1000 * second, 1000 * third) and not _is_integral(samples[3]):
        return True
    is_geocentric = _GEOCENTRIC_RADII[0] < math.hypot(first, second, third) < _GEOCENTRIC_RADII[1]
    return min(second, third) > _UTM_EASTINGS[0] and fourth < _MAX_HEIGHT and not is_geocentric


def _make_ambiguity_error(cause: str, first: Sequence[str], second: Sequence[str]) -> FormatError:
    return FormatError(
        f"no header names its coordinates, and {cause}; "
        f"pass `columns={','.join(first)}` or `columns={','.join(second)}`"
    )


def _starts_with_point_numbers(columns: list[np.ndarray], skipped: list[str]) -> bool:
    """Whether the first of these numeric columns is certainly a point number. Raise if it may be no x."""
    if len(columns) < 4 or len(columns[0]) < 2:
        return False
    first, second, third, fourth = map(_sample_column, columns[:4])
    if not len(first):
        return False
    steps = np.diff(first)
    is_sorted = bool(len(first) >= _MIN_SORTED_ROWS and (steps >= 0).all() and steps.any())
    is_sorted = is_sorted or (_is_evenly_spaced(first) and not _is_evenly_spaced(second))
    if _is_integral(first) and not _is_integral(second) and not _is_integral(third):
        if len(first) >= 4 and (steps > 0).all() and not _is_integral(fourth):
            return True
        meaning = "id"
    elif _is_integral(first) and len(first) >= 4 and (np.diff(columns[0][:_SAMPLE_SIZE]) == 1).all():
        meaning = "id"
    elif _has_implausible_magnitudes(first, second, third, fourth) or (
        is_sorted and _is_distinct(second, 0.5) and not _is_integral(fourth)
    ):
        meaning = "time"
    else:
        return False
    if set(infer_attribute_names(columns[3:])[0][:3]) in (set(COLOUR), set(NORMAL)):
        return False
    article = "an" if meaning == "id" else "a"
    cause = f"column {len(skipped) + 1} may be x or {article} {meaning}"
    raise _make_ambiguity_error(cause, [*skipped, meaning, *AXES], [*skipped, *AXES])


def _check_axis_order(first: np.ndarray, second: np.ndarray, skipped: list[str], is_xyz: bool) -> None:
    """Raise if the first coordinate may be the northing, as in a surveyor's point list."""
    first = _sample_column(first)
    second = _sample_column(second)
    if is_xyz or (_is_between(first, _UTM_EASTINGS) and _is_between(second, _UTM_NORTHINGS)):
        return
    grid_range = (_MIN_GRID_COORDINATE, np.inf)
    is_point_list = bool(skipped) and _is_between(first, grid_range) and _is_between(second, grid_range)
    if is_point_list or (_is_between(first, _UTM_NORTHINGS) and _is_between(second, _UTM_EASTINGS)):
        cause = "the easting or the northing may come first"
        raise _make_ambiguity_error(cause, [*skipped, *AXES], [*skipped, "y", "x", "z"])


def infer_columns(columns: list[np.ndarray], start: int = 0, is_xyz: bool = False) -> Inference:
    """Find x, y and z at or after column `start`, and name the other columns.

    `is_xyz` says that the format itself puts x before y.
    """
    numeric_count = next((i for i, column in enumerate(columns[start:]) if not is_numeric(column)), None)
    skipped = ["id" if index == 0 else "_" for index in range(start)]
    assumption = ""
    if _starts_with_point_numbers(columns[start:][:numeric_count], skipped):
        assumption = f"column {start + 1} is read as point numbers"
        skipped.append("_" if skipped else "id")
        start += 1
    is_geocentric = _is_between(np.abs(_sample_column(columns[start + 2])), (_MAX_HEIGHT, np.inf))
    _check_axis_order(columns[start], columns[start + 1], skipped, is_geocentric or (is_xyz and not skipped))
    names = [""] * len(columns)
    names[start : start + 3] = AXES
    inference = name_remaining_columns(columns, names, list(range(start, start + 3)))
    return Inference(inference.names, inference.axes, assumption or inference.assumption)


def name_remaining_columns(
    columns: list[np.ndarray], names: list[str], axes: list[int], intensity_first: bool = False
) -> Inference:
    """Complete `names`: by value for the numeric columns after the last named one, else by position."""
    last_named = max(index for index, name in enumerate(names) if name or index in axes)
    indices = [index for index in range(last_named + 1, len(columns)) if is_numeric(columns[index])]
    inferred: dict[int, str] = {}
    assumption = ""
    if last_named == max(axes):
        inferred_names, assumption = infer_attribute_names([columns[i] for i in indices], intensity_first)
        inferred = dict(zip(indices, inferred_names, strict=True))
    complete = [name or inferred.get(index) or f"column_{index + 1}" for index, name in enumerate(names)]
    return Inference(complete, axes, assumption)


@np.errstate(invalid="ignore")
def infer_attribute_names(columns: list[np.ndarray], intensity_first: bool = False) -> tuple[list[str], str]:
    """Return names for the columns after z ("" if unknown), and the assumption made if there was a choice."""
    if not columns:
        return [], ""
    sample = np.column_stack([column[:: len(column) // _SAMPLE_SIZE + 1] for column in columns])
    sample = sample[np.isfinite(sample).all(axis=1)].astype(np.float64).clip(-1e9, 1e9)
    names = [""] * len(columns)
    first_start = 1 if intensity_first and len(names) % 3 == 1 else 0

    def list_free_windows() -> list[slice]:
        windows = [slice(start, start + 3) for start in range(first_start, len(names) - 2)]
        return [window for window in windows if not any(names[window])]

    for window in list_free_windows():
        lengths = np.linalg.norm(sample[:, window], axis=1)
        if lengths.any() and (np.abs(lengths[lengths > 0] - 1) < 0.02).all():
            names[window] = NORMAL
            break

    is_integral = (sample == np.rint(sample)).all(axis=0)
    is_unsigned = sample.min(axis=0, initial=0) >= 0
    maxima = sample.max(axis=0, initial=0)
    assumption = ""
    for fits in (is_integral & (maxima <= 255), maxima <= 1, is_integral & (maxima <= 65535)):
        windows = [window for window in list_free_windows() if (fits & is_unsigned)[window].all()]
        if not windows:
            continue
        window = windows[0]
        has_alpha = (
            window.stop < len(names) and not names[window.stop] and (sample[:, window.stop] == 255).all()
        )
        if has_alpha:
            names[window.stop] = "alpha"
        elif len(windows) > 1:
            # Colour channels are correlated. In a tie, intensity comes first, as in PTS and Semantic3D.
            window = min(reversed(windows[:2]), key=lambda rows: _measure_channel_spread(sample[:, rows]))
            assumption = f"the colour is read from values {window.start + 1} to {window.stop} after z"
        names[window] = COLOUR
        break
    names[0] = names[0] or "intensity"
    return names, assumption


def _measure_channel_spread(channels: np.ndarray) -> float:
    return float(np.ptp(channels, axis=1).sum())


def is_self_describing(columns: dict[str, np.ndarray], is_xyz: bool = False) -> bool:
    """Whether `infer_columns` would recover the names of `columns` without any assumption."""
    if not all(values.ndim == 1 and is_numeric(values) for values in columns.values()):
        return False
    try:
        inference = infer_columns(list(columns.values()), is_xyz=is_xyz)
    except FormatError:
        return False
    return inference.names == list(columns) and not inference.assumption
