import numpy as np
import pytest
from scipy.spatial import KDTree

from wfcli.geometry.outliers import (
    find_distant_points,
    remove_distant_outliers,
    sample_inliers,
    select_inliers,
)
from wfcli.geometry.subsampling import sample_distinct_points


def sample_corner(count=20_000, seed=0):
    """Three unequal faces of a box."""
    points = np.random.default_rng(seed).random((count, 3)) * (1, 0.6, 0.3)
    points[np.arange(count), np.arange(count) % 3] = 0
    return points


CORNER = sample_corner()
NOISE = np.random.default_rng(1).normal(size=(7000, 3))
UNIFORM = np.random.default_rng(2).random((7000, 3))
EXTRA_POINTS = {
    "few distant outliers": NOISE[:5] * 30,
    "many distant outliers": NOISE[:600] * 8,
    "distant cluster": NOISE[:600] * 0.05 + 20,
    "extreme coordinates": np.array([[1e30, 0, 0], [0, -1e300, 0]]),
    "25% in the bounding box": UNIFORM * (1, 0.6, 0.3),
    "25% in a larger box": UNIFORM * 3 - 1,
    "25% displaced": CORNER[:7000] + 0.1 * NOISE,
    "2% in the bounding box": UNIFORM[:400] * (1, 0.6, 0.3),
    "dense patch": sample_corner(60_000, 1) * 0.2,
    "dense spot": np.random.default_rng(3).normal(0, 0.003, (300_000, 3)),
    "one point repeated": np.zeros((400_000, 3)),
    "all points repeated": np.tile(CORNER, (4, 1)),
}


@pytest.mark.parametrize("fault", EXTRA_POINTS)
def test_the_even_sample_covers_the_object_and_little_else(fault):
    points = np.vstack([EXTRA_POINTS[fault], CORNER])
    sample = points[select_inliers(points, 2048).farthest_indices]
    distances = KDTree(CORNER).query(sample)[0]
    assert distances.max() < 0.3
    assert (distances > 0.03).mean() < 0.03
    assert np.quantile(KDTree(sample).query(CORNER[:2000])[0], 0.99) < 0.03


@pytest.mark.parametrize(
    "points",
    [CORNER, CORNER + 0.01 * np.tile(NOISE, (3, 1))[:20_000], CORNER**3, UNIFORM],
    ids=["clean", "noisy", "uneven density", "a volume"],
)
def test_a_cloud_without_outliers_keeps_its_points(points):
    assert len(sample_inliers(points)) > 0.99 * len(points)


def test_a_sparse_scan_loses_only_its_outliers():
    points = np.vstack([sample_corner(60), NOISE[:2] * 50])
    assert sorted(sample_inliers(points)) == list(range(60))
    assert np.flatnonzero(find_distant_points(points)).tolist() == [60, 61]


@pytest.mark.parametrize("max_count", [500, 30_000])
def test_distinct_points_depend_neither_on_order_nor_on_duplicates(max_count):
    shuffled = np.random.default_rng(0).permutation(np.vstack([CORNER, np.tile(CORNER[:50], (2000, 1))]))
    indices, fraction = sample_distinct_points(shuffled, max_count)
    np.testing.assert_array_equal(shuffled[indices], CORNER[sample_distinct_points(CORNER, max_count)[0]])
    assert len(np.unique(shuffled[indices], axis=0)) == min(max_count, len(CORNER))
    assert fraction == pytest.approx(len(indices) / len(CORNER), rel=0.15)


def test_distinct_points_of_a_lattice_are_a_uniform_sample_for_each_seed():
    lattice = np.indices((40, 40, 40)).reshape(3, -1).T.astype(float)
    first, second = (sample_distinct_points(lattice, 4000, seed)[0] for seed in (0, 1))
    counts = np.histogramdd(lattice[first], 2)[0]
    assert np.abs(counts - 500).max() < 80
    assert len(np.intersect1d(first, second)) < 400


def test_removing_distant_outliers_keeps_a_sparsely_scanned_part():
    generator = np.random.default_rng(0)
    dense_end = generator.uniform(0, [1, 1, 0], (9500, 3))
    plate = np.vstack([dense_end, generator.uniform(0, [4, 1, 0], (500, 3))])
    assert find_distant_points(plate).any()
    actual = remove_distant_outliers(np.vstack([plate, [900, 0, 0]]))
    assert np.ptp(actual, axis=0) == pytest.approx([4, 1, 0], abs=0.05)
