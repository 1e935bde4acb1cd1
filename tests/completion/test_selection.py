from dataclasses import replace

import pytest
import torch

from tests.completion.spheres import (
    RADIUS,
    create_grid,
    create_prediction,
    create_sphere_grid,
    sample_upper_hemisphere,
)
from wfcli.completion.selection import MAX_DROPPED_FRACTION, has_open_underside, refine_up, select_patches

SCAN = sample_upper_hemisphere(2000)


@pytest.mark.parametrize(("certainty", "is_open"), [(0.95, True), (0.4, False)])
def test_the_underside_is_left_open_only_if_up_is_certain(certainty, is_open):
    prediction = replace(create_prediction(SCAN), up=torch.tensor([0, 0, certainty]))
    lowest = select_patches(prediction, underside=False).centres[:, 2].min()
    assert (lowest > 0.1 - RADIUS) == is_open
    assert has_open_underside(prediction) == is_open
    assert select_patches(prediction, underside=True).centres[:, 2].min() < 0.01 - RADIUS


def test_an_estimated_up_is_aligned_with_the_faces_of_a_box_and_a_known_up_is_not():
    box = create_grid(lambda positions: 0.3 - positions.abs().amax(1))
    prediction = replace(create_prediction(SCAN, box), up=torch.tensor([0.36, 0.8, 0.48]))
    assert refine_up(prediction)[1] > 0.99
    torch.testing.assert_close(refine_up(replace(prediction, has_known_up=True)), prediction.up)


@pytest.mark.parametrize(("scale", "expected"), [(1, 1), (0.1, 1 - MAX_DROPPED_FRACTION)])
def test_only_the_least_confident_surface_is_dropped(scale, expected):
    prediction = create_prediction(SCAN, create_sphere_grid())
    confidence = scale * torch.linspace(0.6, 1, len(prediction.patches))
    prediction = replace(prediction, patches=replace(prediction.patches, confidence=confidence))
    actual = len(select_patches(prediction, underside=True)) / len(prediction.patches)
    assert actual == pytest.approx(expected, abs=0.01)
