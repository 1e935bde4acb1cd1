"""The benchmarks derived from ShapeNet: Completion3D, PCN, ShapeNet-55 and ShapeNet-34."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wfcli.data.datasets.samples import (
    LayoutError,
    Points,
    Sample,
    Source,
    list_clouds_by_name,
    pair_clouds,
    select_hash_split,
)
from wfcli.errors import FileError
from wfcli.io.errors import wrap_file_errors

_SYNSETS = """
02691156 airplane, 02747177 trash-bin, 02773838 bag, 02801938 basket, 02808440 bathtub, 02818832 bed,
02828884 bench, 02843684 birdhouse, 02871439 bookshelf, 02876657 bottle, 02880940 bowl, 02924116 bus,
02933112 cabinet, 02942699 camera, 02946921 can, 02954340 cap, 02958343 car, 02992529 cellphone,
03001627 chair, 03046257 clock, 03085013 keyboard, 03207941 dishwasher, 03211117 display,
03261776 earphone, 03325088 faucet, 03337140 file-cabinet, 03467517 guitar, 03513137 helmet, 03593526 jar,
03624134 knife, 03636649 lamp, 03642806 laptop, 03691459 loudspeaker, 03710193 mailbox,
03759954 microphone, 03761084 microwave, 03790512 motorbike, 03797390 mug, 03928116 piano,
03938244 pillow, 03948459 pistol, 03991062 flowerpot, 04004475 printer, 04074963 remote, 04090263 rifle,
04099429 rocket, 04225987 skateboard, 04256520 sofa, 04330267 stove, 04379243 table, 04401088 telephone,
04460130 tower, 04468005 train, 04530566 watercraft, 04554684 washer
"""
CLASS_NAMES = {synset: name for synset, name in map(str.split, _SYNSETS.split(","))}
VALIDATION_RATIO = 50
_PCN_DIRECTORIES = {"val": ("val", "valid"), "novel": ("test_novel",)}


def get_class_name(name: str) -> str:
    """Return the first directory in `name`, translating a synset to its class name."""
    directory = name.partition("/")[0] if "/" in name else "all"
    return CLASS_NAMES.get(directory, directory)


def list_completion3d(root: Path, split: str, point_count: int) -> list[Sample]:
    if split == "test":  # Its ground truth was never released.
        scans = list_clouds_by_name(root / "test" / "partial")
        return [Sample(name, "all", (Source(path),), None) for name, path in scans.items()]
    return pair_clouds(root / split / "partial", root / split / "gt", get_class_name)


def list_pcn(root: Path, split: str, point_count: int) -> list[Sample]:
    """List any repackaging of PCN. They differ in directory names, file format and view names."""
    for name in _PCN_DIRECTORIES.get(split, (split,)):
        if (root / name / "complete").is_dir():
            return pair_clouds(root / name / "partial", root / name / "complete", get_class_name)
    if any(root.glob("*.lmdb")) and split in ("train", "val"):
        raise LayoutError(
            "this is the LMDB pack, which is not supported; download the ShapeNetCompletion pack"
        )
    return []


@dataclass(frozen=True)
class UnitSphereSource(Source):
    def read(self) -> Points:
        points = super().read()
        points = points - points.mean(0)
        if not points.any():
            raise FileError(self.path, "all of its points coincide")
        return points / np.linalg.norm(points, axis=1).max()


def _list_split(root: Path, list_directory: str, split: str) -> list[Sample]:
    if split in ("train", "val"):  # Validating on the test split would bias its scores.
        return select_hash_split(
            _read_list(root, root / list_directory / "train.txt"), split, VALIDATION_RATIO
        )
    return _read_list(root, root / list_directory / "test.txt")


def _read_list(root: Path, path: Path) -> list[Sample]:
    if not path.is_file():
        raise LayoutError(f"{path.relative_to(root)} is missing")
    with wrap_file_errors(path):
        files = [Path(line) for line in path.read_text(encoding="utf-8-sig", errors="replace").split()]
    names = {file.stem.replace("-", "/", 1): root / "shapenet_pc" / file.name for file in files}
    return [Sample(name, get_class_name(name), (), UnitSphereSource(file)) for name, file in names.items()]


def list_shapenet55(root: Path, split: str, point_count: int) -> list[Sample]:
    return _list_split(root, "ShapeNet-55", split)


def list_shapenet34(root: Path, split: str, point_count: int) -> list[Sample]:
    return _list_split(root, "ShapeNet-Unseen21" if split == "novel" else "ShapeNet-34", split)
