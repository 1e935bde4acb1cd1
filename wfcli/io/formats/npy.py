"""NumPy's `.npy`: an N x 3 or wider array, an H x W x 3 image, or a structured array. Never a pickle."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from wfcli.io import fields, records, sidecar
from wfcli.io.atomic_write import write_atomically
from wfcli.io.cloud import Cloud, attach_grid
from wfcli.io.errors import FormatError, wrap_parser_errors
from wfcli.io.fields.axes import apply_requested_names, require_named_fields
from wfcli.io.fields.coordinates import is_point_image
from wfcli.io.fields.inference import infer_columns, is_self_describing, name_remaining_columns
from wfcli.io.formats.options import ReadOptions, WriteOptions
from wfcli.io.limits import check_column_count, check_point_count
from wfcli.io.precision import choose_coordinate_type, is_exactly_representable

log = logging.getLogger(__name__)

# An array with more columns than this, and than it has rows, is taken to be transposed.
_MAX_SHORT_ARRAY_WIDTH = 16
# An array with at least this many rows and columns is taken for a depth image.
_MIN_IMAGE_SIDE = 100


def read(path: Path, options: ReadOptions) -> Cloud:
    with wrap_parser_errors("a complete .npy array"):
        # Mapping checks the header against the file's size, and allocates nothing.
        mapped = npy_format.open_memmap(path, "r")
    check_shape(mapped.shape, mapped.dtype, options)
    with path.open("rb") as stream:
        stream.seek(mapped.offset + mapped.nbytes)
        records.check_end_of_data(
            stream, math.prod(mapped.shape if mapped.dtype.names else mapped.shape[:-1])
        )
    layout = "structured" if mapped.dtype.names else "plain"
    cloud = build_cloud_from_array(np.array(mapped), path, options, format="npy", layout=layout)
    sidecar.read_marks(cloud, path)
    return cloud


def _make_shape_error(shape: tuple[int, ...]) -> FormatError:
    return FormatError(
        f"the array's shape is {shape}, but one cloud is N x 3, wider with attributes, or an H x W x 3 image"
    )


def check_shape(shape: tuple[int, ...], dtype: np.dtype, options: ReadOptions) -> None:
    """Raise unless an array can be one cloud within the limits."""
    if dtype.names:
        check_point_count(math.prod(shape), options.max_points)
        return
    if dtype.kind not in "iuf":
        raise FormatError(f"has {dtype} values, not coordinates")
    if len(shape) < 2 or shape[-1] < 3 or any(size != 1 for size in shape[:-3]):
        raise _make_shape_error(shape)
    count = math.prod(shape[:-1])
    width = shape[-1]
    if not options.names and min(count, width) >= _MIN_IMAGE_SIDE and count <= 2 * width:
        raise FormatError(f"the array's shape is {shape}, not N x 3; a depth image needs `camera`")
    if width > max(count, _MAX_SHORT_ARRAY_WIDTH) or (count == 3 and width > 10):
        raise FormatError(f"the array's shape is {shape}, but a cloud is N x 3; transpose it")
    check_column_count(width)
    check_point_count(count, options.max_points, width * dtype.itemsize)


def build_cloud_from_array(array: np.ndarray, path: Path, options: ReadOptions, **source: Any) -> Cloud:
    """`array` has passed `check_shape`. `source` has the fields of the cloud's Source."""
    if array.dtype.names:
        axes = require_named_fields(array.dtype.names, options.names)
        cloud = records.build_cloud_from_records(array.reshape(-1), axes, **source)
        grid_shape = array.shape
    else:
        grid_shape = array.shape[-3:-1]
        if min(grid_shape) > 1 and array.ndim > 2 and not is_point_image(array.reshape(array.shape[-3:])):
            raise _make_shape_error(array.shape)
        columns = list(array.reshape(-1, array.shape[-1]).T)
        if options.names:
            inference = name_remaining_columns(
                columns, *apply_requested_names((), options.names, len(columns))
            )
        else:
            inference = infer_columns(columns, is_xyz=True)
        if inference.assumption:
            log.warning("%s: %s; pass `columns` if that is wrong", path, inference.assumption)
        names = fields.deduplicate_names(inference.names)
        axes = [names[index] for index in inference.axes]
        cloud = records.build_cloud_from_columns(dict(zip(names, columns, strict=True)), axes, **source)
    if len(grid_shape) == 2 and min(grid_shape) > 1:
        attach_grid(cloud, *grid_shape)
    return cloud


def write(cloud: Cloud, path: Path, options: WriteOptions) -> list[str]:
    """Write a plain array if reading it would recover the column names, and a structured one otherwise."""
    layout = cloud.source.layout if cloud.source.format == "npy" else None
    coordinate_type = choose_coordinate_type(cloud, "npy", path, options.float32)
    attributes = records.get_output_attributes(cloud, "npy")
    omitted: list[str] = []
    attributes = records.select_numbers_and_text(attributes, omitted)
    unmarked = dict(attributes)
    marks = sidecar.pop_marks(unmarked)
    columns = dict(zip(fields.AXES, cloud.points.T, strict=True)) | unmarked
    has_source_columns = layout == "plain" and tuple(columns) == cloud.source.columns
    is_plain = len(columns) == len(unmarked) + 3 and (has_source_columns or is_self_describing(columns, True))
    if layout != "structured" and is_plain:
        is_exact = all(is_exactly_representable(coordinate_type, values) for values in unmarked.values())
        dtype = coordinate_type if is_exact or options.float32 else np.float64
        array = np.column_stack([cloud.points, *unmarked.values()]).astype(dtype, copy=False)
    else:
        columns, axes = records.add_coordinate_columns(cloud, "npy", attributes)
        array = records.build_structured_array(
            columns, records.build_record_type(columns, axes, coordinate_type)
        )
        marks = {}
    sidecar.write_marks(marks, path)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        # Names in any script need version 3, and numpy warns unless it is requested.
        version = None if str(array.dtype.names).isascii() else (3, 0)
        npy_format.write_array(stream, array, version, allow_pickle=False)
    return omitted
