"""Lists the files of a directory tree, for batches and datasets."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from wfcli.errors import FileError


def walk_files(
    directory: Path, on_unreadable: Callable[[FileError], object], ignored: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield the files in name order. Follow links, and skip hidden and `ignored` directories."""

    def walk_directory(parent: Path, excluded: set[str]) -> Iterator[Path]:
        try:
            names = sorted(entry.name for entry in os.scandir(parent))
        except OSError as error:
            on_unreadable(FileError(parent, error.strerror or "cannot be listed"))
            return
        for name in names:
            path = parent / name
            if not os.path.isdir(path):  # noqa: PTH112 - unlike Path.is_dir, it never raises
                yield path
            elif not name.startswith(".") and (real_path := os.path.realpath(path)) not in excluded:
                # Excluding the ancestors prevents cycles through links.
                yield from walk_directory(path, excluded | {real_path})

    return walk_directory(directory, {os.path.realpath(path) for path in (directory, *ignored)})
