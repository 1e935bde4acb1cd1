"""The samples of a point cloud dataset, whatever its layout. Listing samples parses no cloud."""

import logging
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from wfcli import io
from wfcli.errors import FileError, UsageError, WfError
from wfcli.geometry.mesh_sampling import sample_surface
from wfcli.io.atomic_write import TEXT_SUFFIXES
from wfcli.io.directories import walk_files
from wfcli.io.formats.text.recognition import is_cloud_text
from wfcli.ops.checks import MAX_POINTS

log = logging.getLogger(__name__)

type Points = NDArray[np.float64]

READABLE_SUFFIXES = frozenset((*io.CLOUD_SUFFIXES, *io.READ_ONLY_SUFFIXES, *io.MESH_SUFFIXES))
MESH_POINT_COUNT = 16384
CATEGORY_ALIASES = {"plane": "airplane", "couch": "sofa", "vessel": "watercraft"}
MAX_DESCRIBED_ENTRIES = 8


class LayoutError(Exception):
    """A directory does not have the dataset's layout."""


def uses_columns(path: Path, columns: int | str | None) -> bool:
    """Whether `columns` applies to `path`. It never reorders a format that names its own fields."""
    return io.get_format_suffix(path) in (".bin", *TEXT_SUFFIXES) and io.accepts_columns(path, columns)


@dataclass(frozen=True)
class Source:
    """The location of one cloud."""

    path: Path
    columns: int | str | None = field(default=None, kw_only=True)  # see `uses_columns`

    def read(self) -> Points:
        """Return the cloud's points, or points on the surface if the file is a coarse mesh."""
        if self.path.suffix.lower() in set(io.MESH_SUFFIXES).difference(io.CLOUD_SUFFIXES):
            return sample_surface(io.read_mesh(self.path), MESH_POINT_COUNT, 0).points
        columns = self.columns if uses_columns(self.path, self.columns) else None
        cloud = io.read(self.path, columns, max_points=MAX_POINTS)
        if not len(cloud):
            raise FileError(self.path, "contains no points")
        if len(cloud) < MESH_POINT_COUNT and "faces" in cloud.source.format_specific_content:
            mesh = io.read_mesh(self.path)
            # A file with unreferenced vertices is a cloud that has some faces.
            if len(np.unique(mesh.faces)) == len(mesh.vertices):
                return sample_surface(mesh, MESH_POINT_COUNT, 0).points
        try:
            return cloud.get_isotropic_points()
        except WfError as error:
            raise FileError(self.path, str(error)) from error

    def to_dataset_frame(self, points: Points) -> Points:
        """Transform `points` from the file's coordinates to those that `read` returns."""
        return points

    def to_file_frame(self, points: Points) -> Points:
        """Invert `to_dataset_frame`."""
        return points


@dataclass(frozen=True)
class Sample:
    """One object. If `partials` is empty, partial clouds are generated from `complete`."""

    name: str
    category: str
    partials: tuple[Source, ...]
    complete: Source | None


def list_relative_files(directory: Path, suffixes: Collection[str] = READABLE_SUFFIXES) -> list[Path]:
    """Return sorted paths relative to `directory`, without hidden files and `__MACOSX`."""
    if not os.path.isdir(directory):  # noqa: PTH112 - Path.is_dir can raise
        return []
    paths = walk_files(directory, lambda error: log.warning("%s; its files are skipped", error))
    visible_paths = (path for path in paths if not path.name.startswith("."))
    matches = (path for path in visible_paths if io.get_format_suffix(path) in suffixes)
    relative_paths = (path.relative_to(directory) for path in matches)
    return sorted((path for path in relative_paths if "__MACOSX" not in path.parts), key=str)


def list_clouds_by_name(directory: Path) -> dict[str, Path]:
    """Map each cloud's relative path without extension to its path. Skip `.txt` files of prose."""
    paths: dict[str, Path] = {}
    for path in list_relative_files(directory):
        suffix = io.get_format_suffix(path)
        if suffix == ".txt" and not is_cloud_text(directory / path):
            continue
        uncompressed_path = path if path.suffix.lower() == suffix else path.with_suffix("")
        name = uncompressed_path.with_suffix("").as_posix()
        if name in paths:
            raise FileError(directory / path, f"has the same name as {paths[name].name}; keep one of them")
        paths[name] = directory / path
    return paths


