"""OBJ, OFF and PLY: polygons, colours and textures."""

import numpy as np
import pytest
from PIL import Image

from wfcli import io
from wfcli.errors import FileError
from wfcli.geometry.mesh_sampling import compute_area_vectors, sample_surface

U_OUTLINE = [(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)]
SQUARE = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
OBJ_SQUARE = "".join(f"v {line}\n" for line in SQUARE.splitlines())
PLY_HEADER = (
    "ply\nformat ascii 1.0\n{}element vertex {}\nproperty float x\nproperty float y\nproperty float z\n"
)
PLY_FACE_HEADER = "element face {}\nproperty list uchar int vertex_indices\n{}end_header\n"
# Top left, top right, bottom left, bottom right.
QUADRANT_COLORS = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [9, 9, 9]]], np.uint8)


def read_text_mesh(path, text):
    path.write_bytes(text.encode())
    return io.read_mesh(path)


def assert_quadrant_colors(mesh):
    samples = sample_surface(mesh, 200)
    x, y, _ = samples.points.T
    assert np.array_equal(samples.colors, QUADRANT_COLORS[(y < 0.5).astype(int), (x > 0.5).astype(int)])
    assert np.array_equal(mesh.colors, QUADRANT_COLORS[[1, 1, 0, 0], [0, 1, 1, 0]])


@pytest.mark.parametrize("suffix", [".obj", ".off", ".ply"])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_concave_polygon_keeps_its_area_and_winding(tmp_path, suffix, direction):
    rows = [f"{x} {y} 0\n" for x, y in U_OUTLINE[::direction]]
    face = "8 0 1 2 3 4 5 6 7\n"
    text = {
        ".obj": "".join(f"v {row}" for row in rows) + "f 1 2 3 4 5 6 7 8\n",
        ".off": "OFF\n8 1 0\n" + "".join(rows) + face,
        ".ply": PLY_HEADER.format("", 8) + PLY_FACE_HEADER.format(1, "") + "".join(rows) + face,
    }
    mesh = read_text_mesh(tmp_path / f"a{suffix}", text[suffix])
    signed_areas = direction * compute_area_vectors(mesh.vertices, mesh.faces)[:, 2]
    assert signed_areas.min() > 0
    assert signed_areas.sum() == pytest.approx(7)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_obj_with_relative_indices_and_continued_lines(tmp_path, line_end):
    part = "usemtl m{0}\nv 0 0 {0}\nv\t1 0 {0} 1.0\nv 0 1 {0} # corner\nl 1 2\nf -3/1 -2//1 \\\n -1/1/1\n"
    mesh = read_text_mesh(tmp_path / "a.obj", (part.format(0) + part.format(1)).replace("\n", line_end))
    assert mesh.faces.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert mesh.colors is None


@pytest.mark.parametrize("color", ["0.231373 0.941176 0.827451", "59 240 211"])
def test_obj_without_faces_is_a_coloured_cloud(tmp_path, color):
    (tmp_path / "a.obj").write_text(f"v 1 2 3 {color}\nv 4 5 6 0 0 0\n")
    cloud = io.read(tmp_path / "a.obj")
    assert cloud.points.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert [cloud.attributes[name][0] for name in ("red", "green", "blue")] == [59, 240, 211]


@pytest.mark.parametrize("reference", ["my map.png", "-bm 1 -s 1 1 1 my map.png", "C:\\maps\\my map.png"])
def test_obj_texture(tmp_path, reference):
    Image.fromarray(QUADRANT_COLORS).save(tmp_path / "my map.png")
    (tmp_path / "my scan.mtl").write_text(f"newmtl skin\nKd 0.4 0.4 0.4\nmap_Kd {reference}\n")
    text = (
        f"mtllib my scan.mtl\n{OBJ_SQUARE}vt 1 1\nvt 0 1\nvt 0 0\nvt 1 0\nusemtl skin\nf 1/3 2/-1 3/1 4/2\n"
    )
    assert_quadrant_colors(read_text_mesh(tmp_path / "a.obj", text))


def test_ply_texture(tmp_path):
    Image.fromarray(QUADRANT_COLORS).save(tmp_path / "map.png")
    header = PLY_HEADER.format("comment TextureFile map.png\n", 4)
    header += PLY_FACE_HEADER.format(1, "property list uchar float texcoord\n")
    assert_quadrant_colors(
        read_text_mesh(tmp_path / "a.ply", f"{header}{SQUARE}4 0 1 2 3 8 0 0 1 0 1 1 0 1\n")
    )


@pytest.mark.parametrize("suffix", [".obj", ".off", ".ply"])
def test_face_colours_are_sampled_without_blending(tmp_path, suffix):
    (tmp_path / "a.mtl").write_text("newmtl r\nKd 1 0 0\nnewmtl b\nKd 0 0 1\n")
    faces = "3 0 1 2 255 0 0\n3 0 2 3 0 0 255\n"
    properties = "".join(f"property uchar {name}\n" for name in ("red", "green", "blue"))
    text = {
        ".obj": f"mtllib a.mtl\n{OBJ_SQUARE}usemtl r\nf 1 2 3\nusemtl b\nf 1 3 4\n",
        ".off": f"OFF 4 2 0\n{SQUARE}{faces}",
        ".ply": PLY_HEADER.format("", 4) + PLY_FACE_HEADER.format(2, properties) + SQUARE + faces,
    }
    samples = sample_surface(read_text_mesh(tmp_path / f"a{suffix}", text[suffix]), 100)
    is_red = samples.points[:, :1] > samples.points[:, 1:2]
    assert np.array_equal(samples.colors, np.where(is_red, [255, 0, 0], [0, 0, 255]))


def test_a_missing_material_library_is_logged(tmp_path, caplog):
    mesh = read_text_mesh(tmp_path / "a.obj", f"mtllib absent.mtl\n{OBJ_SQUARE}usemtl r\nf 1 2 3\n")
    assert mesh.colors is None
    assert "absent.mtl was not found" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.obj", f"{OBJ_SQUARE}f 0 1 2\n", "beyond the 4"),
        ("a.obj", f"{OBJ_SQUARE}cstype bezier\nsurf 0 1 0 1 1 2 3 4\n", "free-form"),
        ("a.off", f"OFF\n4 1 0\n{SQUARE}3 0 1 2\n3 0 2 3\n", "header declares 5 .* holds 6"),
    ],
)
def test_invalid_files_raise_with_the_cause(tmp_path, name, text, cause):
    with pytest.raises(FileError, match=cause):
        read_text_mesh(tmp_path / name, text)
