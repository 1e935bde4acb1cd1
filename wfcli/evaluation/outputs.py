"""An evaluation's output files. Each replaces only a product of the same input, unless `overwrite` is set."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

import wfcli
from wfcli import io
from wfcli.batch.jobs import Job
from wfcli.batch.overwrite import OutputGuard
from wfcli.batch.provenance import Record, SourceRecord, hash_location
from wfcli.errors import FileError, UsageError
from wfcli.evaluation.options import EvaluationOptions
from wfcli.evaluation.report.comparison import REPORT_NAMES, SCORES_NAME
from wfcli.evaluation.report.scores import Row
from wfcli.io.errors import wrap_file_errors

PARTS_FIGURE_NAME = "parts.png"
# The keys of scores.json that identify what was scored.
_INPUT_KEYS = ("dataset", "split", "truth")


class _CaseGuard(OutputGuard):
    """Its input is a dataset's case, which need not be a file."""

    def __init__(self, job: Job, overwrite: bool, source: SourceRecord) -> None:
        super().__init__(job, overwrite)
        self.location = source.location
        self.source_sha256 = source.sha256


class CloudWriter:
    """Writes clouds that are made from the dataset in `root`, which is None for a generated dataset."""

    def __init__(self, options: EvaluationOptions, root: Path | None) -> None:
        self._overwrite = options.overwrite
        self._location = hash_location(root) if root else options.dataset

    def write(self, cloud: io.Cloud, directory: Path, file_name: str, source_points: np.ndarray) -> None:
        """`file_name` comes from the dataset, and may have subdirectories."""
        path = directory / file_name
        if Path(file_name).anchor or ".." in Path(file_name).parts:
            raise FileError(
                path, f"the dataset's name {file_name!r} leads outside {directory}; rename the shape"
            )
        source = SourceRecord(path.stem, self._location, hashlib.sha256(source_points.tobytes()).hexdigest())
        record = msgspec.to_builtins(Record(wfcli.__version__, "eval", {}, source))
        guard = _CaseGuard(Job(directory, path, provenance=record), self._overwrite, source)
        with wrap_file_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with guard.guard_writes():
            io.write(cloud, path, record)


def prepare_directories(options: EvaluationOptions, metadata: Row, *input_paths: Path | None) -> None:
    """Check and create the output directories. `metadata` describes the input, as in scores.json."""
    inputs = [Path(path) for path in (*input_paths, *options.predictions) if path]
    outputs = {"save": options.save, "save_inputs": options.save_inputs, "report": options.report}
    for keyword, directory in outputs.items():
        if directory is None:
            continue
        with wrap_file_errors(directory):
            for path in inputs:
                # There it could replace an input, or be read by the next run.
                if directory.resolve().is_relative_to(path.resolve()):
                    raise UsageError(f"`{keyword}` {directory}: is inside the input {path}; choose another")
    if options.report and not options.overwrite:
        _check_report_is_replaceable(options.report, metadata)
    for directory in filter(None, outputs.values()):
        with wrap_file_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)


def _check_report_is_replaceable(directory: Path, metadata: Row) -> None:
    paths = [directory / name for name in (*REPORT_NAMES, PARTS_FIGURE_NAME)]
    with wrap_file_errors(directory):
        paths += directory.glob(f"*/{PARTS_FIGURE_NAME}")
        existing_paths = [path for path in paths if path.is_file() and path.stat().st_size]
    if existing_paths and _read_report_input(directory) != [metadata.get(key) for key in _INPUT_KEYS]:
        raise UsageError(
            f"{existing_paths[0]}: exists, and is not part of a report on this input; "
            "choose another `report`, or pass `overwrite`"
        )


def _read_report_input(directory: Path) -> list[object] | None:
    """Return the values of `_INPUT_KEYS` in the directory's scores.json, or None if it is not a report."""
    path = directory / SCORES_NAME
    with suppress(OSError, ValueError, RecursionError):
        scores = json.loads(path.read_bytes()) if path.is_file() else None
        if isinstance(scores, dict) and ("mean_of" in scores or "methods" in scores):
            return [scores.get(key) for key in _INPUT_KEYS]
    return None
