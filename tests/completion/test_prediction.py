from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.completion.spheres import RADIUS, create_prediction, create_sphere_grid, sample_upper_hemisphere
from wfcli.completion.merge import sample_missing_points
from wfcli.completion.prediction import constrain_prediction, measure_agreement
from wfcli.completion.selection import select_patches
from wfcli.geometry.evidence import Evidence

SCAN = sample_upper_hemisphere(4000)
UP = np.array([0.0, 0, 1])


def test_a_support_cuts_the_solid_and_closes_it():
    prediction = constrain_prediction(create_prediction(SCAN), Evidence(up=UP, support_height=-0.2))
    new = sample_missing_points(SCAN, prediction, prediction.patches, 3000, 0).points
    assert len(new) == 3000
    assert new[:, 2].min() >= -0.2
    underside = new[np.linalg.norm(new[:, :2], axis=1) < 0.3]
    assert len(underside) > 600
    assert underside[:, 2].max() < -0.194
    assert prediction.grid.interpolate(torch.tensor([[0, 0, -0.25]])) < 0


def test_a_support_drops_the_patches_of_a_point_model():
    prediction = replace(create_prediction(SCAN), grid=None)
    heights = constrain_prediction(prediction, Evidence(up=UP, support_height=-0.2)).patches.centres[:, 2]
    assert heights.min() == pytest.approx(-0.2, abs=0.002)


def test_evidence_that_excludes_the_whole_solid_leaves_no_points():
    prediction = constrain_prediction(create_prediction(SCAN), Evidence(up=UP, support_height=1.0))
    patches = select_patches(prediction, underside=False)
    assert len(sample_missing_points(SCAN, prediction, patches, None, 0).points) == 0
    assert measure_agreement(prediction).score == 0


def test_the_score_is_high_only_for_a_sharp_bounded_surface_on_the_scan():
    sharp = create_prediction(SCAN, create_sphere_grid(slope=200))
    assert measure_agreement(sharp).score > 0.9
    assert measure_agreement(replace(sharp, is_truncated=True)).score == 0
    blurred = measure_agreement(create_prediction(SCAN, create_sphere_grid(slope=8)))
    assert blurred.scan_fraction == 1
    assert blurred.score < 0.45
    assert measure_agreement(create_prediction(SCAN, create_sphere_grid(RADIUS - 0.05))).scan_fraction == 0
