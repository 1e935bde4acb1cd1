"""Reads a text cloud, and decides which of its columns are the coordinates."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from wfcli.io import fields, records, sidecar
from wfcli.io.atomic_write import get_format_suffix
from wfcli.io.cloud import Cloud
from wfcli.io.decoding import open_text
from wfcli.io.errors import FormatError, make_excess_data_error, make_truncation_error
from wfcli.io.fields import axes as axis_names
from wfcli.io.fields.inference import Inference, infer_columns, name_remaining_columns
from wfcli.io.fields.intensity import PTS_RANGE
from wfcli.io.formats.options import ReadOptions
from wfcli.io.formats.text.cells import SPREADSHEET_SUFFIXES, unescape_formula
from wfcli.io.formats.text.layout import (
    MAX_LINE_LENGTH,
    SAMPLE_LINE_COUNT,
    Layout,
    count_hash_labelled_rows,
    detect_layout,
)
from wfcli.io.formats.text.table import TableReader
from wfcli.io.limits import check_point_count, check_text_point_count
from wfcli.io.precision import is_exactly_representable

log = logging.getLogger(__name__)


def read(path: Path, options: ReadOptions) -> Cloud:
    suffix = get_format_suffix(path)
    if suffix == ".pts":
        _check_count_line(path, options.max_points)
    with open_text(path) as stream:
        lines = [stream.readline(MAX_LINE_LENGTH) for _ in range(SAMPLE_LINE_COUNT)]
        layout = detect_layout(lines, suffix, len(options.names))
        if suffix in SPREADSHEET_SUFFIXES:
            layout = replace(layout, names=tuple(map(unescape_formula, layout.names)))
        axes, is_certain = _find_axes(layout, options.names)
        if options.names:
            names, _ = axis_names.apply_requested_names(layout.names, options.names, layout.width)
            layout = replace(layout, names=tuple(names))
        has_hash_labels = 0 not in axes
        if has_hash_labels:
            preamble_length = layout.preamble_length - count_hash_labelled_rows(lines, layout)
            layout = replace(layout, preamble_length=preamble_length)
        reader = TableReader(path, layout, axes, has_hash_labels)
        columns = reader.read_columns(stream)
        if stream.encoding == "cp1252":
            _check_western_text(layout.names, columns)

    count = len(columns[0])
    check_point_count(count, options.max_points)
    if layout.declared_count is not None:
        declared_count = layout.declared_count + sum(reader.later_counts)
        if declared_count > count:
            raise make_truncation_error(declared_count, count)
        if declared_count < count:
            raise make_excess_data_error(declared_count, f"{count - declared_count:,}")
    cloud = _build_cloud(columns, layout, _name_columns(columns, layout, axes, is_certain), path)
    if suffix == ".pts":
        sidecar.read_marks(cloud, path)
    return cloud


def _check_western_text(names: tuple[str, ...], columns: list[np.ndarray]) -> None:
    """Refuse names or codes in another script, which Windows-1252 decodes to runs of accented letters."""
    texts = {*names, *(text for column in columns if column.dtype.kind == "U" for text in column.tolist())}
    if match := re.search(r"[^\x00-\x7f]{4,}", "\n".join(sorted(texts))):
        raise FormatError(f"has text in an unknown encoding, read as {match[0][:20]!r}; save it as UTF-8")


def _check_count_line(path: Path, max_points: int) -> None:
    """Apply the limit before the file is loaded."""
    with path.open("rb") as stream:
        line = stream.readline(32).strip()
    if line.isdigit():
        check_text_point_count(int(line), max_points, path.stat().st_size)


def _find_axes(layout: Layout, requested: tuple[str, ...]) -> tuple[list[int], bool]:
    """Return the indices of x, y and z, and whether they are certain without a look at the values."""
    names = layout.names[: layout.width]
    if requested:
        return axis_names.apply_requested_names(names, requested, layout.width)[1], True
    if axes := axis_names.find_named_axes(names):
        return axes, True

    labels = {index for index, name in enumerate(names) if axis_names.is_identifier_name(name)}
    labels |= layout.text_columns | layout.empty_columns
    # Names such as a, b, c or V1, V2, V3 say no more than a missing header does.
    is_generic = all(re.fullmatch(r"[a-h]|\D*\d+|", name.lower()) for name in names)
    if is_generic:
        start = next((i for i in range(layout.width - 2) if not labels & {i, i + 1, i + 2}), 0)
        return [start, start + 1, start + 2], layout.suffix == ".pts"

    horizontal = axis_names.find_horizontal_axes(names)
    candidates = [
        index
        for index, name in enumerate(names)
        if index not in labels and index not in horizontal and not axis_names.is_measurement_name(name)
    ]
    if len(horizontal) + len(candidates) != 3:
        raise FormatError(
            f"its header ({', '.join(names)[:200]}) does not clearly name x, y and z; "
            "pass the three names as `columns`"
        )
    return [*horizontal, *candidates], bool(horizontal)


def _name_columns(columns: list[np.ndarray], layout: Layout, axes: list[int], is_certain: bool) -> Inference:
    """Return a name for each column, which is empty for a blank column without a header."""
    header = [*layout.names[: layout.width], *[""] * (layout.width - len(layout.names))]
    used = [i for i, column in enumerate(columns) if i in axes or header[i] or not _is_blank(column)]
    if layout.names and used[-1] >= len(layout.names):
        message = f"the header names {len(layout.names)} columns, but the rows have {used[-1] + 1}"
        hint = "; with decimal commas, separate by semicolons" if layout.separator == "," else ""
        raise FormatError(message + hint)
    used_columns = [columns[index] for index in used]
    used_axes = [used.index(axis) for axis in axes]
    names = [header[index] for index in used]
    is_xyz = layout.suffix == ".xyz"
    if is_certain:
        if not any(names):
            names[used_axes[0] : used_axes[0] + 3] = fields.AXES
        inference = name_remaining_columns(used_columns, names, used_axes, layout.suffix == ".pts")
    elif axes[2] - axes[0] == 2 and (not any(names) or all(re.search(r"\d$|^.?$", name) for name in names)):
        inference = infer_columns(used_columns, used_axes[0], is_xyz)
    else:
        infer_columns([columns[axis] for axis in axes], is_xyz=is_xyz)  # Checks the order of the axes.
        inference = Inference([""] * len(used), used_axes)

    result = [""] * len(columns)
    for position, index in enumerate(used):
        is_kept = header[index] and not header[index].isdecimal()
        result[index] = header[index] if is_kept else inference.names[position] or f"column_{index + 1}"
    return Inference(result, [used[position] for position in inference.axes], inference.assumption)


def _build_cloud(columns: list[np.ndarray], layout: Layout, inference: Inference, path: Path) -> Cloud:
    if inference.assumption:
        log.warning("%s: %s; pass `columns` if that is wrong", path, inference.assumption)
    used = [index for index, name in enumerate(inference.names) if name]
    names = dict(zip(used, fields.deduplicate_names(inference.names[index] for index in used), strict=True))
    named_columns = {names[index]: columns[index] for index in used}
    axes = [names[index] for index in inference.axes]
    float_names = {*axes, *fields.find_normal_fields(named_columns)}
    for index in used:
        if index in layout.integer_columns and names[index] not in float_names:
            named_columns[names[index]] = _narrow_integers(columns[index])
    return records.build_cloud_from_columns(
        named_columns,
        axes,
        format="text",
        layout=replace(layout, names=tuple(named_columns) if layout.names else ()),
        format_specific_content=("the tracks",) if layout.has_tracks else (),
        intensity_range=PTS_RANGE if layout.suffix == ".pts" else None,
    )


def _is_blank(column: np.ndarray) -> bool:
    is_empty = np.isnan(column) if fields.is_numeric(column) else column == ""
    return bool(len(column) and is_empty.all())


def _narrow_integers(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind == "f":
        for dtype in (np.uint8, np.uint16, np.int32, np.uint32, np.int64):
            if is_exactly_representable(dtype, column):
                return column.astype(dtype)
    return column
