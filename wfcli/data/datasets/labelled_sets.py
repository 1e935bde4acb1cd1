"""The datasets of labelled shapes: ModelNet40, ShapeNetPart, and procedural shapes with known parts."""

import json
import logging
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import h5py
import numpy as np
import torch
from numpy.typing import NDArray

from wfcli.data.datasets.interface import Dataset
from wfcli.data.datasets.samples import LayoutError, select_hash_split
from wfcli.data.procedural.families import PART_FAMILIES, generate_labelled_shape
from wfcli.data.random_generator import BatchRandomGenerator
from wfcli.data.scanner.augmentation import normalise_triangles
from wfcli.data.scanner.occupancy import Solids
from wfcli.errors import FileError
from wfcli.formatting import format_count
from wfcli.io.errors import FormatError, check_readable, wrap_file_errors, wrap_parser_errors

log = logging.getLogger(__name__)

MAX_NORMAL_LENGTH = 1.1
MODELNET_VALIDATION_RATIO = 10
PROCEDURAL_POINT_COUNT = 2560  # about that of a ShapeNetPart shape
PROCEDURAL_SPLIT_SIZES = {"test": 256, "val": 64, "train": 4096}
# ShapeNetPart numbers the parts of all categories consecutively, in this order.
_PART_COUNTS = {
    "airplane": 4, "bag": 2, "cap": 2, "car": 4, "chair": 4, "earphone": 3, "guitar": 3, "knife": 2,
    "lamp": 4, "laptop": 2, "motorbike": 6, "mug": 2, "pistol": 3, "rocket": 3, "skateboard": 3, "table": 3,
}  # fmt: skip
PARTS = {
    category: range(end - count, end)
    for (category, count), end in zip(_PART_COUNTS.items(), accumulate(_PART_COUNTS.values()), strict=True)
}


class LabelledSurface(NamedTuple):
    points: NDArray[np.float32]  # (N, 3)
    normals: NDArray[np.float32] | None = None
    parts: NDArray[np.int64] | None = None


@dataclass(frozen=True)
class LabelledShape:
    name: str
    category: str
    read: Callable[[], LabelledSurface]

    @cached_property
    def surface(self) -> LabelledSurface:
        return self.read()


def _read_token_rows(path: Path) -> list[list[str]]:
    """Return the tokens of each non-empty line."""
    with wrap_file_errors(path), wrap_parser_errors("a text file"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    return [tokens for line in lines if (tokens := re.findall(r'[^\s,;"]+', line))]


def list_modelnet40(root: Path, split: str, point_count: int) -> list[LabelledShape]:
    """List a split. The pack has no validation split, so `val` is a tenth of its training shapes."""
    classes = [tokens[0] for tokens in _read_token_rows(root / "shape_names.txt")]
    shapes = []
    for path in sorted(root.glob(f"ply_data_{'test' if split == 'test' else 'train'}*.h5")):
        with (
            wrap_file_errors(path),
            wrap_parser_errors("a ModelNet40 file"),
            h5py.File(path, "r", locking=False) as file,
        ):
            clouds = file["data"][:, :point_count].astype(np.float32)
            labels = file["label"][()].ravel()
            if clouds.shape[2:] != (3,) or not np.isfinite(clouds).all() or labels.min() < 0:
                raise FormatError("expected finite points in data, and a line of shape_names.txt in label")
            for row, (cloud, label) in enumerate(zip(clouds, labels, strict=True)):
                name = f"{classes[label]}/{path.stem}-{row:04}"
                shapes.append(LabelledShape(name, classes[label], partial(LabelledSurface, cloud)))
    return shapes if split == "test" else select_hash_split(shapes, split, MODELNET_VALIDATION_RATIO)


def _read_part_rows(path: Path) -> NDArray[np.float32]:
    try:
        rows = np.loadtxt(path, np.float32, ndmin=2, encoding="utf-8-sig")
        if rows.shape[1] == 7:
            return rows
        detail = f"it has {rows.shape[1]}"
    except ValueError as error:
        detail = str(error).partition(";")[0]  # The remainder is about numpy's parameters.
    raise FormatError(f"expected rows of seven numbers, x y z nx ny nz part, separated by spaces ({detail})")


def _read_part_surface(path: Path, category: str) -> LabelledSurface:
    with wrap_file_errors(path):
        check_readable(path)
        rows = _read_part_rows(path)
    parts = PARTS[category]
    checks = {
        "is not finite": ~np.isfinite(rows).all(1),
        "has no unit normal in columns 4 to 6": np.linalg.norm(rows[:, 3:6], axis=1) > MAX_NORMAL_LENGTH,
        f"has a part outside a {category}'s, {parts[0]} to {parts[-1]}": ~np.isin(rows[:, 6], parts),
    }
    for cause, is_invalid in checks.items():
        if is_invalid.any():
            raise FileError(path, f"row {is_invalid.argmax() + 1} {cause}")
    return LabelledSurface(rows[:, :3], rows[:, 3:6], rows[:, 6].astype(np.int64))


def list_shapenetpart(root: Path, split: str, point_count: int) -> list[LabelledShape]:
    rows = (tokens for tokens in _read_token_rows(root / "synsetoffset2category.txt") if len(tokens) > 1)
    # A spreadsheet drops a synset's leading zero.
    categories = {synset.zfill(8): name.lower() for name, synset, *_ in rows if synset.isdecimal()}
    if unknown := sorted(set(categories.values()) - PARTS.keys()):
        raise LayoutError(f"synsetoffset2category.txt names {unknown[0]}, whose parts are unknown")
    list_path = root / "train_test_split" / f"shuffled_{split}_file_list.json"
    with wrap_file_errors(list_path), wrap_parser_errors("a list of shape_data/<synset>/<id>"):
        entries = [
            PureWindowsPath(entry.removesuffix(".txt")) for entry in json.loads(list_path.read_bytes())
        ]
    shapes = []
    missing = []
    for synset, stem in sorted({(entry.parent.name.zfill(8), entry.name) for entry in entries}):
        name = f"{synset}/{stem}"
        path = root / f"{name}.txt"
        if (category := categories.get(synset)) and path.exists():
            shapes.append(LabelledShape(name, category, partial(_read_part_surface, path, category)))
        else:
            missing.append(name)
    if missing:  # PointNet++ also skips them.
        count = format_count(len(missing), "listed shape")
        log.warning("%s: no file or no category for %s, such as %s", list_path, count, missing[0])
    return shapes


def _generate_surface(category: str, key: list[int]) -> LabelledSurface:
    triangles, parts = generate_labelled_shape(category, key)
    solids = Solids(normalise_triangles(torch.from_numpy(triangles).float()[None]))
    rng = BatchRandomGenerator(key, 1, torch.device("cpu"))
    points, normals, faces, _ = solids.sample_surface(PROCEDURAL_POINT_COUNT, rng)
    labels = PARTS[category][0] + parts[faces[0].numpy()]
    return LabelledSurface(points[0].numpy(), normals[0].numpy(), labels)


@dataclass(frozen=True, kw_only=True)
class ProceduralPartDataset(Dataset[LabelledShape]):
    def _list_items(self, root: Path | None, split: str, point_count: int | None) -> list[LabelledShape]:
        series = zlib.crc32(split.encode())
        return [
            LabelledShape(
                f"{category}/{split}-{index}", category, partial(_generate_surface, category, [series, index])
            )
            for index in range(PROCEDURAL_SPLIT_SIZES[split] // len(PART_FAMILIES))
            for category in PART_FAMILIES
        ]
