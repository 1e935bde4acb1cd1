"""The overwrite rule: an output replaces only a product of the same input, unless `overwrite` is set."""

import filecmp
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from wfcli import io
from wfcli.batch.inputs import get_file_id
from wfcli.batch.jobs import Job
from wfcli.batch.provenance import (
    Record,
    SourceRecord,
    attach_record,
    get_sidecar_path,
    hash_file,
    hash_location,
    list_recorded_parts,
    list_target_files,
    read_record,
    record_parts,
)
from wfcli.errors import FileError, UsageError
from wfcli.io.atomic_write import PendingWrites, remove_on_commit, write_transaction
from wfcli.io.errors import wrap_file_errors

# The files that get a record. Any other, such as `NAME.synthetic`, is a side file of a job's output.
_RECORDED_SUFFIXES = frozenset((*io.CLOUD_SUFFIXES, *io.MESH_SUFFIXES, ".gz", ".png"))


def check_inputs_are_not_targets(jobs: Sequence[Job], overwrite: bool) -> None:
    """`overwrite` permits a job to replace its own input, but never another job's."""
    input_ids = {get_file_id(job.source) for job in jobs} - {None}
    for job in jobs:
        for target in job.targets:
            if (target_id := get_file_id(target)) not in input_ids:
                continue
            if not overwrite:
                raise UsageError(f"{target}: is also an input; choose another output, or pass `overwrite`")
            if target_id != get_file_id(job.source):
                raise UsageError(f"{target}: is also an input; choose another output")


