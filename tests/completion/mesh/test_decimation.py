import numpy as np
import pytest
import trimesh

from tests.completion.mesh.solids import check_solid, count_crossings
from wfcli.completion.mesh.api import limit_face_count
from wfcli.errors import WfError
from wfcli.io import Mesh

BALL = trimesh.creation.icosphere(4)
TORUS = trimesh.creation.torus(1, 0.3, 48, 24)


def test_a_box_keeps_its_corners():
    box = trimesh.creation.box().subdivide_to_size(0.15)
    (result,) = limit_face_count([Mesh(box.vertices + 5e6, box.faces)], 24)
    assert len(result.faces) == 24
    assert check_solid(Mesh(result.vertices - 5e6, result.faces)).volume == pytest.approx(1, 0.01)


def test_attributes_and_topology_are_kept():
    x = TORUS.vertices[:, 0]
    colors = np.where(x[:, None] < 0, [255, 0, 0], [0, 0, 255])
    (result,) = limit_face_count(
        [Mesh(TORUS.vertices, TORUS.faces, colors, x > 0, np.where(x > 0, 0.5, 1))], 501
    )
    assert len(result.faces) == 500
    assert check_solid(result, genus=1).volume == pytest.approx(TORUS.volume, 0.03)
    is_far = np.abs(result.vertices[:, 0]) > 0.3
    is_right = result.vertices[is_far, 0] > 0
    assert np.array_equal(result.synthetic[is_far], is_right)
    assert np.array_equal(result.colors[is_far, 2], 255 * is_right)
    assert np.array_equal(result.confidence[is_far], np.where(is_right, 0.5, 1))


def test_the_two_sides_of_a_thin_wall_do_not_cross():
    rotated = BALL.vertices @ trimesh.transformations.euler_matrix(1, 2, 3)[:3, :3]
    faces = np.vstack([BALL.faces, BALL.faces[:, ::-1] + len(rotated)])
    (result,) = limit_face_count([Mesh(np.vstack([BALL.vertices, 0.985 * rotated]), faces)], 900)
    assert len(result.faces) == 900
    assert count_crossings(result, 16) == 0


def test_the_limit_is_shared_and_a_mesh_within_it_is_unchanged():
    meshes = [Mesh(BALL.vertices, BALL.faces), Mesh(TORUS.vertices, TORUS.faces)]
    counts = [len(mesh.faces) for mesh in limit_face_count(meshes, 742)]
    assert counts == pytest.approx([512, 230], abs=2)
    assert sum(counts) <= 742
    assert limit_face_count(meshes, 10_000) == meshes


def test_a_limit_below_what_the_topology_needs_raises():
    with pytest.raises(WfError, match="`faces=8` is too few"):
        limit_face_count([Mesh(TORUS.vertices, TORUS.faces)], 8)
