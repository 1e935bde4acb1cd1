"""A dataset's own metrics for a batch of validation predictions during training."""

import torch
from torch import Tensor

from wfcli.data.datasets.registry import DATASETS
from wfcli.evaluation.metrics.distances import compute_metric_tensors


def get_validation_metrics(dataset_name: str) -> tuple[str, ...]:
    """Return the metric keys, the headline metric first. A dataset of only labelled shapes has none."""
    return DATASETS[dataset_name].metrics if dataset_name in DATASETS else ()


@torch.no_grad()
def compute_validation_metrics(
    dataset_name: str, predictions: Tensor, ground_truth: Tensor
) -> dict[str, Tensor]:
    """Return a float64 (B,) tensor for each metric, for (B, N, 3) and (B, M, 3) clouds of about unit size.

    A prediction that is not finite scores NaN.
    """
    is_finite = predictions.isfinite().flatten(1).all(1)
    predictions = torch.where(is_finite[:, None, None], predictions, 0)
    scores = compute_metric_tensors(predictions, ground_truth, get_validation_metrics(dataset_name))
    return {key: torch.where(is_finite, values, torch.nan) for key, values in scores.items()}
