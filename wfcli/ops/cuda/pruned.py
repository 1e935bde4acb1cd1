"""Launches the pruned kernels, on clouds sorted along a Morton curve. Nothing synchronises with the GPU."""

from typing import NamedTuple

import torch
from torch import Tensor

from wfcli.ops.cuda.jit import WARP_SIZE, count_blocks, launch

DEFAULT_THREADS = 128
FPS_THREADS = 1024
MAX_LEAVES_PER_THREAD = 4


class SortedCloud(NamedTuple):
    codes: Tensor  # (B, N) Morton codes, ascending
    points: Tensor  # (B, N rounded up to a warp, 4): x, y, z and the bits of the original index


def sort_clouds(*clouds: Tensor) -> list[SortedCloud]:
    """Sort all `clouds` on one grid, so that their codes are comparable."""
    low, high = torch.cat(clouds, dim=1).nan_to_num(0, 0, 0).aminmax(dim=1)
    bounds = torch.cat([low, high], dim=1)
    return [_sort_cloud(cloud, bounds) for cloud in clouds]


def search_neighbours(
    queries: SortedCloud, points: SortedCloud, k: int, rank_count: int, squared_radius: float | None = None
) -> tuple[Tensor, Tensor]:
    """Run kNN, or a ball query if `squared_radius` is given. `rank_count` must be at least `k`."""
    batch_size, query_count = queries.codes.shape
    is_ball_query = squared_radius is not None
    distances = queries.points.new_empty(batch_size, query_count, 0 if is_ball_query else k)
    indices = queries.codes.new_empty(batch_size, query_count, k)
    launch(
        "pruned_knn",
        count_blocks(batch_size * queries.points.shape[1], DEFAULT_THREADS),
        DEFAULT_THREADS,
        queries.points,
        torch.searchsorted(points.codes, queries.codes),
        points.points,
        _fit_boxes(points, WARP_SIZE),
        _fit_boxes(points, WARP_SIZE * WARP_SIZE),
        batch_size,
        query_count,
        points.codes.shape[1],
        squared_radius or 0.0,
        k,
        distances,
        indices,
        RANKS=rank_count,
        IS_BALL_QUERY=is_ball_query,
    )
    return distances, indices


def sample_farthest_points(points: Tensor, n: int) -> Tensor:
    batch_size, point_count, _ = points.shape
    (cloud,) = sort_clouds(points)
    leaf_size = WARP_SIZE * max(2, count_blocks(point_count, WARP_SIZE * FPS_THREADS * MAX_LEAVES_PER_THREAD))
    boxes = _fit_boxes(cloud, leaf_size)
    distances = points.new_full((batch_size, point_count), torch.inf)
    indices = cloud.codes.new_empty(batch_size, n)
    padded_count = cloud.points.shape[1]
    arguments = (points, cloud.points, boxes, point_count, padded_count, leaf_size, n, distances, indices)
    leaves_per_thread = count_blocks(boxes.shape[1], FPS_THREADS)
    launch("pruned_fps", batch_size, FPS_THREADS, *arguments, PER_THREAD=leaves_per_thread)
    return indices


def _sort_cloud(cloud: Tensor, bounds: Tensor) -> SortedCloud:
    batch_size, point_count, _ = cloud.shape
    codes = cloud.new_empty(batch_size, point_count, dtype=torch.int64)
    block_count = count_blocks(batch_size * point_count, DEFAULT_THREADS)
    launch(
        "sorting.compute_codes", block_count, DEFAULT_THREADS, cloud, bounds, batch_size, point_count, codes
    )
    # Stable, so that duplicate points stay in index order and can be pruned by index.
    codes, order = codes.sort(dim=1, stable=True)
    padded_count = WARP_SIZE * count_blocks(point_count, WARP_SIZE)
    points = cloud.new_empty(batch_size, padded_count, 4)
    block_count = count_blocks(batch_size * padded_count, DEFAULT_THREADS)
    arguments = (cloud, order, batch_size, point_count, padded_count, points)
    launch("sorting.permute_points", block_count, DEFAULT_THREADS, *arguments)
    return SortedCloud(codes, points)


def _fit_boxes(cloud: SortedCloud, points_per_box: int) -> Tensor:
    batch_size, point_count = cloud.codes.shape
    boxes = cloud.points.new_empty(batch_size, count_blocks(point_count, points_per_box), 2, 4)
    block_count = count_blocks(batch_size * boxes.shape[1], DEFAULT_THREADS // WARP_SIZE)
    arguments = (cloud.points, batch_size, point_count, cloud.points.shape[1], points_per_box, boxes)
    launch("sorting.fit_boxes", block_count, DEFAULT_THREADS, *arguments)
    return boxes
