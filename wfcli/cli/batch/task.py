"""What a command gives `process_files`: the user's batch options, and its own stages."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wfcli.cli.error_reporting import DEFAULT_MEMORY_HINT

if TYPE_CHECKING:  # `wf --help` imports this module, and must not import numpy.
    from wfcli.batch.jobs import Job
    from wfcli.batch.pipeline import Computation

STANDARD_STREAM = "-"


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """The options that `wf complete` and `wf sample` share. `wfcli.cli.options` describes each."""

    inputs: Sequence[str] | None
    output: str
    format: str | None = None
    input_format: str | None = None
    input_root: Path | None = None
    files_from: str | None = None
    skip_existing: bool = False
    shard: str | None = None
    overwrite: bool = False
    dry_run: bool = False
    as_json: bool = False


@dataclass(frozen=True)
class ExtraOutput:
    """A further output of each job, such as a preview. In a batch, `path` is a directory."""

    path: Path | None
    batch_suffix: str  # appended to the main output's name in a batch
    suffixes: Collection[str] | None  # the valid extensions; None if each job writes a directory


@dataclass(frozen=True)
class Report:
    """The result of one job: `details` is printed with `--json`, and `text` otherwise."""

    text: str
    details: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Task[Input, Result]:
    command: str
    # Every option that changes the result, as JSON values. `--skip-existing` compares them.
    options: Mapping[str, Any]
    input_suffixes: Collection[str]
    output_suffixes: Collection[str]
    extras: Mapping[str, ExtraOutput] = field(default_factory=dict)
    read: Callable[["Job"], Input]
    # Called once, if any job remains, with the most jobs that may be computed concurrently.
    load: Callable[[int], "Computation[Input, Result]"]
    write: Callable[["Job", Result], Report]
    find_model: Callable[[], Path] | None = None
    # A job's further input files, such as its labels.
    find_companions: Callable[["Job"], Iterable[Path | None]] | None = None
    # Whether a file in an input directory is such a file, and so no input.
    is_companion: Callable[[Path], bool] | None = None
    ignored_directories: Collection[Path | None] = ()
    memory_hint: str = DEFAULT_MEMORY_HINT
