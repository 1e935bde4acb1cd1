import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from tests import miniatures
from wfcli.evaluation.metrics.distances import PAIR_METRICS, compute_fidelity, compute_pair_metrics
from wfcli.evaluation.metrics.validation import compute_validation_metrics, get_validation_metrics


def compute_reference_metrics(prediction, ground_truth, threshold=0.01):
    distances = cdist(prediction, ground_truth)
    forward = distances.min(1)
    backward = distances.min(0)
    precision = (forward < threshold).mean()
    recall = (backward < threshold).mean()
    dcd_terms = []
    for matrix in (distances, distances.T):
        nearest = matrix.argmin(1)
        weights = np.exp(-1000 * matrix.min(1) ** 2) / (np.bincount(nearest)[nearest] + 1e-6)
        dcd_terms.append(np.mean(1 - matrix.shape[0] / matrix.shape[1] * weights))
    scores = {
        "cd_l1": (forward.mean() + backward.mean()) / 2,
        "cd_l2": (forward**2).mean() + (backward**2).mean(),
        "fscore": 2 * precision * recall / (precision + recall) if precision + recall else 0,
        "dcd": np.mean(dcd_terms),
    }
    if len(prediction) == len(ground_truth):
        scores |= {"emd": distances[linear_sum_assignment(distances)].mean(), "emd_points": len(ground_truth)}
    return scores


@pytest.mark.parametrize("seed", range(24))
def test_metrics_match_scipy_at_any_count_scale_and_offset(seed):
    rng = np.random.default_rng(seed)
    count = [1, 2, 20, 333][seed % 4]
    offset = rng.choice([0, 4e6])
    scale = rng.choice([0.02, 0.2, 30])
    a, b = (offset + scale * rng.random((n, 3)) for n in (count, count + seed % 3 * 17))
    (actual,) = compute_pair_metrics(torch.tensor(a)[None], torch.tensor(b)[None], PAIR_METRICS)
    assert actual["emd_points"] == count
    for key, expected in compute_reference_metrics(a, b).items():
        assert actual[key] == pytest.approx(expected, rel=0.005 if key == "emd" else 1e-6, abs=1e-12), key


def test_points_whose_coordinates_sum_to_zero_count_at_any_batch_size():
    prediction = torch.tensor([[[1.0, -1, 0], [0, 0, 0], [0, 0, 1]]])
    ground_truth = torch.tensor([[[0.0, 0, 1]]])
    single = compute_pair_metrics(prediction, ground_truth, ["cd_l2"])
    assert single == [{"cd_l2": pytest.approx(4 / 3)}]
    assert (
        compute_pair_metrics(prediction.repeat(3, 1, 1), ground_truth.repeat(3, 1, 1), ["cd_l2"])
        == single * 3
    )


def test_fidelity_is_squared_and_ignores_padding():
    scan = miniatures.create_view("a").astype(float)
    prediction = miniatures.create_shape("b").astype(float)
    padded = np.vstack([scan, scan[:9], np.zeros((50, 3))])
    expected = (cdist(scan, prediction).min(1) ** 2).mean()
    assert compute_fidelity(padded, prediction, torch.device("cpu")) == pytest.approx(expected)


@pytest.mark.parametrize(("dataset", "headline"), [("pcn", "cd_l1"), ("mvp", "cd_l2"), ("meshes", "cd_l1")])
def test_validation_metrics_are_the_datasets_own_and_nan_for_a_diverged_prediction(dataset, headline):
    predictions, ground_truth = 0.05 * torch.rand(2, 2, 40, 3, generator=torch.Generator().manual_seed(0))
    predictions[1, 0] = torch.inf
    actual = compute_validation_metrics(dataset, predictions, ground_truth)
    expected = compute_reference_metrics(predictions[0], ground_truth[0])
    assert tuple(actual) == get_validation_metrics(dataset)
    assert next(iter(actual)) == headline
    for key, values in actual.items():
        assert values.tolist() == pytest.approx([expected[key], np.nan], nan_ok=True)
