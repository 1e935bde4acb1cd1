"""Evidence, and the boxes, planes and cameras that it is made of."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from wfcli.geometry import cameras
from wfcli.geometry.boxes import OrientedBox, fit_oriented_box
from wfcli.geometry.evidence import DepthImage, Evidence
from wfcli.geometry.planes import find_planes, fit_polytope

PROJECTION = np.array([[100.0, 0, 50, 0], [0, 100, 50, 0], [0, 0, 1, 0]])


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def test_free_space_lies_in_front_of_measured_pixels_only():
    depth = np.full((100, 100), 2, np.float32)
    depth[:, :50] = 1
    depth[:20] = 0
    image = DepthImage(depth, PROJECTION, tolerance=0.01)
    in_front, behind, beside, within_tolerance, unmeasured, outside, behind_camera = (
        image.compute_signed_distance(
            np.array(
                [
                    [-0.2, 0, 0.95],
                    [-0.045, 0, 1.5],
                    [0.06, 0, 1.5],
                    [-0.2, 0, 0.995],
                    [0, -0.2, 0.5],
                    [2, 0, 1],
                    [0, 0, -1],
                ]
            )
        )
    )
    assert in_front == pytest.approx(-0.04, abs=1e-6)
    # Both are about three pixels from the silhouette, at 0.015 a pixel.
    assert (behind, beside) == pytest.approx((0.05, -0.05), abs=0.03)
    assert min(within_tolerance, unmeasured) > 0
    assert outside == behind_camera == np.inf


def test_signed_distance_is_the_minimum_of_all_constraints():
    neighbour = fit_polytope(np.indices((2, 2, 2)).reshape(3, -1).T + 1.0, np.eye(3))
    box = OrientedBox(np.zeros(3), np.eye(3), np.full(3, 10.0))
    evidence = Evidence(up=np.eye(3)[2], support_height=-1, box=box, neighbours=(neighbour,))
    positions = np.array([[0, 0, -1.5], [-5.25, 0, 0], [1.5, 1.5, 1.6], [-3, 0, 0]])
    assert evidence.compute_signed_distance(positions) == pytest.approx([-0.5, -0.25, -0.4, 1])
    assert evidence.has_constraints
    assert not Evidence(up=np.eye(3)[2]).has_constraints


def test_upright_box_recovers_a_rotated_cuboid(rng):
    axes = Rotation.random(rng=rng).as_matrix()
    corners = np.indices((2, 2, 2)).reshape(3, -1).T - 0.5
    points = np.vstack([rng.uniform(-0.5, 0.5, (50_000, 3)), corners]) * [4, 2, 3] @ axes.T + 5e6
    box = fit_oriented_box(points, axes[:, 2])
    assert box.size == pytest.approx([4, 2, 3], rel=0.02)
    assert box.centre == pytest.approx([5e6] * 3, abs=0.01)
    assert box.compute_signed_distance(points).min() > -1e-6


def test_planes_are_found_largest_first(rng):
    floor = rng.uniform([-1, -1, -0.002], [1, 1, 0.002], (1000, 3))
    wall = rng.uniform([-1, 1, 0], [1, 1.004, 1], (400, 3))
    normals = np.vstack(
        [np.repeat(np.eye(3)[[2, 1]], [1000, 400], axis=0), Rotation.random(300, rng=rng).apply([1, 0, 0])]
    )
    (_, first), (_, second) = find_planes(
        np.vstack([floor, wall, rng.random((300, 3))]), normals, np.full(1700, 0.005), 100
    )
    assert (first[:1000].all(), second[1000:1400].all()) == (True, True)
    assert first.sum() + second.sum() < 1410


def test_fitted_camera_has_the_true_centre_and_depths(rng):
    pixels = rng.uniform(0, 100, (500, 2))
    depths = rng.uniform(1, 3, 500)
    centre = rng.normal(0, 100, 3)
    points = (
        Rotation.random(rng=rng).apply(np.column_stack([(pixels - 50) / 100, np.ones(500)]) * depths[:, None])
        + centre
    )
    for known_centre in (None, centre):
        projection = cameras.fit_projection(points, pixels, known_centre)
        assert cameras.compute_camera_centre(projection) == pytest.approx(centre, abs=1e-6)
        assert cameras.project_points(projection, points)[1] == pytest.approx(depths)
    assert cameras.fit_projection(points, pixels, centre + 0.5) is None
    assert cameras.fit_projection(points, rng.permutation(pixels)) is None
    assert cameras.fit_projection(np.column_stack([pixels, depths]), pixels) is None  # a height map


def test_cropped_and_rendered_images_agree_on_free_space(rng):
    full = DepthImage(np.full((100, 100), 2, np.float32), PROJECTION)
    centre = np.array([0.3, -0.2, 2])
    wall = rng.uniform([-1, -1, 2], [1, 1, 2], (50_000, 3))
    cropped = cameras.crop_depth_image(full, centre, 0.4, 0)
    rendered = cameras.render_depth_image(wall, np.zeros(3), centre, 0.4, 0.04)
    assert cropped.depth.size < full.depth.size / 4
    for image in (cropped, rendered):
        assert image.compute_signed_distance(centre + np.outer([-0.1, 0.1], [0, 0, 1])) == pytest.approx(
            [-0.1, 0.1], abs=0.035
        )


def test_only_intermediate_depths_are_flying_pixels():
    depth = np.tile(np.array([1, 1, 1.4, 2, 2, 0, 2, 1, 1], np.float32), (3, 1))
    assert np.flatnonzero(cameras.find_flying_pixels(DepthImage(depth, PROJECTION))[1]).tolist() == [2]
