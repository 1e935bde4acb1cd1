from dataclasses import replace

import numpy as np
import pytest
import trimesh

from wfcli import io
from wfcli.errors import FileError, UsageError
from wfcli.io.mesh import join_meshes, read_surface

BALL = trimesh.creation.icosphere(1)
MAP_VERTICES = BALL.vertices + np.array([512_345.678, 5_412_345.678, 230.0])
COLORS = np.rint(127 * BALL.vertices + 128).astype(np.uint8)


@pytest.mark.parametrize("suffix", io.MESH_SUFFIXES)
def test_a_closed_mesh_reloads_closed(tmp_path, suffix):
    path = tmp_path / f"a{suffix.upper()}"
    io.write_mesh(io.Mesh(BALL.vertices, BALL.faces), path)
    actual = io.read_mesh(path)
    for reloaded in (trimesh.load_mesh(path), trimesh.Trimesh(actual.vertices, actual.faces, process=False)):
        assert reloaded.is_watertight
        assert reloaded.volume == pytest.approx(BALL.volume, 1e-6)


@pytest.mark.parametrize(("suffix", "error"), [(".ply", 0), (".obj", 0), (".off", 0), (".glb", 1e-6)])
def test_map_coordinates(tmp_path, suffix, error):
    io.write_mesh(io.Mesh(MAP_VERTICES, BALL.faces), tmp_path / f"a{suffix}")
    np.testing.assert_allclose(
        trimesh.load_mesh(tmp_path / f"a{suffix}", process=False).vertices, MAP_VERTICES, 0, error
    )
    np.testing.assert_allclose(io.read_mesh(tmp_path / f"a{suffix}").vertices, MAP_VERTICES, 0, error)


def test_stl_refuses_map_coordinates_and_names_other_formats(tmp_path):
    with pytest.raises(FileError, match=r"float32.*use \.ply"):
        io.write_mesh(io.Mesh(MAP_VERTICES, BALL.faces), tmp_path / "a.stl")
    assert not list(tmp_path.iterdir())


def test_invalid_meshes_raise(tmp_path):
    io.write(np.eye(3), tmp_path / "a.ply")
    with pytest.raises(FileError, match="no faces"):
        io.read_mesh(tmp_path / "a.ply")
    (tmp_path / "a.obj").write_text("v 0 0 0\nf 1 2 3\n")
    with pytest.raises(FileError, match="beyond the 1"):
        io.read_mesh(tmp_path / "a.obj")
    with pytest.raises(UsageError, match=r"\(1, 4\)"):
        io.Mesh(np.eye(3), [[0, 1, 2, 0]])
    with pytest.raises(UsageError, match="integers from 0 to 255"):
        io.Mesh(np.eye(3), [[0, 1, 2]], np.eye(3))
    with pytest.raises(UsageError, match=r"synthetic has shape \(2,\)"):
        io.Mesh(np.eye(3), [[0, 1, 2]], synthetic=[0, 1])


def test_stl_refuses_an_offset_at_which_vertices_would_merge(tmp_path):
    vertices = BALL.vertices + 500
    vertices[1] = vertices[0] + 1e-7
    with pytest.raises(FileError, match="float32"):
        io.write_mesh(io.Mesh(vertices, BALL.faces), tmp_path / "a.stl")


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".off", ".glb"])
def test_vertex_colours_round_trip(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    io.write_mesh(io.Mesh(BALL.vertices, BALL.faces, COLORS), path)
    assert np.array_equal(io.read_mesh(path).colors, COLORS)
    assert np.array_equal(io.read(path).attributes["green"], COLORS[:, 1])
    if suffix not in (".off", ".glb"):  # trimesh neither reads COFF's colours nor converts GLB's to sRGB.
        assert np.array_equal(trimesh.load_mesh(path, process=False).visual.vertex_colors[:, :3], COLORS)


@pytest.mark.parametrize("suffix", [".ply", ".glb"])
def test_synthetic_flags_and_confidence_round_trip(tmp_path, suffix):
    synthetic = BALL.vertices[:, 0] > 0
    confidence = np.where(synthetic, 0.25, 1)
    io.write_mesh(io.Mesh(BALL.vertices, BALL.faces, None, synthetic, confidence), tmp_path / f"a{suffix}")
    actual = io.read_mesh(tmp_path / f"a{suffix}")
    assert np.array_equal(actual.synthetic, synthetic)
    assert np.array_equal(actual.confidence, confidence)


def test_stl_logs_what_it_cannot_hold(tmp_path, caplog):
    io.write_mesh(io.Mesh(BALL.vertices, BALL.faces, COLORS, BALL.vertices[:, 0] > 0), tmp_path / "a.stl")
    assert "the synthetic flags (PLY or GLB keeps them)" in caplog.text


@pytest.mark.parametrize("suffix", [".obj", ".glb"])
def test_parts_are_named_nodes(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    parts = {"car-1": io.Mesh(BALL.vertices, BALL.faces), "car-2": io.Mesh(BALL.vertices + 3, BALL.faces)}
    io.write_mesh(join_meshes(parts), path)
    scene = trimesh.load_scene(path, split_objects=True, group_material=False)
    assert sorted(scene.graph.nodes_geometry) == list(parts)
    for name, part in io.read_mesh(path).split_parts():
        np.testing.assert_allclose(part.vertices[part.faces], parts[name].vertices[BALL.faces], atol=1e-6)


def test_a_part_name_cannot_add_obj_statements(tmp_path):
    io.write_mesh(join_meshes({"a\nv 9 9 9 \\": io.Mesh(BALL.vertices, BALL.faces)}), tmp_path / "a.obj")
    assert np.array_equal(io.read_mesh(tmp_path / "a.obj").vertices, BALL.vertices)


@pytest.mark.parametrize("up", [(0, 0, 1), (0, -1, 0), (0, 1, 0), (0.6, 0, -0.8)])
def test_glb_is_upright_in_metres_for_other_readers_and_unchanged_for_ours(tmp_path, up):
    mesh = replace(io.Mesh(1000 * BALL.vertices + 50, BALL.faces), up=np.array(up), metres_per_unit=0.001)
    io.write_mesh(mesh, tmp_path / "a.glb")
    displayed = trimesh.load_mesh(tmp_path / "a.glb", process=False)
    np.testing.assert_allclose(displayed.vertices[:, 1], mesh.vertices @ up / 1000, atol=1e-6)
    assert displayed.volume == pytest.approx(BALL.volume)
    actual = io.read_mesh(tmp_path / "a.glb")
    np.testing.assert_allclose(actual.vertices, mesh.vertices, atol=1e-4)
    assert (actual.up.tolist(), actual.metres_per_unit) == (list(up), 0.001)


def test_read_surface_distinguishes_meshes_from_clouds(tmp_path):
    io.write(BALL.vertices, tmp_path / "cloud.ply")
    io.write_mesh(io.Mesh(BALL.vertices, BALL.faces[:2]), tmp_path / "few_faces.ply")
    io.write_mesh(io.Mesh(BALL.vertices, BALL.faces), tmp_path / "mesh.stl")
    for path in tmp_path.iterdir():
        cloud = io.read(path)
        surface = read_surface(path, cloud)
        assert (surface is not None) == (path.stem == "mesh")
        assert surface is None or np.array_equal(surface.vertices, cloud.points)