def pair_clouds(
    partial_directory: Path,
    complete_directory: Path,
    get_category: Callable[[str], str],
    skip_unscanned: bool = False,
) -> list[Sample]:
    """Pair `complete/NAME` with its views: `partial/NAME`, `partial/NAME/*` or `partial/NAME_*`."""
    complete_paths = list_clouds_by_name(complete_directory)
    views = defaultdict(list)
    for name, path in list_clouds_by_name(partial_directory).items():
        candidates = (name, name.rpartition("/")[0], name.rpartition("_")[0])
        sample_name = next((candidate for candidate in candidates if candidate in complete_paths), None)
        if sample_name is None:
            raise FileError(path, f"has no complete cloud of the same name in {complete_directory}")
        views[sample_name].append(Source(path))
    unpaired = [path for name, path in complete_paths.items() if name not in views]
    if unpaired and not skip_unscanned:
        raise FileError(unpaired[0], f"has no partial cloud of the same name in {partial_directory}")
    return [
        Sample(name, get_category(name), tuple(views[name]), Source(path))
        for name, path in complete_paths.items()
        if name in views
    ]


class Categorised(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def category(self) -> str: ...


def select_hash_split[Item: Categorised](items: Sequence[Item], split: str, ratio: int) -> list[Item]:
    """Return the `train` or `val` items. `val` is one in `ratio` of each category, by the name's hash."""
    names_by_category = defaultdict(list)
    for item in sorted(items, key=lambda item: zlib.crc32(os.fsencode(item.name))):
        names_by_category[item.category].append(item.name)
    groups = [names for names in names_by_category.values() if len(names) > 1]
    if not groups and len(items) > 1:
        groups = [list(chain(*names_by_category.values()))]
    held_out = {name for names in groups for name in names[: max(1, len(names) // ratio)]}
    return [item for item in items if (item.name in held_out) == (split == "val")]


def resolve_categories(categories: Iterable[str], items: Iterable[Categorised]) -> set[str]:
    """Return `categories` as `items` spell them, resolving case and aliases."""
    valid_names = {item.category for item in items}
    resolved = {
        name if name in valid_names else CATEGORY_ALIASES.get(name.lower(), name.lower())
        for name in categories
    }
    if unknown := sorted(resolved - valid_names):
        raise UsageError(f"`categories={unknown[0]!r}`: choose from {', '.join(sorted(valid_names))}")
    return resolved


def filter_by_category[Item: Categorised](items: Iterable[Item], categories: Collection[str]) -> list[Item]:
    """Return the items in `categories`, or all items if `categories` is empty."""
    return [item for item in items if not categories or item.category in categories]


def filter_splits[Item: Categorised](
    categories: Sequence[str], train: Sequence[Item], held_out: Sequence[Item]
) -> tuple[list[Item], list[Item]]:
    """Restrict both splits to `categories`."""
    resolved = resolve_categories(categories, train)
    if categories and not filter_by_category(held_out, resolved):
        raise UsageError(
            f"`categories={categories[0]!r}`: no such shape is held out for validation; add another category"
        )
    return filter_by_category(train, resolved), filter_by_category(held_out, resolved)


def resolve_data_directory(dataset_name: str, data: Path | None, search_parent: bool = False) -> Path:
    """Return `data`, or else `$WF_DATA/NAME`. With `search_parent`, `$WF_DATA` is the last resort."""
    if data is None:
        if not (parent := os.environ.get("WF_DATA")):
            raise UsageError(f"`dataset={dataset_name!r}` needs `data`, or $WF_DATA with the dataset inside")
        data = Path(parent, dataset_name)
        if search_parent and not os.path.isdir(data):  # noqa: PTH112
            data = Path(parent)
    if not os.path.isdir(data):  # noqa: PTH112
        cause = "is not a directory; unpack it" if os.path.lexists(data) else "no such directory"
        raise FileError(data, cause)
    return data


def describe_contents(directory: Path) -> str:
    """Return the first entries of `directory`, for an error message."""
    names = sorted(f"{path.name}/" if path.is_dir() else path.name for path in directory.glob("[!.]*"))
    description = ", ".join(names[:MAX_DESCRIBED_ENTRIES]) or "nothing"
    if len(names) > MAX_DESCRIBED_ENTRIES:
        description += f" and {len(names) - MAX_DESCRIBED_ENTRIES:,} more"
    return description
