from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.completion.spheres import create_grid, create_prediction, sample_sphere
from wfcli.completion.inference.base_plane import find_base_plane

HALF_EXTENTS = np.array([0.3, 0.2, 0.35])
RIM_HEIGHT = -0.25
UP = np.array([0.0, 0, 1])


def sample_box():
    points = np.random.default_rng(0).uniform(-1, 1, (12_000, 3))
    return HALF_EXTENTS * points / np.abs(points).max(1, keepdims=True)


def predict_box(scan, up=(0.2, 0.1, 0.9)):
    grid = create_grid(lambda positions: (torch.tensor(HALF_EXTENTS).float() - positions.abs()).amin(1))
    return replace(create_prediction(scan, grid), up=torch.tensor(up))


BOX = sample_box()
OPEN_BOX = BOX[BOX[:, 2] > RIM_HEIGHT]


@pytest.mark.parametrize("known_up", [None, UP])
def test_a_planar_rim_is_the_base(known_up):
    plane = find_base_plane(predict_box(OPEN_BOX), known_up)
    np.testing.assert_allclose(plane, [*UP, -RIM_HEIGHT], atol=0.01)
    assert (OPEN_BOX @ plane[:3] + plane[3]).min() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("scan", "up"),
    [
        (BOX, (0.0, 0, 1)),
        (OPEN_BOX, (0.0, 0, -1)),
        (OPEN_BOX, (0.0, 0, 0.1)),
        (BOX[BOX[:, 2] > 0.05], (0.0, 0, 1)),
        (OPEN_BOX[OPEN_BOX[:, 1] < 0.19], (0.0, 0, 1)),
    ],
    ids=["closed", "open top", "uncertain up", "half hidden", "hidden back"],
)
def test_other_openings_are_no_base(scan, up):
    assert find_base_plane(predict_box(scan, up)) is None


def test_a_ball_continues_below_its_rim():
    sphere = sample_sphere(8000)
    prediction = replace(create_prediction(sphere[sphere[:, 2] > -0.25]), up=torch.tensor([0.0, 0, 1]))
    assert find_base_plane(prediction) is None
