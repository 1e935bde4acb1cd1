"""Turns a listing into jobs whose outputs mirror the input tree and never collide."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wfcli import io
from wfcli.batch.inputs import get_file_id, make_absolute
from wfcli.batch.provenance import hash_location, read_record, summarise_result
from wfcli.errors import FileError, UsageError
from wfcli.io.errors import wrap_file_errors

_COPC_SUFFIX = ".copc.laz"
_DOUBLE_SUFFIXES = (".pcd.bin", _COPC_SUFFIX, ".gz")


@dataclass(frozen=True, eq=False)
class Job:
    source: Path
    output: Path
    extras: Mapping[str, Path] = field(default_factory=dict)  # further outputs, by option name
    is_in_batch: bool = False  # False if the user named the one output
    # The record for the outputs' headers. It is complete when the write stage starts.
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def targets(self) -> list[Path]:
        return [self.output, *self.extras.values()]

    def describe_result(
        self, objects: Sequence[Mapping[str, Any]], up: Iterable[float] | None = None
    ) -> dict[str, Any]:
        """Add a completion's figures to `provenance` and return it. `objects` is as in the JSON report."""
        self.provenance["result"] = summarise_result(objects, up)
        return self.provenance


@dataclass(frozen=True)
class Shard:
    """One of `count` disjoint subsets of any set of files. Indices 0 and `count` are the same shard."""

    index: int = 1
    count: int = 1

    def __contains__(self, relative_path: Path) -> bool:
        digest = hashlib.sha256(os.fsencode(relative_path.as_posix())).digest()
        return (int.from_bytes(digest[:8]) - self.index) % self.count == 0


def parse_shard(text: str | None) -> Shard:
    if text is None:
        return Shard()
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
    if not match or not int(match[2]) or int(match[1]) > int(match[2]):
        raise UsageError(f"`shard` {text}: expected I/N, such as 3/8, with I from 1 to N")
    return Shard(int(match[1]), int(match[2]))


def plan_jobs(
    files: Mapping[Path, Path],
    output_directory: Path,
    get_output_suffix: Callable[[Path], str],
    extras: Mapping[str, tuple[Path, str]],
) -> list[Job]:
    """Return a job for each file, except for those that an earlier run wrote as another job's output.

    `files` maps each input to its relative path. `extras` gives each further output's directory, and the
    suffix that it appends to the output's name.
    """

    def plan_without(excluded: Mapping[Path, Path]) -> list[Job]:
        remaining = {source: path for source, path in files.items() if source not in excluded}
        return [
            Job(
                source,
                output_directory / path,
                {name: directory / f"{path}{suffix}" for name, (directory, suffix) in extras.items()},
                is_in_batch=True,
            )
            for source, path in _name_outputs(remaining, get_output_suffix).items()
        ]

    products = _find_products(files, [output_directory, *(directory for directory, _ in extras.values())])
    jobs = plan_without(products)
    if not products:
        return jobs
    targets = {(target.resolve(), job.source) for job in jobs for target in job.targets}
    outputs = {path: source for path, source in products.items() if (path.resolve(), source) in targets}
    return plan_without(outputs)


def _find_products(files: Mapping[Path, Path], output_directories: list[Path]) -> dict[Path, Path]:
    """Map each input below `output_directories` that was made from another input to that input."""
    directories = {directory.resolve() for directory in output_directories}
    output_parents = {
        parent
        for parent in {path.parent for path in files}
        if not directories.isdisjoint([parent.resolve(), *parent.resolve().parents])
    }
    if not output_parents:
        return {}
    sources_by_location = {hash_location(path): path for path in files}
    products = {}
    for path in files:
        if path.parent in output_parents and (record := read_record(path)):
            # The name still identifies the source after the whole directory has moved.
            source = sources_by_location.get(record.source.location, path.parent / record.source.name)
            if source != path and source in files:
                products[path] = source
    return products


def _name_outputs(files: Mapping[Path, Path], get_output_suffix: Callable[[Path], str]) -> dict[Path, Path]:
    """Return each input's relative output path. They differ even on a case-insensitive file system."""
    default_paths = {
        source: _change_format(path, get_output_suffix(source)) for source, path in files.items()
    }
    default_counts = Counter(str(path).lower() for path in default_paths.values())
    directories = {path.parent for path in default_paths.values()}
    used_paths = {str(ancestor).lower() for path in directories for ancestor in (path, *path.parents)}
    output_paths = {}
    for source, default_path in default_paths.items():
        path = default_path
        if default_counts[str(path).lower()] > 1 and path.name != source.name:
            path = path.with_name(f"{source.name.replace('.', '_')}{path.suffix}")
        stem = get_stem(path)
        suffix = path.name.removeprefix(stem)
        number = 1
        while (key := str(path).lower()) in used_paths or (path != default_path and key in default_counts):
            number += 1
            path = path.with_name(f"{stem}_{number}{suffix}")
        used_paths.add(key)
        output_paths[source] = path
    return output_paths


def get_stem(path: Path) -> str:
    """Return the name without its extension, or without both where two name the format."""
    return path.name.rsplit(".", 2)[0] if path.name.lower().endswith(_DOUBLE_SUFFIXES) else path.stem


def _change_format(path: Path, suffix: str) -> Path:
    if io.get_format_suffix(path) == suffix and not path.name.lower().endswith(_COPC_SUFFIX):
        return path
    return path.with_name(get_stem(path) + suffix)


def find_companion_file(
    source: Path, path: Path, suffixes: Sequence[str] = (".txt",), frame_stem: str | None = None
) -> Path:
    """Return `path`, or if it is a directory, the file in it that is named after `source` or its parent.

    Where each frame has a directory, the file may be named `frame_stem`. It is never `source` itself.
    """
    with wrap_file_errors(path):
        if not path.is_dir():
            if _is_same_file(path, source):
                raise UsageError(f"{path}: is the input itself; expected its {frame_stem or 'labels'} file")
            return path
        parent_names = make_absolute(source).parts[1:-1]
        stem = get_stem(source)
        directories = [path.joinpath(*parent_names[start:]) for start in range(len(parent_names) + 1)]
        locations = [directory / stem for directory in directories]
        locations += [path / name for name in parent_names[-1:]]
        if frame_stem:
            # A file at the top of `path` belongs only to the inputs beside it.
            frame_directories = directories if _is_same_file(path, source.parent) else directories[:-1]
            locations += [directory / frame_stem for directory in frame_directories]
        for location in locations:
            for suffix in suffixes:
                candidate = Path(f"{location}{suffix}")
                if candidate.is_file() and not _is_same_file(candidate, source):
                    return candidate
    expected_name = stem + suffixes[0]
    if expected_name == source.name:
        expected_name = f"other {expected_name}"
    if frame_stem:
        expected_name += f" or {Path(*parent_names[-1:], frame_stem + suffixes[0])}"
    raise FileError(source, f"there is no {expected_name} for it in {path}")


def _is_same_file(a: Path, b: Path) -> bool:
    file_id = get_file_id(a)
    return file_id is not None and file_id == get_file_id(b)
