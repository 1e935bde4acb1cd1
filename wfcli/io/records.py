"""Converts between a Cloud and the rows of named, typed columns that most formats store."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from wfcli.formatting import format_count
from wfcli.io import fields
from wfcli.io.cloud import Cloud, Source
from wfcli.io.crs import Crs
from wfcli.io.errors import FormatError, make_excess_data_error, make_truncation_error
from wfcli.io.fields import Attributes
from wfcli.io.fields.axes import build_crs_from_names, find_named_axes
from wfcli.io.fields.intensity import IntensityRange, find_intensity_range
from wfcli.io.fields.names import list_scalar_fields, make_identifiers
from wfcli.io.limits import check_column_count, check_point_count
from wfcli.io.metadata import CRS, SCANNER_POSITIONS, Metadata

# Columns are interleaved this many rows at a time, so that the rows stay in the CPU cache.
BLOCK_ROWS = 16_384
# Records of this type become a cloud's points without a copy.
_POINT_RECORD = np.dtype([(axis, np.float64) for axis in fields.AXES])
# PCL pads a file with zeros to a whole page, and some writers end with a newline.
_MAX_PADDING_BYTES = 1 << 16


def iterate_blocks(count: int, size: int = BLOCK_ROWS) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def apply_in_blocks(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """Return `function(values)` without large temporaries. `function` must treat each row independently."""
    first_block = function(values[:BLOCK_ROWS])
    if len(values) <= BLOCK_ROWS:
        return first_block
    result = np.empty((len(values), *first_block.shape[1:]), first_block.dtype)
    for rows in iterate_blocks(len(values)):
        result[rows] = function(values[rows]) if rows.start else first_block
    return result


def is_all_finite(points: np.ndarray) -> bool:
    with np.errstate(all="ignore"):  # A sum is numpy's fastest single pass, but it may overflow.
        return bool(np.isfinite(np.einsum("ij->", points)) or np.isfinite(points).all())


def compute_bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum of x, y and z. numpy reduces wide rows much faster than rows of 3."""
    split = len(points) // 512 * 512
    wide_rows = points[:split].reshape(-1, 512 * 3)
    minima = wide_rows.min(axis=0, initial=np.inf).reshape(-1, 3)
    maxima = wide_rows.max(axis=0, initial=-np.inf).reshape(-1, 3)
    return np.vstack([minima, points[split:]]).min(axis=0), np.vstack([maxima, points[split:]]).max(axis=0)


def count_remaining_bytes(stream: BinaryIO) -> int:
    return max(0, os.fstat(stream.fileno()).st_size - stream.tell())


def read_binary(stream: BinaryIO, dtype: np.dtype, count: int, unit: str = "points") -> np.ndarray:
    """Read `count` records, after comparing `count` with the file's size."""
    available_count = count_remaining_bytes(stream) // dtype.itemsize
    if count > available_count:
        raise make_truncation_error(count, available_count, unit)
    return np.fromfile(stream, np.uint8, count * dtype.itemsize).view(dtype)


def read_points(
    stream: BinaryIO, dtype: np.dtype, count: int, max_points: int, unit: str = "points"
) -> np.ndarray:
    """Like `read_binary`, but also check the point limit."""
    if count * dtype.itemsize <= count_remaining_bytes(stream):
        check_point_count(count, max_points, 0 if dtype == _POINT_RECORD else dtype.itemsize)
    return read_binary(stream, dtype, count, unit)


def has_only_coordinates(dtype: np.dtype) -> bool:
    """Whether a record is x, y and z of one floating-point type."""
    if dtype.names != fields.AXES:
        return False
    return dtype[0].kind == "f" and dtype == np.dtype([(axis, dtype[0]) for axis in fields.AXES])


