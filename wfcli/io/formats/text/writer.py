"""Writes a text cloud, with every digit that its numbers need."""

import gzip
import io
import re
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np

from wfcli.io import fields, records, sidecar
from wfcli.io.atomic_write import get_format_suffix, is_gzipped, write_atomically
from wfcli.io.cloud import Cloud
from wfcli.io.fields.inference import is_self_describing, name_remaining_columns
from wfcli.io.formats.options import WriteOptions
from wfcli.io.formats.rows import format_rows
from wfcli.io.formats.text.cells import COMMENT_PREFIXES, SPACE, SPREADSHEET_SUFFIXES, escape_formula
from wfcli.io.formats.text.layout import Layout

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# On coordinates, level 6 takes four times as long and saves 7%.
_GZIP_LEVEL = 4


def write(cloud: Cloud, path: Path, options: WriteOptions) -> list[str]:
    """Return descriptions of what the file could not store."""
    omitted: list[str] = []
    suffix = get_format_suffix(path)
    is_same_layout = cloud.source.format == "text" and cloud.source.layout.suffix == suffix
    layout = cloud.source.layout if is_same_layout else Layout(suffix, _SEPARATORS.get(suffix, SPACE))
    if cloud.source.format == "text":
        omitted += cloud.source.format_specific_content

    attributes = records.select_numbers_and_text(records.get_output_attributes(cloud, "text"), omitted)
    if suffix == ".pts":  # It has no header that could name the marks.
        sidecar.write_marks(sidecar.pop_marks(attributes), path)
    if suffix == ".pts" and not is_same_layout:
        columns = dict(zip(fields.AXES, cloud.points.T, strict=True)) | _select_pts_attributes(
            attributes, omitted
        )
    else:
        columns, _ = records.add_coordinate_columns(cloud, "text", fields.split_vector_fields(attributes))

    numbers = records.select_numeric(columns, [])
    texts = {
        name: _format_cells(columns[name], name, suffix, omitted) for name in columns if name not in numbers
    }
    decimal_comma = layout.decimal_comma and layout.separator != ","
    with write_atomically(path) as temporary_path, ExitStack() as stack:
        file: BinaryIO | gzip.GzipFile = stack.enter_context(temporary_path.open("wb"))
        if is_gzipped(path):
            file = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0))
        stream = stack.enter_context(io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="\n"))
        stream.write(_format_header(columns, layout, is_same_layout))
        values = [(numbers | texts)[name] for name in columns]
        stream.writelines(format_rows(values, layout.separator, decimal_comma))
    return omitted


def _format_header(columns: fields.Attributes, layout: Layout, is_same_layout: bool) -> str:
    """Many readers of `.xyz` accept only numbers, so names are written only if they cannot be inferred."""
    count = len(next(iter(columns.values())))
    is_spreadsheet = layout.suffix in SPREADSHEET_SUFFIXES
    if layout.suffix == ".pts":
        names = [*fields.AXES, *[""] * (len(columns) - 3)]
        inference = name_remaining_columns(list(columns.values()), names, [0, 1, 2], intensity_first=True)
        count_line = (
            f"{count}\n" if layout.declared_count is not None or not is_same_layout or not count else ""
        )
        if not is_same_layout or (not layout.names and inference.names == list(columns)):
            return count_line
    else:
        count_line = ""
        is_optional = count and not layout.names and (is_same_layout or not is_spreadsheet)
        if is_optional and is_self_describing(columns, layout.suffix == ".xyz"):
            return ""
    prefix = layout.header_prefix if layout.names or is_spreadsheet else "# "
    cells = _format_cells(np.array(list(columns)), "", layout.suffix, [])
    return f"{prefix}{layout.separator.join(cells)}\n{count_line}"


def _select_pts_attributes(attributes: fields.Attributes, omitted: list[str]) -> fields.Attributes:
    """PTS has a fixed layout: intensity, and then colour."""
    attributes = fields.convert_colours_to_uint8(fields.convert_to_common_names(attributes), omitted)
    selected = {}
    if fields.find_intensity_field(attributes):
        selected["intensity"] = attributes.pop("intensity")
    if fields.find_colour_fields(attributes) == list(fields.COLOUR):
        selected.setdefault("intensity", np.zeros_like(attributes["red"]))
        selected |= {name: attributes.pop(name) for name in fields.COLOUR}
    omitted += attributes
    return selected


def _format_cells(values: np.ndarray, name: str, suffix: str, omitted: list[str]) -> np.ndarray:
    """Return text that stays one cell, and that a spreadsheet does not evaluate."""

    def format_cell(value: str) -> str:
        value = " ".join(value.splitlines())
        if suffix in SPREADSHEET_SUFFIXES:
            value = escape_formula(value)
        if value and not re.search(r'[\s,;|"]', value) and not value.startswith(COMMENT_PREFIXES):
            return value
        return '"{}"'.format(value.replace('"', '""'))

    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "replace")
    distinct_values, indices = np.unique(values.astype(str), return_inverse=True)
    if any(len(value.splitlines()) > 1 for value in distinct_values.tolist()):
        omitted.append(f"the line breaks in {name}")
    return np.array([format_cell(value) for value in distinct_values.tolist()], object)[indices]
