"""The MVP benchmark, in either of its HDF5 packs."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import h5py
import numpy as np

from wfcli.data.datasets.samples import LayoutError, Points, Sample, Source, select_hash_split
from wfcli.data.datasets.shapenet import VALIDATION_RATIO
from wfcli.errors import FileError
from wfcli.formatting import format_count
from wfcli.io.errors import wrap_file_errors, wrap_parser_errors

VIEW_COUNT = 26
RESOLUTIONS = (2048, 4096, 8192, 16384)
CLASSES = (
    *("airplane", "cabinet", "car", "chair", "lamp", "sofa", "table", "watercraft"),
    *("bed", "bench", "bookshelf", "bus", "guitar", "motorbike", "pistol", "skateboard"),
)


@lru_cache(maxsize=4)
def _open_cached_array(path: Path, key: str, modified_ns: int) -> h5py.Dataset:
    # Rows are read one at a time, so the file stays open and its cache fits whole compressed chunks.
    return h5py.File(path, "r", locking=False, rdcc_nbytes=1 << 28)[key]


def _open_array(path: Path, key: str) -> h5py.Dataset:
    with wrap_file_errors(path), wrap_parser_errors(f"an MVP file with {key}"):
        return _open_cached_array(path.absolute(), key, path.stat().st_mtime_ns)


@dataclass(frozen=True)
class Hdf5Row(Source):
    key: str
    row: int

    def read(self) -> Points:
        array = _open_array(self.path, self.key)
        with wrap_file_errors(self.path), wrap_parser_errors("a complete HDF5 file"):
            points = array[self.row].astype(np.float64)
        if points.shape[1:] != (3,) or not points.size or not np.isfinite(points).all():
            raise FileError(self.path, f"row {self.row} of {self.key} is not a cloud of finite points")
        return points


def _list_samples(input_path: Path, ground_truth_path: Path, prefix: str, split: str) -> list[Sample]:
    partial_key = f"{prefix}incomplete_pcds"
    complete_key = f"{prefix}complete_pcds"
    labels = _open_array(input_path, f"{prefix}labels")[()].ravel()
    shape_count = len(_open_array(ground_truth_path, complete_key))
    if not len(_open_array(input_path, partial_key)) == len(labels) == VIEW_COUNT * shape_count:
        shapes = format_count(shape_count, "shape")
        raise FileError(input_path, f"expected {VIEW_COUNT} labelled views of each of {shapes}")
    if not np.isin(labels, range(len(CLASSES))).all():
        raise FileError(input_path, f"expected labels from 0 to {len(CLASSES) - 1}")
    return [
        Sample(
            f"{split}-{prefix}{index:04}",
            CLASSES[int(labels[VIEW_COUNT * index])],
            tuple(Hdf5Row(input_path, partial_key, VIEW_COUNT * index + view) for view in range(VIEW_COUNT)),
            Hdf5Row(ground_truth_path, complete_key, index),
        )
        for index in range(shape_count)
    ]


def _list_stored_split(root: Path, split: str, point_count: int) -> list[Sample]:
    input_path = root / f"mvp_{split}_input.h5"
    combined_path = root / f"MVP_{split.title()}_CP.h5"
    candidates = {resolution: root / f"mvp_{split}_gt_{resolution}pts.h5" for resolution in RESOLUTIONS}
    paths = {
        resolution: path for resolution, path in candidates.items() if input_path.exists() and path.exists()
    }
    if combined_path.exists():
        paths.setdefault(RESOLUTIONS[0], combined_path)
    if not paths:
        return []
    # Training can use the nearest resolution. A score is comparable only at exactly `point_count`.
    resolution = min((count for count in paths if count >= point_count), default=max(paths))
    if split == "test" and resolution != point_count:
        raise LayoutError(f"mvp_test_gt_{point_count}pts.h5 is missing")
    path = paths[resolution]
    if path == combined_path:
        return _list_samples(path, path, "", split)
    return [sample for prefix in ("", "novel_") for sample in _list_samples(input_path, path, prefix, split)]


def list_mvp(root: Path, split: str, point_count: int) -> list[Sample]:
    if split == "extra":
        path = root / "MVP_ExtraTest_Shuffled_CP.h5"
        key = "incomplete_pcds"
        rows = range(len(_open_array(path, key)) if path.exists() else 0)
        return [Sample(f"{row:05}", "all", (Hdf5Row(path, key, row),), None) for row in rows]
    if split == "test":
        return _list_stored_split(root, "test", point_count)
    return select_hash_split(_list_stored_split(root, "train", point_count), split, VALIDATION_RATIO)
