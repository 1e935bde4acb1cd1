"""The standard metrics between two clouds, in the clouds' units."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from wfcli import ops
from wfcli.data.batches import sample_farthest
from wfcli.data.datasets.samples import Points
from wfcli.ops.losses import DEFAULT_ALPHA, match_clouds

PAIR_METRICS = ("cd_l1", "cd_l2", "emd", "fscore", "dcd")
THRESHOLD = 0.01  # of the F-score, for clouds of unit size
EMD_POINTS = 4096
EMD_TOLERANCE = 0.004


def _compute_emd(prediction: Tensor, ground_truth: Tensor) -> dict[str, Tensor]:
    count = min(prediction.shape[1], ground_truth.shape[1], EMD_POINTS)
    if prediction.shape[1] > count:
        prediction = sample_farthest(prediction, count)
    if ground_truth.shape[1] > count:
        ground_truth = sample_farthest(ground_truth, count)
    origin = ground_truth[:, :1]
    emd = ops.emd(prediction - origin, ground_truth - origin, EMD_TOLERANCE)
    return {"emd": emd, "emd_points": torch.full((len(emd),), count)}


def compute_metric_tensors(
    prediction: Tensor,
    ground_truth: Tensor,
    metrics: Collection[str],
    threshold: float = THRESHOLD,
    size: float = 1.0,
) -> dict[str, Tensor]:
    """Return a (B,) tensor for each of `metrics` in `PAIR_METRICS`, for (B, N, 3) and (B, M, 3) clouds.

    DCD is defined for clouds of unit size, so its distances are divided by `size`.
    """
    prediction = prediction.double()
    ground_truth = ground_truth.double()
    scores = {}
    if any(key in metrics for key in PAIR_METRICS if key != "emd"):
        match = match_clouds(prediction, ground_truth)
        functions = {
            "cd_l1": match.compute_chamfer_l1,
            "cd_l2": match.compute_chamfer_l2,
            "fscore": lambda: match.compute_fscore(threshold),
            "dcd": lambda: match.compute_density_aware_chamfer(DEFAULT_ALPHA / size**2),
        }
        scores = {key: functions[key]() for key in metrics if key in functions}
    if "emd" in metrics:
        scores |= _compute_emd(prediction, ground_truth)
    return scores


def compute_pair_metrics(
    prediction: Tensor,
    ground_truth: Tensor,
    metrics: Collection[str],
    threshold: float = THRESHOLD,
    size: float = 1.0,
) -> list[dict[str, float]]:
    """Return `compute_metric_tensors` as one dictionary for each pair of clouds."""
    tensors = compute_metric_tensors(prediction, ground_truth, metrics, threshold, size)
    columns = {key: values.tolist() for key, values in tensors.items()}
    return [{key: values[row] for key, values in columns.items()} for row in range(len(ground_truth))]


def stack_clouds(clouds: Sequence[Points], device: torch.device) -> Tensor:
    """Return a (B, N, 3) tensor. A single cloud is not copied on the CPU."""
    batch = np.require(clouds[0], requirements=["C", "W"])[None] if len(clouds) == 1 else np.stack(clouds)
    return torch.from_numpy(batch).to(device)


def compute_fidelity(scan: Points, prediction: Points, device: torch.device) -> float:
    """Return the mean squared distance from `scan` to `prediction`, ignoring the scan's padding."""
    is_zero = ~scan.any(1)
    if 1 < is_zero.sum() < len(scan):
        scan = scan[~is_zero]
    points = stack_clouds([scan], device)
    # Ties go to the lowest index, so only the first of several copies is its own nearest neighbour.
    is_distinct = ops.nearest_indices(points, points, 1)[0, :, 0] == torch.arange(len(scan), device=device)
    squared_distances = ops.knn(points, stack_clouds([prediction], device), 1)[0]
    return squared_distances[0, is_distinct].mean().item()
