"""Converts any exception to one line that names the file, the cause and the remedy."""

import logging
import os
import traceback
from pathlib import Path

from wfcli.cli.terminal.messages import format_error
from wfcli.errors import FileError, WfError, get_exhausted_memory, iterate_causes

log = logging.getLogger(__name__)

type FilePath = str | os.PathLike[str] | None
DEFAULT_MEMORY_HINT = "free some, or thin or split the input"


class OutOfMemoryError(WfError):
    """Its message already names the file and the remedy."""


def convert_error(
    error: Exception, file_path: FilePath = None, memory_hint: str = DEFAULT_MEMORY_HINT
) -> WfError:
    """`file_path` is the file being processed, if known. `memory_hint` is the remedy if memory ran out."""
    converted = _create_error(error, file_path, memory_hint)
    if converted is not error:
        converted.__cause__ = error
    return converted


def _create_error(error: Exception, file_path: FilePath, memory_hint: str) -> WfError:
    is_converted = any(isinstance(cause, OutOfMemoryError) for cause in iterate_causes(error))
    if isinstance(error, WfError) and is_converted:
        return error
    if isinstance(error, FileError):
        file_path = error.path
    prefix = f"{file_path}: " if file_path else ""
    if memory_kind := get_exhausted_memory(error):
        if memory_kind == "GPU memory":
            memory_hint += "; or use --device cpu"
        return OutOfMemoryError(f"{prefix}not enough {memory_kind}; {memory_hint}")
    if isinstance(error, WfError):
        return error
    if isinstance(error, OSError):
        from wfcli.io.errors import describe_os_error

        path = error.filename or file_path
        return FileError(path, describe_os_error(error)) if path else WfError(describe_os_error(error))
    location = ""
    if frames := traceback.extract_tb(error.__traceback__):
        location = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}"
    description = " ".join(f"{type(error).__name__}{location} ({str(error)[:300]})".split())
    return WfError(f"{prefix}unexpected {description}; WF_TRACEBACK=1 shows more, for a bug report")


def log_error(error: WfError) -> None:
    log.error("error: %s", format_error(error), exc_info=error if os.environ.get("WF_TRACEBACK") else None)
