import numpy as np
import pytest
import trimesh

from tests.completion.mesh.solids import count_crossings
from wfcli.completion.mesh.marching_cubes import INSIDE_BLOCK, OUTSIDE_BLOCK, extract_isosurface
from wfcli.io import Mesh


@pytest.mark.parametrize("exponent", [1, 5])
def test_random_values_give_a_closed_mesh_without_crossings(exponent):
    values = np.random.default_rng(exponent).normal(size=(6, 8, 8, 8)).astype(np.float32) ** exponent
    values[0, :2] = 0
    block_indices = np.array([0, 1, 2, INSIDE_BLOCK, 3, OUTSIDE_BLOCK, 4, 5]).reshape(2, 2, 2)
    mesh = Mesh(*extract_isosurface(block_indices, values))
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).is_volume
    assert count_crossings(mesh) == 0


def test_a_sphere_has_its_radius_and_volume():
    nodes = np.moveaxis(np.indices((24, 24, 24)), 0, -1)
    distances = np.linalg.norm(nodes - 11.3, axis=-1) - 10
    values = distances.reshape(3, 8, 3, 8, 3, 8).transpose(0, 2, 4, 1, 3, 5).reshape(27, 8, 8, 8)
    vertices, faces = extract_isosurface(np.arange(27).reshape(3, 3, 3), values)
    np.testing.assert_allclose(np.linalg.norm(vertices - 11.3, axis=1), 10, atol=0.04)
    assert trimesh.Trimesh(vertices, faces).volume == pytest.approx(4000 / 3 * np.pi, 0.01)
