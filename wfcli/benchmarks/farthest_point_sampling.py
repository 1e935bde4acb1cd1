"""Farthest point sampling."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wfcli import ops
from wfcli.benchmarks.baselines import (
    get_device_limit,
    make_our_implementations,
    make_per_cloud_baseline,
    make_pytorch3d_baseline,
    make_torch_baseline,
)
from wfcli.benchmarks.clouds import generate_cloud_pair
from wfcli.benchmarks.harness import BenchmarkConfig, Case
from wfcli.benchmarks.neighbours import CPU_SIZES
from wfcli.ops import reference

CUDA_SIZES = [(32, 2048), (32, 16_384), (1, 1_000_000)]
MAX_SAMPLES = 2048
MAX_CHECKED_PAIRS = (1e8, 1e10)  # on the CPU, and on CUDA
# fpsample's speed depends on the height of its tree, so it is timed at each one that it recommends.
TREE_HEIGHTS = (3, 5, 7, 9)


def generate_cases(config: BenchmarkConfig) -> Iterator[Case]:
    return (_make_case(config, *size) for size in config.select_sizes(CPU_SIZES, CUDA_SIZES))


def _make_case(config: BenchmarkConfig, batch_size: int, point_count: int) -> Case:
    points = generate_cloud_pair(config, batch_size, point_count)[0]
    n = min(-(-point_count // 4), MAX_SAMPLES)
    pair_count = batch_size * point_count * n
    checked_count = min(n, int(get_device_limit(MAX_CHECKED_PAIRS, config)) // (batch_size * point_count) + 2)
    expected = reference.fps(points, checked_count)

    def check(indices: Tensor) -> bool:
        return torch.equal(indices[:, :checked_count], expected) and all(
            len(row.unique()) == n for row in indices
        )

    baselines = [
        make_torch_baseline(
            "torch reference",
            partial(reference.fps, points, n),
            config,
            pair_count,
            24 * batch_size * point_count,
        ),
        *(
            make_per_cloud_baseline(
                f"fpsample, height {height}",
                "fpsample",
                partial(_sample_with_fpsample, n=n, height=height),
                points,
            )
            for height in TREE_HEIGHTS
            if 2**height <= point_count
        ),
        make_pytorch3d_baseline(
            lambda module: module.sample_farthest_points(points, K=n), config, pair_count
        ),
    ]
    implementations = make_our_implementations(partial(ops.fps, points, n), config, pair_count)
    checked_against = (
        f"the reference, on the first {checked_count:,} samples" if checked_count < n else "the reference"
    )
    return Case(
        f"{batch_size} x {point_count:,} to {n:,}", implementations, baselines, check, checked_against
    )


def _sample_with_fpsample(points: np.ndarray, n: int, height: int) -> np.ndarray:
    import fpsample

    return fpsample.bucket_fps_kdline_sampling(points, n, height, start_idx=0)
