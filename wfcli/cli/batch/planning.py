"""Turns a command's paths and options into jobs, and refuses invalid outputs before any work is done."""

import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wfcli import io
from wfcli.batch.inputs import Listing, expand_patterns, list_inputs, parse_file_list
from wfcli.batch.jobs import Job, parse_shard, plan_jobs
from wfcli.batch.overwrite import check_inputs_are_not_targets
from wfcli.cli.batch.task import STANDARD_STREAM, BatchOptions, ExtraOutput, Task
from wfcli.errors import FileError, UsageError
from wfcli.io.atomic_write import check_output_path
from wfcli.io.depth.images import DEPTH_IMAGE_SUFFIXES
from wfcli.io.errors import wrap_file_errors

_FILE_SUFFIXES = (*io.CLOUD_SUFFIXES, *io.MESH_SUFFIXES, ".png", ".html")
# For an input format that cannot be written. Any other becomes PLY.
_FALLBACK_SUFFIXES = {".ptx": ".e57"}


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    inputs: list[Path]  # as named by the user
    listing: Listing | None  # None if the one output is a named file
    review_page: Path | None  # `--preview NAME.html`


def collect_inputs(arguments: Sequence[str] | None, files_from: str | None) -> list[Path]:
    """Return the paths on the command line, and then those in the list `files_from`."""
    inputs = expand_patterns(arguments or ())
    if files_from is None:
        if not inputs:
            raise UsageError("missing argument INPUT; name files or directories, or use --files-from")
        return inputs
    with wrap_file_errors(Path(files_from)):
        content = sys.stdin.buffer.read() if files_from == STANDARD_STREAM else Path(files_from).read_bytes()
    inputs += parse_file_list(content, files_from)
    if not inputs:
        raise FileError(files_from, "the list of inputs is empty")
    return inputs


def parse_format(flag: str, name: str | None, suffixes: Collection[str]) -> str | None:
    """Return the suffix for a format's `name`, which must be one of `suffixes`."""
    if name is None:
        return None
    if (suffix := "." + name.lower().lstrip(".")) not in suffixes:
        raise UsageError(f"{flag} {name}: choose {', '.join(each[1:] for each in dict.fromkeys(suffixes))}")
    return suffix


def create_plan(options: BatchOptions, task: Task[Any, Any]) -> Plan:
    requested_suffix = parse_format("--format", options.format, task.output_suffixes)
    shard = parse_shard(options.shard)
    inputs = collect_inputs(options.inputs, options.files_from)
    output = Path(options.output)
    extra_paths = {name: extra.path for name, extra in task.extras.items() if extra.path}
    review_page = None
    if "preview" in extra_paths and extra_paths["preview"].suffix.lower() == ".html":
        review_page = extra_paths.pop("preview")
        if options.shard:
            raise UsageError(f"{review_page}: each shard would replace it; run `wf view` after all shards")

    if not _is_output_directory(inputs, options):
        if requested_suffix not in (None, io.get_format_suffix(output)):
            raise UsageError(
                f"{output}: --format requests {requested_suffix}; omit it, or make -o a directory"
            )
        job = Job(inputs[0], output, extra_paths)
        _check_named_targets(job, task)
        check_inputs_are_not_targets([job], options.overwrite)
        return Plan([job] if Path(job.source.name) in shard else [], inputs, None, review_page)

    def get_output_suffix(source: Path) -> str:
        source_suffix = io.get_format_suffix(source)
        if source_suffix not in task.output_suffixes:
            source_suffix = _FALLBACK_SUFFIXES.get(source_suffix, ".ply")
        return requested_suffix or source_suffix

    output_directories = [output, *extra_paths.values()]
    for directory in output_directories:
        _check_output_directory(directory)
    ignored_directories = [*output_directories, *filter(None, task.ignored_directories)]
    listing = list_inputs(
        inputs, task.input_suffixes, ignored_directories, options.input_root, task.is_companion
    )
    has_images = any(path.suffix.lower() in DEPTH_IMAGE_SUFFIXES for path in listing.passed_over)
    if task.command == "complete" and has_images and not listing.files and not listing.errors:
        raise FileError(inputs[0], "has images but no cloud or mesh; depth images need `camera`")
    check_listing(listing, inputs, task.input_suffixes)
    extras = {name: (path, task.extras[name].batch_suffix) for name, path in extra_paths.items()}
    jobs = plan_jobs(listing.files, output, get_output_suffix, extras)
    check_inputs_are_not_targets(jobs, options.overwrite)
    return Plan([job for job in jobs if listing.files[job.source] in shard], inputs, listing, review_page)


def check_listing(listing: Listing, inputs: Sequence[Path], suffixes: Collection[str]) -> None:
    if not listing.files and not listing.errors:
        raise FileError(inputs[0], f"found no file with one of these extensions: {' '.join(suffixes)}")


def _is_output_directory(inputs: Sequence[Path], options: BatchOptions) -> bool:
    output = Path(options.output)
    if len(inputs) > 1 or inputs[0].is_dir() or options.files_from or options.input_root:
        return True
    if options.output.endswith(("/", os.sep)) or output.is_dir():
        return True
    # A shell pattern can match exactly one file.
    has_batch_option = bool(options.format or options.shard or options.skip_existing)
    return has_batch_option and io.get_format_suffix(output) not in _FILE_SUFFIXES


def _check_named_targets(job: Job, task: Task[Any, Any]) -> None:
    check_output_path(job.output, task.output_suffixes)
    # The file systems of macOS and Windows ignore case.
    flags_by_path = {str(job.output.resolve()).lower(): "-o"}
    for name, target in job.extras.items():
        _check_extra_target(target, task.extras[name])
        key = str(target.resolve()).lower()
        if other_flag := flags_by_path.get(key):
            raise UsageError(f"{target}: --{name} and {other_flag} name the same file; rename one")
        flags_by_path[key] = f"--{name}"


def _check_extra_target(target: Path, extra: ExtraOutput) -> None:
    if extra.suffixes is None:
        _check_output_directory(target)
    else:
        check_output_path(target, extra.suffixes)


def _check_output_directory(directory: Path) -> None:
    if str(directory) == STANDARD_STREAM:
        raise UsageError("-: only -o can be standard output; name a directory")
    with wrap_file_errors(directory):
        if not directory.is_dir() and io.get_format_suffix(directory) in _FILE_SUFFIXES:
            raise UsageError(f"{directory}: several files are written here, so name a directory")
        ancestor = next((path for path in (directory, *directory.absolute().parents) if path.exists()), None)
        if not ancestor or not ancestor.is_dir() or not os.access(ancestor, os.W_OK | os.X_OK):
            raise FileError(directory, f"{ancestor or directory.anchor} is not a writable directory")
