"""Size limits. A reader checks them as soon as it knows a count, before it reads any point."""

import numpy as np

from wfcli.io.errors import FormatError

# The largest count in PCD, and in LAS before 1.4. The coordinates alone take 96 GiB.
MAX_FILE_POINTS = 2**32 - 1
MAX_COLUMNS = 4096
_COORDINATE_BYTES = 24
_MIN_LINE_BYTES = len("0 0 0\n")


def check_point_count(count: int, max_points: int, row_bytes: int = 0) -> None:
    """`row_bytes` is the memory that the reader needs for each point besides its float64 coordinates."""
    if count > max_points:
        raise FormatError(f"has {count:,} points, and the limit is {max_points:,}; split it into tiles")
    # Untouched pages cost nothing, and an allocation that can never be served fails at once.
    np.empty((count, _COORDINATE_BYTES + row_bytes), np.uint8)


def check_text_point_count(declared_count: int, max_points: int, file_bytes: int) -> None:
    """A file too short for `declared_count` passes, so that its reader can report the truncation."""
    if declared_count * _MIN_LINE_BYTES <= file_bytes:
        check_point_count(declared_count, max_points)


def check_column_count(count: int) -> None:
    if count > MAX_COLUMNS:
        raise FormatError(f"has {count:,} columns, and the limit is {MAX_COLUMNS:,}")
