"""Atomic writes: an output is complete or absent, and never replaces an input by accident."""

import os
import shutil
import stat
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from wfcli.errors import FileError, UsageError
from wfcli.io.errors import FormatError, wrap_file_errors

PathName = str | os.PathLike[str]
# Pairs of a temporary file and its target. None in place of the temporary file deletes the target.
type PendingWrites = list[tuple[Path | None, Path]]

TEXT_SUFFIXES = (".xyz", ".txt", ".csv", ".tsv", ".asc", ".pts")

# The innermost open transaction. It is a dynamic scope, which every writer below it joins.
_transaction: ContextVar[PendingWrites | None] = ContextVar("transaction", default=None)


def as_output_path(path: PathName, usage: str) -> Path:
    """`usage` is the call with its arguments in order, which is the opposite of NumPy's."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"path has type {type(path).__name__}; expected {usage}")
    return Path(path)


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix that selects the format: ".xyz" for "a.XYZ" and for "a.xyz.gz"."""
    inner_suffix = Path(path.stem).suffix.lower()
    if is_gzipped(path) and inner_suffix in (*TEXT_SUFFIXES, ".ptx"):
        return inner_suffix
    return path.suffix.lower()


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def check_suffix(path: Path, suffixes: Collection[str]) -> str:
    suffix = get_format_suffix(path)
    if suffix not in suffixes:
        raise UsageError(f"{path}: the extension chooses the format; use one of {' '.join(suffixes)}")
    if path.name.lower().endswith(".copc.laz"):
        raise UsageError(f"{path}: the output is plain LAZ with no COPC index; leave .copc out of its name")
    return suffix


def check_output_path(
    path: PathName, suffixes: Collection[str], inputs: Iterable[PathName] = (), overwrite: bool = False
) -> None:
    """Raise before any work is done if writing `path` would fail or would replace one of `inputs`."""
    path = Path(path)
    with wrap_file_errors(path):
        if not path.is_dir():
            check_suffix(path, suffixes)
        if not overwrite and path.exists():
            existing_inputs = [name for name in inputs if Path(name).exists()]
            if any(map(path.samefile, existing_inputs)):
                raise UsageError(f"{path}: is also an input; choose another name, or pass `overwrite`")
        _resolve_target(path)


def _resolve_target(path: Path) -> Path:
    """Return the writable file that `path` refers to, so that a symbolic link is not replaced."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise FormatError("is a directory; name a file")
    if not target.parent.is_dir():
        raise FormatError(f"the directory {target.parent} does not exist")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise FormatError(f"no permission to write in {target.parent}")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise FormatError("is read-only or not a regular file; choose another name")
    if os.name == "nt" and target.exists():
        # A file that another program has locked fails here, before its side files are replaced.
        target.open("r+b").close()
    return target


@contextmanager
def write_transaction(independent: bool = False) -> Iterator[PendingWrites]:
    """Defer every write inside the block, and commit them all if it exits without an exception.

    A nested transaction commits with the outermost one, unless it is `independent`.
    """
    outer = None if independent else _transaction.get()
    pending: PendingWrites = []
    token = _transaction.set(pending)
    try:
        yield pending
        if outer is None:
            _commit_writes(pending)
        else:
            outer.extend(pending)
        pending.clear()
    finally:
        _transaction.reset(token)
        for temporary_path, _ in pending:
            if temporary_path:
                temporary_path.unlink(missing_ok=True)


def _commit_writes(pending: PendingWrites) -> None:
    for temporary_path, target in pending:
        with wrap_file_errors(target):
            if temporary_path:
                temporary_path.replace(target)
            else:
                target.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: PathName, independent: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the directory and suffix of `path`, which it replaces on commit."""
    path = Path(path)
    with write_transaction(independent) as pending, wrap_file_errors(path):
        target = _resolve_target(path)
        temporary_path = target.with_name(
            f"{_get_temporary_prefix(target)}{os.urandom(6).hex()}{path.suffix}"
        )
        # A private file's new content must not be readable while it is being written.
        mode = stat.S_IMODE(target.stat().st_mode) | 0o600 if target.exists() else 0o666
        temporary_path.touch(mode, exist_ok=False)
        pending.append((temporary_path, target))
        # Some libraries write a file with mode 0600 and rename it to the path that they are given.
        initial_mode = temporary_path.stat().st_mode
        try:
            yield temporary_path
        except Exception:
            _check_free_space(temporary_path)
            raise
        if not temporary_path.is_file():
            raise FileError(path, "nothing was written")
        _check_free_space(temporary_path)
        if target.exists():
            shutil.copymode(target, temporary_path)
        else:
            temporary_path.chmod(initial_mode)


def _check_free_space(temporary_path: Path) -> None:
    """Raise the system's error if the file cannot grow, because it may then be truncated.

    torch and lazrs hide the cause of a failed write, and numpy ignores the loss of its last buffer.
    """
    with temporary_path.open("ab", buffering=0) as file:
        size = file.tell()
        file.write(b"\n")
        file.truncate(size)


def _get_temporary_prefix(target: Path) -> str:
    return f".wf-{zlib.crc32(os.fsencode(target.name)):08x}-"


def remove_temporary_files(path: Path) -> None:
    """Delete the temporary files of killed writers of `path`. No other process may be writing it."""
    for temporary_path in path.parent.glob(f"{_get_temporary_prefix(path)}*"):
        temporary_path.unlink(missing_ok=True)


def remove_on_commit(path: Path) -> None:
    """Delete `path` when the enclosing transaction commits."""
    with write_transaction() as pending:
        pending.append((None, path))
