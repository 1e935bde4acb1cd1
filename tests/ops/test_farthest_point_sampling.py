import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from tests.ops.clouds import KINDS, add_non_finite_rows, make_cloud
from wfcli import ops
from wfcli.ops import reference


def assert_matches_reference(points, n, device):
    assert torch.equal(ops.fps(points.to(device), n).cpu(), reference.fps(points, n))


def test_reference_selects_the_farthest_point():
    points = make_cloud(1, 200).double()
    indices = reference.fps(points, 50)[0].tolist()
    distances = cdist(points[0], points[0])
    assert indices == [0, *(np.argmax(distances[indices[:iteration]].min(0)) for iteration in range(1, 50))]


@pytest.mark.parametrize("kind", KINDS)
def test_degenerate_clouds(device, kind):
    assert_matches_reference(make_cloud(1, 500, 1, kind), 100, device)


@pytest.mark.parametrize("count", [1, 2, 15, 16, 17, 63, 64, 65, 127, 128, 129])
def test_sampling_all_points_gives_a_permutation(device, count):
    points = make_cloud(2, count, 1, "duplicated")
    assert sorted(ops.fps(points.to(device), count)[1].tolist()) == list(range(count))
    assert_matches_reference(points, count, device)


@pytest.mark.parametrize("count", [511, 512, 513, 2047, 2048, 2049, 8193, 16_384, 16_385, 33_000])
def test_sizes_around_block_boundaries(device, count):
    assert_matches_reference(make_cloud(2, count, 1, "lattice"), 24, device)


def test_a_cloud_with_several_leaves_for_each_thread(backend_device, monkeypatch):
    monkeypatch.setenv("WF_PRUNE", "always")
    assert_matches_reference(make_cloud(1, 270_000), 12, backend_device)


@pytest.mark.parametrize("count", [32_769, 530_000])
@pytest.mark.parametrize("kind", ["lattice", "duplicated"])
def test_clouds_with_more_levels_of_groups(count, kind):
    assert_matches_reference(make_cloud(1, count, 1, kind), 100, "cpu")


def test_duplicates_are_selected_in_index_order():
    assert ops.fps(torch.ones(1, 40_000, 3), 40_000)[0].tolist() == list(range(40_000))


def test_large_cloud_of_duplicates(device):
    assert_matches_reference(make_cloud(1, 17_000, 1, "identical"), 20, device)


def test_non_finite_points_give_distinct_indices(device):
    for points in (add_non_finite_rows(make_cloud(1, 150)), torch.full((1, 150, 3), torch.nan)):
        assert sorted(ops.fps(points.to(device), 150)[0].tolist()) == list(range(150))


@pytest.mark.parametrize("kind", ["uniform", "lattice", "identical"])
def test_start_index(device, kind):
    points = make_cloud(3, 40, 1, kind)
    starts = [0, 17, 39]
    expected = torch.cat([reference.fps(points[item, None], 40, start) for item, start in enumerate(starts)])
    actual = ops.fps(points.to(device), 40, start=torch.tensor(starts, device=device)).cpu()
    assert actual[:, 0].tolist() == starts and torch.equal(actual, expected)
    assert torch.equal(ops.fps(points.to(device), 9, start=np.int64(5)).cpu(), reference.fps(points, 9, 5))
