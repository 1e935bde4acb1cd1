import numpy as np
import pytest
from scipy.spatial.distance import cdist

from wfcli.evaluation.metrics.completion import compute_roughness, score_completion

PLANE = np.random.default_rng(0).random((1500, 3)) * (0.35, 0.35, 0)
LEFT = PLANE[PLANE[:, 0] < 0.17]
RIGHT = PLANE[PLANE[:, 0] >= 0.17]


def test_scan_has_zero_fill_and_ground_truth_has_full_fill():
    of_scan = score_completion(LEFT, LEFT, PLANE)
    assert of_scan.fill == 0
    assert np.isnan(of_scan.roughness)
    assert of_scan.cd == pytest.approx(50 * cdist(PLANE, LEFT).min(1).mean())
    perfect = score_completion(LEFT, PLANE, PLANE)
    assert (perfect.cd, perfect.fill, perfect.roughness) == pytest.approx((0, 1, 0))


def test_wrong_points_lower_precision_but_not_recall():
    scores = score_completion(LEFT, np.vstack([PLANE, RIGHT + np.array([0, 0, 0.3])]), PLANE)
    correct_count = (cdist(RIGHT, LEFT).min(1) > 0.02).sum()
    assert scores.precision == pytest.approx(correct_count / (correct_count + len(RIGHT)))
    assert scores.recall == 1


def test_points_that_fill_a_volume_are_rough():
    assert compute_roughness(np.random.default_rng(0).random((3000, 3)) * 0.3) == pytest.approx(
        0.19, abs=0.04
    )
