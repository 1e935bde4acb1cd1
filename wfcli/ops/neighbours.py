"""Nearest-neighbour and radius searches.

Distances are squared and Euclidean. Ties go to the lowest index. A point with a non-finite coordinate counts
as farther than any other, and distances to and from it are not finite.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from wfcli.errors import UsageError
from wfcli.ops.checks import check_count
from wfcli.ops.indexing import gather
from wfcli.ops.runtime.dispatch import (
    check_clouds,
    compute_centre,
    convert_to_float32,
    get_result_dtype,
    run_operator,
)
from wfcli.ops.runtime.padding import PerCloudIntegers, convert_lengths, fill_padding, repeat_into_padding

FLOAT32 = torch.finfo(torch.float32)
# Limits on the elements of temporary tensors, which bound the memory use.
MAX_CPU_CHUNK_ELEMENTS = 2**19
MAX_GPU_CHUNK_ELEMENTS = 2**25


class NearestPoints(NamedTuple):
    """For each point of a batch of clouds, its nearest point in another. Padding is 0."""

    squared_distances: Tensor  # (B, N), differentiable
    indices: Tensor  # (B, N)
    lengths: Tensor | None  # (B,)


def knn(
    queries: Tensor,
    points: Tensor,
    k: int,
    *,
    query_lengths: PerCloudIntegers | None = None,
    point_lengths: PerCloudIntegers | None = None,
) -> tuple[Tensor, Tensor]:
    """Return squared distances and indices (B, Q, k) of each query's nearest points, nearest first.

    `queries` is (B, Q, C) and `points` is (B, N, C), for any C. Ranks from `point_lengths` on are padding.
    """
    search = _Search(queries, points, query_lengths, point_lengths, any_dimension=True)
    distances, indices = search.find_nearest(k)
    distances = _compute_distances(search.queries, search.points, indices, distances)
    return search.clear_padding(distances), indices


def nearest_indices(
    queries: Tensor,
    points: Tensor,
    k: int,
    *,
    query_lengths: PerCloudIntegers | None = None,
    point_lengths: PerCloudIntegers | None = None,
) -> Tensor:
    """Return only the indices of `knn`, and record nothing for a gradient."""
    return _Search(queries, points, query_lengths, point_lengths, any_dimension=True).find_nearest(k)[1]


def ball_query(
    queries: Tensor,
    points: Tensor,
    radius: float,
    k: int,
    *,
    query_lengths: PerCloudIntegers | None = None,
    point_lengths: PerCloudIntegers | None = None,
) -> Tensor:
    """Return the indices (B, Q, k) of the first `k` points, in index order, nearer than `radius` to a query.

    With fewer than `k` such points, the first one is repeated. With none, the nearest point is.
    """
    search = _Search(queries, points, query_lengths, point_lengths)
    if not radius > 0 or isinstance(k, float) or k < 1:
        raise UsageError(f"radius = {radius}, k = {k}: expected a positive radius and a positive integer k")
    squared_radius = min(max(float(radius) * radius, FLOAT32.tiny), FLOAT32.max)
    indices = run_operator("ball_query", *search.get_kernel_inputs(), squared_radius, k)
    return search.clear_padding_indices(indices)


def chamfer(
    a: Tensor,
    b: Tensor,
    *,
    a_lengths: PerCloudIntegers | None = None,
    b_lengths: PerCloudIntegers | None = None,
) -> tuple[Tensor, Tensor]:
    """Return squared distances from each point of `a` (B, N, 3) to `b` (B, M, 3) and back: (B, N), (B, M)."""
    from_a, from_b = find_nearest_both_ways(a, b, a_lengths, b_lengths)
    return from_a.squared_distances, from_b.squared_distances


def find_nearest_both_ways(
    a: Tensor, b: Tensor, a_lengths: PerCloudIntegers | None, b_lengths: PerCloudIntegers | None
) -> tuple[NearestPoints, NearestPoints]:
    check_clouds(a=a, b=b)
    a_counts = convert_lengths("a_lengths", a_lengths, a)
    b_counts = convert_lengths("b_lengths", b_lengths, b)
    a = repeat_into_padding(a, a_counts)
    b = repeat_into_padding(b, b_counts)
    a_distances, a_indices, b_distances, b_indices = run_operator("chamfer", *convert_to_float32(a, b))
    a_distances = _compute_distances(a, b, a_indices, a_distances)
    b_distances = _compute_distances(b, a, b_indices, b_distances)
    return _make_nearest(a_distances, a_indices, a_counts), _make_nearest(b_distances, b_indices, b_counts)


def _make_nearest(distances: Tensor, indices: Tensor, lengths: Tensor | None) -> NearestPoints:
    distances = fill_padding(distances.squeeze(2), lengths)
    return NearestPoints(distances, fill_padding(indices.squeeze(2), lengths), lengths)


class _Search:
    """The checked inputs of a one-way search. Their padding holds duplicates of valid rows."""

    def __init__(
        self,
        queries: Tensor,
        points: Tensor,
        query_lengths: PerCloudIntegers | None,
        point_lengths: PerCloudIntegers | None,
        any_dimension: bool = False,
    ) -> None:
        check_clouds(any_dimension, queries=queries, points=points)
        self.query_lengths = convert_lengths("query_lengths", query_lengths, queries)
        self.point_lengths = convert_lengths("point_lengths", point_lengths, points)
        self.queries = repeat_into_padding(queries, self.query_lengths)
        self.points = repeat_into_padding(points, self.point_lengths)

    def get_kernel_inputs(self) -> list[Tensor]:
        """Return float32 queries and points with three channels. Padded points are at infinity."""
        clouds = convert_to_float32(self.queries, self.points)
        if missing_count := 3 - self.points.shape[2]:
            clouds = [torch.nn.functional.pad(cloud, (0, missing_count)) for cloud in clouds]
        return [clouds[0], fill_padding(clouds[1], self.point_lengths, torch.inf)]

    def find_nearest(self, k: int) -> tuple[Tensor | None, Tensor]:
        """Return the kernel's distances, or None above three channels, and the indices."""
        check_count("k", k, self.points.shape[1])
        if self.points.shape[2] <= 3:
            distances, indices = run_operator("knn", *self.get_kernel_inputs(), k)
        else:
            distances = None
            indices = _search_features(self.queries.detach(), self.points.detach(), self.point_lengths, k)
        return distances, self.clear_padding_indices(indices)

    def clear_padding(self, values: Tensor) -> Tensor:
        return fill_padding(fill_padding(values, self.query_lengths), self.point_lengths, dim=2)

    def clear_padding_indices(self, indices: Tensor) -> Tensor:
        if self.point_lengths is not None:
            indices = indices.masked_fill(indices >= self.point_lengths[:, None, None], 0)
        return fill_padding(indices, self.query_lengths)


