"""Prints a line or a JSON record as each job ends, and a summary after the last."""

import json
import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer

from wfcli.batch.inputs import Listing
from wfcli.batch.jobs import Job
from wfcli.cli.batch.task import Report
from wfcli.cli.error_reporting import log_error
from wfcli.cli.runtime.streams import StdoutError
from wfcli.cli.terminal.messages import apply_display_names, format_error, format_log_message, get_log_handler
from wfcli.errors import WfError

log = logging.getLogger(__name__)

MAX_LISTED_NAMES = 20
# These layers work on points, so their messages do not name the file.
_COMPUTE_LOGGERS = ("wfcli.completion", "wfcli.geometry", "wfcli.sampling")


class JobMonitor(logging.Filter):
    """Attributes each log record and each second of work to the job that its thread is running."""

    def __init__(self) -> None:
        super().__init__()
        self._jobs_by_thread: dict[int, Job] = {}
        self._seconds: defaultdict[Job, float] = defaultdict(float)
        self._warnings: defaultdict[Job, list[str]] = defaultdict(list)

    @contextmanager
    def capture_logs(self) -> Iterator[None]:
        handler = get_log_handler()
        handler.addFilter(self)
        try:
            yield
        finally:
            handler.removeFilter(self)

    @contextmanager
    def track_job(self, job: Job) -> Iterator[None]:
        self._jobs_by_thread[threading.get_ident()] = job
        start_time = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[job] += time.perf_counter() - start_time
            del self._jobs_by_thread[threading.get_ident()]

    def filter(self, record: logging.LogRecord) -> bool:
        if job := self._jobs_by_thread.get(threading.get_ident()):
            if record.name.startswith(_COMPUTE_LOGGERS):
                message = format_log_message(record)
                record.msg = "%s: %s"
                record.args = (job.source, message)
            if record.levelno >= logging.WARNING:
                self._warnings[job].append(format_log_message(record))
        return True

    def pop_details(self, job: Job) -> dict[str, Any]:
        # A job that is retried outside its group repeats its warnings.
        warnings = list(dict.fromkeys(self._warnings.pop(job, ())))
        return {"warnings": warnings, "duration_seconds": round(self._seconds.pop(job, 0.0), 4)}


class Reporter:
    """`stream_paths` are the temporary files that stand for `-`."""

    def __init__(self, as_json: bool, stream_paths: Sequence[Path | None] = ()) -> None:
        self._as_json = as_json
        self._stream_paths = set(filter(None, stream_paths))
        self._stdout_error: StdoutError | None = None
        self._passed_over: list[Path] = []
        self.failed: list[Path] = []
        self.counts: Counter[str] = Counter()

    def print_report(self, source: Path, output: Path | None, report: Report) -> None:
        line = apply_display_names(report.text)
        if self._as_json:
            paths = {"input": source, "output": output}
            fields = {key: "-" if path in self._stream_paths else path for key, path in paths.items()}
            line = format_json(fields | report.details)
        try:
            if line:
                print(line, flush=True)
        except StdoutError as error:  # The remaining files are still processed.
            self._stdout_error = self._stdout_error or error

    def print_failure(self, source: Path, error: WfError, details: Mapping[str, Any]) -> None:
        self.failed.append(source)
        log_error(error)
        self.print_report(source, None, Report("", {"error": format_error(error), **details}))

    def print_listing(self, listing: Listing) -> None:
        """Report the files that the listing passed over, and the directories that it could not read."""
        self._passed_over += listing.passed_over
        for path, reason in listing.passed_over.items():
            self.print_report(path, None, Report("", {"passed_over": reason}))
        if listing.passed_over:
            log.info("passed over: %s", _format_names(self._passed_over))
        for error in listing.errors:
            self.print_failure(Path(error.path), error, {})

    def log_summary(self, done_label: str = "done") -> None:
        counts = {
            "already there": self.counts["skipped"],
            "passed over (not clouds)": len(self._passed_over),
            "failed": len(self.failed),
        }
        parts = [f"{self.counts['done']:,} {done_label}"]
        parts += [f"{count:,} {label}" for label, count in counts.items() if count]
        log.info("%s%s", ", ".join(parts), f": {_format_names(self.failed)}" if self.failed else "")

    def exit_on_stdout_error(self) -> None:
        """For a command whose only product is what it prints."""
        if self._stdout_error:
            self.exit_on_failure()

    def exit_on_failure(self, failure_status: int = 1) -> None:
        # The status of a closed pipe must not hide a failed file.
        if self._stdout_error and not (self.failed and self._stdout_error.is_closed_pipe):
            raise self._stdout_error
        if self.failed:
            raise typer.Exit(failure_status)


def format_json(record: Mapping[str, Any]) -> str:
    """Return one line of strict JSON, in which a non-finite number is null."""
    line = json.dumps(record, default=str)
    if "NaN" in line or "Infinity" in line:
        line = json.dumps(json.loads(line, parse_constant=lambda _: None))
    return line


def _format_names(paths: Sequence[Path]) -> str:
    names = ", ".join(map(str, paths[:MAX_LISTED_NAMES]))
    if len(paths) > MAX_LISTED_NAMES:
        names += f", and {len(paths) - MAX_LISTED_NAMES:,} more, which --json lists"
    return names
