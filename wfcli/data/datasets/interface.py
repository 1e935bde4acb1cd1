"""The interface through which training and evaluation use every dataset."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from wfcli.data.datasets.samples import (
    Categorised,
    LayoutError,
    Sample,
    describe_contents,
    resolve_data_directory,
)
from wfcli.data.datasets.shapes import Shape, Splits, load_shapes
from wfcli.errors import FileError, UsageError
from wfcli.io.errors import wrap_file_errors


@dataclass(frozen=True, kw_only=True)
class Dataset[Item: Categorised](ABC):
    name: str
    # Each split's published size, or None. Evaluation uses the first split by default.
    splits: Mapping[str, int | None]
    default_frame: str = "scan"  # the frame that a new model is trained in
    metrics: tuple[str, ...] = ("cd_l1", "fscore")  # the headline metric first
    training_error: str | None = None  # why the dataset cannot be trained on
    is_procedural: bool = False

    def find_root(self, data: Path | None) -> Path | None:
        """Return the dataset's directory, or None for a procedural dataset."""
        if not self.is_procedural:
            return resolve_data_directory(self.name, data)
        if data is not None:
            raise UsageError(
                f"`dataset={self.name!r}` reads no `data`; name the dataset, "
                "such as `dataset='meshes'` for meshes or `dataset='folder'` for clouds"
            )
        return None

    def get_default_split(self, root: Path | None) -> str:
        return next(iter(self.splits))

    def list_split(self, root: Path | None, split: str, point_count: int | None = None) -> list[Item]:
        """Return the items of `split`. `point_count` selects among a dataset's resolutions."""
        if split not in self.splits:
            raise UsageError(f"`split={split!r}`: for {self.name}, choose from {', '.join(self.splits)}")
        return self._list_items(root, split, point_count)

    @abstractmethod
    def _list_items(self, root: Path | None, split: str, point_count: int | None) -> list[Item]: ...


@dataclass(frozen=True, kw_only=True)
class MeshDataset(Dataset[Shape]):
    """Meshes, from which the virtual scanner generates pairs."""

    def load_splits(self, root: Path | None) -> Splits:
        return load_shapes(root)

    def _list_items(self, root: Path | None, split: str, point_count: int | None) -> list[Shape]:
        shapes = self.load_splits(root)
        by_split = {"train": shapes.train, "val": shapes.held_out, "all": [*shapes.train, *shapes.held_out]}
        return list(by_split[split])


@dataclass(frozen=True, kw_only=True)
class PublishedDataset[Item: Categorised](Dataset[Item]):
    """A dataset that is downloaded as an archive with a fixed layout."""

    list_items: Callable[[Path, str, int], list[Item]]  # from root, split and point count
    points: tuple[int, ...]  # the point counts that it is scored at, the default first
    root_patterns: tuple[str, ...]  # a directory that matches any of these globs is the root
    layout: str
    download: str
    default_frame: str = "dataset"

    def find_root(self, data: Path | None) -> Path:
        """Return `data`, or the subdirectory up to two levels below it that has the layout."""
        try:
            directory = resolve_data_directory(self.name, data, search_parent=True)
        except (FileError, UsageError) as error:
            error.args = (f"{error}; {self._describe_layout()}",)
            raise
        with wrap_file_errors(directory):
            subdirectories = (sorted(directory.glob(pattern)) for pattern in ("[!._]*/", "[!._]*/*/"))
            for root in chain([directory], *subdirectories):
                if any(any(root.glob(pattern)) for pattern in self.root_patterns):
                    return root
            raise FileError(directory, f"found {describe_contents(directory)}; {self._describe_layout()}")

    def _list_items(self, root: Path | None, split: str, point_count: int | None) -> list[Item]:
        assert root is not None
        try:
            with wrap_file_errors(root):
                if items := self.list_items(root, split, point_count or self.points[0]):
                    return items
            raise LayoutError(f"no shapes for the {split} split")
        except LayoutError as error:
            cause = f"{error}; found {describe_contents(root)}; {self._describe_layout()}"
            raise FileError(root, cause) from error

    def _describe_layout(self) -> str:
        return f"expected {self.layout}; get {self.download}"


@dataclass(frozen=True, kw_only=True)
class Benchmark(PublishedDataset[Sample]):
    """A completion benchmark, with the rules by which the papers use it."""

    mirrored: bool = False  # whether training also uses mirror images
    scores_all_views: bool = False  # if False, only each shape's first view is scored
    frame_of: str | None = None  # the dataset whose frame it shares, if another's
    prediction_suffix: str = ".ply"
    # A factor by which other published code scales the clouds before it scores them.
    legacy_scale: float | None = None
    # For tracked objects without ground truth: each object's pairs of names in consecutive frames.
    read_tracks: Callable[[Path], list[list[tuple[str, str]]]] | None = None