@dataclass
class OutputGuard:
    """Applies the overwrite rule to one job. `is_stream` means that its source is a copy of stdin."""

    job: Job
    overwrite: bool = False
    is_stream: bool = False
    # The real paths of up-to-date outputs, which stay untouched.
    kept_paths: set[Path] = field(default_factory=set)

    @cached_property
    def location(self) -> str:
        return "" if self.is_stream else hash_location(self.job.source)

    @cached_property
    def source_sha256(self) -> str:
        source = self.job.source
        with wrap_file_errors(source):
            source.stat()
        if not source.is_file():
            raise FileError(source, "is not a regular file")
        return hash_file(source)

    def describe_source(self) -> SourceRecord:
        return SourceRecord(
            "-" if self.is_stream else self.job.source.name, self.location, self.source_sha256
        )

    def check_targets(self, companions: Iterable[Path] = ()) -> None:
        """Raise UsageError if the job may not replace one of its existing targets."""
        companion_ids = {get_file_id(path) for path in companions} - {None}
        for target in self.job.targets:
            if companion_ids and get_file_id(target) in companion_ids:
                raise UsageError(f"{target}: holds labels or other input data; choose another output")
            self._check_replaceable(target)

    def keep_current_targets(self, expected: Record) -> bool:
        """Mark the outputs whose record matches `expected` as kept. Return whether every target is."""
        is_all_current = True
        for target in self.job.targets:
            paths = list_target_files(target)
            current_paths = [path for path in paths if self._is_current(path, expected)]
            self.kept_paths.update(path.resolve() for path in current_paths)
            is_all_current &= bool(paths) and current_paths == paths
        return is_all_current

    @contextmanager
    def guard_writes(self) -> Iterator[None]:
        """Check and record every file written in the block, and then publish all of them or none."""
        with write_transaction() as pending:
            yield
            written_paths = [target for _, target in pending]
            self._discard_kept_files(pending)
            self._check_pending_files(pending)
            for temporary_path, target in list(pending):
                if temporary_path and _is_recorded(temporary_path):
                    attach_record(self.job.provenance, temporary_path, target)
            self._record_split_targets(written_paths)
            # An output appears only after its side files.
            pending.sort(key=lambda entry: _is_recorded(entry[0] or entry[1]))
            if not self.overwrite:
                self._claim_new_targets(pending)

    def _record_split_targets(self, written_paths: list[Path]) -> None:
        """`--split-meshes` writes STEM-NAME.EXT files in place of the target STEM.EXT."""
        real_targets = {target.resolve() for target in self.job.targets}
        remaining_paths = [path for path in written_paths if path not in real_targets]
        # The longest stem comes first, because the parts of a-b.obj also match those of a.obj.
        for target in sorted(self.job.targets, key=lambda path: len(path.stem), reverse=True):
            parts = [
                path
                for path in remaining_paths
                if path.name.startswith(f"{target.stem}-") and path.suffix == target.suffix
            ]
            if not parts or target.resolve() in written_paths:
                continue
            remaining_paths = [path for path in remaining_paths if path not in parts]
            # File ids match names that differ only in case, where the file system ignores it.
            used_ids = {get_file_id(path) for path in (*written_paths, *real_targets, self.job.source)}
            for path in list_recorded_parts(target):
                if get_file_id(path) not in used_ids and self._is_part_of_this_input(path):
                    remove_on_commit(path)
                    remove_on_commit(get_sidecar_path(path))
            record_parts(target, parts)

    def _is_part_of_this_input(self, path: Path) -> bool:
        """Whether `path` is an unedited, writable split mesh of this job's input."""
        if path.is_symlink() or not os.access(path, os.W_OK) or not (record := read_record(path)):
            return False
        return bool(record.options.get("split_meshes")) and self._is_same_source(record.source)

    def _is_same_source(self, source: SourceRecord) -> bool:
        """An input is the same if it was edited in place, or moved without a change."""
        return bool(self.location and source.location == self.location) or source.sha256 == self.source_sha256

    def _is_current(self, path: Path, expected: Record) -> bool:
        record = read_record(path)
        if record is None:
            return False
        if get_file_id(path) == get_file_id(self.job.source):
            # The output replaced its input, whose content is no longer available to compare.
            is_same_input = record.source.location == self.location
        else:
            is_same_input = record.source.sha256 == self.source_sha256
        ignored = {"version": expected.version, "source": expected.source, "result": expected.result}
        return is_same_input and msgspec.structs.replace(record, **ignored) == expected

    def _check_replaceable(self, path: Path) -> None:
        with wrap_file_errors(path):
            # An empty file, as `mktemp` creates, holds nothing to lose.
            if self.overwrite or not path.is_file() or path.stat().st_size == 0:
                return
        record = read_record(path)
        if record is None:
            cause = "exists, and has no record of being made from this input"
        elif self._is_same_source(record.source):
            return
        else:
            cause = f"was made from another input, named {record.source.name!r}"
        raise UsageError(f"{path}: {cause}; choose another output, or pass `overwrite`")

    def _discard_kept_files(self, pending: PendingWrites) -> None:
        is_output_kept = bool(self.kept_paths) and self.job.output.resolve() in self.kept_paths
        for temporary_path, target in list(pending):
            if target in self.kept_paths or (is_output_kept and not _is_recorded(temporary_path or target)):
                pending.remove((temporary_path, target))
                if temporary_path:
                    temporary_path.unlink()

    def _check_pending_files(self, pending: PendingWrites) -> None:
        """Check again just before the commit, now with the files whose names the writer chose."""
        source_id = get_file_id(self.job.source)
        for temporary_path, target in pending:
            if self.overwrite or not target.exists():
                continue
            if get_file_id(target) == source_id:
                raise UsageError(f"{target}: is also an input; choose another output, or pass `overwrite`")
            if _is_recorded(temporary_path or target):
                self._check_replaceable(target)
            elif not self._is_side_file_of_output(temporary_path, target):
                raise UsageError(
                    f"{target}: exists, and does not belong to an earlier {self.job.output.name}; "
                    "choose another output, or pass `overwrite`"
                )

    def _is_side_file_of_output(self, temporary_path: Path | None, target: Path) -> bool:
        # `NAME.EXT.synthetic` can describe only the output. `NAME.prj` may be another format's too.
        if target.name.startswith(f"{self.job.output.resolve().name}."):
            return True
        if temporary_path and filecmp.cmp(temporary_path, target, shallow=False):
            return True
        return read_record(self.job.output) is not None

    def _claim_new_targets(self, pending: PendingWrites) -> None:
        """Publish the outputs that do not exist yet by hard link, which unlike a rename never replaces.

        Of several processes that write one target at the same time, only the first succeeds.
        """
        claimed: list[tuple[Path, Path]] = []
        try:
            for temporary_path, target in pending:
                if temporary_path is None:
                    continue
                try:
                    target.hardlink_to(temporary_path)
                    claimed.append((temporary_path, target))
                except FileExistsError:
                    if _is_recorded(temporary_path):
                        self._check_replaceable(target)
                except OSError:
                    continue  # The file system has no hard links; the transaction renames the file.
        except BaseException:
            for _, target in claimed:
                target.unlink(missing_ok=True)
            raise
        for temporary_path, target in claimed:
            pending.remove((temporary_path, target))
            temporary_path.unlink()


def _is_recorded(path: Path) -> bool:
    return path.suffix.lower() in _RECORDED_SUFFIXES
