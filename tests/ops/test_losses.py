from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from tests.ops.clouds import make_cloud
from wfcli import ops
from wfcli.errors import UsageError

LOSSES = [ops.chamfer_l1, ops.chamfer_l2, partial(ops.density_aware_chamfer, alpha=20, count_exponent=0.5)]


def compute_density_aware_term(distances, alpha, count_exponent):
    nearest = distances.argmin(1)
    counts = Counter(nearest.tolist())
    size_ratio = distances.shape[0] / distances.shape[1]
    terms = [
        1 - size_ratio * np.exp(-alpha * row[index] ** 2) / (counts[index] ** count_exponent + 1e-6)
        for row, index in zip(distances, nearest, strict=True)
    ]
    return np.mean(terms)


def test_measures_match_their_definitions(backend_device):
    a = make_cloud(2, 50, 1).double()
    b = make_cloud(2, 80, 2).double()
    measures = [*LOSSES, partial(ops.fscore, threshold=0.12)]
    actual = torch.stack([measure(a.to(backend_device), b.to(backend_device)) for measure in measures], 1)
    for item in range(2):
        distances = cdist(a[item], b[item])
        precision = np.mean(distances.min(1) < 0.12)
        recall = np.mean(distances.min(0) < 0.12)
        expected = [
            (distances.min(1).mean() + distances.min(0).mean()) / 2,
            np.mean(distances.min(1) ** 2) + np.mean(distances.min(0) ** 2),
            np.mean([compute_density_aware_term(matrix, 20, 0.5) for matrix in (distances, distances.T)]),
            2 * precision * recall / (precision + recall),
        ]
        assert 0 < precision < 1 and precision != recall
        assert actual[item].tolist() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("loss", LOSSES)
def test_gradients_match_finite_differences(loss):
    a = make_cloud(2, 5, 1).double().requires_grad_()
    b = make_cloud(2, 7, 2).double().requires_grad_()
    assert torch.autograd.gradcheck(loss, (a, b))


@pytest.mark.parametrize("loss", LOSSES)
def test_gradient_is_zero_at_zero_distance(loss):
    a = make_cloud(1, 30).requires_grad_()
    b = a.detach().clone()
    b[0, 0] += 0.01
    loss(a, b).sum().backward()
    assert a.grad[0, 0].abs().min() > 0 and a.grad.isfinite().all()
    assert not a.grad[0, 1:].any()


@pytest.mark.parametrize("loss", LOSSES)
def test_nan_coordinate_makes_the_loss_nan(loss):
    a = make_cloud(2, 10).requires_grad_()
    b = make_cloud(2, 10, 1)
    b[1, 4] = torch.nan
    assert loss(a, b).isfinite().tolist() == [True, False]


def test_fscore_threshold_is_exclusive_and_no_match_scores_zero():
    a = torch.zeros(1, 1, 3)
    b = torch.tensor([[[0.5, 0, 0]]])
    assert ops.fscore(a, b, 0.5).item() == 0
    assert ops.fscore(a, b, 0.51).item() == 1


def test_invalid_parameters_are_named():
    points = make_cloud(1, 4)
    with pytest.raises(UsageError, match="threshold = 0"):
        ops.fscore(points, points, 0)
    with pytest.raises(UsageError, match="alpha = -1"):
        ops.density_aware_chamfer(points, points, -1)
