"""Leica's PTX: for each scan, the size of its grid, its pose, and one row per pixel in column-major order."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from wfcli.io import fields
from wfcli.io.cloud import Cloud, Source
from wfcli.io.decoding import open_text
from wfcli.io.errors import FormatError
from wfcli.io.fields.intensity import UNIT_RANGE
from wfcli.io.formats.options import ReadOptions
from wfcli.io.formats.rows import read_rows
from wfcli.io.formats.scans import concatenate_scans
from wfcli.io.limits import check_point_count

# The number of values on each header line: the grid's size, the scanner's position and axes, and a matrix.
_HEADER_WIDTHS = [1, 1, 3, 3, 3, 3, 4, 4, 4, 4]
_MISSING_RETURN = re.compile(r"\s*(?:-?0(?:\.0*)?\s+){3}")
_COORDINATES = [(axis, "f8") for axis in fields.AXES]
_INTENSITY = [("intensity", "f8")]
_COLOUR = [(channel, "u1") for channel in fields.COLOUR]
_NORMAL = [(component, "f8") for component in fields.NORMAL]
_ROW_TYPES = {
    len(layout): np.dtype(layout)
    for layout in (
        _COORDINATES,
        _COORDINATES + _INTENSITY,
        _COORDINATES + _INTENSITY + _COLOUR,
        _COORDINATES + _INTENSITY + _COLOUR + _NORMAL,
    )
}


def read(path: Path, options: ReadOptions) -> Cloud:
    scans: list[tuple[np.ndarray, fields.Attributes]] = []
    positions = []
    total_count = 0
    with open_text(path) as stream:
        lines = filter(str.strip, stream)
        while header_lines := list(islice(lines, len(_HEADER_WIDTHS))):
            height, width, position, matrix = _parse_header(header_lines, len(scans) + 1)
            total_count += height * width
            check_point_count(total_count, options.max_points)
            scans.append(_read_scan(lines, height, width, matrix))
            positions.append(tuple(position.tolist()))
    if not scans:
        raise FormatError("not a PTX file: it has no header")
    points, attributes = concatenate_scans(scans)
    return Cloud(
        points, attributes, Source("ptx", scanner_positions=tuple(positions), intensity_range=UNIT_RANGE)
    )


def _parse_header(lines: list[str], scan_number: int) -> tuple[int, int, np.ndarray, np.ndarray]:
    """Return the grid's height and width, the scanner's position, and the matrix for row vectors."""
    rows = [line.split() for line in lines]
    try:
        if list(map(len, rows)) != _HEADER_WIDTHS:
            raise ValueError(rows)
        width = int(rows[0][0])
        height = int(rows[1][0])
        position = np.array(rows[2], np.float64)
        matrix = np.array(rows[6:], np.float64)
        if min(width, height) < 0 or not (np.abs([*position, *matrix.flat]) < 1e100).all():
            raise ValueError(rows)
    except ValueError:
        raise FormatError(
            f"damaged, or not a PTX file: scan {scan_number} does not start with a valid header of 10 lines"
        ) from None
    if not np.allclose(matrix[:, 3], [0, 0, 0, 1], 0, 1e-6):
        raise FormatError(f"the matrix of scan {scan_number} must have 0, 0, 0, 1 as its last column")
    # If the points are already registered, the matrix is the identity and only the position is set.
    return height, width, matrix[3, :3] if matrix[3, :3].any() else position, matrix


def _read_scan(
    lines: Iterator[str], height: int, width: int, matrix: np.ndarray
) -> tuple[np.ndarray, fields.Attributes]:
    """Return the points in the file's frame, with NaN for a missing return, and their attributes."""
    count = height * width
    scan_lines = islice(lines, count)
    first_lines = list(islice(scan_lines, 1))
    value_count = len(first_lines[0].split()) if first_lines else 3
    if value_count == 4:
        # Some scanners write missing returns without the colour that the other rows have.
        while _MISSING_RETURN.match(first_lines[-1]) and (line := next(scan_lines, None)):
            first_lines.append(line)
        value_count = len(first_lines[-1].split())
    if value_count not in _ROW_TYPES:
        raise FormatError(f"a PTX row has {', '.join(map(str, _ROW_TYPES))} values, not {value_count}")
    padded_lines = chain(first_lines, scan_lines)
    if value_count > 4:
        missing_line = "0 " * value_count
        padded_lines = chain(missing_line if _MISSING_RETURN.match(line) else line for line in padded_lines)
    rows = read_rows(padded_lines, _ROW_TYPES[value_count], count)

    local_points = np.column_stack([rows[axis] for axis in fields.AXES])
    local_points[~local_points.any(axis=1)] = np.nan
    attributes = {name: rows[name] for name in (rows.dtype.names or ())[3:]}
    with np.errstate(all="ignore"):
        points = local_points @ matrix[:3, :3] + matrix[3, :3]
        if fields.NORMAL[0] in attributes:
            normals = fields.stack_fields(attributes, fields.NORMAL) @ matrix[:3, :3]
            attributes |= zip(fields.NORMAL, normals.T, strict=True)
    column_indices, row_indices = np.divmod(np.arange(count, dtype=np.uint32), max(1, min(height, count)))
    return points, attributes | {"row_index": row_indices, "column_index": column_indices}
