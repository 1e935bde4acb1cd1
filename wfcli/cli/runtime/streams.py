"""Stdout and stderr that handle a closed pipe, a full disk and names that the locale cannot encode."""

import codecs
import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import IO, Any, TextIO

from wfcli.errors import WfError

CLOSED_PIPE_STATUS = 141  # a shell's status for a process that SIGPIPE terminated


class StdoutError(WfError):
    """Results could not be printed."""

    def __init__(self, error: OSError) -> None:
        super().__init__(f"standard output: {error.strerror}; send it elsewhere")
        # Windows reports a write to a closed pipe as EINVAL.
        self.is_closed_pipe = isinstance(error, BrokenPipeError) or (
            sys.platform == "win32" and error.errno == errno.EINVAL
        )
        self.exit_status = CLOSED_PIPE_STATUS if self.is_closed_pipe else 1


@contextmanager
def convert_stdout_error(stream: IO[Any]) -> Iterator[None]:
    """Convert a failed write to `stream` into StdoutError, and discard all its further output."""
    try:
        yield
    except OSError as error:
        # Otherwise Python would flush the buffer again at exit, and print a warning.
        null_descriptor = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null_descriptor, stream.fileno())
        os.close(null_descriptor)
        raise StdoutError(error) from error


class _GuardedStream:
    """Discards all output after one failed write. The failure is an error only on stdout."""

    def __init__(self, stream: TextIO, is_stdout: bool) -> None:
        self._stream = stream
        self._is_stdout = is_stdout

    def write(self, text: str) -> int:
        if text == "":  # typer probes a stream with an empty write, and would suppress the error.
            return 0
        try:
            with convert_stdout_error(self._stream):
                self._stream.write(text)
                self._stream.flush()
        except StdoutError:
            if self._is_stdout:
                raise
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _encode_unencodable(error: Any) -> tuple[str | bytes, int]:
    """Restore a file name's undecodable bytes, and escape the characters that the encoding lacks."""
    try:
        return codecs.lookup_error("surrogateescape")(error)
    except UnicodeError:
        return codecs.backslashreplace_errors(error)


codecs.register_error("wfcli.file_names", _encode_unencodable)


@contextmanager
def guard_streams() -> Iterator[None]:
    # Python has None for a stream that was closed before it started.
    stdout = sys.stdout or io.StringIO()
    stderr = sys.stderr or io.StringIO()
    for stream in (stdout, stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="wfcli.file_names")
    with redirect_stdout(_GuardedStream(stdout, True)), redirect_stderr(_GuardedStream(stderr, False)):
        yield
