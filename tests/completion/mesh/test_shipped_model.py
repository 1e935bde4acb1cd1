"""Meshes from the shipped model, through the public API."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import cKDTree

import wfcli
from tests.completion.mesh.solids import check_solid, measure_retained_fraction, sample_sphere


def test_an_open_cylinder_in_an_stl_file(tmp_path):
    cylinder = trimesh.creation.cylinder(0.013, 0.05, sections=64)
    is_kept = cylinder.face_normals[:, 2] < 0.5
    trimesh.Trimesh(cylinder.vertices, cylinder.faces[is_kept]).export(tmp_path / "open.stl")
    mesh = wfcli.reconstruct(wfcli.read_mesh(tmp_path / "open.stl"), passes=1)
    assert check_solid(mesh).volume == pytest.approx(cylinder.volume, 1e-5)


def test_a_mug_keeps_its_cavity_and_its_handle_in_any_pose():
    profile = [[0, 0], [40, 0], [40, 90], [35, 90], [35, 5], [0, 5]]
    body = trimesh.creation.revolve(profile, sections=96)
    handle = trimesh.creation.torus(25, 5, 64, 32)
    handle.vertices = handle.vertices[:, [0, 2, 1]] + [40, 0, 45]
    points, faces = trimesh.sample.sample_surface(body + handle, 25_000, seed=0)
    x, y, z = points.T
    is_outside_body = np.hypot(x, y) > 40
    is_outside_handle = (np.hypot(np.hypot(x - 40, z - 45) - 25, y) > 5) | (np.hypot(x, y) < 39)
    is_visible = np.where(faces < len(body.faces), is_outside_handle, is_outside_body)
    is_visible &= np.linalg.norm(points - [-40, 0, 45], axis=1) > 10
    rotation = trimesh.transformations.euler_matrix(1, 2, 3)[:3, :3]
    mesh = wfcli.reconstruct(points[is_visible] @ rotation.T + 5e5, passes=1, scene=False)
    solid = check_solid(wfcli.Mesh(mesh.vertices - 5e5, mesh.faces), genus=None)
    assert solid.volume == pytest.approx(body.volume + abs(handle.volume) / 2, 0.02)
    assert (solid.body_count, solid.euler_number) == (1, 0)


def test_open3d_accepts_the_mesh():
    open3d = pytest.importorskip("open3d", exc_type=ImportError)
    points = sample_sphere(2000, radius=1)
    mesh = wfcli.reconstruct(points[points[:, 2] > -0.8], faces=4000, passes=1)
    vectors = (
        open3d.utility.Vector3dVector(mesh.vertices),
        open3d.utility.Vector3iVector(mesh.faces.astype("i4")),
    )
    solid = open3d.geometry.TriangleMesh(*vectors)
    assert solid.is_watertight()
    assert solid.get_volume() == pytest.approx(4 / 3 * np.pi, 0.03)


def test_the_mesh_of_a_depth_scan_follows_it(test_data):
    scan = wfcli.read(test_data / "redwood/partial/05117.ply")
    mesh = wfcli.reconstruct(scan, passes=1)
    check_solid(mesh, genus=None)
    distances = cKDTree(mesh.vertices).query(scan.points[::20])[0]
    assert np.median(distances) < 0.003 * np.linalg.norm(np.ptp(scan.points, axis=0))


@pytest.mark.parametrize("name", ["laurana.ply", "phone-chair.obj"])
def test_real_holes_are_closed_and_the_faces_are_kept(test_data, name):
    source = wfcli.read_mesh(test_data / "statues" / name)
    mesh = wfcli.reconstruct(source, passes=1)
    check_solid(mesh, genus=None)
    assert measure_retained_fraction(source, mesh) >= 0.98
