import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from wfcli import io
from wfcli.errors import FileError
from wfcli.io import Cloud

ENCODINGS = [{"text": True}, {"byte_order": "<"}, {"byte_order": ">"}]
XYZ = "property float x\nproperty float y\nproperty float z\n"


def write_ply(path, points, kind="f4", polygons=(), **encoding):
    vertices = np.zeros(len(points), [("quality", "i2"), ("x", kind), ("y", kind), ("z", kind)])
    vertices["x"], vertices["y"], vertices["z"], vertices["quality"] = (
        *np.transpose(points),
        range(len(points)),
    )
    faces = np.empty(len(polygons), [("vertex_indices", "O")])
    for row, polygon in enumerate(polygons):
        faces[row] = (np.array(polygon, "i4"),)
    elements = [PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")]
    PlyData(elements, comments=["made by a test"], **encoding).write(path)
    return vertices


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("polygons", [[[0, 1, 2], [1, 2, 3]], [[0, 1, 2], [0, 1, 3, 4]]])
def test_encoding_types_comments_and_faces_are_kept(tmp_path, rng, encoding, polygons):
    path = tmp_path / "a.ply"
    vertices = write_ply(
        path,
        rng.normal(size=(200, 3)),
        "f4",
        polygons,
        **encoding,
    )
    assert len(io.read_mesh(path).faces) == sum(len(polygon) - 2 for polygon in polygons)
    io.write(io.read(path).with_new_points([[0.1, 0.2, 0.3]], [0], confidence=[0.5]), path)
    actual = PlyData.read(path)
    assert {key: getattr(actual, key) for key in encoding} == encoding
    assert actual.comments == ["made by a test"]
    assert actual["vertex"].data.dtype.names == (
        *vertices.dtype.names,
        "scalar_synthetic",
        "scalar_confidence",
    )
    assert actual["vertex"]["x"].dtype.itemsize == 4
    assert all(np.array_equal(actual["vertex"][name][:-1], vertices[name]) for name in vertices.dtype.names)
    assert [list(face) for face in actual["face"]["vertex_indices"]] == polygons


def test_ascii_floats_are_short_and_exact(tmp_path, rng):
    write_ply(tmp_path / "a.ply", np.full((3000, 3), 0.1), text=True)
    cloud = io.read(tmp_path / "a.ply")
    any_floats = rng.integers(0, 0x7F80_0000, 3000, np.uint32).view(np.float32)
    cloud.attributes["quality"] = any_floats
    io.write(cloud, tmp_path / "b.ply")
    assert np.array_equal(PlyData.read(tmp_path / "b.ply")["vertex"]["quality"], any_floats)
    assert (tmp_path / "b.ply").read_text().endswith(" 0.1 0.1 0.1\n")


def test_faces_are_dropped_when_vertices_are_reordered(tmp_path, get_log_text):
    write_ply(tmp_path / "a.ply", np.eye(3), polygons=[[0, 1, 2]])
    io.write(io.read(tmp_path / "a.ply").take([2, 1, 0]), tmp_path / "b.ply")
    assert "face" not in PlyData.read(tmp_path / "b.ply")
    assert "faces" in get_log_text()


@pytest.mark.parametrize(
    ("kind", "offset", "size"), [("f4", 0, 4), ("f8", 0, 8), ("i2", 0, 4), ("f4", 5e6, 8)]
)
def test_coordinate_type_is_kept_unless_new_points_need_more(tmp_path, kind, offset, size):
    write_ply(tmp_path / "a.ply", np.eye(3) * 4 + offset, kind)
    cloud = io.read(tmp_path / "a.ply").with_new_points([np.add([0.1, 0.2, 0.3], offset)], [0])
    io.write(cloud, tmp_path / "b.ply")
    assert PlyData.read(tmp_path / "b.ply")["vertex"]["x"].dtype == f"f{size}"
    np.testing.assert_allclose(io.read(tmp_path / "b.ply").points, cloud.points, 0, 1e-7)


@pytest.mark.parametrize(("x", "size"), [("0.123", 4), ("0.123456789012", 8), ("512345.123", 8)])
def test_conversion_uses_double_only_if_float32_loses_digits(tmp_path, get_log_text, x, size):
    (tmp_path / "a.xyz").write_text(f"{x} 0.5 0.25\n{x} 1.5 0.75\n")
    io.write(io.read(tmp_path / "a.xyz"), tmp_path / "a.ply")
    assert PlyData.read(tmp_path / "a.ply")["vertex"]["x"].dtype.itemsize == size
    assert ("double" in get_log_text()) == (size == 8)


def test_attributes_are_converted_to_valid_properties(tmp_path, get_log_text):
    attributes = {
        "id": np.arange(3),
        "time": np.full(3, 2**60 + 1),
        "pair": np.ones((3, 2)),
        "a b\nc": np.ones(3),
    }
    io.write(Cloud(np.eye(3), attributes | {"note": np.array(list("abc"))}), tmp_path / "a.ply")
    dtype = PlyData.read(tmp_path / "a.ply")["vertex"].data.dtype
    assert dtype.names[3:] == ("id", "time", "pair_0", "pair_1", "a_b_c")
    assert dtype["id"] == "i4"
    assert "note (CSV, .h5 or .npy keeps text), the last digits of time" in get_log_text()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_non_conforming_headers_are_read(tmp_path, newline, encoding):
    header = (
        f"ply \nformat {encoding} 1.0\nCreated by a café\n\nelement vertex 1\nproperty float32 X\n"
        "property  float y\nproperty float z\nproperty uint8 scalar_Scalar field\nend_header \n"
    )
    # The first byte of the binary body is a line feed.
    x = np.frombuffer(b"\n\0\x80\x3f", "<f4")[0]
    body = (
        f"\n{x:.9g} 2 3 7.0".encode() if encoding == "ascii" else np.array([x, 2, 3], "<f4").tobytes() + b"\7"
    )
    (tmp_path / "a.ply").write_bytes(header.replace("\n", newline).encode() + body)
    cloud = io.read(tmp_path / "a.ply")
    assert cloud.points.tolist() == [[x, 2, 3]]
    assert cloud.attributes["scalar_Scalar_field"].tolist() == [7]


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("end_header\n1 2 3\n4 5 6\n", "more rows"),
        ("property uchar red\nend_header\n1 2 3 300\n", "red has values"),
        ("element face 1\nproperty list uchar int vertex_indices\nend_header\n1 2 3\n3 0 0", "damaged"),
        ("property complex w\nend_header\n", "property complex w"),
    ],
)
def test_invalid_files_are_rejected(tmp_path, rest, cause):
    (tmp_path / "a.ply").write_text(f"ply\nformat ascii 1.0\nelement vertex 1\n{XYZ}{rest}")
    with pytest.raises(FileError, match=cause):
        io.read(tmp_path / "a.ply")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_camera_and_grid_size_are_updated(tmp_path, rng, encoding):
    vertices = rng.normal(size=(6, 3)).astype("f4").view([(axis, "f4") for axis in "xyz"])[:, 0]
    camera_type = [(f"view_p{axis}", "f4") for axis in "xyz"] + [("viewportx", "i4"), ("viewporty", "i4")]
    elements = [
        PlyElement.describe(vertices, "vertex"),
        PlyElement.describe(np.array([(1, 2, 3, 3, 2)], camera_type), "camera"),
    ]
    PlyData(elements, obj_info=["num_cols 3", "num_rows 2", "kept"], **encoding).write(tmp_path / "a.ply")
    cloud = io.read(tmp_path / "a.ply")
    assert (cloud.grid.height, cloud.grid.width, cloud.viewpoints.tolist()) == (2, 3, [1, 2, 3])
    io.write(cloud.with_new_points([[1, 1, 1]], [0]), tmp_path / "b.ply")
    actual = PlyData.read(tmp_path / "b.ply")
    assert actual["camera"].data.tolist() == [(1, 2, 3, 7, 1)]
    assert actual.obj_info == ["kept"]


