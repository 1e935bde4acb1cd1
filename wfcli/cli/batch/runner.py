"""Runs a command's task on each input: checks, read, compute, write and report."""

import json
import logging
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import msgspec

from wfcli import __version__
from wfcli.batch.jobs import Job
from wfcli.batch.overwrite import OutputGuard
from wfcli.batch.pipeline import Stages, run_jobs
from wfcli.batch.provenance import Record, SourceRecord, hash_file, list_target_files
from wfcli.cli.batch.planning import Plan, create_plan
from wfcli.cli.batch.reporting import JobMonitor, Reporter
from wfcli.cli.batch.review import check_page_target, write_review
from wfcli.cli.batch.standard_streams import StreamFiles, spool_standard_streams
from wfcli.cli.batch.task import STANDARD_STREAM, BatchOptions, Report, Task
from wfcli.cli.error_reporting import convert_error
from wfcli.errors import FileError, UsageError, WfError, get_exhausted_memory
from wfcli.formatting import escape_control_characters
from wfcli.io.errors import wrap_file_errors

log = logging.getLogger(__name__)

MAX_CONCURRENT_BYTES = 32 * 2**20


def process_files(options: BatchOptions, task: Task[Any, Any]) -> None:
    """Raise `typer.Exit` if any input failed, after processing all the others."""
    with spool_standard_streams(options, task) as streams:
        _BatchRun(create_plan(streams.options, task), task, streams).run()