def read_coordinates(stream: BinaryIO, dtype: np.dtype, count: int, max_points: int, unit: str) -> np.ndarray:
    """Like `read_points`, for records with only coordinates, which become float64 one block at a time."""
    if dtype == _POINT_RECORD or count * dtype.itemsize > count_remaining_bytes(stream):
        return read_points(stream, dtype, count, max_points, unit)
    check_point_count(count, max_points)
    points = np.empty((count, 3))
    buffer = np.empty((2 * BLOCK_ROWS, 3), dtype[0])
    with np.errstate(invalid="ignore"):
        for rows in iterate_blocks(count, len(buffer)):
            block = buffer[: rows.stop - rows.start]
            if stream.readinto(block.view(np.uint8)) < block.nbytes:  # type: ignore[attr-defined]
                raise FormatError("was truncated while it was being read")
            points[rows] = block
    return points.view(_POINT_RECORD)[:, 0]


def check_end_of_data(stream: BinaryIO, declared_count: int, excess_bytes: int | None = None) -> None:
    """Raise if more than padding follows, because the header then understates the count or the row size."""
    if excess_bytes is None:
        excess_bytes = count_remaining_bytes(stream)
    if excess_bytes > _MAX_PADDING_BYTES or stream.read(excess_bytes).strip(b"\0\r\n\t \x1a"):
        raise make_excess_data_error(declared_count, format_count(excess_bytes, "byte"))


def build_cloud_from_records(records: np.ndarray, axes: list[str] | None = None, **source: Any) -> Cloud:
    """The attributes are views of `records`. `source` has the fields of the cloud's Source."""
    dtype = records.dtype
    columns = {name: records[name] for name in dtype.names or ()}
    if has_only_coordinates(dtype) and not axes:
        with np.errstate(invalid="ignore"):  # Coordinates alone convert in one pass.
            points = records.view(dtype[0]).reshape(-1, 3).astype(np.float64, copy=False)
        return _build_cloud(points, columns, list(fields.AXES), source)
    return build_cloud_from_columns(columns, axes, **source)


def build_cloud_from_columns(columns: Attributes, axes: list[str] | None = None, **source: Any) -> Cloud:
    """`axes` names the columns with x, y and z. By default they are found by their names."""
    check_column_count(len(columns))
    scalar_names = list_scalar_fields(columns)
    axes = axes or [scalar_names[index] for index in find_named_axes(scalar_names)]
    if not axes or not set(axes) <= set(scalar_names):
        raise FormatError(
            f"no x, y and z among its fields ({', '.join(columns)[:200] or 'none'}); "
            "name the three coordinate fields in `columns`"
        )
    points = np.empty((len(columns[axes[0]]), 3))
    with np.errstate(invalid="ignore"):
        for rows in iterate_blocks(len(points)):
            for axis, name in enumerate(axes):
                points[rows, axis] = columns[name][rows]
    return _build_cloud(points, columns, axes, source)


def _build_cloud(points: np.ndarray, columns: Attributes, axes: list[str], source: dict[str, Any]) -> Cloud:
    attributes = {
        name: values.astype(values.dtype.newbyteorder("="), copy=False)
        for name, values in columns.items()
        if name not in axes
    }
    source["crs"] = source.get("crs") or build_crs_from_names(axes)
    source.setdefault(
        "coordinate_type", np.result_type(*(columns[name].dtype for name in axes)).newbyteorder("=")
    )
    description = Source(axes=tuple(axes), columns=tuple(columns), **source)
    return Cloud(points, attributes, description)


def parse_source_metadata(metadata: Metadata) -> dict[str, Any]:
    """Return the fields of a Source that a header's record provides."""
    source: dict[str, Any] = {}
    if wkt := metadata.get(CRS):
        source["crs"] = Crs(wkt)
    with suppress(ValueError, TypeError, OverflowError):
        positions = np.array(metadata.get(SCANNER_POSITIONS, []), np.float64)
        if positions.shape[1:] == (3,) and np.isfinite(positions).all():
            source["scanner_positions"] = tuple(map(tuple, positions.tolist()))
    return source


