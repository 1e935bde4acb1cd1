"""Rows of numbers as text: the bodies of ASCII PLY, ASCII PCD and plain text files."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from wfcli.formatting import format_count
from wfcli.io import fields
from wfcli.io.errors import FormatError, make_excess_data_error, make_truncation_error
from wfcli.io.precision import has_digits_beyond_float32, is_exactly_representable
from wfcli.io.records import iterate_blocks

# A text array pads every cell to the longest. Cells up to this length are always accepted.
_MAX_PADDED_LENGTH = 256
_MAX_PADDING_CHARACTERS = 1 << 24
# The cells of this many rows stay in the CPU cache.
_FORMATTED_ROWS = 2048
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(64)])


def load_table(lines: Iterable[str], dtype: np.dtype, **options: Any) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "loadtxt: input contained no data")
        return np.loadtxt(lines, dtype, comments=None, ndmin=1, **options)


def build_text_array(cells: Sequence[str] | np.ndarray) -> np.ndarray:
    """Return an array of strings. Raise if one long cell would multiply the memory of all the others."""
    lengths = np.fromiter(map(len, cells), np.int64, len(cells))
    max_length = int(lengths.max(initial=0))
    padding = max_length * len(cells) - 4 * int(lengths.sum())
    if max_length > _MAX_PADDED_LENGTH and padding > _MAX_PADDING_CHARACTERS:
        raise FormatError(
            f"a text value of point {lengths.argmax() + 1:,} has {max_length:,} characters, and the limit "
            f"for {format_count(len(cells), 'point')} is "
            f"{max(_MAX_PADDED_LENGTH, _MAX_PADDING_CHARACTERS // len(cells)):,}; shorten it"
        )
    return np.array(cells, str)


def read_rows(lines: Iterable[str], dtype: np.dtype, count: int, unit: str = "points") -> np.ndarray:
    """Return exactly `count` records of the declared types, but float64 where float32 would lose digits."""
    names = dtype.names or ()
    # Writers put "255.0" in integer columns, so narrow integers are parsed as floats and then checked.
    narrow_names = [name for name in names if dtype[name].base.itemsize < 8]
    parsed_types = {name: dtype[name].base for name in names} | dict.fromkeys(narrow_names, np.dtype("f8"))
    try:
        parsed = load_table(
            lines, np.dtype([(name, parsed_types[name], dtype[name].shape) for name in names])
        )
    except ValueError as error:
        cause = re.sub(r"; use `usecols`.*|\.$", "", str(error)).replace("the dtype passed", "the header")
        raise FormatError(f"truncated or damaged among its {unit}: {cause[:200]}") from error
    if len(parsed) < count:
        raise make_truncation_error(count, len(parsed), unit)
    if len(parsed) > count:
        raise make_excess_data_error(count, f"{len(parsed) - count:,}", unit)

    wide_names = set()
    for name in narrow_names:
        if dtype[name].base.kind != "f":
            if not is_exactly_representable(dtype[name].base, parsed[name]):
                raise FormatError(f"{name} has values that do not fit its declared type, {dtype[name].base}")
        elif not dtype[name].shape and has_digits_beyond_float32(parsed[name]):
            wide_names.add(name)
    axes = fields.find_fields(names, *fields.AXES)
    if wide_names.intersection(axes):
        wide_names.update(axes)
    with np.errstate(over="ignore"):
        return parsed.astype(
            [(n, parsed.dtype[n] if n in wide_names else dtype[n]) for n in names], copy=False
        )


def _shorten_float32(values: np.ndarray) -> np.ndarray:
    """Return doubles that print as 0.1 and not as 0.100000001, yet parse to the same float32."""
    with np.errstate(all="ignore"):
        exact = values.astype(np.float64)
        exponents = np.nan_to_num(np.floor(np.log10(np.abs(exact))), posinf=0, neginf=0).astype(np.intp)
        result = exact
        for digit_count in (9, 8, 7, 6):
            # One of the two is 1. Negative powers of ten are inexact, and would add digits.
            multiplier = _POWERS_OF_TEN.take(digit_count - 1 - exponents, mode="clip")
            divisor = _POWERS_OF_TEN.take(exponents + 1 - digit_count, mode="clip")
            rounded = np.rint(exact * multiplier / divisor) * divisor / multiplier
            result = np.where(rounded.astype(np.float32) == values, rounded, result)
    return result


def _format_column(values: np.ndarray, decimal_comma: bool) -> list[str]:
    """msgspec finds the shortest exact digits of a float several times faster than `repr`."""
    if values.dtype.kind not in "iuf":
        return list(map(str, values.tolist()))
    is_float32 = values.dtype == np.float32
    numbers = _shorten_float32(values) if is_float32 else values
    text = msgspec.json.encode(numbers.tolist()).decode().strip("[]").replace(",", " ") + " "
    if is_float32:
        text = text.replace(".0 ", " ")
    if decimal_comma:
        text = text.replace(".", ",")
    cells = text.split()
    for index in np.flatnonzero(~np.isfinite(numbers)):  # JSON has only null for them.
        cells[index] = str(numbers[index])
    return cells


def format_rows(
    columns: list[np.ndarray], separator: str = " ", decimal_comma: bool = False
) -> Iterator[str]:
    """Yield blocks of lines, with every number in enough digits to be read back exactly."""
    for rows in iterate_blocks(len(columns[0]), _FORMATTED_ROWS):
        cells = [_format_column(column[rows], decimal_comma) for column in columns]
        yield "\n".join(map(separator.join, zip(*cells, strict=True))) + "\n"
