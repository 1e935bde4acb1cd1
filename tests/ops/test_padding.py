"""A padded batch gives each cloud's own result, whatever the padding holds."""

from functools import partial

import pytest
import torch

from tests.ops.clouds import make_cloud
from wfcli import ops
from wfcli.errors import UsageError
from wfcli.ops import reference

A_LENGTHS = [70, 1, 33]
B_LENGTHS = [2, 90, 41]


def pad_with_nan(points, lengths):
    points = points.clone()
    for item, length in enumerate(lengths):
        points[item, length:] = torch.nan
    return points


def assert_equal_and_zero_padded(actual, expected):
    padded = torch.zeros_like(actual)
    padded[tuple(map(slice, expected.shape))] = expected
    assert torch.equal(actual, padded)


def iterate_pairs(a, b):
    for item, (a_length, b_length) in enumerate(zip(A_LENGTHS, B_LENGTHS, strict=True)):
        yield item, a[item : item + 1, :a_length], b[item : item + 1, :b_length]


@pytest.mark.parametrize("kind", ["uniform", "lattice"])
def test_searches_ignore_padding(device, kind):
    a = pad_with_nan(make_cloud(3, 70, 1, kind), A_LENGTHS).to(device)
    b = pad_with_nan(make_cloud(3, 90, 2, kind), B_LENGTHS).to(device)
    lengths = {"query_lengths": A_LENGTHS, "point_lengths": torch.tensor(B_LENGTHS, device=device)}
    actual = [
        *ops.knn(a, b, 7, **lengths),
        ops.ball_query(a, b, 0.3, 7, **lengths),
        *ops.chamfer(a, b, a_lengths=A_LENGTHS, b_lengths=B_LENGTHS),
        ops.fps(b, 50, lengths=B_LENGTHS),
        ops.fps(b, 50, lengths=B_LENGTHS, start=1),
        ops.mds(b, 50, lengths=B_LENGTHS),
    ]
    for item, queries, points in iterate_pairs(a, b):
        sample_count = min(50, points.shape[1])
        expected = [
            *reference.knn(queries, points, 7),
            reference.ball_query(queries, points, 0.3, 7),
            *reference.chamfer(queries, points),
            reference.fps(points, sample_count),
            reference.fps(points, sample_count, start=1),
            ops.mds(points, sample_count),
        ]
        for actual_result, expected_result in zip(actual, expected, strict=True):
            assert_equal_and_zero_padded(actual_result[item], expected_result[0])


@pytest.mark.parametrize("channel_count", [2, 8])
def test_feature_search_ignores_padding(channel_count):
    generator = torch.Generator().manual_seed(0)
    a, b = torch.randint(4, (2, 3, 90, channel_count), generator=generator).float()
    a = pad_with_nan(a, A_LENGTHS)
    b = pad_with_nan(b, B_LENGTHS)
    actual = ops.knn(a, b, 7, query_lengths=A_LENGTHS, point_lengths=B_LENGTHS)
    for item, queries, points in iterate_pairs(a, b):
        for actual_result, expected_result in zip(actual, reference.knn(queries, points, 7), strict=True):
            assert_equal_and_zero_padded(actual_result[item], expected_result[0])


@pytest.mark.parametrize(
    "loss", [ops.chamfer_l1, ops.chamfer_l2, partial(ops.density_aware_chamfer, alpha=9)]
)
def test_losses_and_gradients_ignore_padding(loss):
    a = pad_with_nan(make_cloud(3, 70, 1), A_LENGTHS).requires_grad_()
    b = pad_with_nan(make_cloud(3, 90, 2), B_LENGTHS).requires_grad_()
    actual = loss(a, b, a_lengths=A_LENGTHS, b_lengths=B_LENGTHS)
    expected = torch.cat([loss(a_cloud, b_cloud) for _, a_cloud, b_cloud in iterate_pairs(a, b)])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), (a, b)) for result in (actual, expected)))


def test_fscore_ignores_padding():
    a = make_cloud(3, 70, 1)
    b = make_cloud(3, 90, 2)
    expected = torch.cat([ops.fscore(a_cloud, b_cloud, 0.2) for _, a_cloud, b_cloud in iterate_pairs(a, b)])
    torch.testing.assert_close(ops.fscore(a, b, 0.2, a_lengths=A_LENGTHS, b_lengths=B_LENGTHS), expected)


def test_zero_padding_does_not_reduce_float64_precision():
    points = make_cloud(1, 100).double() + 5.4e6
    points[:, 20:] = 0
    actual = ops.nearest_indices(points[:, :20], points, 3, point_lengths=[20])
    assert torch.equal(actual, reference.knn(points[:, :20], points[:, :20], 3)[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lengths": [9, 0]}, r"`lengths\[1\]` is 0; expected 1 to 9"),
        ({"lengths": [10, 1]}, r"`lengths\[0\]` is 10"),
        ({"lengths": [9]}, r"expected integers with shape \(2,\)"),
        ({"lengths": [9.0, 2.5]}, "`lengths` is torch.float32"),
        ({"start": -1}, r"`start\[0\]` is -1; expected 0 to 8"),
        ({"start": 1.5}, "`start` is torch.float32"),
        ({"start": 4, "lengths": [9, 4]}, r"`start\[1\]` is 4; expected 0 to 3"),
    ],
)
def test_invalid_per_cloud_values_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        ops.fps(make_cloud(2, 9), 2, **options)


def test_emd_ignores_padding(backend_device):
    lengths = [20, 1, 13]
    a = pad_with_nan(make_cloud(3, 20, 1), lengths).to(backend_device).requires_grad_()
    b = pad_with_nan(make_cloud(3, 20, 2), lengths).to(backend_device).requires_grad_()
    actual = ops.emd(a, b, 1e-5, lengths=lengths)
    pairs = [(a[item, None, :length], b[item, None, :length]) for item, length in enumerate(lengths)]
    expected = torch.cat([reference.emd(*pair) for pair in pairs])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), (a, b)) for result in (actual, expected)))
    assert not ops.emd_matching(a, b, lengths=lengths)[2, 13:].any()
