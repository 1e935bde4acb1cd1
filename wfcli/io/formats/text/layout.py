"""Detects a text cloud's separator, header and column types from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from wfcli.io import fields
from wfcli.io.errors import FormatError
from wfcli.io.fields.axes import find_horizontal_axes, is_measurement_name
from wfcli.io.formats.text.cells import (
    COMMENT_PREFIXES,
    SPACE,
    count_numbers,
    has_leading_zero,
    is_comment,
    is_hash_labelled_row,
    is_missing,
    is_number,
    is_summary_row,
    split_line,
)
from wfcli.io.limits import check_column_count

SAMPLE_LINE_COUNT = 150
MAX_LINE_LENGTH = 1 << 16

_SEPARATORS = (";", "\t", "|", ",", SPACE)
_CODE_NAME = re.compile(
    r"(feature|point|field)?(code|desc|description|name|remarks?|comments?|notes?|layer|id|no|nr|number)\d*|d"
)
# COLMAP's points3D.txt has these columns, and then a track of variable length.
_COLMAP_NAMES = ("POINT3D_ID", "X", "Y", "Z", "R", "G", "B", "ERROR")


@dataclass(frozen=True)
class Layout:
    suffix: str
    separator: str
    width: int = 3
    # The number of lines before the first point.
    preamble_length: int = 0
    # Empty without a header.
    names: tuple[str, ...] = ()
    header_prefix: str = ""
    # The count line of a `.pts` file.
    declared_count: int | None = None
    decimal_comma: bool = False
    integer_columns: frozenset[int] = frozenset()
    empty_columns: frozenset[int] = frozenset()
    # Codes such as 007 or TREE.
    text_columns: frozenset[int] = frozenset()
    # Whether values after `width` are ignored.
    has_tracks: bool = False


def is_code_name(name: str) -> bool:
    """Whether a column of this name has labels, in which 1.10 differs from 1.1."""
    return bool(_CODE_NAME.fullmatch(fields.normalise_name(name)))


def detect_layout(lines: list[str], suffix: str, requested_width: int = 0) -> Layout:
    """`requested_width` is the number of names in `columns`, by which the user settles an ambiguity."""
    _check_lines(lines)
    data_lines = [line for line in lines if not is_comment(line)]
    if any(line.startswith("#") and ", ".join(_COLMAP_NAMES) in line for line in lines[:5]):
        preamble_length = lines.index(data_lines[0]) if data_lines else len(lines)
        integer_columns = frozenset((0, 4, 5, 6))
        layout = Layout(suffix, SPACE, len(_COLMAP_NAMES), preamble_length, _COLMAP_NAMES, "# ")
        return replace(layout, integer_columns=integer_columns, has_tracks=True)

    separator = _detect_separator(data_lines)
    has_only_hash_labels = not _split_data_rows(data_lines, separator)
    if has_only_hash_labels:
        data_lines += [line for line in lines if re.match(r"#[\w-]+[\s,;|]", line)]
        separator = _detect_separator(data_lines)
    rows = _split_data_rows(data_lines, separator)
    # In a tie the later width wins, because titles come first.
    common_width = Counter(map(len, reversed(rows))).most_common(1)[0][0] if rows else 0
    first_index = _find_first_point(lines, data_lines, rows, separator, common_width)
    rows = _split_data_rows([line for line in lines[first_index:] if line in data_lines], separator)
    width = common_width
    longer_rows = [cells for cells in rows if len(cells) > width and cells[width]]
    if separator == SPACE:  # A remark of several words is one value.
        longer_rows = [cells for cells in longer_rows if is_number(cells[width - 1])]
    if any(not is_number(cells[width]) for cells in longer_rows):
        width += 1  # An optional last column of remarks.
    names, prefix = _find_header(lines[:first_index], separator, width, rows, bool(requested_width))
    if not any(map(is_measurement_name, names[width:])):
        width = max(width, len(names))

    preamble = [line.strip() for line in lines[:first_index] if line.strip()]
    has_count = suffix == ".pts" and preamble and re.fullmatch(r"[0-9]{1,18}", preamble[-1])
    if (not common_width and not has_count and not find_horizontal_axes(names)) or 0 < width < 3:
        raise FormatError("not a point cloud: no line near its start has three numbers")
    count = int(preamble[-1]) if has_count else None
    layout = Layout(suffix, separator, width or 3, first_index, tuple(names), prefix, count)

    rows = [cells + [""] * (width - len(cells)) for cells in rows if common_width <= len(cells) <= width]
    columns = [[cell for cell in column if not is_missing(cell)] for column in zip(*rows, strict=True)]
    layout = _classify_columns(layout, columns)
    _check_commas(layout, columns, requested_width)
    return layout


def _check_lines(lines: list[str]) -> None:
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise FormatError("not text: it has zero bytes; if it is a table of points, save it as UTF-8")
        if len(line) >= MAX_LINE_LENGTH:
            raise FormatError(f"line {number} is longer than the limit of {MAX_LINE_LENGTH:,} characters")
        check_column_count(max(len(line.split()), *(line.count(mark) + 1 for mark in ";|,")))
    if re.match(r"\s*ncols\s", lines[0], re.IGNORECASE):
        raise FormatError("an ESRI ASCII raster, not a point list; convert it with gdal_translate -of XYZ")


def _split_data_rows(lines: list[str], separator: str) -> list[list[str]]:
    rows = (split_line(line, separator) for line in lines)
    return [cells for cells in rows if count_numbers(cells) >= 3 and not is_summary_row(cells)]


def _detect_separator(lines: list[str]) -> str:
    def score_separator(separator: str) -> tuple[int, int]:
        rows = _split_data_rows(lines, separator)
        if separator not in ("\t", ",", SPACE):
            return len(rows), 0
        # Tabs that only align the columns leave empty cells among the leading ones.
        leading_cells = [cell for cells in rows for cell in cells[:4] if cell or separator == "\t"]
        return len(rows), count_numbers(leading_cells) - len(leading_cells)

    text = "".join(lines)
    candidates = [separator for separator in _SEPARATORS if separator in text or separator == SPACE]
    scores = {separator: score_separator(separator) for separator in candidates}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best][0] else candidates[0]


def _is_numbered_header(cells: list[str], later_rows: list[list[str]]) -> bool:
    """Whether `cells` is the header that pandas writes for unnamed columns, and not the point 0, 1, 2."""
    if cells == ["", *map(str, range(len(cells) - 1))]:
        return True
    has_decimals = any(re.search(r"\d[.,]\d", cell) for row in later_rows for cell in row)
    return cells == list(map(str, range(len(cells)))) and has_decimals


def _find_first_point(
    lines: list[str], data_lines: list[str], rows: list[list[str]], separator: str, width: int
) -> int:
    """A first row that is short or has a typo counts as a point, so that it is reported and not skipped."""
    typical_row = next((row for row in reversed(rows) if len(row) == width), [])
    number_indices = [index for index, cell in enumerate(typical_row) if is_number(cell)][:3]
    for index, line in enumerate(lines):
        cells = split_line(line, separator)
        if line not in data_lines or find_horizontal_axes(cells):
            continue
        number_count = count_numbers(cells)
        filled_count = len(cells) - sum(map(is_missing, cells))
        is_point = number_count >= 2 and (len(cells) == width or number_count == filled_count)
        if separator != SPACE and sum(bool(re.match(r"[-+(]?\d", cell)) for cell in cells) >= 3:
            is_point = True
        elif (
            number_count >= 3 and number_indices == [i for i, cell in enumerate(cells) if is_number(cell)][:3]
        ):
            is_point = True  # It has another number of remarks.
        if is_point and not _is_numbered_header(cells, _split_data_rows(lines[index + 1 :], separator)):
            return index
    return len(lines)


def count_hash_labelled_rows(lines: list[str], layout: Layout) -> int:
    """Return how many lines at the end of the preamble are points that are labelled like `#1`."""
    count = 0
    for line in reversed(lines[: layout.preamble_length]):
        if not is_hash_labelled_row(split_line(line, layout.separator)):
            break
        count += 1
    return count


def _split_header(line: str, separator: str, width: int) -> tuple[list[str], str]:
    """Return the names in `line`, and its comment prefix."""
    prefix = next((sign for sign in ("# ", *COMMENT_PREFIXES) if line.lstrip().startswith(sign)), "")
    if prefix:
        line = line.lstrip().removeprefix(prefix)
    cells = split_line(line, separator)
    if separator == SPACE or not find_horizontal_axes(cells):
        # A header may have another separator than the rows, and a space before each unit.
        words = re.findall(r'"[^"]*"|[^\s,;]+(?:\s+[(\[][^)\]]*[)\]])?', line)
        words = [word.strip('"') for word in words]
        if find_horizontal_axes(words) and (len(words) == width or not find_horizontal_axes(cells)):
            cells = words
    return cells, prefix


def _find_header(
    preamble: list[str], separator: str, width: int, rows: list[list[str]], has_requested_names: bool
) -> tuple[list[str], str]:
    """Return the column names, and the comment prefix before them."""
    candidates = [_split_header(line, separator, width) for line in reversed(preamble)]
    for cells, prefix in candidates:
        axes = find_horizontal_axes(cells)
        if not axes:
            continue
        while len(cells) > width and not cells[-1]:
            cells.pop()
        has_optional_columns = separator != SPACE or all(map(is_code_name, cells[width:]))
        is_aligned = has_optional_columns and max(axes) < width and (len(cells) > width or separator != SPACE)
        if len(cells) == width or not width or is_aligned:
            return cells, prefix
        if not prefix and axes != [0, 1] and len(cells) <= width + 3 and not has_requested_names:
            raise FormatError(
                f"the header names {len(cells)} columns, but the rows have {width}; name them in `columns`"
            )
    for cells, prefix in candidates[:2]:
        is_header = len(cells) == width and not prefix and sum(map(bool, cells)) >= 3
        if is_header and _is_numbered_header(cells, rows):
            return (cells if not cells[0] else []), prefix
        # With spaces as separators, any title of the right length would pass for a header.
        if is_header and (separator != SPACE or any(map(is_measurement_name, cells))):
            return cells, prefix
    return [], ""


def _classify_columns(layout: Layout, columns: list[list[str]]) -> Layout:
    integer_columns = set()
    text_columns = set()
    for index, column in enumerate(columns):
        if all(re.fullmatch(r"[-+]?\d+", cell) for cell in column):
            integer_columns.add(index)
        # One typo does not make a column text, but a leading zero among integers does.
        is_code = index in integer_columns and any(map(has_leading_zero, column))
        if is_code or 2 * count_numbers(column) < len(column):
            text_columns.add(index)
    return replace(
        layout,
        decimal_comma=any("," in cell and is_number(cell) for column in columns for cell in column),
        integer_columns=frozenset(integer_columns),
        empty_columns=frozenset(index for index, column in enumerate(columns) if not column),
        text_columns=frozenset(text_columns),
    )


def _check_commas(layout: Layout, columns: list[list[str]], requested_width: int) -> None:
    """Raise if a comma may have two meanings, unless `columns` confirms the reading."""
    if layout.separator == "," and not layout.names and requested_width < layout.width:
        # 1,5,2,5,3,5 is six integers, or three numbers with decimal commas.
        start = min(layout.integer_columns, default=0)
        parts = set(range(start, min(start + 6, layout.width))) - layout.empty_columns
        if len(parts) >= 5 and parts <= layout.integer_columns:
            fractions = [cell for column in columns[start + 1 : start + 4 : 2] for cell in column]
            if all(map(str.isdecimal, fractions)):
                raise FormatError(
                    f"its commas may be separators or decimal commas; name all {layout.width} columns in "
                    "`columns` or, for decimal commas, save it with semicolons as separators"
                )
    numbers = [cell for column in columns for cell in column if is_number(cell)]
    with_comma = [cell for cell in numbers if "," in cell]
    if requested_width or not with_comma:
        return
    if all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in with_comma):
        # An export with three decimals gives every coordinate a comma.
        comma_column_count = sum(bool(column) and all("," in cell for cell in column) for column in columns)
        is_short = layout.separator == SPACE and len(with_comma) < 30
        if layout.separator in ",\t" or comma_column_count < 3 or is_short:
            raise FormatError(
                f"{with_comma[0]!r} may have a decimal comma or a thousands mark; for decimal commas "
                "name the columns in `columns`, or else save it without thousands marks"
            )
