"""A user's clouds: `partial/` and `complete/` with matching names, or only complete clouds."""

from dataclasses import dataclass
from pathlib import Path

from wfcli.data.datasets.interface import Dataset
from wfcli.data.datasets.samples import (
    Sample,
    Source,
    describe_contents,
    list_clouds_by_name,
    pair_clouds,
    select_hash_split,
)
from wfcli.data.datasets.shapenet import get_class_name
from wfcli.errors import FileError, UsageError

SPLIT_DIRECTORIES = ("train", "val", "test")
VALIDATION_RATIO = 10


def _list_samples(directory: Path) -> list[Sample]:
    partial_directory = directory / "partial"
    complete_directory = directory / "complete"
    if partial_directory.is_dir() and not complete_directory.is_dir():
        raise FileError(
            directory, "has partial/ but no complete/, so no ground truth; `wf complete` needs none"
        )
    if partial_directory.is_dir():
        samples = pair_clouds(partial_directory, complete_directory, get_class_name)
    else:
        paths = list_clouds_by_name(complete_directory if complete_directory.is_dir() else directory)
        samples = [Sample(name, get_class_name(name), (), Source(path)) for name, path in paths.items()]
    if not samples:
        expected = "clouds in partial/ and complete/ with matching names, or only complete clouds"
        raise FileError(directory, f"expected {expected}; found {describe_contents(directory)}")
    return samples


def _find_split_directories(root: Path) -> list[str]:
    splits = [name for name in SPLIT_DIRECTORIES if (root / name).is_dir()]
    other_directories = {path.name for path in root.glob("[!._]*/")}.difference(splits)
    # Among other categories, train/ is the category of the vehicle.
    is_category = splits == ["train"] and other_directories and not (root / "train" / "complete").is_dir()
    return [] if is_category else splits


@dataclass(frozen=True, kw_only=True)
class DirectoryDataset(Dataset[Sample]):
    """Subdirectories named train, val and test are the splits. Otherwise a tenth is held out as val."""

    def get_default_split(self, root: Path | None) -> str:
        return "test" if root and (root / "test").is_dir() else "val"

    def _list_items(self, root: Path | None, split: str, point_count: int | None) -> list[Sample]:
        assert root is not None
        splits = _find_split_directories(root)
        if not splits:
            samples = [] if split == "test" else _list_samples(root)
            return samples if split == "all" else select_hash_split(samples, split, VALIDATION_RATIO)
        if split == "all":
            raise UsageError(f"`split='all'`: {root} has its own splits; choose from {', '.join(splits)}")
        if split != "test" and "train" in splits and "val" not in splits:
            return select_hash_split(_list_samples(root / "train"), split, VALIDATION_RATIO)
        return _list_samples(root / split) if split in splits else []
