import numpy as np
import pytest
import trimesh

from tests.completion.mesh.solids import find_piercing_edges
from wfcli.completion.mesh.intersections import find_intersecting_faces


def test_random_triangles_match_a_brute_force_test():
    rng = np.random.default_rng(0)
    triangles = rng.random((150, 1, 3)) + 0.08 * rng.normal(size=(150, 3, 3))
    first, second = np.indices((150, 150)).reshape(2, -1)
    is_pair = np.zeros(len(first), bool)
    for corner in range(3):
        is_pair |= find_piercing_edges(
            triangles[first, corner], triangles[first, corner - 1], triangles[second]
        )
    is_pair = is_pair.reshape(150, 150) | is_pair.reshape(150, 150).T
    vertices = triangles.reshape(-1, 3)
    faces = np.arange(450).reshape(-1, 3)
    assert 20 < is_pair.any(axis=1).sum() < 130
    assert np.array_equal(find_intersecting_faces(vertices, faces), is_pair.any(axis=1))
    is_query = np.arange(150) % 3 == 0
    expected = (is_pair & (is_query[:, None] | is_query)).any(axis=1)
    assert np.array_equal(find_intersecting_faces(vertices, faces, is_query), expected)


@pytest.mark.parametrize(
    ("extra_vertices", "face", "expected"),
    [
        ([[1, 1, 0]], [2, 1, 3], False),  # a coplanar neighbour
        ([[0.2, 0.2, 0]], [2, 1, 3], True),  # folded back onto the first face
        ([[0.3, 0.3, 1], [0.3, 0.3, -1]], [0, 3, 4], True),  # shares a vertex and pierces it
        ([[0.3, 0.3, 1], [0.3, 0.3, 0.1]], [0, 3, 4], False),
        ([[0.1, 0.1, 0], [0.3, 0.1, 0], [0.1, 0.3, 0]], [3, 4, 5], True),  # coplanar and contained
    ],
)
def test_adjacent_and_coplanar_faces(extra_vertices, face, expected):
    vertices = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], *extra_vertices], float)
    assert find_intersecting_faces(vertices, np.array([[0, 1, 2], face])).tolist() == 2 * [expected]


def test_a_box_at_map_coordinates_has_none():
    box = trimesh.creation.box().subdivide().subdivide()
    assert not find_intersecting_faces(box.vertices + 5e6, np.asarray(box.faces)).any()


def test_a_small_face_that_crosses_a_long_neighbour_near_their_shared_vertex_is_found():
    long_face = [[0, 0, 0], [1, 0, 0], [0, 0.01, 0]]
    vertices = np.array([*long_face, [0.001, 0.001, 0.001], [0.001, 0.001, -0.001]])
    assert find_intersecting_faces(vertices, np.array([[0, 1, 2], [0, 3, 4]])).all()
