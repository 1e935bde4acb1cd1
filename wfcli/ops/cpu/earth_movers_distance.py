"""The EMD auction, one bid at a time. `wfcli.ops.auction` describes the algorithm."""

from typing import Any

import numpy as np

from wfcli.ops import auction
from wfcli.ops.cpu import lanes
from wfcli.ops.cpu.jit import helper, kernel
from wfcli.ops.cpu.lanes import WIDTH
from wfcli.ops.cpu.layout import allocate_aligned, convert_to_columns, get_point, load_points

UNASSIGNED = -1


def match_points(a: np.ndarray, b: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the index in `b` for each point of `a`. Coordinates must be finite and at most about 1."""
    point_count = len(a)
    targets = convert_to_columns(b)
    prices = allocate_aligned(targets.shape[1:], np.float32)
    prices[:] = 0
    owners = np.full(point_count, UNASSIGNED, np.int32)
    bidders = np.arange(point_count, dtype=np.int32)
    min_totals = np.empty(point_count, np.float32)
    _compute_min_totals(a, targets, prices, min_totals)
    lower_bound = float(min_totals.mean(dtype=np.float64))
    step = max(auction.INITIAL_STEP_FRACTION * lower_bound, auction.MIN_STEP)
    max_bids = auction.BIDS_PER_DOUBLING * point_count
    for phase in range(auction.MAX_PHASES):
        # Returning after `max_bids` also lets Python handle Ctrl-C.
        while bidder_count := _run_bids(a, targets, prices, owners, bidders, step, max_bids):
            bidders = bidders[:bidder_count]
            if phase == 0:
                step *= 2
        prices[:point_count] -= prices[:point_count].min()
        _compute_min_totals(a, targets, prices, min_totals)
        costs = np.linalg.norm(a[owners] - b, axis=1)
        regrets = costs + prices[:point_count] - min_totals[owners]
        mean_cost = float(costs.mean(dtype=np.float64))
        lower_bound = max(lower_bound, mean_cost - float(regrets.mean(dtype=np.float64)))
        excess = mean_cost - lower_bound
        max_excess = tolerance * lower_bound
        has_converged = excess <= max(max_excess, 0) or step < auction.PRICE_RESOLUTION * min_totals.mean()
        if has_converged or phase == auction.MAX_PHASES - 1:
            break
        step_ratio = auction.TARGET_TOLERANCE_FRACTION * max_excess / excess
        step *= min(max(step_ratio, auction.MIN_STEP_RATIO), auction.MAX_STEP_RATIO)
        bidders = owners[regrets > step]
        owners[regrets > step] = UNASSIGNED
    return np.argsort(owners)


@kernel
def _compute_min_totals(
    a: np.ndarray, targets: np.ndarray, prices: np.ndarray, min_totals: np.ndarray
) -> None:
    for bidder in range(len(a)):
        min_totals[bidder] = _find_best_target(get_point(a, bidder), targets, prices)[1]


@kernel
def _run_bids(
    a: np.ndarray,
    targets: np.ndarray,
    prices: np.ndarray,
    owners: np.ndarray,
    bidders: np.ndarray,
    step: float,
    max_bids: int,
) -> int:
    """Process up to `max_bids` bids from the stack `bidders`, and return the stack's remaining size."""
    bidder_count = len(bidders)
    while bidder_count and max_bids:
        max_bids -= 1
        bidder = bidders[bidder_count - 1]
        target, best_total, second_total = _find_best_target(get_point(a, bidder), targets, prices)
        margin = min(second_total - best_total, auction.MAX_MARGIN_STEPS * step)
        prices[target] += margin + max(step, auction.PRICE_RESOLUTION * best_total)
        previous_owner = owners[target]
        owners[target] = bidder
        bidders[bidder_count - 1] = previous_owner
        if previous_owner == UNASSIGNED:
            bidder_count -= 1
    return bidder_count


@helper
def _find_best_target(point: Any, targets: np.ndarray, prices: np.ndarray) -> tuple[int, float, float]:
    """Return the target with the lowest total (distance plus price), that total, and the second lowest."""
    best_totals = lanes.broadcast(np.float32(np.inf))
    second_totals = best_totals
    best_starts = lanes.broadcast(np.int32(0))
    for start in range(0, len(prices), WIDTH):
        distances = lanes.sqrt(lanes.compute_squared_distance(point, load_points(targets, start)))
        totals = distances + lanes.load(prices, start)
        best_starts = lanes.where(totals < best_totals, start, best_starts)
        second_totals = lanes.minimum(second_totals, lanes.maximum(best_totals, totals))
        best_totals = lanes.minimum(best_totals, totals)
    best_total = lanes.reduce_min(best_totals)
    lane = lanes.find_first_lane(best_totals == best_total)
    target = lanes.reduce_max(lanes.where(1 << lane, best_starts, 0)) + lane
    return target, best_total, lanes.reduce_min(lanes.where(1 << lane, second_totals, best_totals))
