"""Helpers that create and list files for the command-line tests."""

import zlib
from pathlib import Path

import numpy as np

import wfcli


def write_clouds(*names, point_count=60):
    """Write a different random cloud to each path."""
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        points = np.random.default_rng(zlib.crc32(name.encode())).random((point_count, 3), np.float32)
        wfcli.write(points, name)


def list_files(directory):
    """Return the relative paths of the files below `directory`, without provenance sidecars."""
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    return sorted(path.relative_to(directory).as_posix() for path in paths if not path.match(".*.wf.json"))


def read_tree(directory="."):
    """Return the content of every file below `directory`, hidden ones included."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}
