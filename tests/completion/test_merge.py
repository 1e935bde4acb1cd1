import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from tests.completion.spheres import (
    RADIUS,
    create_grid,
    create_prediction,
    create_sphere_grid,
    sample_sphere,
    sample_upper_hemisphere,
)
from wfcli.completion.merge import MAX_SPACING, sample_missing_points


def sample_new_points(scan, count=None, grid=None):
    prediction = create_prediction(scan, grid)
    return sample_missing_points(scan, prediction, prediction.patches, count, 0)


def test_new_points_fill_the_missing_half_evenly_at_the_density_of_the_scan():
    scan = sample_upper_hemisphere(20_000)
    new = sample_new_points(scan)
    assert len(new.points) == pytest.approx(20_000, rel=0.2)
    assert np.abs(np.linalg.norm(new.points, axis=1) - RADIUS).max() < 2e-3
    assert (new.normals * new.points).sum(1).min() > 0.98 * RADIUS
    assert (new.points[:, 2] > 0.01).mean() < 0.005
    assert KDTree(np.vstack([scan, new.points])).query(sample_sphere(5000))[0].max() < 0.02
    spacings = KDTree(new.points).query(new.points, 2)[0][:, 1]
    assert np.quantile(spacings, 0.9) / np.quantile(spacings, 0.1) < 1.6  # 4.7 for random points
    distances = np.linalg.norm(new.points - scan[new.nearest], axis=1)
    np.testing.assert_allclose(distances, KDTree(scan).query(new.points)[0], atol=1e-5)


def test_dense_new_points_leave_no_gaps():
    scan = sample_upper_hemisphere(200_000)
    new = sample_new_points(scan).points
    assert len(new) == pytest.approx(len(scan), rel=0.2)
    assert np.abs(np.linalg.norm(new, axis=1) - RADIUS).max() < 1e-3
    probes = sample_sphere(20_000)
    gaps = KDTree(new).query(probes[probes[:, 2] < -0.03])[0]
    spacing = np.sqrt(2 * np.pi * RADIUS**2 / len(new))
    assert np.quantile(gaps, 0.99) < spacing  # 1.2 spacings for random points


def test_a_prediction_just_above_the_scan_does_not_thicken_it():
    new = sample_new_points(sample_upper_hemisphere(20_000), grid=create_sphere_grid(RADIUS + 0.015))
    assert (new.points[:, 2] > 0.01).mean() < 0.02


def test_the_back_of_a_thin_wall_is_added():
    extents = torch.tensor([0.4, 0.4, 0.01])
    wall = create_grid(lambda positions: (extents - positions.abs()).amin(1))
    front = np.random.default_rng(0).uniform(-0.4, 0.4, (10_000, 3))
    front[:, 2] = 0.01
    new = sample_new_points(front, grid=wall).points
    heights = new[np.abs(new[:, :2]).max(1) < 0.35, 2]
    assert len(heights) > 5000
    assert np.quantile(heights, 0.98) == pytest.approx(-0.01, abs=0.003)


@pytest.mark.parametrize("fault", ["duplicates", "dense spot", "outliers"])
def test_faults_of_the_scan_change_neither_density_nor_coverage(fault):
    scan = sample_upper_hemisphere(6000)
    rng = np.random.default_rng(1)
    extra = {
        "duplicates": np.tile(scan, (4, 1)),
        "dense spot": scan[0] + rng.normal(0, 0.004, (30_000, 3)),
        "outliers": rng.uniform(-0.5, 0.5, (2000, 3)),
    }[fault]
    new = sample_new_points(np.vstack([scan, extra])).points
    assert 4500 < len(new) < 13_000
    assert KDTree(new).query(-scan[scan[:, 2] > 0.05])[0].max() < 0.025


def test_coverage_is_judged_from_the_points_that_are_passed():
    prediction = create_prediction(sample_sphere(3000))
    new = sample_missing_points(sample_upper_hemisphere(3000), prediction, prediction.patches, None, 0)
    assert len(new.points) == pytest.approx(3000, rel=0.2)


def test_the_default_count_has_a_minimum_and_a_maximum(monkeypatch):
    hemisphere_area = 2 * np.pi * RADIUS**2
    assert (
        len(sample_new_points(sample_upper_hemisphere(200)).points) > 0.6 * hemisphere_area / MAX_SPACING**2
    )
    monkeypatch.setattr("wfcli.completion.merge.MAX_DEFAULT_POINTS", 5000)
    assert 4500 < len(sample_new_points(sample_upper_hemisphere(20_000)).points) <= 5000


@pytest.mark.parametrize("count", [0, 1, 7, 12_000])
@pytest.mark.parametrize("sample_scan", [sample_upper_hemisphere, sample_sphere])
def test_a_count_is_met_exactly(sample_scan, count):
    assert len(np.unique(sample_new_points(sample_scan(3000), count).points, axis=0)) == count