def get_intensity_range(cloud: Cloud, intensity: np.ndarray) -> IntensityRange | None:
    """Return the full scale of the cloud's `intensity` field, if its source defines one."""
    # In text, a column's number type is derived from its values.
    return find_intensity_range(intensity, cloud.source.intensity_range, cloud.source.format != "text")


def get_output_attributes(cloud: Cloud, format_name: str) -> Attributes:
    """Return the attributes unchanged for the source's format; else in common names, with NaN for no-data."""
    attributes = dict(cloud.attributes)
    if cloud.source.format == format_name:
        return attributes
    for name in attributes.keys() & cloud.source.no_data.keys():
        is_missing = attributes[name] == cloud.source.no_data[name]
        if is_missing.any():
            attributes[name] = np.where(is_missing, np.nan, attributes[name])
    return fields.convert_to_common_names(attributes)


def add_coordinate_columns(
    cloud: Cloud, format_name: str, attributes: Attributes
) -> tuple[Attributes, list[str]]:
    """Return all columns, in the source's order if the format is the same, and the coordinates' names."""
    is_same_format = cloud.source.format == format_name
    axes = list(cloud.source.axes if is_same_format else fields.AXES)
    if [axes[index] for index in find_named_axes(axes)] != axes:
        # `columns` selected them. Under these names they would be misread, or not found, the next time.
        axes = list(fields.AXES)
        is_same_format = False
    names = fields.deduplicate_names([*axes, *attributes])
    columns = dict(zip(names, [*cloud.points.T, *attributes.values()], strict=True))
    source_order = [name for name in cloud.source.columns if is_same_format and name in columns]
    return {name: columns[name] for name in (*source_order, *columns)}, axes


def select_numeric(attributes: Attributes, omitted: list[str]) -> Attributes:
    """Append the non-numeric fields to `omitted`, and convert types that most formats lack."""
    omitted += [name for name, values in attributes.items() if not fields.is_numeric(values)]
    replacement_types = {"b1": "u1", "f2": "f4", "f16": "f8"}
    return {
        name: values.astype(replacement_types.get(values.dtype.str[1:], values.dtype), copy=False)
        for name, values in attributes.items()
        if fields.is_numeric(values)
    }


def select_numbers_and_text(attributes: Attributes, omitted: list[str]) -> Attributes:
    """Convert Python objects to text, but append the fields of variable-length lists to `omitted`."""
    result = {}
    for name, values in attributes.items():
        if not values.dtype.hasobject:
            result[name] = values
        elif values.size and isinstance(values.flat[0], np.ndarray):
            omitted.append(name)
        else:
            result[name] = values.astype(str)
    return result


def make_header_names(names: list[str]) -> tuple[list[str], dict[str, str]]:
    """Return names that other tools accept in a header, and the original of each one that differs."""
    identifiers = make_identifiers(names)
    return identifiers, {new: old for new, old in zip(identifiers, names, strict=True) if new != old}


def restore_names(names: list[str], original_names: Mapping[str, Any]) -> list[str]:
    """The inverse of `make_header_names`."""
    return fields.deduplicate_names(str(original_names.get(name) or name) for name in names)


def build_record_type(
    columns: Attributes, axes: list[str], coordinate_type: np.dtype, byte_order: Any = "<"
) -> np.dtype:
    layout = []
    for name, values in columns.items():
        dtype = coordinate_type if name in axes else values.dtype
        layout.append((name, dtype.newbyteorder(byte_order), values.shape[1:]))
    return np.dtype(layout)


def iterate_record_blocks(columns: Attributes, dtype: np.dtype) -> Iterator[np.ndarray]:
    for rows in iterate_blocks(len(next(iter(columns.values())))):
        records = np.empty(rows.stop - rows.start, dtype)
        for name, values in columns.items():
            records[name] = values[rows]
        yield records


def write_binary(stream: BinaryIO, columns: Attributes, dtype: np.dtype) -> None:
    for records in iterate_record_blocks(columns, dtype):
        stream.write(records.view(np.uint8).data)


def build_structured_array(columns: Attributes, dtype: np.dtype) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *iterate_record_blocks(columns, dtype)])
