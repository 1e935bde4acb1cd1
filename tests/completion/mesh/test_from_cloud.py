from dataclasses import replace

import numpy as np
import pytest
import trimesh

from tests.completion.mesh import solids
from tests.completion.mesh.solids import (
    RADIUS,
    check_solid,
    create_prediction,
    measure_sphere_distance,
    mesh_cloud,
    sample_sphere,
)
from wfcli.completion.mesh.api import build_mesh, measure_mesh
from wfcli.errors import WfError
from wfcli.geometry.evidence import Evidence


def sample_open_sphere(count):
    """The cap below z = -RADIUS / 2, a quarter of the area, is missing."""
    points = sample_sphere(count)
    return points[points[:, 2] > -RADIUS / 2]


@pytest.mark.parametrize("error", [-0.015, 0.015])
def test_the_mesh_follows_the_scan_and_blends_into_a_wrong_prediction(error):
    mesh = mesh_cloud(measure_sphere_distance, sample_open_sphere(8000), error)
    solid = check_solid(mesh)
    heights = measure_sphere_distance(mesh.vertices)
    z = mesh.vertices[:, 2]
    assert np.abs(heights[z > -0.4 * RADIUS]).mean() < 1e-4
    assert 0.3 < heights[z < -0.9 * RADIUS].mean() / error < 1
    normals = trimesh.geometry.mean_vertex_normals(
        len(z), solid.faces, solid.triangles_cross / solid.area_faces.mean()
    )
    cosines = np.vecdot(normals, solid.vertices) / np.linalg.norm(solid.vertices, axis=1)
    assert np.degrees(np.arccos(cosines[np.abs(solid.vertices[:, 2] + RADIUS / 2) < 0.02].min())) < 15
    assert not mesh.synthetic[z > -0.4 * RADIUS].any()
    assert mesh.synthetic[z < -0.65 * RADIUS].all()
    assert (mesh.confidence[~mesh.synthetic] == 1).all()
    assert 0 < mesh.confidence[mesh.synthetic].mean() < 1
    measures = measure_mesh(mesh)
    assert measures["measured_fraction"] == pytest.approx(0.75, abs=0.05)
    assert (measures["volume"], measures["area"]) == pytest.approx((solid.volume, solid.area), 1e-5)


def test_detail_that_the_prediction_lacks_is_kept():
    def compute_relief(points):
        return 0.002 * np.sin(40 * points / np.linalg.norm(points, axis=1, keepdims=True)).prod(axis=1)

    points = sample_sphere(40_000)
    mesh = mesh_cloud(measure_sphere_distance, points * (1 + compute_relief(points) / RADIUS)[:, None])
    expected = compute_relief(mesh.vertices)
    assert (measure_sphere_distance(mesh.vertices) - expected).std() < 0.15 * expected.std()


def test_noise_and_outliers_are_not_copied_as_spikes():
    rng = np.random.default_rng(1)
    scan = sample_sphere(30_000) + 0.002 * rng.normal(size=(30_000, 3))
    outliers = sample_sphere(100, seed=2) * rng.uniform(0.7, 1.3, (100, 1))
    mesh = build_mesh(
        create_prediction(measure_sphere_distance, scan), np.vstack([scan, outliers, [1e30, 0, 0]])
    )
    check_solid(mesh)
    heights = measure_sphere_distance(mesh.vertices)
    assert heights.std() < 0.0008
    assert np.abs(heights).max() < 0.004


def test_a_tunnel_stays_open_and_a_gap_is_bridged():
    points = trimesh.sample.sample_surface(
        trimesh.creation.torus(*solids.TORUS_RADII, 128, 64), 8000, seed=0
    )[0]
    mesh = mesh_cloud(solids.measure_torus_distance, points[points[:, 0] < 0.17])
    assert check_solid(mesh, genus=1).volume == pytest.approx(solids.TORUS_VOLUME, 0.02)


def test_a_wall_thinner_than_the_models_cell_keeps_its_thickness():
    size = np.array([0.3, 0.3, 0.008])
    points = trimesh.sample.sample_surface(trimesh.creation.box(size), 30_000, seed=0)[0]
    mesh = mesh_cloud(lambda nodes: (np.abs(nodes) - size / 2).max(axis=-1), points)
    assert check_solid(mesh).volume == pytest.approx(size.prod(), 0.05)


