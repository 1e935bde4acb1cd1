"""Reads the columns of a text cloud: in one numpy call if its rows are regular, else line by line."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from wfcli.formatting import format_count
from wfcli.io.errors import FormatError
from wfcli.io.fields.axes import is_measurement_name
from wfcli.io.formats.rows import build_text_array, load_table
from wfcli.io.formats.text import cells as text
from wfcli.io.formats.text.layout import Layout, is_code_name

log = logging.getLogger(__name__)

_BLOCK_LINES = 100_000
_NON_POINT_LABEL = re.compile(
    rf"^\s*(?:#(?![\w-]+$)|//|(?:{text.SUMMARY_LABEL})\s*$)", re.IGNORECASE | re.MULTILINE
)


@dataclass
class TableReader:
    path: Path
    layout: Layout
    # The columns that must be numbers.
    axes: list[int]
    # Whether a row such as `#2,4.5,5.5,6.5` is a point.
    has_hash_labels: bool
    # The count lines after the first: a `.pts` file has one before each scan.
    later_counts: list[int] = field(default_factory=list)

    def read_columns(self, stream: TextIO) -> list[np.ndarray]:
        stream.seek(0)
        columns = self._read_regular_rows(stream)
        if columns is None:
            columns = self._read_irregular_rows(stream, self._list_label_columns())
        return columns

    def _get_name(self, index: int) -> str:
        return self.layout.names[index] if index < len(self.layout.names) else ""

    def _list_label_columns(self) -> set[int]:
        """Return the columns that may have codes anywhere in the file, and so are read as strings first."""
        layout = self.layout
        indices = set(layout.text_columns)
        for index in range(layout.width):
            name = self._get_name(index)
            if is_code_name(name) or (
                name and index in layout.integer_columns and not is_measurement_name(name)
            ):
                indices.add(index)
        if not layout.names and layout.width >= 5 and (self.axes[0] > 0 or 0 in layout.integer_columns):
            indices.add(layout.width - 1)  # The description in a surveyor's point list.
        return indices - set(self.axes)

    def _read_regular_rows(self, stream: TextIO) -> list[np.ndarray] | None:
        layout = self.layout
        if layout.decimal_comma:
            return None
        labels = self._list_label_columns()
        dtype = np.dtype(
            [(f"c{index}", object if index in labels else "f8") for index in range(layout.width)]
        )
        try:
            table = load_table(
                stream,
                dtype,
                delimiter=None if layout.separator == text.SPACE else layout.separator,
                skiprows=layout.preamble_length,
                usecols=range(layout.width) if layout.has_tracks else None,
                quotechar='"',
            )
        except ValueError:
            return None
        columns = [table[name] for name in dtype.names or ()]
        if 0 in labels and _NON_POINT_LABEL.search("\n".join(columns[0])):
            return None
        if any((np.abs(columns[index]) >= 2**53).any() for index in layout.integer_columns - labels):
            return None
        for index in labels:
            cells = [cell.strip() for cell in columns[index]]
            if any("\n" in cell for cell in cells):  # An unclosed quote has consumed the following rows.
                return None
            columns[index] = self._convert_labels(cells, index)
        return columns

    def _read_irregular_rows(self, stream: TextIO, labels: set[int]) -> list[np.ndarray]:
        width = self.layout.width
        label_cells: dict[int, list[str]] = {index: [] for index in labels}
        blocks: dict[int, list[np.ndarray]] = {index: [np.empty(0)] for index in set(range(width)) - labels}
        skipped_lines: list[int] = []
        stream.seek(0)
        self.later_counts.clear()
        rows = self._iterate_rows(stream, skipped_lines)
        while block := list(islice(rows, _BLOCK_LINES)):
            line_numbers, *columns = zip(*block, strict=True)
            for index in label_cells:
                label_cells[index] += columns[index]
            parsed = {index: self._parse_numbers(columns[index], index, line_numbers) for index in blocks}
            if new_labels := {index for index, values in parsed.items() if values is None}:
                return self._read_irregular_rows(stream, labels | new_labels)
            for index, values in parsed.items():
                blocks[index].append(np.asarray(values))
        if skipped_lines:
            count = format_count(len(skipped_lines), "line")
            log.warning("%s: skipped %s without points, from line %d", self.path, count, skipped_lines[0])
        return [
            self._convert_labels(label_cells[index], index)
            if index in labels
            else np.concatenate(blocks[index])
            for index in range(width)
        ]

    def _compute_min_width(self) -> int:
        """Trailing columns of remarks are often omitted, together with their separators."""
        layout = self.layout
        width = layout.width
        while width - 1 > max(self.axes):
            index = width - 1
            is_numeric = index not in layout.text_columns | layout.empty_columns
            if is_numeric and not is_code_name(self._get_name(index)):
                break
            width -= 1
        return width

    def _iterate_rows(self, stream: TextIO, skipped_lines: list[int]) -> Iterator[tuple]:
        """Yield each point's line number and cells."""
        layout = self.layout
        width = layout.width
        min_width = self._compute_min_width()
        ends_with_remarks = min_width < width and width - 1 in layout.text_columns
        for number, line in enumerate(
            islice(stream, layout.preamble_length, None), layout.preamble_length + 1
        ):
            cells = text.split_line(line.rstrip("\n\x1a"), layout.separator)
            if not any(cells):
                continue
            is_labelled_point = self.has_hash_labels and text.is_hash_labelled_row(cells)
            if text.is_comment(line) and not text.is_missing(cells[0]) and not is_labelled_point:
                continue
            if layout.declared_count is not None and len(cells) == 1 and re.fullmatch(r"\d{1,18}", cells[0]):
                self.later_counts.append(int(cells[0]))
                continue
            if text.is_summary_row(cells) or not any(c[:1].isdigit() or text.is_number(c) for c in cells):
                skipped_lines.append(number)  # A footer, or a repeated header where two files were joined.
                continue
            if any(cells[width:]) and ends_with_remarks and not text.is_number(cells[width - 1]):
                cells[width - 1 :] = [layout.separator.join(cells[width - 1 :])]
            if len(cells) < min_width or (any(cells[width:]) and not layout.has_tracks):
                value_count = format_count(len(cells), "value")
                raise FormatError(f"line {number} has {value_count}, not {width}; truncated or damaged")
            yield number, *cells[:width], *[""] * (width - len(cells))

    def _parse_numbers(
        self, cells: Sequence[str], index: int, line_numbers: Sequence[int]
    ) -> np.ndarray | None:
        """Return None if the column turns out to need strings. A coordinate that is no number is an error."""
        values = []
        for cell, number in zip(cells, line_numbers, strict=True):
            try:
                values.append(text.parse_number(cell, self.layout.decimal_comma))
            except ValueError:
                if index not in self.axes:
                    return None
                message = f"line {number}: {cell[:40]!r} is not a number"
                if text.is_number("".join(cell.split())):
                    message += "; use one decimal mark and no thousands marks"
                raise FormatError(message) from None
        column = np.array(values)
        is_long_integer = index in self.layout.integer_columns and (np.abs(column) >= 2**53).any()
        return None if is_long_integer and index not in self.axes else column

    def _convert_labels(self, cells: list[str], index: int) -> np.ndarray:
        """Return numbers if every cell is one and loses nothing as one; otherwise text."""
        distinct_cells = set(cells)
        if index not in self.layout.text_columns and not any(map(text.has_leading_zero, distinct_cells)):
            try:
                return self._convert_numeric_labels(cells, distinct_cells, index)
            except (ValueError, OverflowError):
                pass
        if self.layout.suffix in text.SPREADSHEET_SUFFIXES and any(c[:1] == "'" for c in distinct_cells):
            cells = list(map(text.unescape_formula, cells))
        return build_text_array(cells)

    def _convert_numeric_labels(self, cells: list[str], distinct_cells: set[str], index: int) -> np.ndarray:
        numbers = {cell: text.parse_number(cell, self.layout.decimal_comma) for cell in distinct_cells}
        if is_code_name(self._get_name(index)):
            for cell, value in numbers.items():
                if cell and cell != repr(value) and not cell.removeprefix("-").isdecimal():
                    raise ValueError(cell)
        column = np.fromiter(map(numbers.__getitem__, cells), np.float64, len(cells))
        if (np.abs(column) >= 2**53).any():
            return np.array([int(cell) for cell in cells], np.int64)
        return column
