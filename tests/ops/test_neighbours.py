import random

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from tests.ops.clouds import KINDS, add_non_finite_rows, make_cloud
from wfcli import ops
from wfcli.ops import neighbours, reference


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def assert_searches_match_reference(queries, points, k, radius, device):
    on_device = queries.to(device), points.to(device)
    assert_identical(ops.knn(*on_device, k), reference.knn(queries, points, k))
    assert_identical(ops.chamfer(*on_device), reference.chamfer(queries, points))
    assert_identical(ops.ball_query(*on_device, radius, k), reference.ball_query(queries, points, radius, k))


def test_reference_agrees_with_scipy_in_float64():
    queries = make_cloud(1, 200, 1).double()
    points = make_cloud(1, 300, 2).double()
    tree = KDTree(points[0])
    distances, indices = tree.query(queries[0], 5)
    assert np.array_equal(reference.knn(queries, points, 5)[1][0], indices)
    assert np.allclose(reference.knn(queries, points, 5)[0][0], distances**2)
    assert np.allclose(reference.chamfer(points, queries)[1][0], distances[:, 0] ** 2)
    balls = tree.query_ball_point(queries[0], 0.13, return_sorted=True)
    assert {0, 1, 4, 5} <= set(map(len, balls))
    for actual, ball, nearest in zip(
        reference.ball_query(queries, points, 0.13, 4)[0], balls, indices, strict=True
    ):
        assert actual.tolist() == (ball + [(ball or nearest)[0]] * 4)[:4]


@pytest.mark.parametrize("kind", KINDS)
def test_degenerate_clouds(device, kind):
    points = make_cloud(2, 1100, 1, kind)
    assert_searches_match_reference(make_cloud(2, 70, 2, kind), points, 7, 0.125, device)
    assert_searches_match_reference(make_cloud(2, 40, 3) * 1e-3, points, 1, 0.5, device)


@pytest.mark.parametrize(
    "count", [1, 2, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65, 127, 128, 129, 1023, 1024, 1025]
)
def test_sizes_around_block_boundaries(device, count):
    for other in (1, 2, 33):
        assert_searches_match_reference(
            make_cloud(2, count, 1), make_cloud(2, other, 2), min(other, 2), 0.4, device
        )
        assert_searches_match_reference(
            make_cloud(2, other, 1), make_cloud(2, count, 2), min(count, 2), 0.4, device
        )


@pytest.mark.parametrize("k", [1, 3, 16, 32, 33, 100])
def test_each_register_count_and_multiple_passes(device, k):
    points = make_cloud(2, 100, 1, "lattice")
    assert_searches_match_reference(points, points, k, 0.5, device)


def test_random_mixtures(device):
    rng = random.Random(0)
    for seed in range(12):
        batch = rng.randint(1, 3)
        scale = 10 ** rng.uniform(-6, 6)
        queries, points = (
            make_cloud(batch, rng.randint(8, 400), seed + shift, rng.choice(KINDS)) for shift in (0, 50)
        )
        offset = rng.choice([0, 0, 1, 1000])
        assert_searches_match_reference(
            (queries + offset) * scale, points * scale, rng.randint(1, 8), rng.random() * scale, device
        )


def test_a_large_cloud_against_scipy(backend_device, monkeypatch):
    """Deep enough for a second sorting pass on the CPU, and for several rounds of groups on a GPU."""
    monkeypatch.setenv("WF_PRUNE", "always")
    queries = make_cloud(1, 600, 1)
    points = make_cloud(1, 40_000, 2, "outlier")
    distances, indices = ops.knn(queries.to(backend_device), points.to(backend_device), 8)
    expected = KDTree(points[0]).query(queries[0], 8)
    assert np.array_equal(indices[0].cpu(), expected[1])
    assert np.allclose(distances[0].cpu(), expected[0] ** 2, rtol=1e-5, atol=0)


def test_default_mode_matches_the_reference_with_tree_and_scan(monkeypatch):
    monkeypatch.delenv("WF_PRUNE", raising=False)
    queries = make_cloud(1, 3000, 1)
    points = make_cloud(1, 30_000, 2)
    for radius in (0.02, 0.5):  # the tree, then the scan
        actual = ops.ball_query(queries, points, radius, 8)
        assert_identical(actual[:, ::60], reference.ball_query(queries[:, ::60], points, radius, 8))


