"""For any bytes, a reader returns a cloud or raises a one-line error that names the file."""

import os
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import trimesh

from wfcli import io
from wfcli.errors import FileError
from wfcli.io.formats import pcd
from wfcli.io.formats.text.recognition import is_cloud_text

pytestmark = pytest.mark.filterwarnings("error")

FILES_WITH_COUNTS = [
    "a.ply",
    "ascii.ply",
    "mesh.ply",
    "a.pcd",
    "ascii.pcd",
    "binary_compressed.pcd",
    "a.pts",
    "a.npy",
]
FILES_WITH_COUNTS += ["a.las", "a.laz", "a.h5", "a.e57", "mesh.off", "mesh.stl", "mesh.glb"]
ALL_FILES = [*FILES_WITH_COUNTS, "a.bin", "a.csv", "a.xyz", "mesh.obj"]


@pytest.fixture
def path(request, tmp_path, survey_cloud):
    """A valid file of 50 points."""
    path = tmp_path / request.param
    cloud = replace(survey_cloud, points=survey_cloud.points - survey_cloud.points.min(0).round())
    if path.stem == "mesh":
        io.write_mesh(io.Mesh(cloud.points, trimesh.creation.icosphere(1).faces), path)
        return path
    io.write(cloud, path)
    if path.stem != "a":
        cloud = io.read(path)
        layout = (
            pcd.Layout(path.stem) if path.suffix == ".pcd" else replace(cloud.source.layout, encoding="ascii")
        )
        io.write(replace(cloud, source=replace(cloud.source, layout=layout)), path)
    return path


@pytest.mark.parametrize("path", FILES_WITH_COUNTS, indirect=True)
def test_truncated_file_is_rejected(path):
    data = path.read_bytes()
    for length in np.linspace(0, len(data) - 16, 25).astype(int):
        path.write_bytes(data[:length])
        with pytest.raises(FileError, match=re.escape(path.name)):
            io.read(path)


@pytest.mark.parametrize(
    "path", [name for name in FILES_WITH_COUNTS if name[-3:] not in (".h5", "glb", "e57")], indirect=True
)
def test_huge_declared_count_is_rejected_without_allocation(path):
    io.read(path)  # Imports the format's library.
    data = bytearray(path.read_bytes())
    if offset := {".las": 247, ".laz": 247, ".stl": 80}.get(path.suffix):
        data[offset : offset + 4] = (2 * 10**9).to_bytes(4, "little")
    elif path.suffix == ".npy":
        data = data.replace(b"(50,), }        ", b"(2000000000,), }")
    else:
        data = re.sub(rb"(?m)^(element vertex |POINTS |)50\b", rb"\g<1>2000000000", data)
    path.write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(FileError):
            io.read(path)
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        offset = rng.integers(len(data) if rng.random() < 0.3 else min(len(data), 420))
        tokens = [
            b"",
            b"\n",
            b" ",
            b"-",
            b"0",
            b"99999999999999999999",
            b"\xff",
            b"nan",
            b",",
            b'"',
            b"1e999",
        ]
        if rng.random() < 0.5:
            data[offset] = rng.integers(256)
        else:
            data[offset : offset + rng.integers(3)] = tokens[rng.integers(len(tokens))]
    return data


@pytest.mark.parametrize(
    "path", [name for name in ALL_FILES if name[-3:] not in (".h5", "glb", "stl")], indirect=True
)
def test_mutated_files_round_trip_or_are_rejected(path):
    data = path.read_bytes()
    rng = np.random.default_rng(1)
    for _ in range(80):
        path.write_bytes(mutate_bytes(data, rng))
        try:
            cloud = io.read(path)
            assert np.isfinite(cloud.points).all()
            io.write(cloud, path.with_name("out" + (path.suffix if path.stem != "mesh" else ".ply")))
        except FileError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize("suffix", sorted({*io.CLOUD_SUFFIXES, *io.MESH_SUFFIXES, *io.READ_ONLY_SUFFIXES}))
def test_missing_empty_and_foreign_files_are_rejected(tmp_path, rng, suffix):
    path = tmp_path / f"a{suffix}"
    with pytest.raises(FileError, match="No such file"):
        io.read(path)
    for content in (b"", b"<html>Not found</html>\n" * 16, rng.bytes(1600)):
        path.write_bytes(content)
        with pytest.raises(FileError, match=re.escape(path.name)):
            io.read(path)


@pytest.mark.parametrize("declared_count", [0, 20, 49])
@pytest.mark.parametrize(
    "path",
    [name for name in FILES_WITH_COUNTS if not name.endswith((".h5", ".e57")) and "mesh" not in name],
    indirect=True,
)
def test_understated_count_is_rejected(path, declared_count):
    data = bytearray(path.read_bytes())
    if path.suffix in (".las", ".laz"):
        data[247:251] = declared_count.to_bytes(4, "little")
    elif path.suffix == ".npy":
        data = data.replace(b"(50,)", b"(%2d,)" % declared_count)
    else:
        data = re.sub(rb"(?m)^(element vertex |POINTS |WIDTH |)50$", rb"\g<1>%d" % declared_count, data)
    path.write_bytes(data)
    with pytest.raises(FileError, match=f"header declares {declared_count} |more rows than its header"):
        io.read(path)


@pytest.mark.parametrize("path", ["a.ply", "a.pcd", "binary_compressed.pcd", "a.las"], indirect=True)
def test_trailing_padding_is_accepted(path):
    path.write_bytes(path.read_bytes() + bytes(4000) + b"\n")
    assert len(io.read(path)) == 50


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_never_opened(tmp_path):
    os.mkfifo(tmp_path / "a.txt")
    assert not is_cloud_text(tmp_path / "a.txt")
    with pytest.raises(FileError, match="not a regular file"):
        io.read(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "x,y,z" + ",a" * 10_000 + "\n1.5,2,3" + ",1" * 10_000),
        ("a.pcd", "FIELDS x y z" + " a" * 10_000 + "\nPOINTS 0\nDATA ascii\n"),
        (
            "a.ply",
            "ply\nformat ascii 1.0\nelement vertex 0\n" + "property float a\n" * 10_003 + "end_header\n",
        ),
    ],
    ids=["csv", "pcd", "ply"],
)
def test_too_many_columns_are_rejected(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(FileError, match="10,003 columns, and the limit is 4,096"):
        io.read(tmp_path / name)


@pytest.mark.parametrize(
    ("index", "cause"), [(0, "line 2 is longer"), (4000, "point 4,001 has 100,000 char")]
)
def test_very_long_cell_is_rejected_in_little_memory(tmp_path, index, cause):
    rows = ["1.5,2.5,3.5,tree"] * 5000
    rows[index] = "1.5,2.5,3.5," + "a" * 100_000
    (tmp_path / "a.csv").write_text("\n".join(["x,y,z,note", *rows]))
    tracemalloc.start()
    try:
        with pytest.raises(FileError, match=cause):
            io.read(tmp_path / "a.csv")
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()
