"""The planar base of an object whose up direction or support is known."""

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from tests.completion.mesh import solids
from tests.completion.mesh.solids import check_solid, create_prediction
from wfcli.completion.mesh.api import build_mesh, limit_face_count
from wfcli.completion.prediction import constrain_prediction
from wfcli.geometry.evidence import Evidence
from wfcli.io import Mesh

UP = np.array([0.0, 0, 1])
RADIUS = 0.15
BOTTOM = -0.1
BASE_AREA = np.pi * RADIUS**2


def measure_wavy_cylinder_distance(nodes):
    """The predicted underside deviates from BOTTOM by up to 0.01."""
    x, y, z = np.moveaxis(nodes, -1, 0)
    underside = BOTTOM + 0.01 * np.sin(30 * x) * np.cos(25 * y)
    return np.max([np.hypot(x, y) - RADIUS, z - 0.1, underside - z], axis=0)


@pytest.fixture(scope="module")
def scan():
    """A cylinder without its bottom, and with an uneven rim."""
    cylinder = trimesh.creation.cylinder(RADIUS, 0.2, sections=48).subdivide_to_size(0.02)
    cylinder.merge_vertices()
    x, _, z = cylinder.triangles_center.T
    cylinder.update_faces(z > BOTTOM + 0.02 + 0.008 * np.sin(40 * x))
    cylinder.remove_unreferenced_vertices()
    return cylinder


def measure_contact_area(solid, up=UP, tolerance=0.0):
    heights = solid.vertices @ up
    return solid.area_faces[(heights[solid.faces] <= heights.min() + tolerance).all(axis=1)].sum()


def build_with_evidence(measure_distance, points, evidence, source=None):
    prediction = constrain_prediction(create_prediction(measure_distance, points), evidence)
    return build_mesh(prediction, points, evidence=evidence, source=source)


@pytest.mark.parametrize(("support_height", "is_mesh"), [(None, False), (None, True), (BOTTOM, False)])
def test_the_base_is_exactly_planar(scan, support_height, is_mesh):
    points = trimesh.sample.sample_surface(scan, 4000, seed=0)[0]
    source = Mesh(scan.vertices, scan.faces) if is_mesh else None
    evidence = Evidence(up=UP, support_height=support_height)
    mesh = build_with_evidence(measure_wavy_cylinder_distance, points, evidence, source)
    solid = check_solid(mesh)
    assert measure_contact_area(solid) > 0.85 * BASE_AREA
    assert mesh.vertices[:, 2].min() == pytest.approx(BOTTOM, abs=0.005 if support_height is None else 1e-12)
    assert solid.volume == pytest.approx(0.2 * BASE_AREA, 0.03)
    if is_mesh:
        assert solids.measure_retained_fraction(source, mesh) == 1
    elif support_height:
        (simplified,) = limit_face_count([mesh], 1500)
        assert measure_contact_area(check_solid(simplified), tolerance=1e-5) > 0.8 * BASE_AREA


def test_a_tilted_support_gives_a_planar_base(scan):
    rotation = Rotation.from_rotvec([0.5, -0.3, 0.2]).as_matrix()
    points = trimesh.sample.sample_surface(scan, 4000, seed=0)[0] @ rotation.T
    up = rotation @ UP
    evidence = Evidence(up=up, support_height=BOTTOM)
    mesh = build_with_evidence(
        lambda nodes: measure_wavy_cylinder_distance(nodes @ rotation), points, evidence
    )
    assert (mesh.vertices @ up).min() == pytest.approx(BOTTOM, abs=3e-4)
    assert measure_contact_area(check_solid(mesh), up, tolerance=6e-4) > 0.85 * BASE_AREA


def test_a_ball_stays_round():
    points = solids.sample_sphere(3000)
    points = points[points[:, 2] > -solids.RADIUS / 2]
    mesh = build_with_evidence(solids.measure_sphere_distance, points, Evidence(up=UP))
    assert np.abs(solids.measure_sphere_distance(mesh.vertices)).max() < 0.003
