"""`-` as an input or output. The data passes through a temporary file, since most formats need to seek."""

import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from wfcli.batch.inputs import expand_patterns
from wfcli.batch.provenance import get_sidecar_path
from wfcli.cli.batch.planning import parse_format
from wfcli.cli.batch.task import STANDARD_STREAM, BatchOptions, Task
from wfcli.cli.runtime.streams import convert_stdout_error
from wfcli.cli.terminal.messages import use_display_names
from wfcli.errors import UsageError
from wfcli.io.errors import wrap_file_errors

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StreamFiles:
    """`options` names the temporary files in place of `-`."""

    options: BatchOptions
    input_path: Path | None = None
    output_path: Path | None = None
    stdout: BinaryIO | None = None

    def copy_output_to_stdout(self) -> None:
        if not self.output_path or not self.stdout:
            return
        side_files = set(self.output_path.parent.iterdir())
        side_files -= {self.output_path, get_sidecar_path(self.output_path)}
        if side_files:
            suffixes = ", ".join(sorted(path.suffix for path in side_files))
            log.warning("standard output cannot hold this format's side files (%s); use ply or laz", suffixes)
        with self.output_path.open("rb") as file, convert_stdout_error(self.stdout):
            shutil.copyfileobj(file, self.stdout)
            self.stdout.flush()


@contextmanager
def spool_standard_streams(options: BatchOptions, task: Task[Any, Any]) -> Iterator[StreamFiles]:
    """If the output is `-`, everything that the block prints goes to stderr."""
    inputs = list(options.inputs or ())
    reads_stdin = STANDARD_STREAM in inputs
    writes_stdout = options.output == STANDARD_STREAM
    if options.input_format and not reads_stdin:
        raise UsageError("--input-format describes standard input; pass - as the input, or omit it")
    if not reads_stdin and not writes_stdout:
        yield StreamFiles(options)
        return
    has_several_inputs = len(expand_patterns(inputs)) > 1 or any(map(os.path.isdir, inputs))
    if has_several_inputs or options.files_from or options.input_root or options.shard:
        raise UsageError("-: a standard stream holds one file; pass one input, or use directories")

    with tempfile.TemporaryDirectory(prefix="wf-", ignore_cleanup_errors=True) as directory_name:
        directory = Path(directory_name).resolve()
        input_path = None
        output_path = None
        if writes_stdout:
            output_format = options.format or options.input_format
            output_path = (
                directory / "out" / f"stdout{_parse_stream_format(output_format, task.output_suffixes)}"
            )
            output_path.parent.mkdir()
            if sys.stdout.isatty():
                raise UsageError("-: standard output is a terminal; redirect it, or name a file")
            options = replace(options, output=str(output_path))
        if reads_stdin:
            input_format = options.input_format or options.format
            input_path = directory / f"stdin{_parse_stream_format(input_format, task.input_suffixes)}"
            with wrap_file_errors(Path("standard input")), input_path.open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
            # If `format` described the input, the output's extension chooses its format.
            output_format = options.format if options.input_format else None
            options = replace(options, inputs=[str(input_path)], format=output_format)
        stream_paths = {"standard input": input_path, "standard output": output_path}
        display_names = {str(path): name for name, path in stream_paths.items() if path}
        stdout = sys.stdout.buffer if writes_stdout else None
        with use_display_names(display_names), redirect_stdout(sys.stderr if writes_stdout else sys.stdout):
            yield StreamFiles(options, input_path, output_path, stdout)


def _parse_stream_format(name: str | None, suffixes: Collection[str]) -> str:
    suffix = parse_format("--format", name, suffixes)
    if suffix is None:
        raise UsageError("-: a standard stream has no extension; add --format, such as --format ply")
    return suffix
