"""The disk cache of compiled kernels, for both back ends.

An entry is named by a hash of all its inputs and is created by an atomic rename, so the cache needs no locks
and no invalidation. An entry with a wrong checksum counts as missing.
"""

import hashlib
import logging
import os
from functools import cache
from pathlib import Path

from wfcli.errors import FileError

log = logging.getLogger(__name__)
_CHECKSUM_BYTES = 32


def get_cache_directory() -> Path:
    if configured_directory := os.environ.get("WF_CACHE_DIR"):
        return Path(configured_directory)
    return Path(os.environ.get("XDG_CACHE_HOME") or _get_home_directory() / ".cache") / "wfcli"


def _get_home_directory() -> Path:
    try:
        return Path.home()
    except RuntimeError:  # The user has no home directory, as in many containers. Docker then uses the root.
        return Path(os.sep)


def get_entry_path(name: str, *key_parts: object) -> Path:
    """Return the path of the entry `name`, with a suffix that hashes the `repr` of `key_parts`."""
    digest = hashlib.sha256(repr(key_parts).encode()).hexdigest()
    return get_cache_directory() / f"{name}-{digest[:24]}"


def read_entry(path: Path) -> bytes | None:
    """Return the entry's content, or None if it is missing or corrupt."""
    try:
        stored_bytes = path.read_bytes()
    except OSError:
        return None
    checksum = stored_bytes[:_CHECKSUM_BYTES]
    content = stored_bytes[_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def write_entry(path: Path, content: bytes) -> None:
    """Store `content`. A failure is logged once and is not an error."""
    from wfcli.io.atomic_write import write_atomically

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path, independent=True) as temporary_path:
            temporary_path.write_bytes(hashlib.sha256(content).digest() + content)
    except OSError as error:
        _warn_unwritable(path.parent, error.strerror)
    except FileError as error:
        # Windows cannot replace an entry that another process has just stored and is reading.
        if read_entry(path) is None:
            _warn_unwritable(path.parent, error.cause)


@cache
def log_compilation_once(backend_name: str) -> None:
    log.info("compiling %s kernels; later runs reuse them", backend_name)


@cache
def _warn_unwritable(directory: Path, cause: str | None) -> None:
    log.warning(
        "%s: cannot cache compiled kernels here (%s); set WF_CACHE_DIR to another directory", directory, cause
    )
