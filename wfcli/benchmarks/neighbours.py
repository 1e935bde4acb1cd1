"""Chamfer, kNN and ball query. Every implementation's time includes building its tree."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wfcli import ops
from wfcli.benchmarks.baselines import (
    make_our_implementations,
    make_per_cloud_baseline,
    make_pytorch3d_baseline,
    make_torch_baseline,
    skip_if_slow,
)
from wfcli.benchmarks.clouds import generate_cloud_pair
from wfcli.benchmarks.harness import BenchmarkConfig, Case, Implementation
from wfcli.ops import reference

CPU_SIZES = [(1, 1000), (8, 2048), (1, 16_384), (1, 131_072), (1, 1_000_000)]
CUDA_SIZES = [(32, 2048), (32, 16_384), (1, 262_144)]
NEIGHBOUR_COUNT = 16
BALL_POINT_COUNT = 32
MAX_CHECKED_PAIRS = 16_000_000


def generate_chamfer_cases(config: BenchmarkConfig) -> Iterator[Case]:
    return (_make_chamfer_case(config, *size) for size in config.select_sizes(CPU_SIZES, CUDA_SIZES))


def generate_knn_cases(config: BenchmarkConfig) -> Iterator[Case]:
    return (_make_knn_case(config, *size) for size in config.select_sizes(CPU_SIZES, CUDA_SIZES))


def generate_ball_query_cases(config: BenchmarkConfig) -> Iterator[Case]:
    return (_make_ball_query_case(config, *size) for size in config.select_sizes(CPU_SIZES, CUDA_SIZES))


def _make_chamfer_case(config: BenchmarkConfig, batch_size: int, point_count: int) -> Case:
    a, b = generate_cloud_pair(config, batch_size, point_count)
    pair_count = batch_size * point_count * point_count
    rows, checked_against = _select_checked_rows(a, b)

    def check(result: tuple[Tensor, Tensor]) -> bool:
        expected = reference.chamfer(a[:, rows], b)[0], reference.chamfer(b[:, rows], a)[0]
        return all(
            torch.equal(actual[:, rows], expected_part)
            for actual, expected_part in zip(result, expected, strict=True)
        )

    def make_two_way_search(search: Callable[..., Any]) -> Callable[..., Any]:
        return lambda a, b: (search(a, b, 1), search(b, a, 1))

    def run_cdist() -> tuple[Tensor, Tensor]:
        distances = torch.cdist(a, b)
        return distances.amin(2).square(), distances.amin(1).square()

    baselines = [
        make_torch_baseline(
            "torch reference", partial(reference.chamfer, a, b), config, pair_count, 20 * pair_count
        ),
        make_torch_baseline("torch.cdist", run_cdist, config, pair_count // 8, 8 * pair_count),
        *_make_tree_baselines(make_two_way_search, config, a, b),
        make_pytorch3d_baseline(
            lambda module: (module.knn_points(a, b), module.knn_points(b, a)), config, pair_count
        ),
    ]
    implementations = make_our_implementations(partial(ops.chamfer, a, b), config, pair_count)
    return Case(f"{batch_size} x {point_count:,}", implementations, baselines, check, checked_against)


def _make_knn_case(config: BenchmarkConfig, batch_size: int, point_count: int) -> Case:
    queries, points = generate_cloud_pair(config, batch_size, point_count)
    pair_count = batch_size * point_count * point_count
    k = min(NEIGHBOUR_COUNT, point_count)
    rows, checked_against = _select_checked_rows(queries, points)

    def check(result: tuple[Tensor, Tensor]) -> bool:
        expected = reference.knn(queries[:, rows], points, k)
        return all(
            torch.equal(actual[:, rows], expected_part)
            for actual, expected_part in zip(result, expected, strict=True)
        )

    baselines = [
        make_torch_baseline(
            "torch reference", partial(reference.knn, queries, points, k), config, pair_count, 32 * pair_count
        ),
        make_torch_baseline(
            "torch.cdist",
            lambda: torch.cdist(queries, points).topk(k, largest=False),
            config,
            pair_count // 8,
            8 * pair_count,
        ),
        *_make_tree_baselines(lambda search: partial(search, k=k), config, queries, points),
        make_pytorch3d_baseline(lambda module: module.knn_points(queries, points, K=k), config, pair_count),
    ]
    implementations = make_our_implementations(partial(ops.knn, queries, points, k), config, pair_count)
    return Case(
        f"{batch_size} x {point_count:,}, k = {k}", implementations, baselines, check, checked_against
    )


def _make_ball_query_case(config: BenchmarkConfig, batch_size: int, point_count: int) -> Case:
    queries, points = generate_cloud_pair(config, batch_size, point_count)
    queries = queries[:, : -(-point_count // 4)].contiguous()
    # 0.2 at 2,048 points, and as many points in a ball at any other size.
    radius = float(f"{0.2 * (2048 / point_count) ** 0.5:.2g}")
    pair_count = batch_size * queries.shape[1] * point_count
    arguments = (queries, points, radius, BALL_POINT_COUNT)
    rows, checked_against = _select_checked_rows(queries, points)

    def check(result: Tensor) -> bool:
        return torch.equal(result[:, rows], reference.ball_query(queries[:, rows], *arguments[1:]))

    def run_scipy(centres: np.ndarray, cloud: np.ndarray) -> Any:
        # The lists are neither sorted nor truncated, which favours scipy.
        return _build_scipy_tree(cloud).query_ball_point(
            centres, radius, workers=torch.get_num_threads(), return_sorted=False
        )

    # scipy lists every point in a ball as a Python integer.
    is_inside = reference.squared_distances(queries[:, rows], points) < radius**2
    hit_count = is_inside.float().mean().item() * pair_count
    scipy = make_per_cloud_baseline("scipy", "scipy", run_scipy, queries, points)
    baselines = [
        make_torch_baseline(
            "torch reference", partial(reference.ball_query, *arguments), config, pair_count, 24 * pair_count
        ),
        Implementation(scipy.name, scipy.run, required_bytes=50 * hit_count),
        make_pytorch3d_baseline(
            lambda module: module.ball_query(
                queries, points, K=BALL_POINT_COUNT, radius=radius, return_nn=False
            ),
            config,
            pair_count,
        ),
    ]
    size = f"{batch_size} x {queries.shape[1]:,} in {point_count:,}, k = {BALL_POINT_COUNT}, r = {radius}"
    return Case(
        size,
        make_our_implementations(partial(ops.ball_query, *arguments), config, pair_count),
        baselines,
        check,
        checked_against,
    )


def _select_checked_rows(queries: Tensor, points: Tensor) -> tuple[slice, str]:
    """Return evenly spaced query rows that fit the reference's memory, and their description."""
    batch_size, point_count, _ = queries.shape
    stride = min(point_count, batch_size * point_count * points.shape[1] // MAX_CHECKED_PAIRS + 1)
    return slice(
        0, point_count, stride
    ), f"the reference, on 1 query in {stride:,}" if stride > 1 else "the reference"


def _make_tree_baselines(
    adapt_search: Callable[..., Any], config: BenchmarkConfig, a: Tensor, b: Tensor
) -> list[Implementation]:
    """`adapt_search` turns a k-d tree search (queries, points, k) into a call on two clouds."""
    # Among duplicates, and for distant queries, a k-d tree reads much of the cloud for every query.
    is_slow = config.cloud in ("duplicated", "far-apart") and a.shape[1] > 200_000
    searches = {"pykdtree": _search_with_pykdtree, "scipy": _search_with_scipy}
    return [
        skip_if_slow(make_per_cloud_baseline(name, name, adapt_search(search), a, b), is_slow)
        for name, search in searches.items()
    ]


def _search_with_pykdtree(queries: np.ndarray, points: np.ndarray, k: int) -> Any:
    from pykdtree.kdtree import KDTree

    return KDTree(points).query(queries, k, sqr_dists=True)


def _search_with_scipy(queries: np.ndarray, points: np.ndarray, k: int) -> Any:
    return _build_scipy_tree(points).query(queries, k, workers=torch.get_num_threads())


def _build_scipy_tree(points: np.ndarray) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points, balanced_tree=False)  # Builds faster than the default, and searches as fast.
