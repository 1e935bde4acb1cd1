"""Samples evenly spaced points on the parts of a predicted surface that the scan does not cover."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wfcli import ops
from wfcli.completion.field import Grid
from wfcli.completion.patches import Patches, estimate_point_areas
from wfcli.completion.prediction import Prediction, compute_clearance, gather_in_frame
from wfcli.geometry.outliers import PROBE_COUNT, InlierSample, select_inliers
from wfcli.ops import cpu

log = logging.getLogger(__name__)

# Lengths are in frame units, in which an object's diagonal is about 1.25.
MAX_SPACING = 0.02
MAX_DEFAULT_POINTS = 500_000
# A scan point covers a spheroid: NORMAL_COVERAGE across the surface, and 1.5 spacings along it.
NORMAL_COVERAGE = 0.025
MIN_TANGENT_COVERAGE = 0.008
MAX_TANGENT_COVERAGE = 0.12
MIN_WALL_THICKNESS = 0.012
MAX_OPPOSITE_COSINE = -0.5
CANDIDATES_PER_POINT = 1.5
# A requested count must still be met after the constraints have removed some candidates.
CANDIDATES_PER_REQUESTED_POINT = 2.5
# From this many points on each patch, scattered points are even enough without a selection among more.
DENSE_POINTS_PER_PATCH = 40
# Roberts' R2 sequence: the first two powers of the reciprocal of the plastic number.
R2_STEPS = (0.7548776662466927, 0.5698402909980532)
MAX_SLOPE = 2
# The mean density counts for at most this multiple of the median, which a dense spot does not raise.
MAX_DENSITY_RATIO = 2
DENSITY_PROBE_COUNT = 256


@dataclass(frozen=True)
class NewPoints:
    points: NDArray[np.float64]  # in input coordinates
    normals: NDArray[np.float64]
    confidence: NDArray[np.float32]
    nearest: NDArray[np.int64]  # the index of the nearest input point that is not an outlier


def create_empty_points() -> NewPoints:
    return NewPoints(np.empty((0, 3)), np.empty((0, 3)), np.empty(0, np.float32), np.empty(0, np.int64))


def _get_inliers(points: NDArray[np.float64], prediction: Prediction, seed: int) -> InlierSample:
    """Return the inliers of `points`, which may differ from the points that the model was given."""
    inliers = prediction.inliers
    if inliers is not None and (inliers.points is points or np.array_equal(inliers.points, points)):
        return inliers
    return select_inliers(points, PROBE_COUNT, seed)


def _estimate_spacing(scan: Tensor, sample: Tensor, sampled_fraction: float) -> float:
    """Return the square root of the area per point. `scan` is `sampled_fraction` of all inliers."""
    mean_area = estimate_point_areas(sample, sample).sum() / len(scan)
    median_area = estimate_point_areas(sample[-DENSITY_PROBE_COUNT:], scan).median()
    return math.sqrt(float(mean_area.maximum(median_area / MAX_DENSITY_RATIO)) * sampled_fraction)


def _find_uncovered(
    patches: Patches, scan: Tensor, spacing: float, grid: Grid | None
) -> tuple[Tensor, Tensor]:
    """Return a mask of the `patches` that `scan` does not cover, and the index of each nearest scan point.

    A surface that runs just above the scan duplicates it, but one that continues past the scan's edge is
    new at once. The covered region is therefore a spheroid and not a ball.
    """
    if not len(patches):
        return torch.zeros(0, dtype=torch.bool), torch.zeros(0, dtype=torch.long)
    nearest = ops.nearest_indices(patches.centres[None], scan[None], 1)[0, :, 0]
    offsets = patches.centres - scan[nearest]
    heights = (offsets * patches.normals).sum(-1)
    tangent_radius = min(max(1.5 * spacing, MIN_TANGENT_COVERAGE), MAX_TANGENT_COVERAGE)
    squared_tangents = offsets.square().sum(-1) - heights.square()
    is_uncovered = (
        squared_tangents / tangent_radius**2 + (heights / max(NORMAL_COVERAGE, tangent_radius)) ** 2 > 1
    )
    if grid is not None:
        # A scan point on the front of a thin wall does not cover its back, which faces the other way.
        rows = (~is_uncovered & (heights > MIN_WALL_THICKNESS)).nonzero()[:, 0]
        cosines = (grid.compute_normals(scan[nearest[rows]]) * patches.normals[rows]).sum(-1)
        is_uncovered[rows] = cosines < MAX_OPPOSITE_COSINE
    return is_uncovered, nearest


def _scatter_points(patches: Patches, count: int, seed: int) -> Patches:
    """Return `count` points on `patches`, in proportion to their areas.

    Each patch takes a prefix of one low-discrepancy sequence on the torus, so adjacent patches tile evenly.
    """
    cumulative_areas = patches.areas.double().cumsum(0)
    stops = (cumulative_areas * (count / cumulative_areas[-1])).round().long()
    counts = stops.diff(prepend=stops.new_zeros(1))
    rows = torch.repeat_interleave(counts)
    ranks = torch.arange(count) - (stops - counts)[rows]
    sequence = np.random.default_rng(seed).random(2) + np.outer(np.arange(int(counts.max())), R2_STEPS)
    coordinates = torch.from_numpy(sequence % 1 - 0.5).float()[ranks]

    # The two sides of each square, sheared along its axis onto the tangent plane.
    normals = patches.normals
    sides = torch.stack([patches.axes.roll(1, 1), patches.axes.roll(2, 1)])
    slopes = (sides * normals).sum(-1) / (patches.axes * normals).sum(-1)
    sides -= slopes.nan_to_num().clamp(-MAX_SLOPE, MAX_SLOPE)[..., None] * patches.axes
    sides -= (sides * normals).sum(-1, keepdim=True) * normals
    points = patches[rows]
    for side, coordinate in zip(sides, coordinates.T, strict=True):
        points.centres.addcmul_(side.index_select(0, rows), coordinate[:, None])
    return points


def _sample_candidates(prediction: Prediction, patches: Patches, count: int, seed: int) -> Patches:
    """Return those of `count` points on `patches` that satisfy the constraints. 0 takes their centres."""
    candidates = _scatter_points(patches, count, seed) if count else patches
    if prediction.grid is not None:
        centres, normals = prediction.grid.project_to_surface(candidates.centres, candidates.normals)
        candidates = replace(candidates, centres=centres, normals=normals)
    if prediction.constraints is not None:
        candidates = candidates[
            compute_clearance(candidates.centres, prediction.frame, prediction.constraints) >= 0
        ]
    return candidates


def _choose_candidate_count(missing: Patches, target_count: int, is_exact: bool, is_continuous: bool) -> int:
    if not is_continuous and target_count <= len(missing):
        return 0
    if not is_exact and target_count >= DENSE_POINTS_PER_PATCH * len(missing):
        return target_count
    ratio = CANDIDATES_PER_REQUESTED_POINT if is_exact else CANDIDATES_PER_POINT
    return int(ratio * target_count) + 64


def _choose_default_count(missing: Patches, spacing: float, is_continuous: bool) -> int:
    spacing = min(max(spacing, 1e-6), MAX_SPACING)
    count = min(round(float(missing.areas.sum()) / spacing**2), MAX_DEFAULT_POINTS)
    # A point model's output is scattered; upsampling it would present its uncertainty as surface.
    return count if is_continuous else min(count, len(missing))


@torch.no_grad()
def sample_missing_points(
    points: NDArray[np.float64], prediction: Prediction, patches: Patches, count: int | None, seed: int
) -> NewPoints:
    """Return `count` points on the `patches` that `points` do not cover; by default at their density."""
    if count == 0 or not len(prediction.patches):
        return create_empty_points()
    frame = prediction.frame
    inliers = _get_inliers(points, prediction, seed)
    scan = gather_in_frame(points, inliers.indices, frame)
    sample = gather_in_frame(points, inliers.farthest_indices, frame)
    spacing = _estimate_spacing(scan, sample, inliers.sampled_fraction)
    missing = patches[_find_uncovered(patches, scan, spacing, prediction.grid)[0]]
    target_count = count or _choose_default_count(missing, spacing, prediction.grid is not None)
    if not target_count:
        return create_empty_points()
    if not len(missing):
        log.warning("nothing seems to be missing, so the new points lie among the scan's own")
        missing = prediction.patches

    candidate_count = _choose_candidate_count(missing, target_count, bool(count), prediction.grid is not None)
    candidates = _sample_candidates(prediction, missing, candidate_count, seed)
    is_uncovered, nearest = _find_uncovered(candidates, scan, spacing, prediction.grid)
    if count is None:
        target_count = min(target_count, len(candidates)) * int(is_uncovered.sum()) // max(len(candidates), 1)
    if not target_count or not len(candidates):
        return create_empty_points()
    rows = (
        is_uncovered.nonzero()[:, 0] if is_uncovered.sum() >= target_count else torch.arange(len(candidates))
    )
    if len(rows) != target_count:
        selected = cpu.fps(candidates.centres[rows].numpy(), min(target_count, len(rows)))
        rows = rows[np.sort(np.resize(selected, target_count))]
    return NewPoints(
        frame.to_input(candidates.centres[rows][None])[0].numpy(),
        (candidates.normals[rows].double() @ frame.axes[0].T).numpy(),
        candidates.confidence[rows].numpy(),
        inliers.indices[nearest[rows].numpy()].astype(np.int64),
    )
