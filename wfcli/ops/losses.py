"""Chamfer losses and the F-score. Each takes `a` (B, N, 3) and `b` (B, M, 3), and returns one value per pair.

The losses are differentiable in both clouds, with a gradient of 0 at distance 0.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wfcli.errors import UsageError
from wfcli.ops.neighbours import NearestPoints, find_nearest_both_ways
from wfcli.ops.runtime.padding import PerCloudIntegers, compute_masked_mean, fill_padding

# The evaluation settings of Wu et al. (2021).
DEFAULT_ALPHA = 1000.0
DEFAULT_COUNT_EXPONENT = 1.0
COUNT_EPSILON = 1e-6


class Matches(NamedTuple):
    """The nearest points in both directions. Several measures can share this one search."""

    from_a: NearestPoints
    from_b: NearestPoints

    def compute_chamfer_l1(self) -> Tensor:
        a_mean, b_mean = (compute_masked_mean(_compute_distances(side), side.lengths) for side in self)
        return (a_mean + b_mean) / 2

    def compute_chamfer_l2(self) -> Tensor:
        a_mean, b_mean = (compute_masked_mean(side.squared_distances, side.lengths) for side in self)
        return a_mean + b_mean

    def compute_density_aware_chamfer(
        self, alpha: float = DEFAULT_ALPHA, count_exponent: float = DEFAULT_COUNT_EXPONENT
    ) -> Tensor:
        if not (0 < alpha < torch.inf and 0 <= count_exponent < torch.inf):
            raise UsageError(
                f"alpha = {alpha}, count_exponent = {count_exponent}: "
                "expected a positive alpha and a non-negative count_exponent"
            )
        a_term = _compute_density_aware_term(self.from_a, self.from_b, alpha, count_exponent)
        b_term = _compute_density_aware_term(self.from_b, self.from_a, alpha, count_exponent)
        return (a_term + b_term) / 2

    def compute_fscore(self, threshold: float) -> Tensor:
        if not threshold > 0:
            raise UsageError(f"threshold = {threshold}: expected a positive distance")
        precision, recall = (_compute_fraction_within(side, threshold) for side in self)
        return (2 * precision * recall / (precision + recall)).nan_to_num(0)


def match_clouds(
    a: Tensor, b: Tensor, a_lengths: PerCloudIntegers | None = None, b_lengths: PerCloudIntegers | None = None
) -> Matches:
    return Matches(*find_nearest_both_ways(a, b, a_lengths, b_lengths))


def chamfer_l1(
    a: Tensor,
    b: Tensor,
    *,
    a_lengths: PerCloudIntegers | None = None,
    b_lengths: PerCloudIntegers | None = None,
) -> Tensor:
    """Return CD-L1 (B,): the average of the two directions' mean distances."""
    return match_clouds(a, b, a_lengths, b_lengths).compute_chamfer_l1()


def chamfer_l2(
    a: Tensor,
    b: Tensor,
    *,
    a_lengths: PerCloudIntegers | None = None,
    b_lengths: PerCloudIntegers | None = None,
) -> Tensor:
    """Return CD-L2 (B,): the sum of the two directions' mean squared distances."""
    return match_clouds(a, b, a_lengths, b_lengths).compute_chamfer_l2()


def density_aware_chamfer(
    a: Tensor,
    b: Tensor,
    alpha: float = DEFAULT_ALPHA,
    count_exponent: float = DEFAULT_COUNT_EXPONENT,
    *,
    a_lengths: PerCloudIntegers | None = None,
    b_lengths: PerCloudIntegers | None = None,
) -> Tensor:
    """Return the density-aware Chamfer distance (B,). Its authors train with alpha=200, count_exponent=0.5.

    From `a` to `b` it is the mean of 1 - (N / M) exp(-alpha d^2) / count^count_exponent, where count is the
    number of points of `a` with the same nearest point. The result is the average of both directions.
    """
    return match_clouds(a, b, a_lengths, b_lengths).compute_density_aware_chamfer(alpha, count_exponent)


def fscore(
    a: Tensor,
    b: Tensor,
    threshold: float,
    *,
    a_lengths: PerCloudIntegers | None = None,
    b_lengths: PerCloudIntegers | None = None,
) -> Tensor:
    """Return the F-score (B,), which has no gradient.

    It is the harmonic mean of the fractions of `a` and of `b` nearer than `threshold` to the other cloud.
    """
    with torch.no_grad():
        return match_clouds(a, b, a_lengths, b_lengths).compute_fscore(threshold)


def _compute_distances(nearest: NearestPoints) -> Tensor:
    """The derivative of the square root is infinite at 0, so zeros bypass it."""
    is_zero = nearest.squared_distances == 0
    return nearest.squared_distances.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)


def _compute_fraction_within(nearest: NearestPoints, threshold: float) -> Tensor:
    distances = nearest.squared_distances.detach().sqrt()
    return compute_masked_mean((distances < threshold).to(distances.dtype), nearest.lengths)


def _compute_density_aware_term(
    source: NearestPoints, target: NearestPoints, alpha: float, count_exponent: float
) -> Tensor:
    source_weights = fill_padding(torch.ones_like(source.squared_distances), source.lengths)
    target_weights = fill_padding(torch.ones_like(target.squared_distances), target.lengths)
    match_counts = torch.zeros_like(target_weights).scatter_add(1, source.indices, source_weights)
    divisors = match_counts.gather(1, source.indices) ** count_exponent + COUNT_EPSILON
    similarities = (-alpha * source.squared_distances).exp() / divisors
    size_ratios = source_weights.sum(1) / target_weights.sum(1)
    return 1 - size_ratios * compute_masked_mean(similarities, source.lengths)
