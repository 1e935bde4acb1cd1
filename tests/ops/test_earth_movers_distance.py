from itertools import permutations

import pytest
import torch

from tests.ops.clouds import KINDS, add_non_finite_rows, make_cloud
from wfcli import ops
from wfcli.ops import reference
from wfcli.ops.cuda import backend


def assert_within_tolerance(a, b, device, tolerance=0.005):
    actual = ops.emd(a.to(device), b.to(device), tolerance).cpu().double()
    exact = reference.emd(a.double(), b.double())
    assert (actual >= exact * (1 - 1e-5)).all() and (actual <= exact * (1 + tolerance + 1e-5)).all()


def test_reference_is_the_best_of_all_matchings():
    a = make_cloud(1, 6, 1)
    b = make_cloud(1, 6, 2)
    best = min((a[0] - b[0, list(order)]).norm(dim=1).mean() for order in permutations(range(6)))
    torch.testing.assert_close(reference.emd(a, b)[0], best)


@pytest.mark.parametrize("count", [1, 2, 15, 17, 20, 31, 33])
def test_any_size(backend_device, count):
    assert_within_tolerance(make_cloud(2, count, 1), make_cloud(2, count, 2), backend_device)


@pytest.mark.parametrize("kind", KINDS)
def test_degenerate_clouds(backend_device, kind):
    assert_within_tolerance(make_cloud(1, 40, 1, kind), make_cloud(1, 40, 2, kind), backend_device)
    assert_within_tolerance(make_cloud(1, 40, 1, kind), make_cloud(1, 40, 2), backend_device)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tolerance", [0.1, 0.005])
def test_larger_clouds(kind, tolerance):
    assert_within_tolerance(make_cloud(1, 300, 1, kind), make_cloud(1, 300, 2), "cpu", tolerance)
    assert_within_tolerance(make_cloud(1, 300, 1, kind), make_cloud(1, 300, 2, kind), "cpu", tolerance)


@pytest.mark.parametrize(("scale", "shift"), [(1e-15, 0), (1e15, 0), (1, 1000), (1e-3, 400)])
def test_any_scale_and_offset(backend_device, scale, shift):
    assert_within_tolerance(
        make_cloud(1, 40, 1) * scale + shift, make_cloud(1, 40, 2) * scale + shift, backend_device
    )


def test_distant_clouds_and_distant_clusters(backend_device):
    a = make_cloud(1, 40, 1)
    b = make_cloud(1, 40, 2)
    assert_within_tolerance(a, b + 1000, backend_device)
    a[:, :20] += 1e5
    b[:, 20:] += 1e5
    assert_within_tolerance(a, b, backend_device)


def test_nearly_identical_clouds(backend_device):
    a = make_cloud(1, 36, 1, "duplicated")
    assert_within_tolerance(a, a.flip(1), backend_device)
    assert_within_tolerance(a, a.flip(1) + 1e-6 * make_cloud(1, 36, 2), backend_device)
    b = a.clone()
    b[:, :3] = a[:, 3:4]  # Every point has a duplicate in `a`, but the multiplicities differ.
    assert_within_tolerance(a, b, backend_device)


def test_tolerance_below_float32_resolution_terminates(backend_device):
    assert_within_tolerance(make_cloud(1, 30, 1), make_cloud(1, 30, 2), backend_device, 1e-12)


def test_matching_is_a_permutation_at_a_large_tolerance(backend_device):
    matching = ops.emd_matching(
        make_cloud(1, 70, 1, "duplicated").to(backend_device), make_cloud(1, 70, 2).to(backend_device), 0.5
    )
    assert sorted(matching[0].tolist()) == list(range(70))


def test_gradients_reach_both_clouds(backend_device):
    def compute_gradients(measure, target_device):
        a = make_cloud(2, 12, 1).to(target_device).requires_grad_()
        b = make_cloud(2, 12, 2).to(target_device).requires_grad_()
        return torch.autograd.grad(measure(a, b).sum(), (a, b))

    actual = compute_gradients(lambda a, b: ops.emd(a, b, 1e-5), backend_device)
    torch.testing.assert_close(actual, compute_gradients(reference.emd, "cpu"), check_device=False)


def test_non_finite_points_affect_only_their_own_pair(backend_device):
    a = make_cloud(3, 20, 1)
    b = make_cloud(3, 20, 2)
    a[:1] = add_non_finite_rows(a[:1])
    b[1] = torch.nan
    assert ops.emd(a.to(backend_device), b.to(backend_device)).isfinite().tolist() == [False, False, True]


def test_state_in_global_memory_gives_the_same_matching(emulated_cuda, monkeypatch):
    a = make_cloud(2, 70, 1)
    b = make_cloud(2, 70, 2)
    expected = ops.emd_matching(a, b, 0.05)
    monkeypatch.setattr(backend, "EMD_SHARED_CAPACITY", 64)
    assert torch.equal(ops.emd_matching(a, b, 0.05), expected)


def test_several_warps_share_a_bid(emulated_cuda):
    """With more than 256 points, each of a bid's 8 warps has targets."""
    assert_within_tolerance(make_cloud(1, 270, 1), make_cloud(1, 270, 2), "cpu", 0.05)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("count", [2048, 2049])
def test_both_sides_of_the_shared_memory_limit(count):
    assert_within_tolerance(make_cloud(1, count, 1), make_cloud(1, count, 2), "cuda")