def _search_features(queries: Tensor, points: Tensor, point_lengths: Tensor | None, k: int) -> Tensor:
    """Return kNN indices for any channel count, from matrix products.

    |q|^2 + |p|^2 - 2 q.p cancels leading digits, so it is computed in float64, on centred inputs.
    """
    if points.is_mps:  # MPS has no float64.
        point_lengths = None if point_lengths is None else point_lengths.cpu()
        return _search_features(queries.cpu(), points.cpu(), point_lengths, k).to(points.device)
    centre = compute_centre(points)
    points = points.double() - centre
    point_norms = fill_padding(points.square().sum(2), point_lengths, torch.inf)[:, None]
    point_indices = torch.arange(points.shape[1], device=points.device)
    results = []
    for chunk in queries.split(_get_chunk_size(points, points.shape[1]), dim=1):
        centred = chunk.double() - centre
        distances = torch.baddbmm(point_norms, centred, points.mT, alpha=-2)
        distances += centred.square().sum(2, keepdim=True)
        distances = distances.float().abs_().nan_to_num_(torch.inf, torch.inf)
        # Non-negative floats sort as their bits do, so these keys order by distance and then by index.
        keys = torch.add(point_indices, distances.view(torch.int32), alpha=1 << 32)
        results.append(keys.topk(k, dim=2, largest=False).indices)
    return torch.cat(results, dim=1)


def _compute_distances(
    queries: Tensor, points: Tensor, indices: Tensor, kernel_distances: Tensor | None
) -> Tensor:
    """Return `kernel_distances` if they suffice. For a gradient or float64, compute the same sum in torch."""
    dtype = get_result_dtype(queries, points)
    has_gradient = torch.is_grad_enabled() and (queries.requires_grad or points.requires_grad)
    if kernel_distances is not None and dtype == torch.float32 and not has_gradient:
        return kernel_distances
    points = points.to(dtype).contiguous()
    queries = queries.to(dtype)
    chunk_size = _get_chunk_size(points, indices.shape[2] * points.shape[2])
    if has_gradient or queries.shape[1] <= chunk_size:
        return _sum_squared_differences(queries, points, indices)
    chunks = zip(queries.split(chunk_size, dim=1), indices.split(chunk_size, dim=1), strict=True)
    return torch.cat([_sum_squared_differences(chunk, points, rows) for chunk, rows in chunks], dim=1)


def _sum_squared_differences(queries: Tensor, points: Tensor, indices: Tensor) -> Tensor:
    squares = (gather(points, indices) - queries[:, :, None]).square()
    if points.shape[2] != 3:
        return squares.sum(3)
    x, y, z = squares.unbind(3)
    return x + y + z  # The kernels' order of summation.


def _get_chunk_size(points: Tensor, elements_per_query: int) -> int:
    max_elements = MAX_CPU_CHUNK_ELEMENTS if points.is_cpu else MAX_GPU_CHUNK_ELEMENTS
    return max(1, max_elements // (points.shape[0] * elements_per_query))
