"""The virtual scanner's inputs: procedural shapes, a directory of mesh files, or mesh packs."""

import csv
import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wfcli.data.datasets.samples import filter_splits, list_relative_files
from wfcli.data.procedural.families import generate_shape
from wfcli.errors import FileError

# The scanner resolves about 1/150 of an object, so finer meshes only cost memory.
MAX_TRIANGLES = 20_000
HELD_OUT_PROCEDURAL = 128
FILTERED_PROCEDURAL = 8192
TRAINING_SERIES = 0
HELD_OUT_SERIES = 1
PACK_FILE = "meshes.npz"
# Sampling weights for the categories of a pack, toward the objects that users scan most.
PACK_WEIGHTS = {
    **{"two-wheeler": 4, "sofa": 2.5, "chair": 2, "table": 1.7, "animal": 1.7, "household": 1.4},
    **{"car": 1.3, "person": 1.2, "other": 0.6, "plant": 0.4, "shoe": 0.4},
}


@dataclass(frozen=True)
class Shape:
    name: str
    category: str
    triangles: NDArray[np.float32]  # (T, 3, 3), with +y up
    weight: float = 1.0  # its relative probability in a training batch


@dataclass(frozen=True)
class Splits:
    train: Sequence[Shape]
    held_out: Sequence[Shape]


def create_shape(name: str, category: str, vertices: NDArray, faces: NDArray) -> Shape:
    """Centres the mesh, gives it a diagonal of 1 and, if it is very fine, merges nearby vertices."""
    triangles = np.asarray(vertices, dtype=np.float64)[faces]
    triangles = triangles[np.isfinite(triangles).all(axis=(1, 2))]
    if not _has_area(triangles).any():
        raise FileError(name, "the mesh has no surface")
    low = triangles.min(axis=(0, 1))
    high = triangles.max(axis=(0, 1))
    kept = triangles = (triangles - (low + high) / 2) / np.linalg.norm(high - low)
    cells = 512.0
    while len(kept) > MAX_TRIANGLES:
        snapped = np.round(triangles * cells)
        snapped = snapped[_has_area(snapped)]
        kept = np.unique(snapped, axis=0) / cells
        cells = cells / 1.5
    return Shape(name, category, kept.astype(np.float32))


def _has_area(triangles: NDArray) -> NDArray[np.bool_]:
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    return np.asarray(normals.any(axis=1))


@lru_cache(maxsize=8192)
def get_procedural_shape(series: int, seed: int, index: int) -> Shape:
    category, triangles = generate_shape(series, seed, index)
    return Shape(f"{category}-{index}", category, triangles.astype(np.float32))


def _read_pack(directory: Path) -> Splits:
    splits: dict[bool, list[Shape]] = {True: [], False: []}
    try:
        with (
            np.load(directory / PACK_FILE) as pack,
            (directory / "meshes.csv").open(encoding="utf-8-sig") as text,
        ):
            vertices = np.split(pack["vertices"], pack["vertex_offsets"][1:-1])
            faces = np.split(pack["faces"], pack["face_offsets"][1:-1])
            for row, *mesh in zip(csv.DictReader(text), vertices, faces, strict=True):
                shape = create_shape(row["name"], row["category"], *mesh)
                splits[row["split"] == "train"].append(
                    replace(shape, weight=PACK_WEIGHTS.get(shape.category, 1))
                )
    except (OSError, KeyError, IndexError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise FileError(directory, f"not a usable pack of meshes.npz and meshes.csv ({error})") from error
    return Splits(splits[True], splits[False])


def _read_mesh_files(directory: Path) -> Splits:
    from wfcli.io import MESH_SUFFIXES, read_mesh

    paths = list_relative_files(directory, MESH_SUFFIXES)
    if len(paths) < 2:
        expected = f"meshes.npz, or two or more {', '.join(sorted(MESH_SUFFIXES))} files"
        raise FileError(directory, f"expected {expected}; found {len(paths)}")
    shapes = []
    for path in sorted(paths, key=lambda path: zlib.crc32(os.fsencode(path.as_posix()))):
        mesh = read_mesh(directory / path)
        parts = path.parts
        category = parts[0] if len(parts) > 1 else "meshes"
        shape = create_shape(str(directory / path), category, mesh.vertices, mesh.faces)
        shapes.append(replace(shape, name="--".join(parts)))
    held_out = max(1, len(shapes) // 10)
    return Splits(shapes[held_out:], shapes[:held_out])


def filter_shapes(shapes: Splits, categories: Sequence[str]) -> Splits:
    if not categories:
        return shapes
    # The unbounded series cannot be filtered, so a fixed prefix of it is.
    train = shapes.train or [
        get_procedural_shape(TRAINING_SERIES, 0, index) for index in range(FILTERED_PROCEDURAL)
    ]
    return Splits(*filter_splits(categories, train, shapes.held_out))


def load_shapes(directory: Path | None) -> Splits:
    """Without a directory, return procedural shapes. Those for training are generated on demand."""
    if directory is None:
        return Splits(
            [], [get_procedural_shape(HELD_OUT_SERIES, 0, index) for index in range(HELD_OUT_PROCEDURAL)]
        )
    pack_files = sorted(directory.glob(PACK_FILE)) or sorted(directory.glob(f"*/{PACK_FILE}"))
    sources = [_read_pack(path.parent) for path in pack_files] or [_read_mesh_files(directory)]
    splits = Splits(
        [shape for source in sources for shape in source.train],
        [shape for source in sources for shape in source.held_out],
    )
    if not splits.train or not splits.held_out:
        raise FileError(directory / "meshes.csv", "the split column needs both train and val rows")
    return splits