def test_ball_query_edges(device):
    points = torch.tensor([[[2.0, 0, 0], [1, 0, 0], [0, 0.5, 0], [0, 0, 0], [0, 0, 0]]], device=device)
    origin = torch.zeros(1, 1, 3, device=device)
    # The ball is open, and k may exceed the point count.
    assert ops.ball_query(origin, points, 1.0, 7)[0, 0].tolist() == [2, 3, 4, 2, 2, 2, 2]
    assert ops.ball_query(origin + 9, points, 1.0, 2)[0, 0].tolist() == [0, 0]
    assert ops.ball_query(origin - 9, points, 1.0, 2)[0, 0].tolist() == [3, 3]
    assert ops.ball_query(origin, points, float("inf"), 2)[0, 0].tolist() == [0, 1]
    assert ops.ball_query(origin, points, 1e-30, 2)[0, 0].tolist() == [3, 4]


def test_gradients_match_the_reference(device):
    def compute_gradients(module, target_device):
        a = make_cloud(2, 50, 1).to(target_device).requires_grad_()
        b = make_cloud(2, 70, 2).to(target_device).requires_grad_()
        to_b, to_a = module.chamfer(a, b)
        loss = to_b.sqrt().sum() + 2 * to_a.sum() + module.knn(a, b, 4)[0].square().sum()
        return loss, *torch.autograd.grad(loss, (a, b))

    torch.testing.assert_close(
        compute_gradients(ops, device), compute_gradients(reference, "cpu"), check_device=False
    )


def test_gradients_match_finite_differences(backend_device):
    a, b = (make_cloud(1, count, count).double().to(backend_device).requires_grad_() for count in (5, 6))
    assert torch.autograd.gradcheck(
        lambda a, b: (*ops.chamfer(a, b), ops.knn(a, b, 2)[0]), (a, b), nondet_tol=1e-12
    )


def test_distances_are_the_same_with_and_without_a_gradient(device):
    a = make_cloud(2, 50, 1).to(device)
    b = make_cloud(2, 70, 2).to(device)
    assert_identical(ops.knn(a.clone().requires_grad_(), b, 4)[0].detach(), ops.knn(a, b, 4)[0])
    assert_identical(ops.nearest_indices(a, b, 4), ops.knn(a, b, 4)[1])


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_non_finite_points_are_farthest(device, needs_gradient):
    points = add_non_finite_rows(make_cloud(2, 300)).to(device).requires_grad_(needs_gradient)
    is_finite = points[0].isfinite().all(1).cpu()
    distances, indices = (result.detach().cpu() for result in ops.knn(points, points, 4))
    finite_points = points.detach().cpu()[:, is_finite]
    assert_identical(distances[:, is_finite], reference.knn(finite_points, finite_points, 4)[0])
    assert not distances[:, ~is_finite].isfinite().any()
    for actual in (indices, ops.ball_query(points, points, 0.1, 4), ops.nearest_indices(points, points, 300)):
        assert actual.min() >= 0 and actual.max() < 300
    all_nan = torch.full_like(points, torch.nan)
    assert not any(
        side.isfinite().any() for side in (*ops.chamfer(all_nan, all_nan), *ops.chamfer(all_nan, points))
    )


@pytest.mark.parametrize("channel_count", [1, 2, 4, 64])
def test_features_of_any_dimension_match_scipy(backend_device, channel_count, monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_CPU_CHUNK_ELEMENTS", 5000)
    # At this offset, a float32 matrix product would lose the distances.
    features = torch.randn(2, 150, channel_count, generator=torch.Generator().manual_seed(0)) + 1000
    queries = features[:, :40]
    distances, indices = ops.knn(queries.to(backend_device), features.to(backend_device), 5)
    for item in range(2):
        all_distances = cdist(queries[item], features[item], "sqeuclidean")
        assert np.array_equal(indices[item].cpu(), all_distances.argsort(1, stable=True)[:, :5])
        assert np.allclose(distances[item].cpu(), np.sort(all_distances)[:, :5], rtol=1e-5, atol=0)


def test_feature_gradients_match_finite_differences():
    features = torch.randn(2, 1, 6, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda pair: ops.knn(*pair, 3)[0], features.requires_grad_())


def test_non_finite_features_are_farthest():
    features = torch.randn(1, 9, 5, generator=torch.Generator().manual_seed(0))
    features[0, 0, 1] = torch.nan
    features[0, 2, 4] = -torch.inf
    assert ops.nearest_indices(features[:, 3:], features, 9)[0, :, -2:].tolist() == [[0, 2]] * 6