def test_a_bowl_that_is_predicted_as_a_ball_keeps_its_thin_wall():
    angles = np.linspace(0, np.pi / 2, 30)
    arc = np.column_stack([np.sin(angles), -np.cos(angles)])
    bowl = trimesh.creation.revolve(np.vstack([RADIUS * arc, (RADIUS - 0.006) * arc[::-1]]), sections=96)
    mesh = mesh_cloud(measure_sphere_distance, trimesh.sample.sample_surface(bowl, 20_000, seed=0)[0])
    assert check_solid(mesh, genus=None).volume == pytest.approx(bowl.volume, 0.03)
    assert measure_mesh(mesh)["measured_fraction"] > 0.98


def test_quantised_depth_is_smoothed_and_is_not_a_wall():
    points = sample_open_sphere(20_000)
    points[:, 2] = 0.004 * np.rint(points[:, 2] / 0.004)
    assert check_solid(mesh_cloud(measure_sphere_distance, points)).volume == pytest.approx(
        solids.SPHERE_VOLUME, 0.01
    )


def test_a_wire_gets_a_volume():
    points = np.linspace([-0.3, -0.1, 0], [0.3, 0.1, 0], 400)
    axis = points[-1] / np.linalg.norm(points[-1])

    def measure_distance(nodes):
        return np.linalg.norm(nodes - (nodes @ axis).clip(-0.31, 0.31)[..., None] * axis, axis=-1)

    solid = check_solid(mesh_cloud(measure_distance, points), genus=None)
    assert np.ptp(solid.vertices @ axis) > 0.6
    assert measure_distance(solid.vertices).max() < 0.025


@pytest.mark.parametrize("side", [1, -1])
def test_the_viewpoint_decides_the_outside_of_a_sheet(side):
    points = np.random.default_rng(0).uniform(-0.15, 0.15, (3000, 3)) * [1, 1, 0]
    evidence = Evidence(viewpoint=np.array([0.0, 0.0, side]))
    mesh = mesh_cloud(lambda nodes: (np.abs(nodes) - [0.15, 0.15, 0]).max(axis=-1), points, evidence=evidence)
    assert side * check_solid(mesh).center_mass[2] < -0.002


def test_inverted_normals_are_ignored():
    points = sample_sphere(3000)
    mesh = mesh_cloud(measure_sphere_distance, points, evidence=Evidence(normals=-points))
    assert check_solid(mesh).volume == pytest.approx(solids.SPHERE_VOLUME, 0.005)


def test_the_mesh_ends_at_the_support():
    points = sample_open_sphere(3000)
    constraints = Evidence(up=np.array([0.0, 0.0, 1.0]), support_height=-0.15)
    mesh = build_mesh(
        replace(create_prediction(measure_sphere_distance, points), constraints=constraints), points
    )
    assert mesh.vertices[:, 2].min() == pytest.approx(-0.15, abs=0.001)


def test_colours_come_from_the_scan_and_extend_smoothly():
    points = sample_open_sphere(4000)
    colors = np.where(points[:, :1] < 0, [255, 0, 0], [0, 0, 255]).astype(np.uint8)
    mesh = mesh_cloud(measure_sphere_distance, points, colors=colors)
    x, _, z = mesh.vertices.T
    red = mesh.colors[:, 0].astype(int)
    assert (red[~mesh.synthetic & (x < -0.02)] > 250).all()
    assert ((red > 127) == (x < 0))[np.abs(x) > 0.03].all()
    assert not mesh.colors[:, 1].any()
    assert np.ptp(red[mesh.faces[z[mesh.faces].max(axis=1) < -0.75 * RADIUS]], axis=1).max() < 30


def test_points_of_an_earlier_completion_stay_synthetic():
    points = sample_sphere(3000)
    mesh = mesh_cloud(measure_sphere_distance, points, confidence=np.where(points[:, 0] > 0, 0.5, 1))
    assert (mesh.confidence[mesh.vertices[:, 0] > 0.04] == 0.5).all()
    assert measure_mesh(mesh)["measured_fraction"] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("count", [2, 5, 40])
def test_a_few_points_give_the_predicted_solid(count):
    mesh = mesh_cloud(measure_sphere_distance, sample_sphere(count))
    assert check_solid(mesh).volume == pytest.approx(solids.SPHERE_VOLUME, 0.1)


def test_a_single_point_raises():
    with pytest.raises(WfError, match="single point"):
        mesh_cloud(measure_sphere_distance, sample_sphere(1))
