"""Converts the failures of readers and writers to one-line errors that name the file."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wfcli.errors import FileError, WfError
from wfcli.formatting import format_count

NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION. Windows cannot replace a file that is open.
_WINDOWS_FILE_IN_USE_ERRORS = (5, 32)


class FormatError(Exception):
    """The file violates its format, or the format cannot store the cloud."""


def make_truncation_error(declared_count: int, actual_count: int, unit: str = "points") -> FormatError:
    declared = format_count(declared_count, unit.removesuffix("s"), unit)
    return FormatError(
        f"truncated: the header declares {declared}, but the file has at most {actual_count:,}"
    )


def make_excess_data_error(declared_count: int, excess: str, unit: str = "points") -> FormatError:
    declared = format_count(declared_count, unit.removesuffix("s"), unit)
    return FormatError(
        f"the header declares {declared}, but the file has {excess} more; "
        "correct the count or the fields in the header"
    )


def describe_os_error(error: OSError) -> str:
    """Return the system's message for `error`, without the text that libraries add to it."""
    message = os.strerror(error.errno) if error.errno else str(error)
    if error.errno in NO_SPACE_ERRORS:
        return f"{message}; free disk space, or write elsewhere"
    if getattr(error, "winerror", None) in _WINDOWS_FILE_IN_USE_ERRORS:
        return f"{message}; close the file in other programs"
    return message


@contextmanager
def wrap_file_errors(path: Path) -> Iterator[None]:
    """Raise FormatError, OSError and MemoryError as a FileError for `path`."""
    try:
        yield
    except FormatError as error:
        raise FileError(path, str(error)) from error
    except OSError as error:
        raise FileError(path, describe_os_error(error)) from error
    except MemoryError as error:
        raise FileError(path, "too large for this machine's memory") from error


@contextmanager
def wrap_parser_errors(expected: str) -> Iterator[None]:
    """Raise any exception of a library's parser as a FormatError that names the `expected` content."""
    try:
        yield
    except (FormatError, WfError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in a Rust library is not an Exception.
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise FormatError(f"damaged, or not {expected} ({detail})") from error


def check_readable(path: Path) -> None:
    """Require a non-empty regular file, without opening it: opening a named pipe would block."""
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise FormatError("is a directory, not a file")
    if not stat.S_ISREG(status.st_mode):
        raise FormatError("is a pipe, socket or device, not a regular file")
    if status.st_size == 0:
        raise FormatError("the file is empty")
