"""Side files, for what a format cannot store: marks, confidence and the CRS."""

import glob
import logging
import os
from pathlib import Path

import numpy as np

from wfcli.errors import FileError
from wfcli.formatting import format_count
from wfcli.io import fields
from wfcli.io.atomic_write import is_gzipped, remove_on_commit, write_atomically
from wfcli.io.cloud import Cloud
from wfcli.io.crs import Crs
from wfcli.io.decoding import open_text
from wfcli.io.errors import wrap_file_errors

log = logging.getLogger(__name__)

# The side file NAME.KEY has one value of this type for each point.
_VALUE_TYPES: dict[str, np.dtype] = {fields.MARK: np.dtype("u1"), fields.CONFIDENCE: np.dtype("<f4")}
_MAX_PRJ_BYTES = 1 << 20


def _list_aliases(path: Path) -> list[Path]:
    """Return the file that `path` refers to, and then `path` itself if it is a symbolic link."""
    return [Path(os.path.realpath(path)), path] if path.is_symlink() else [path]


def _append_suffix(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


def read_marks(cloud: Cloud, path: Path) -> None:
    """Add the marks and confidence in the side files of `path` to the attributes of `cloud`."""
    if fields.find_mark_field(cloud.attributes):
        return
    for key, dtype in _VALUE_TYPES.items():
        candidates = [_append_suffix(alias, key) for alias in _list_aliases(path)]
        side_path = next(filter(Path.is_file, candidates), None)
        if side_path is None:
            return
        size = side_path.stat().st_size
        if size != len(cloud) * dtype.itemsize:
            raise FileError(
                side_path,
                f"has {format_count(size, 'byte')}, but the {format_count(len(cloud), 'point')} of "
                f"{path.name} need {len(cloud) * dtype.itemsize:,}; restore it, or delete it",
            )
        with wrap_file_errors(side_path):
            values = np.fromfile(side_path, dtype)
        if key == fields.MARK and values.max(initial=0) > 1:
            raise FileError(side_path, "damaged: it has values other than 0 and 1; restore it, or delete it")
        cloud.attributes[fields.make_unique_name(key, cloud.attributes)] = values


def pop_marks(attributes: fields.Attributes) -> fields.Attributes:
    """Remove the marks and confidence from `attributes`, and return them for `write_marks`."""
    names = {
        fields.MARK: fields.find_mark_field(attributes),
        fields.CONFIDENCE: fields.find_confidence_field(attributes),
    }
    return {key: attributes.pop(name) for key, name in names.items() if name}


def write_marks(marks: fields.Attributes, path: Path) -> None:
    """Write the side files, and delete those of an earlier output, which would describe other points."""
    has_synthetic_points = fields.MARK in marks and marks[fields.MARK].any()
    written = []
    for key, dtype in _VALUE_TYPES.items():
        side_paths = [_append_suffix(alias, key) for alias in _list_aliases(path)]
        if has_synthetic_points and key in marks:
            written.append(side_paths.pop(0))
            with write_atomically(written[-1]) as temporary_path:
                marks[key].astype(dtype).tofile(temporary_path)
        for stale_path in filter(Path.is_file, side_paths):
            remove_on_commit(stale_path)
    if written:
        log.info(
            "%s: the marks of the synthetic points are in %s", path, " and ".join(p.name for p in written)
        )


def _get_shared_prj_path(path: Path) -> Path:
    """Return STEM.prj, where GIS tools look. It describes every file with that stem."""
    return (path.with_suffix("") if is_gzipped(path) else path).with_suffix(".prj")


def _read_prj_text(prj_path: Path) -> str:
    with wrap_file_errors(prj_path):
        if prj_path.stat().st_size > _MAX_PRJ_BYTES:
            raise FileError(prj_path, "too large for the description of a CRS")
        return open_text(prj_path).read().strip()


def read_crs(path: Path) -> Crs | None:
    """Return the CRS in NAME.prj or else in STEM.prj. An empty file means that there is none."""
    for alias in _list_aliases(path):
        shared_path = _get_shared_prj_path(alias)
        for prj_path in (_append_suffix(alias, "prj"), shared_path, shared_path.with_suffix(".PRJ")):
            if prj_path.is_file():
                wkt = _read_prj_text(prj_path)
                return Crs(wkt, is_from_side_file=True) if wkt else None
    return None


def write_crs(wkt: str, path: Path) -> None:
    """Make `read_crs(path)` return `wkt`, without changing the CRS of another file with the same stem."""
    path = _list_aliases(path)[0]
    private_path = _append_suffix(path, "prj")
    shared_path = _get_shared_prj_path(path)
    shared_wkt = _read_prj_text(shared_path) if shared_path.is_file() else ""
    if wkt != shared_wkt:
        siblings = path.parent.glob(f"{glob.escape(shared_path.stem)}.*")
        is_shared = any(other != shared_path and not other.name.startswith(path.name) for other in siblings)
        is_replaceable = not shared_wkt or path.exists()
        if is_shared or not is_replaceable:
            _write_prj_text(wkt, private_path)
            return
        if wkt:
            _write_prj_text(wkt, shared_path)
        else:
            remove_on_commit(shared_path)
    if private_path.is_file():
        remove_on_commit(private_path)


def _write_prj_text(wkt: str, prj_path: Path) -> None:
    with write_atomically(prj_path) as temporary_path:
        temporary_path.write_text(wkt, encoding="utf-8")
