"""Splits a line into cells, and classifies, parses and escapes a cell."""

import csv
import re

from wfcli.io.errors import FormatError

SPACE = " "
COMMENT_PREFIXES = ("#", "//")
# What spreadsheets and scripts write for a missing value.
MISSING_VALUES = {"", "na", "n/a", "#n/a", "null", "none", "-"}
SPREADSHEET_SUFFIXES = (".csv", ".tsv")
SUMMARY_LABEL = r"(?:grand |sub)?totals?:?|sum|average|mean"

_NUMBER = re.compile(
    r"[-+\u2212]?(?:(?:\d[\d.,]*|[.,]\d+)(?<!,)(?:e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE
)
# A sign and one word, such as the survey code -TB, can neither call a function nor combine cells.
_FORMULA = re.compile(r"'*\s*(?:[=@].|[-+](?![\w.]*$))")


def split_line(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(None if separator == SPACE else separator)]
    if separator == SPACE:
        line = line.strip().replace("\t", SPACE)
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise FormatError(f"not a table of points ({error})") from error


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(COMMENT_PREFIXES)


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_VALUES


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def count_numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells))


def is_summary_row(cells: list[str]) -> bool:
    return bool(cells and re.fullmatch(SUMMARY_LABEL, cells[0], re.IGNORECASE))


def is_hash_labelled_row(cells: list[str]) -> bool:
    """Whether the row may be a point that is labelled like `#2`, and not a comment."""
    return bool(cells and re.fullmatch(r"#[\w-]+", cells[0])) and count_numbers(cells) >= 3


def has_leading_zero(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == "0" and cell.isdecimal()


def parse_number(cell: str, decimal_comma: bool) -> float:
    """Return NaN for a missing value. Raise ValueError for anything else that is no number."""
    if "_" in cell or (decimal_comma and "." in cell):  # Python reads 1_2 as 12.
        raise ValueError(cell)
    try:
        return float(cell.replace(",", ".") if decimal_comma else cell)
    except ValueError:
        if is_missing(cell):
            return float("nan")
        if cell.startswith("\N{MINUS SIGN}"):
            return parse_number(f"-{cell[1:]}", decimal_comma)
        raise


def escape_formula(cell: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    return f"'{cell}" if _FORMULA.match(cell) and not is_number(cell) else cell


def unescape_formula(cell: str) -> str:
    """The inverse of `escape_formula`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
