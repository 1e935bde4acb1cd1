"""Rows of float32 without a header: KITTI's `.bin` (4 per point) and nuScenes' `.pcd.bin` (5)."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wfcli.formatting import format_count
from wfcli.io import fields, records, sidecar
from wfcli.io.atomic_write import write_atomically
from wfcli.io.cloud import Cloud
from wfcli.io.errors import FormatError
from wfcli.io.fields.axes import apply_requested_names
from wfcli.io.fields.intensity import (
    BYTE_RANGE,
    UNIT_RANGE,
    IntensityRange,
    is_within_range,
    rescale_intensity,
)
from wfcli.io.formats.options import ReadOptions, WriteOptions
from wfcli.io.precision import (
    MAX_ABSOLUTE_ERROR,
    estimate_float32_error,
    is_exactly_representable,
    is_float32_sufficient,
)

log = logging.getLogger(__name__)

_INTENSITY_RANGES = {4: UNIT_RANGE, 5: BYTE_RANGE}
# No sensor or map has such coordinates, but many bytes that are not float32 decode to them.
_MAX_COORDINATE = 1e12
_MAX_DETECTED_WIDTH = 20
_SAMPLE_VALUES = 20_160
_MIN_SAMPLE_VALUES = 200


@dataclass(frozen=True)
class Layout:
    # The width that the file's name implies.
    default_width: int


def _get_default_width(path: Path) -> int:
    return 5 if path.name.lower().endswith(".pcd.bin") else 4


def _list_default_names(width: int) -> list[str]:
    names = [*fields.AXES, "intensity", "ring", *(f"column_{index + 1}" for index in range(5, width))]
    return names[:width]


def _has_ring_numbers(values: np.ndarray) -> bool:
    """Whether every fifth value is an integer while the coordinates are not, as in a nuScenes sweep."""
    rows = values[: len(values) // 5 * 5].reshape(-1, 5)
    is_integer = rows == np.rint(rows)
    return bool(is_integer[:, 4].all() and is_integer[:, :3].mean() < 0.5)


def _find_better_width(values: np.ndarray, width: int, value_count: int) -> int | None:
    """Return a width at which consecutive rows are significantly more alike than at `width`, if any."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = ((np.cumsum(counts) - counts / 2) / len(values))[inverse]
    widths = [w for w in range(3, _MAX_DETECTED_WIDTH + 1) if value_count % w == 0 or w == width]
    differences = {w: float(np.abs(ranks[w:] - ranks[:-w]).mean()) for w in widths}
    # Five standard errors of the difference of two such means.
    margin = max(1.7 / np.sqrt(len(values)), 0.1 * differences[width])
    candidates = []
    for other in widths:
        # With dual returns or interleaved lasers, a multiple of the true width is somewhat better.
        limit = 0.6 * differences[width] if other % width == 0 else differences[width]
        if differences[other] < limit - margin:
            candidates.append(other)
    if not candidates:
        return None
    best = min(candidates, key=differences.__getitem__)
    divisors = [other for other in candidates if best % other == 0]
    return next(other for other in divisors if differences[other] <= 1.2 * differences[best] + 0.01)


def _detect_width(path: Path) -> int:
    """Return the width that the name implies. Raise if the values contradict it."""
    width = _get_default_width(path)
    size = path.stat().st_size
    values = np.fromfile(path, "<f4", min(size // 4, _SAMPLE_VALUES))
    if len(values) < _MIN_SAMPLE_VALUES:
        return width
    with np.errstate(invalid="ignore"):
        if width == 4 and size % 20 == 0 and _has_ring_numbers(values):
            log.info("%s: read as 5 floats per point, since every fifth is a ring number", path)
            return 5
        _check_coordinates(values[: len(values) // width * width].reshape(-1, width)[:, :3])
        better_width = _find_better_width(values, width, size // 4)
    if better_width:
        raise FormatError(
            f"its values repeat every {better_width} floats, not every {width}; "
            f"pass `columns={better_width}` or, if it is right, `columns={width}`"
        )
    return width


def _check_coordinates(points: np.ndarray) -> None:
    magnitudes = np.abs(points)
    if (magnitudes[np.isfinite(magnitudes)] > _MAX_COORDINATE).sum() > points.size // 100:
        raise FormatError(
            "its bytes are not float32 coordinates; if it has other fields, name them in `columns`"
        )


def read(path: Path, options: ReadOptions) -> Cloud:
    width = options.width or len(options.names) or _detect_width(path)
    size = path.stat().st_size
    if size % (4 * width):
        raise FormatError(
            f"truncated, or not {width} float32 per point: {format_count(size, 'byte')} is no multiple of "
            f"{4 * width}; pass `columns` for another width"
        )
    names = _list_default_names(width)
    axes = None
    if options.names:
        names, indices = apply_requested_names((), options.names, width)
        names = fields.deduplicate_names(name or f"column_{index + 1}" for index, name in enumerate(names))
        axes = [names[index] for index in indices]
    with path.open("rb") as stream:
        dtype = np.dtype([(name, "<f4") for name in names])
        rows = records.read_points(stream, dtype, size // dtype.itemsize, options.max_points)
    cloud = records.build_cloud_from_records(
        rows,
        axes,
        format="kitti",
        layout=Layout(_get_default_width(path)),
        intensity_range=_INTENSITY_RANGES.get(width),
    )
    _check_coordinates(cloud.points[:4096])
    sidecar.read_marks(cloud, path)
    return cloud


def write(cloud: Cloud, path: Path, options: WriteOptions) -> list[str]:
    """Return descriptions of what the file could not store."""
    if not _fits_float32(cloud):
        raise FormatError(".bin stores float32, which cannot hold these coordinates; use .ply or .laz")
    width = _get_default_width(path)
    attributes = records.get_output_attributes(cloud, "kitti")
    sidecar.write_marks(sidecar.pop_marks(attributes), path)
    names = _list_default_names(width)
    axes = fields.AXES
    if cloud.source.layout == Layout(width):
        names = list(cloud.source.columns)
        axes = cloud.source.axes  # type: ignore[assignment]
    elif name := fields.find_intensity_field(attributes):
        attributes["intensity"] = _convert_intensity(
            cloud, attributes.pop(name), _INTENSITY_RANGES[width], path
        )

    columns = dict(zip(axes, cloud.points.T, strict=True))
    scalar_names = fields.names.list_scalar_fields(attributes)
    for name in names:
        if name not in columns:
            columns[name] = attributes.pop(name) if name in scalar_names else np.zeros(len(cloud), np.float32)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        records.write_binary(stream, columns, np.dtype([(name, "<f4") for name in names]))
    return list(attributes)


def _fits_float32(cloud: Cloud) -> bool:
    if cloud.crs and cloud.crs.in_degrees:  # A step of float32 is decimetres on the ground.
        return is_exactly_representable(np.float32, cloud.points[:, :2])
    return estimate_float32_error(cloud.points) <= MAX_ABSOLUTE_ERROR or is_float32_sufficient(cloud.points)


def _convert_intensity(cloud: Cloud, intensity: np.ndarray, target: IntensityRange, path: Path) -> np.ndarray:
    source = records.get_intensity_range(cloud, intensity)
    if source is None:
        if not is_within_range(intensity, target):
            log.warning(
                "%s: intensity exceeds %g-%g, but the input states no scale; it is unchanged", path, *target
            )
        return intensity
    if is_within_range(np.array(source), target):
        return intensity
    log.info("%s: intensity is scaled from %g-%g to this format's %g-%g", path, *source, *target)
    return rescale_intensity(intensity, source, target)
