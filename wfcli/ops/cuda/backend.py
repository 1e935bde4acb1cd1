"""The CUDA back end: selects a kernel by input size and launches it. Nothing here synchronises with the GPU.

Clouds are contiguous (B, N, 3) float32 tensors that have passed the checks. Each operator's function has
the name that `wfcli.ops.runtime.backends.run_kernel` looks up.
"""

import torch
from torch import Tensor

from wfcli.ops import auction
from wfcli.ops.cuda import pruned
from wfcli.ops.cuda.jit import WARP_SIZE, count_blocks, launch
from wfcli.ops.pruning import should_prune

DEFAULT_THREADS = 128
MAX_THREADS = 1024
# The neighbours that a thread keeps in registers. A larger k takes more passes.
MAX_RANKS = 32
# The most points that one block of fps.cu holds in registers.
MAX_REGISTER_POINTS = 16 * MAX_THREADS
FPS_POINTS_PER_THREAD = 8
# Sorting repays its launches above both of these counts.
MIN_PRUNED_POINTS = 4096
MIN_PRUNED_PAIRS = 2e9
EMD_THREADS = 1024
EMD_DEFINES = {name: value for name, value in vars(auction).items() if name.isupper()}
EMD_DEFINES["MAX_WARPS_PER_BID"] = 8
# The most points whose auction state fits in the 48 KiB of shared memory that every GPU offers.
EMD_SHARED_CAPACITY = 2048


def knn(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    rank_count = min(_round_up_to_power_of_two(k), MAX_RANKS)
    if _should_sort(queries, points, k):
        sorted_queries, sorted_points = pruned.sort_clouds(queries, points)
        return pruned.search_neighbours(sorted_queries, sorted_points, k, rank_count)
    batch_size, query_count, _ = queries.shape
    distances, indices = _allocate_neighbours(queries, k)
    block_count = batch_size * count_blocks(query_count, DEFAULT_THREADS)
    for first_rank in range(0, k, rank_count):
        arguments = (queries, points, query_count, points.shape[1], k, first_rank, distances, indices)
        launch("knn", block_count, DEFAULT_THREADS, *arguments, RANKS=rank_count)
    return distances, indices


def chamfer(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    if _should_sort(a, b, 1):
        sorted_a, sorted_b = pruned.sort_clouds(a, b)
        from_a = pruned.search_neighbours(sorted_a, sorted_b, 1, 1)
        return *from_a, *pruned.search_neighbours(sorted_b, sorted_a, 1, 1)
    batch_size, a_count, _ = a.shape
    b_count = b.shape[1]
    results = (*_allocate_neighbours(a, 1), *_allocate_neighbours(b, 1))
    block_count = batch_size * (
        count_blocks(a_count, DEFAULT_THREADS) + count_blocks(b_count, DEFAULT_THREADS)
    )
    launch("knn.chamfer", block_count, DEFAULT_THREADS, a, b, batch_size, a_count, b_count, *results, RANKS=1)
    return results


def ball_query(queries: Tensor, points: Tensor, squared_radius: float, k: int) -> Tensor:
    if _should_sort(queries, points, k):
        sorted_queries, sorted_points = pruned.sort_clouds(queries, points)
        rank_count = _round_up_to_power_of_two(k)
        return pruned.search_neighbours(sorted_queries, sorted_points, k, rank_count, squared_radius)[1]
    batch_size, query_count, _ = queries.shape
    indices = _allocate_indices(queries, query_count, k)
    block_count = count_blocks(batch_size * query_count, DEFAULT_THREADS // WARP_SIZE)
    arguments = (queries, points, batch_size, query_count, points.shape[1], squared_radius, k, indices)
    launch("ball_query", block_count, DEFAULT_THREADS, *arguments)
    return indices


def fps(points: Tensor, n: int) -> Tensor:
    batch_size, point_count, _ = points.shape
    if should_prune(point_count > MAX_REGISTER_POINTS):
        return pruned.sample_farthest_points(points, n)
    if point_count > MAX_REGISTER_POINTS:
        return _sample_with_launch_per_iteration(points, n)
    # Rounding the capacity lets clouds of every size share a few compiled variants.
    capacity = max(_round_up_to_power_of_two(point_count), 512)
    thread_count = min(max(capacity // FPS_POINTS_PER_THREAD, DEFAULT_THREADS), MAX_THREADS)
    indices = _allocate_indices(points, n)
    launch(
        "fps", batch_size, thread_count, points, point_count, n, indices, PER_THREAD=capacity // thread_count
    )
    return indices


def emd(a: Tensor, b: Tensor, lengths: Tensor, tolerance: float) -> Tensor:
    batch_size, point_count, _ = a.shape
    targets = a.new_empty(batch_size, point_count, 4)
    owners, bidders = a.new_empty(2, batch_size, point_count, dtype=torch.int32)
    regrets = a.new_empty(batch_size, point_count)
    matching = _allocate_indices(a, point_count)
    arguments = (a, b, lengths, point_count, tolerance, targets, owners, bidders, regrets, matching)
    shared_capacity = EMD_SHARED_CAPACITY if point_count <= EMD_SHARED_CAPACITY else 0
    launch("emd", batch_size, EMD_THREADS, *arguments, SHARED_CAPACITY=shared_capacity, **EMD_DEFINES)
    return matching


def rasterize(triangles: Tensor, cameras: Tensor, size: int, grow: float) -> Tensor:
    batch_size, view_count = cameras.shape[:2]
    triangle_count = triangles.shape[1]
    depths = triangles.new_full((batch_size, view_count, size, size), torch.inf)
    block_count = count_blocks(batch_size * view_count * triangle_count, DEFAULT_THREADS // WARP_SIZE)
    arguments = (triangles, cameras, batch_size, view_count, triangle_count, size, grow, depths)
    if block_count:
        launch("rasterize", block_count, DEFAULT_THREADS, *arguments)
    return depths


def _sample_with_launch_per_iteration(points: Tensor, n: int) -> Tensor:
    batch_size, point_count, _ = points.shape
    thread_count = 256
    index_mask = 0xFFFFFFFF
    blocks_per_cloud = count_blocks(point_count, FPS_POINTS_PER_THREAD * thread_count)
    distances = points.new_full((batch_size, point_count), torch.inf)
    sample_keys = _allocate_indices(points, n).zero_()
    sample_keys[:, 0].fill_(index_mask)  # Index 0, inverted.
    for iteration in range(n - 1):
        arguments = (points, point_count, blocks_per_cloud, n, iteration, distances, sample_keys)
        launch("fps_iteration", batch_size * blocks_per_cloud, thread_count, *arguments)
    return ~sample_keys & index_mask


def _should_sort(queries: Tensor, points: Tensor, k: int) -> bool:
    batch_size, point_count, _ = points.shape
    pair_count = batch_size * queries.shape[1] * point_count
    return should_prune(point_count > MIN_PRUNED_POINTS and pair_count > MIN_PRUNED_PAIRS) and k <= MAX_RANKS


def _allocate_indices(cloud: Tensor, *shape: int) -> Tensor:
    return cloud.new_empty(cloud.shape[0], *shape, dtype=torch.int64)


def _allocate_neighbours(queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    batch_size, query_count, _ = queries.shape
    return queries.new_empty(batch_size, query_count, k), _allocate_indices(queries, query_count, k)


def _round_up_to_power_of_two(value: int) -> int:
    return 1 << int(value - 1).bit_length()
