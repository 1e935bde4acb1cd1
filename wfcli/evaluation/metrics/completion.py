"""Three metrics of a completion. Noise alone can lower the Chamfer distance, so they are read together."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from wfcli.data.datasets.samples import Points
from wfcli.evaluation.metrics.distances import stack_clouds
from wfcli.ops import cpu
from wfcli.ops.losses import match_clouds

FILL_THRESHOLD = 0.02  # for objects with a diagonal of about 1
SCORED_POINTS = 16384
ROUGHNESS_NEIGHBOURS = 16
CD_MULTIPLIER = 100
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Scores:
    cd: float  # CD-L1 times CD_MULTIPLIER
    precision: float  # the fraction of added points within FILL_THRESHOLD of the ground truth
    recall: float  # the fraction of missing points within FILL_THRESHOLD of the completion
    fill: float  # their harmonic mean
    roughness: float  # NaN if almost nothing was added


def compute_nearest_distances(queries: Points, points: Points) -> NDArray[np.float64]:
    return np.sqrt(cpu.knn(queries, points, 1)[0][:, 0])


def downsample_cloud(points: Points, max_count: int = SCORED_POINTS) -> Points:
    return points if len(points) <= max_count else points[cpu.fps(points, max_count)]


def compute_roughness(points: Points) -> float:
    """Return the median fraction of local variance along the normal: 0 on a plane, about 0.16 in a volume."""
    voxels = np.floor(points / (FILL_THRESHOLD / 2))
    points = points[np.unique(voxels, axis=0, return_index=True)[1]]
    if len(points) < ROUGHNESS_NEIGHBOURS:
        return math.nan
    neighbours = points[cpu.knn(points, points, ROUGHNESS_NEIGHBOURS)[1]]
    variances = np.linalg.svd(neighbours - neighbours.mean(1, keepdims=True), compute_uv=False) ** 2
    return float(np.median(variances[:, -1] / variances.sum(1)))


def compute_cd(points: Points, ground_truth: Points) -> float:
    batches = (stack_clouds([downsample_cloud(cloud)], _CPU) for cloud in (points, ground_truth))
    return CD_MULTIPLIER * match_clouds(*batches).compute_chamfer_l1().item()


def _compute_coverage(points: Points, targets: Points, scan: Points) -> float:
    """Of the `points` that are not near `scan`, return the fraction near `targets`."""
    unscanned = points[compute_nearest_distances(points, scan) > FILL_THRESHOLD]
    if not len(unscanned):
        return 0.0
    return float((compute_nearest_distances(unscanned, targets) < FILL_THRESHOLD).mean())


def score_completion(scan: Points, completed: Points, ground_truth: Points) -> Scores:
    """Score `completed`, which contains the scan and the new points."""
    downsampled = downsample_cloud(completed)
    ground_truth = downsample_cloud(ground_truth)
    precision = _compute_coverage(downsampled, ground_truth, scan)
    recall = _compute_coverage(ground_truth, downsampled, scan)
    return Scores(
        cd=compute_cd(downsampled, ground_truth),
        precision=precision,
        recall=recall,
        fill=2 * precision * recall / (precision + recall) if precision + recall else 0.0,
        roughness=compute_roughness(completed[compute_nearest_distances(completed, scan) > FILL_THRESHOLD]),
    )
