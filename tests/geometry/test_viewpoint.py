import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import wfcli
from wfcli.geometry.viewpoint import is_single_view, triangulate_viewpoint

ORIGIN = np.zeros(3)
CENTRE = np.array([0.1, 0, 1])


def render_sphere(noise, seed=0):
    """Return a depth camera's view, from the origin, of a sphere around CENTRE."""
    rays = np.column_stack([*(np.mgrid[-30:130, -80:80].reshape(2, -1) / 500), np.ones(160 * 160)])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    discriminants = (rays @ CENTRE) ** 2 - CENTRE @ CENTRE + 0.1**2
    rays = rays[discriminants > 0]
    ranges = rays @ CENTRE - np.sqrt(discriminants[discriminants > 0])
    return rays * (ranges + np.random.default_rng(seed).normal(0, noise, len(rays)))[:, None]


@pytest.mark.parametrize("noise", [0, 0.0005, 0.003])
def test_a_view_passes_in_any_pose_and_units_and_when_thinned(noise):
    points = render_sphere(noise)
    assert is_single_view(points.astype(np.float32).astype(float), ORIGIN)
    thinned = np.random.default_rng(0).permutation(points)[: len(points) // 2]
    assert is_single_view(thinned @ Rotation.random(rng=0).as_matrix() * 1000 + 5e5, ORIGIN + 5e5)


def test_rows_in_scan_order_give_the_viewpoint_and_shuffled_rows_none():
    points = render_sphere(0.002) @ Rotation.random(rng=0).as_matrix() + 5e5
    assert triangulate_viewpoint(points) == pytest.approx(ORIGIN + 5e5, abs=0.03)
    assert triangulate_viewpoint(np.random.default_rng(0).permutation(points)) is None


def test_under_one_percent_of_wrong_viewpoints_pass():
    rng = np.random.default_rng(0)
    points = render_sphere(0.001)[:2500]
    viewpoints = CENTRE + rng.normal(size=(200, 3)) * np.exp(rng.uniform(-3, 1, (200, 1)))
    assert sum(is_single_view(points, viewpoint) for viewpoint in viewpoints) < 2


@pytest.mark.parametrize(
    "points",
    [
        np.vstack([render_sphere(0.001), 2 * CENTRE - render_sphere(0.001, 1)]),
        np.column_stack([*np.mgrid[:60, :60].reshape(2, -1), np.full(3600, 200.0)]),
        np.indices((16, 16, 16)).reshape(3, -1).T + 40.0,
        np.random.default_rng(0).random((3000, 3)) * (1, 1, 0.01) + (0, 0, 3),
        np.zeros((500, 3)),
        np.eye(3),
    ],
    ids=["both sides", "planar lattice", "voxels", "random sheet", "only the origin", "three points"],
)
def test_other_clouds_fail(points):
    assert not is_single_view(points, ORIGIN)


def test_real_depth_scans_pass_and_laser_scans_and_complete_shapes_fail(test_data):
    for kind in ("partial", "complete"):
        for path in sorted((test_data / "objects" / kind).glob("*.ply")):
            expected = kind == "partial" and path.name.startswith("ycbv")
            assert is_single_view(wfcli.read(path).points, ORIGIN) == expected, path
