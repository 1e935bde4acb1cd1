"""Lists the input files of a batch, each with its relative path in the output tree."""

import codecs
import glob
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from wfcli import io
from wfcli.batch.provenance import SIDECAR_SUFFIX
from wfcli.errors import FileError, UsageError
from wfcli.io.directories import walk_files

INPUT_SUFFIXES = tuple(dict.fromkeys((*io.CLOUD_SUFFIXES, *io.READ_ONLY_SUFFIXES, *io.MESH_SUFFIXES)))


@dataclass
class Listing:
    files: dict[Path, Path] = field(default_factory=dict)  # input path -> relative path
    passed_over: dict[Path, str] = field(default_factory=dict)  # path -> reason
    errors: list[FileError] = field(default_factory=list)


def make_absolute(path: Path) -> Path:
    """Unlike `Path.resolve`, this keeps a symbolic link's own name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def get_file_id(path: Path) -> object | None:
    """Return a value that is equal for all names of one file, hard links included; None if it is missing."""
    with suppress(OSError):
        status = path.stat()
        # Some network and FUSE file systems report inode 0 for every file.
        return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
    return None


def expand_patterns(arguments: Iterable[str]) -> list[Path]:
    """Expand wildcards, as Windows shells do not. An existing path or a pattern with no match is kept."""
    paths: list[Path] = []
    for argument in arguments:
        matches = []
        if not os.path.lexists(argument) and {"*", "?"} & set(argument):
            # Brackets are common in directory names, and are no wildcard on Windows.
            matches = sorted(glob.glob(argument.replace("[", "[[]"), recursive=True))  # noqa: PTH207
        paths += map(Path, matches or [argument])
    return paths


def parse_file_list(content: bytes, list_name: str) -> list[Path]:
    """Return the paths in `content`: one on each line, or separated by NUL as `find -print0` does."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FileError(list_name, "is encoded as UTF-16; save the list as UTF-8")
    content = content.removeprefix(codecs.BOM_UTF8)
    names = content.split(b"\0") if b"\0" in content else content.splitlines()
    try:
        return [Path(os.fsdecode(name)) for name in names if name.strip()]
    except UnicodeDecodeError as error:  # On Windows, where file names are text.
        raise FileError(list_name, "is not UTF-8; save the list as UTF-8") from error


def list_inputs(
    inputs: Sequence[Path],
    suffixes: Collection[str],
    ignored_directories: Collection[Path] = (),
    input_root: Path | None = None,
    is_companion: Callable[[Path], bool] | None = None,
) -> Listing:
    """List each named file, and the files with one of `suffixes` below each named directory.

    A file for which `is_companion` is true, such as a mask, is listed only if it is named.
    """
    listing = Listing()
    named_paths = {make_absolute(path): path for path in inputs}
    if input_root:
        relative_paths = {key: _get_path_below(path, input_root) for key, path in named_paths.items()}
    else:
        relative_paths = find_unique_suffixes(list(named_paths))
    listed_paths = set()
    for absolute_path, relative_path in relative_paths.items():
        named_path = named_paths[absolute_path]
        files = {named_path: relative_path}
        if os.path.isdir(named_path):  # noqa: PTH112 - unlike Path's, it never raises
            if len(named_paths) == 1 and not input_root:
                relative_path = Path()
            files = {}
            for path in walk_files(named_path, listing.errors.append, ignored_directories):
                reason = "companion" if is_companion and is_companion(path) else None
                if (reason := reason or _get_exclusion_reason(path, suffixes)) is None:
                    files[path] = relative_path / path.relative_to(named_path)
                elif make_absolute(path) not in named_paths and not _is_provenance_sidecar(path):
                    listing.passed_over[path] = reason
        for path in files:
            if (key := make_absolute(path)) not in listed_paths:
                listed_paths.add(key)
                listing.files[path] = files[path]
    return listing


def _get_path_below(path: Path, input_root: Path) -> Path:
    """Return `path` relative to `input_root`. Either may be spelled through a symbolic link."""
    root = input_root.resolve()
    absolute_path = make_absolute(path)
    with suppress(ValueError):
        return absolute_path.relative_to(make_absolute(input_root))
    for ancestor in (absolute_path, *absolute_path.parents):
        if ancestor.resolve() == root:
            return absolute_path.relative_to(ancestor)
    raise UsageError(f"{path}: is not below `input_root` {input_root}")


def find_unique_suffixes(paths: list[Path]) -> dict[Path, Path]:
    """Map each absolute path to its shortest trailing part that no other path has, without its drive."""
    depths = dict.fromkeys(paths, 1)
    while True:
        suffixes = {path: Path(*path.parts[1:][-depth:]) for path, depth in depths.items()}
        counts = Counter(suffixes.values())
        # Paths that differ only in their drive stay equal here, and `plan_jobs` numbers their outputs.
        ambiguous = [path for path in paths if counts[suffixes[path]] > 1 and depths[path] < len(path.parts)]
        if not ambiguous:
            return suffixes
        for path in ambiguous:
            depths[path] += 1


def _is_provenance_sidecar(path: Path) -> bool:
    return path.name.startswith(".") and path.name.endswith(SIDECAR_SUFFIX)


def _get_exclusion_reason(path: Path, suffixes: Collection[str]) -> str | None:
    """Return why a file in an input directory is not an input, or None if it is one."""
    # Hidden files are the temporary files of a killed run, or macOS's AppleDouble files.
    if path.name.startswith("."):
        return "hidden"
    suffix = io.get_format_suffix(path)
    if suffix not in suffixes:
        return "extension"
    if suffix != ".txt":
        return None
    from wfcli.io.formats.text.recognition import is_cloud_text

    # A named pipe or an unreadable file stays an input, so that reading it fails with the cause.
    with suppress(OSError):
        if path.is_file() and not is_cloud_text(path):
            return "not a cloud"
    return None
