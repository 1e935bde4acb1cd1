import numpy as np
import trimesh

from wfcli.geometry.mesh_sampling import sample_surface
from wfcli.io import Mesh


def test_samples_are_uniform_by_area():
    vertices = np.array([[0, 0, 0], [3, 0, 0], [0, 1, 0], [-1, 0, 0]])
    samples = sample_surface(Mesh(vertices, [[0, 1, 2], [0, 0, 1], [0, 2, 3]]), 8000)
    assert np.bincount(samples.face_indices).tolist() == [6000, 0, 2000]
    np.testing.assert_allclose(samples.points.mean(axis=0), [2 / 3, 1 / 3, 0], atol=0.02)


def test_attributes_correspond_to_the_points():
    ball = trimesh.creation.icosphere(3)
    x = ball.vertices[:, 0]
    samples = sample_surface(Mesh(ball.vertices, ball.faces, synthetic=x > 0, confidence=x), 500)
    np.testing.assert_allclose(samples.normals, ball.face_normals[samples.face_indices], atol=1e-12)
    np.testing.assert_allclose(samples.confidence, samples.points[:, 0], atol=1e-6)
    assert samples.synthetic[samples.points[:, 0] > 0].all()
    assert not samples.synthetic[samples.points[:, 0] < -0.2].any()
    assert np.linalg.norm(ball.vertices[samples.vertex_indices] - samples.points, axis=1).max() < 0.11
