"""The earth mover's distance, with exact solvers as baselines."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from wfcli import ops
from wfcli.benchmarks.baselines import make_per_cloud_baseline, skip_if_slow
from wfcli.benchmarks.clouds import generate_cloud_pair
from wfcli.benchmarks.harness import BenchmarkConfig, Case, Implementation
from wfcli.ops import reference

CPU_SIZES = [(1, 1000), (1, 2048), (1, 16_384)]
CUDA_SIZES = [(32, 2048), (1, 16_384)]
TOLERANCE = 0.005
ROUNDING_ERROR = 1e-5
MAX_EXACT_POINTS = 4096


def generate_cases(config: BenchmarkConfig) -> Iterator[Case]:
    return (_make_case(config, *size) for size in config.select_sizes(CPU_SIZES, CUDA_SIZES))


def _make_case(config: BenchmarkConfig, batch_size: int, point_count: int) -> Case:
    a, b = generate_cloud_pair(config, batch_size, point_count)
    is_solvable = point_count <= MAX_EXACT_POINTS

    def check(actual: Tensor) -> bool:
        if not is_solvable:
            return bool((actual >= (1 - ROUNDING_ERROR) * ops.chamfer(a, b)[0].sqrt().mean(1)).all())
        expected = reference.emd(a, b)
        return bool(
            (
                (actual >= (1 - ROUNDING_ERROR) * expected)
                & (actual <= (1 + TOLERANCE + ROUNDING_ERROR) * expected)
            ).all()
        )

    exact_solvers = [
        Implementation(
            "torch and scipy", partial(reference.emd, a, b), required_bytes=40 * batch_size * point_count**2
        ),
        replace(
            make_per_cloud_baseline("POT", "ot", _solve_with_pot, a, b), required_bytes=60 * point_count**2
        ),
    ]
    return Case(
        f"{batch_size} x {point_count:,}, within {TOLERANCE:.1%}",
        [Implementation("wf", partial(ops.emd, a, b, TOLERANCE))],
        [skip_if_slow(solver, not is_solvable) for solver in exact_solvers],
        check,
        "the exact assignment" if is_solvable else "a lower bound only",
    )


def _solve_with_pot(a: np.ndarray, b: np.ndarray) -> float:
    import ot
    from scipy.spatial.distance import cdist

    weights = np.full(len(a), 1 / len(a))
    return ot.emd2(weights, weights, cdist(a, b), numItermax=10**9)