class _BatchRun:
    def __init__(self, plan: Plan, task: Task[Any, Any], streams: StreamFiles) -> None:
        self._plan = plan
        self._task = task
        self._streams = streams
        self._options = streams.options
        self._task_options = json.loads(json.dumps(task.options, default=str))
        self._reporter = Reporter(self._options.as_json, [streams.input_path, streams.output_path])
        self._monitor = JobMonitor()
        self._guards = {
            job: OutputGuard(job, self._options.overwrite, job.source == streams.input_path)
            for job in plan.jobs
        }
        self._hash_companion = cache(hash_file)
        self._finished_jobs: list[Job] = []
        self._failure_status = 1

    def run(self) -> None:
        plan = self._plan
        if plan.review_page:
            # A batch creates its output directory, which may be the page's too.
            is_in_output = plan.review_page.parent.resolve() == Path(self._options.output).resolve()
            if not is_in_output or plan.review_page.parent.exists():
                check_page_target(plan.review_page, self._get_named_inputs(), self._options.overwrite)
        if plan.listing:
            self._reporter.print_listing(plan.listing)
        with self._monitor.capture_logs():
            jobs = [job for job in plan.jobs if self._admit_job(job)]
            if jobs:
                self._run_jobs(jobs)
        if plan.listing:
            self._reporter.log_summary("to do" if self._options.dry_run else "done")
        if self._options.dry_run:
            if plan.review_page:
                log.info("%s: would show the outputs", plan.review_page)
        elif self._finished_jobs:
            self._streams.copy_output_to_stdout()
            if plan.review_page:
                write_review(
                    plan.review_page, self._get_review_files(), self._get_named_inputs(), self._reporter
                )
        self._reporter.exit_on_failure(self._failure_status)

    def _get_named_inputs(self) -> list[Path]:
        return [Path(STANDARD_STREAM)] if self._streams.input_path else self._plan.inputs

    def _get_review_files(self) -> list[Path]:
        targets = [job.output for job in self._finished_jobs]
        targets += [job.extras["mesh"] for job in self._finished_jobs if "mesh" in job.extras]
        return [path for target in targets for path in list_target_files(target)]

    @cached_property
    def _model_sha256(self) -> str | None:
        return hash_file(self._task.find_model()) if self._task.find_model else None

    def _find_companions(self, job: Job) -> list[Path]:
        return list(filter(None, self._task.find_companions(job))) if self._task.find_companions else []

    def _create_record(self, job: Job, source: SourceRecord) -> Record:
        # A named pipe would block here, and the reader refuses it.
        companions = [self._hash_companion(path) for path in self._find_companions(job) if path.is_file()]
        return Record(
            __version__, self._task.command, self._task_options, source, self._model_sha256, companions
        )

    def _admit_job(self, job: Job) -> bool:
        """Return whether `job` is to be run. Otherwise report it as skipped, refused or planned."""
        guard = self._guards[job]
        if self._options.skip_existing or self._options.dry_run:
            _ = self._model_sha256  # A missing model fails the command, not each job.
        try:
            guard.check_targets(self._find_companions(job))
            is_current = self._options.skip_existing and guard.keep_current_targets(
                self._create_record(job, SourceRecord("", "", ""))
            )
            if self._options.dry_run:
                with wrap_file_errors(job.source):
                    job.source.stat()
        except Exception as error:
            self._finish_job(job, error)
            return False
        if is_current:
            self._reporter.counts["skipped"] += 1
            self._finished_jobs.append(job)
            text = (
                "" if self._plan.listing else escape_control_characters(f"{job.output}: exists, up to date")
            )
            self._reporter.print_report(job.source, job.output, Report(text, {"skipped": True}))
        elif self._options.dry_run:
            self._print_planned_job(job)
        return not is_current and not self._options.dry_run

    def _print_planned_job(self, job: Job) -> None:
        targets = [target for target in job.targets if target.resolve() not in self._guards[job].kept_paths]
        replaced = [target for target in targets if target.is_file()]
        names = [f"{target} (replaced)" if target in replaced else str(target) for target in targets]
        text = escape_control_characters(f"{job.source} -> {', '.join(names)}")
        details = {**job.extras, "dry_run": True, "replaces": replaced}
        self._reporter.counts["done"] += 1
        self._reporter.print_report(job.source, job.output, Report(text, details))

    def _run_jobs(self, jobs: list[Job]) -> None:
        if self._plan.listing:
            stages = Stages(self._read_job, self._task.load(_limit_concurrency(jobs)), self._write_job)
        else:
            # A single input is read before torch is imported, so that a bad one is refused immediately.
            try:
                with self._monitor.track_job(jobs[0]):
                    job_input = self._read_job(jobs[0])
                computation = self._task.load(1)
            except WfError as error:
                self._finish_job(jobs[0], error)
                return
            stages = Stages(lambda _: job_input, computation, self._write_job)
        run_jobs(jobs, stages, self._finish_job, self._monitor.track_job)

    def _read_job(self, job: Job) -> Any:
        version_before = _get_file_version(job.source)
        job_input = self._task.read(job)
        # Hashed after the read, which refuses an oversized input quickly.
        self._guards[job].describe_source()
        if _get_file_version(job.source) != version_before:
            raise FileError(job.source, "changed while it was being read; rerun when it is complete")
        return job_input

    def _write_job(self, job: Job, result: Any) -> Report:
        guard = self._guards[job]
        job.provenance.update(msgspec.to_builtins(self._create_record(job, guard.describe_source())))
        if self._plan.listing:
            for directory in {target.parent for target in job.targets}:
                with wrap_file_errors(directory):
                    directory.mkdir(parents=True, exist_ok=True)
        with guard.guard_writes():
            return self._task.write(job, result)

    def _finish_job(self, job: Job, outcome: Report | Exception) -> None:
        details = self._monitor.pop_details(job)
        details |= {"seed": self._task_options.get("seed"), "version": __version__}
        if isinstance(outcome, Report):
            if self._task.find_model:
                details["model_sha256"] = self._model_sha256
            self._reporter.counts["done"] += 1
            self._finished_jobs.append(job)
            self._reporter.print_report(
                job.source, job.output, Report(outcome.text, outcome.details | details)
            )
            return
        error = self._convert_job_error(job, outcome)
        if not self._plan.listing:
            self._failure_status = error.exit_status
        self._reporter.print_failure(job.source, error, details)

    def _convert_job_error(self, job: Job, error: Exception) -> WfError:
        """Return an error that starts with the input's name, unless one file's error names its own cause."""
        is_self_contained = isinstance(error, FileError | UsageError) and not get_exhausted_memory(error)
        converted = convert_error(error, job.source, self._task.memory_hint)
        if (is_self_contained and not self._plan.listing) or str(converted).startswith(f"{job.source}: "):
            return converted
        named_error = FileError(job.source, str(converted))
        named_error.__cause__ = error
        return named_error


def _limit_concurrency(jobs: list[Job]) -> int:
    """Return how many of `jobs` may be computed at once. Their memory grows with the inputs' sizes."""
    largest_size = 1
    for job in jobs:
        with suppress(OSError):
            largest_size = max(largest_size, job.source.stat().st_size)
    return max(1, min(len(jobs), MAX_CONCURRENT_BYTES // largest_size))


def _get_file_version(path: Path) -> tuple[int, int]:
    with wrap_file_errors(path):
        status = path.stat()
    return status.st_size, status.st_mtime_ns