@pytest.mark.parametrize(
    ("rows", "size"),
    [
        ("412003.18 5310001.35 240.2\n412000.08 5310004.07 244.56", 8),
        ("8.5000012 47.3000034 400.1\n8.5000123 47.3000345 400.4", 8),
        ("0.1 0.25 240.2\n0.3 0.123456789 244.56", 4),
        ("412003.188 5310001.5 240.199997\n412000.094 5310004 244.559998", 4),
    ],
)
def test_ascii_digits_are_kept_where_float32_would_lose_them(tmp_path, rows, size):
    (tmp_path / "a.ply").write_text(f"ply\nformat ascii 1.0\nelement vertex 2\n{XYZ}end_header\n{rows}\n")
    expected = np.array(rows.split(), f"f{size}").reshape(2, 3)
    io.write(io.read(tmp_path / "a.ply"), tmp_path / "b.ply")
    assert np.array_equal(io.read(tmp_path / "b.ply").points, expected)
    assert PlyData.read(tmp_path / "b.ply")["vertex"]["x"].dtype.itemsize == size


def test_undeclared_padding_is_rejected(tmp_path, rng):
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex 9\n{XYZ}end_header\n"
    (tmp_path / "a.ply").write_bytes(header.encode() + rng.normal(size=(9, 4)).astype("<f4").tobytes())
    with pytest.raises(FileError, match="36 bytes more"):
        io.read(tmp_path / "a.ply")


@pytest.mark.parametrize(("code", "byte_order"), [("f4", "<"), ("f4", ">"), ("f8", ">")])
def test_coordinates_alone_keep_their_type_across_blocks(tmp_path, code, byte_order):
    points = np.random.default_rng(0).random((70_000, 3)).astype(code)
    vertices = points.view([(axis, code) for axis in "xyz"])[:, 0]
    PlyData([PlyElement.describe(vertices, "vertex")], byte_order=byte_order).write(tmp_path / "a.ply")
    cloud = io.read(tmp_path / "a.ply")
    assert np.array_equal(cloud.points, points)
    io.write(cloud, tmp_path / "b.ply")
    expected_body = (tmp_path / "a.ply").read_bytes().partition(b"end_header")[2]
    assert (tmp_path / "b.ply").read_bytes().partition(b"end_header")[2] == expected_body
