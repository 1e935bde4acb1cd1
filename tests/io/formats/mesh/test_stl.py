import numpy as np
import pytest
import trimesh

from wfcli import io
from wfcli.errors import FileError

BALL = trimesh.creation.icosphere(1)
BINARY = trimesh.exchange.stl.export_stl(BALL)
TEXT = trimesh.exchange.stl.export_stl_ascii(BALL).strip() + "\n"


def read_stl(tmp_path, data):
    (tmp_path / "a.stl").write_bytes(data)
    return io.read_mesh(tmp_path / "a.stl")


def replace_count(count):
    return BINARY[:80] + count.to_bytes(4, "little") + BINARY[84:]


@pytest.mark.parametrize(
    "data",
    [
        BINARY,
        b"solid" + BINARY[5:],
        BINARY + bytes(428),
        TEXT.encode(),
        TEXT.upper().encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", "\r\n").replace(" ", "\t").encode("utf-8-sig"),
        TEXT.replace("solid", "solid vertex 1 2 3 W\xfcrfel").encode("latin-1"),
    ],
    ids=["binary", "solid-header", "padded", "ascii", "upper-case", "cr", "crlf-tabs-bom", "name"],
)
def test_variants_give_the_same_triangles(tmp_path, data):
    mesh = read_stl(tmp_path, data)
    assert len(mesh.vertices) == len(BALL.vertices)
    np.testing.assert_allclose(mesh.vertices[mesh.faces], BALL.triangles, atol=1e-7)


@pytest.mark.parametrize("count", [0, 30])
def test_an_understated_count_loses_no_triangle(tmp_path, caplog, count):
    assert len(read_stl(tmp_path, replace_count(count)).faces) == 80
    assert f"declares {count} triangles, but the file holds 80" in caplog.text
    with pytest.raises(FileError, match=f"declares {count} triangles"):
        read_stl(tmp_path, replace_count(count)[:-7])


def test_all_solids_are_read(tmp_path):
    assert len(read_stl(tmp_path, 2 * TEXT.encode()).faces) == 160


@pytest.mark.parametrize("complete_solid_count", [0, 1])
def test_a_file_that_ends_inside_a_solid_raises(tmp_path, complete_solid_count):
    for length in (3, 20, len(TEXT) // 2, TEXT.rindex("endsolid")):
        with pytest.raises(FileError, match="truncated"):
            read_stl(tmp_path, (complete_solid_count * TEXT + TEXT[:length]).encode())


def test_a_facet_with_a_missing_vertex_raises(tmp_path):
    with pytest.raises(FileError, match="80 facets have 237 vertices"):
        read_stl(tmp_path, TEXT.replace("vertex", "", 3).encode())
