"""Many small files, parsed once into one flat file that training maps into memory."""

import hashlib
import logging
import os
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from wfcli.data.datasets.samples import Points, Source
from wfcli.errors import FileError, iterate_causes
from wfcli.formatting import format_count
from wfcli.geometry.outliers import POOL_POINTS, sample_inliers
from wfcli.io.atomic_write import remove_temporary_files, write_atomically, write_transaction
from wfcli.io.errors import NO_SPACE_ERRORS, wrap_file_errors
from wfcli.ops import cache

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
FILES_PER_CHUNK = 64


@dataclass(frozen=True)
class Clouds:
    """Each cloud's points are in random order, so any contiguous range is a uniform sample."""

    points: NDArray[np.float32]  # (total, 3), relative to each cloud's origin
    ends: NDArray[np.int64]  # (clouds + 1,), from 0
    bounds: Points  # (clouds, 2, 3): the lowest and highest corner

    def __getitem__(self, index: int) -> NDArray[np.float32]:
        return self.points[self.ends[index] : self.ends[index + 1]]

    def get_origin(self, index: int) -> Points:
        return _choose_origin(self.bounds[index])


def _choose_origin(bounds: Points) -> Points:
    """Return zero, or the lowest corner if float32 would lose precision at the cloud's position."""
    low, high = bounds
    return low if np.abs(low).max() > max(16, 16 * (high - low).max()) else np.zeros(3)


def _read_shuffled(source: Source, kind: str) -> Points:
    points = source.read()
    if kind == "raw scans":  # Without outliers, as `wf complete` passes them to the model.
        return points[sample_inliers(points, 0)]
    if kind == "scans":  # Some datasets pad scans by repeating points.
        points = points[np.unique(np.ascontiguousarray(points).view("V24"), return_index=True)[1]]
    return points[np.random.default_rng(0).choice(len(points), min(len(points), POOL_POINTS), replace=False)]


def _compute_fingerprint(sources: Sequence[Source]) -> str:
    digest = hashlib.sha256(str(FORMAT_VERSION).encode())
    for source in sources:
        with wrap_file_errors(source.path):
            stat = source.path.stat()
        resolved_source = replace(source, path=source.path.resolve())
        digest.update(ascii((resolved_source, stat.st_size, stat.st_mtime_ns)).encode())
    return digest.hexdigest()


def _open_cache(points_path: Path, index_path: Path, fingerprint: str) -> Clouds | None:
    """Return None if the files are missing, damaged or out of date."""
    try:
        with np.load(index_path) as index:
            if index["fingerprint"] != fingerprint:
                return None
            ends = index["ends"]
            bounds = index["bounds"]
        points = np.memmap(points_path, np.float32, "r", shape=(int(ends[-1]), 3))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
    return Clouds(np.asarray(points), ends, bounds)


def _write_cache(
    sources: Sequence[Source], kind: str, points_path: Path, index_path: Path, fingerprint: str
) -> None:
    for path in (points_path, index_path):
        remove_temporary_files(path)
    counts = [0]
    bounds = []
    # Threads hide the latency of a network drive. Outlier removal uses the kernels' threads instead.
    with write_transaction(), ThreadPoolExecutor(1 if kind == "raw scans" else 8) as pool:
        with write_atomically(points_path) as temporary, temporary.open("wb") as file:
            for start in range(0, len(sources), FILES_PER_CHUNK):
                for points in pool.map(
                    partial(_read_shuffled, kind=kind), sources[start : start + FILES_PER_CHUNK]
                ):
                    counts.append(len(points))
                    bounds.append(np.stack([points.min(0), points.max(0)]))
                    file.write((points - _choose_origin(bounds[-1])).astype(np.float32).tobytes())
        with write_atomically(index_path) as temporary:
            np.savez(temporary, ends=np.cumsum(counts), bounds=bounds, fingerprint=fingerprint)


def load_cached_clouds(sources: Sequence[Source], kind: str, label: object) -> Clouds:
    """Return the cached clouds of `sources`, parsing them first if the cache is out of date.

    `kind` is "shapes", "scans" or "raw scans". A new entry replaces the one with the same `label`.
    """
    directory = Path(os.environ.get("WF_DATA_CACHE") or cache.get_cache_directory() / "datasets")
    stem = directory / cache.get_entry_path("clouds", kind, label).name
    fingerprint = _compute_fingerprint(sources)
    files = stem.with_suffix(".f32"), stem.with_suffix(".npz")
    # Read without the lock, so that a read-only cache works.
    if clouds := _open_cache(*files, fingerprint):
        return clouds
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # One process of a job parses while the others wait. The OS releases a killed process's lock.
        with FileLock(stem.with_suffix(".lock")):
            if (clouds := _open_cache(*files, fingerprint)) is None:
                description = format_count(len(sources), kind.removesuffix("s"))
                log.info("reading %s into %s, for later runs to reuse", description, directory)
                _write_cache(sources, kind, *files, fingerprint)
                clouds = _open_cache(*files, fingerprint)
    except OSError as error:
        raise FileError(directory, f"{error.strerror}; set WF_DATA_CACHE to a writable directory") from error
    except FileError as error:
        if any(getattr(cause, "errno", None) in NO_SPACE_ERRORS for cause in iterate_causes(error)):
            raise FileError(
                directory, "the disk is full; set WF_DATA_CACHE to a directory on another disk"
            ) from error
        raise
    if clouds is None:
        raise FileError(files[0], "cannot be mapped into memory; set WF_DATA_CACHE to another directory")
    return clouds
