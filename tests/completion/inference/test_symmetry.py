import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from wfcli.completion.field import Grid
from wfcli.completion.inference.symmetry import find_mirror_image
from wfcli.ops import cpu

AXIS = torch.linspace(-1, 1, 41)
MIN_SUPPORT = 0.2


def create_bench(seed):
    """Return the scan, all points and the axes of a bench that is symmetric about its first axis.

    The scan lacks the last 1,000 points, which are one end.
    """
    rng = np.random.default_rng(seed)
    points = rng.random((8000, 3)) * (0.9, 0.4, 0.3) - (0.45, 0.2, 0.15)
    points[:3000, 1] = -0.2
    points[3000:6000, 2] = -0.15
    points[6000:7000, 0] = 0.45
    points[7000:, 0] = -0.45
    axes = Rotation.random(rng=rng).as_matrix()
    points = points @ axes + 0.05
    scan = points[cpu.fps(points[:7000], 2048)]
    return torch.from_numpy(scan).float(), points, torch.from_numpy(axes).float()


def create_grid_around(points):
    """Return a field that allows a surface only near `points`."""
    distances = KDTree(points).query(torch.cartesian_prod(AXIS, AXIS, AXIS), distance_upper_bound=0.15)[0]
    return Grid(torch.tensor(2 - 60 * distances).float().clamp(min=-8).view(41, 41, 41), -torch.ones(3), 0.05)


@pytest.mark.parametrize("seed", range(3))
def test_the_image_supplies_the_hidden_end_with_mirrored_directions(seed):
    scan, points, axes = create_bench(seed)
    directions = (0.6 * axes[0] + 0.8 * axes[1]).expand_as(scan)
    image = find_mirror_image(scan, directions, create_grid_around(points), axes[1], MIN_SUPPORT).numpy()
    assert KDTree(points).query(image[:, :3])[0].mean() < 0.01
    assert np.median(KDTree(image[:, :3]).query(points[7000:])[0]) < 0.015
    np.testing.assert_allclose(image[:, 3:].mean(0), 0.8 * axes[1] - 0.6 * axes[0], atol=0.03)


def test_an_image_that_the_model_contradicts_is_rejected():
    scan, points, axes = create_bench(0)
    assert find_mirror_image(scan, 0 * scan, create_grid_around(points[:7000]), axes[1], MIN_SUPPORT) is None


def test_a_shape_without_symmetry_has_no_image():
    rng = np.random.default_rng(0)
    positions = rng.uniform(-0.5, 0.5, (2048, 2))
    heights = 0.06 * np.sin(positions @ rng.normal(0, 9, (2, 8)) + rng.uniform(0, 7, 8)).sum(1)
    scan = torch.from_numpy(np.column_stack([positions, heights])).float()
    undecided = Grid(torch.zeros(41, 41, 41), -torch.ones(3), 0.05)
    assert find_mirror_image(scan, 0 * scan, undecided, torch.eye(3)[2], MIN_SUPPORT) is None
