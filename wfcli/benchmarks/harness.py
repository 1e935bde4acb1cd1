"""Checks the result of each of our implementations, then times it and its baselines."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from wfcli.benchmarks import OPS
from wfcli.benchmarks.machine import get_free_memory, track_peak_memory
from wfcli.errors import WfError

MIN_RUNS = 3
MAX_RUNS = 2000
# An implementation may exceed its time budget by this factor to reach MIN_RUNS.
MAX_BUDGET_FACTOR = 5
MAX_MEMORY_FRACTION = 0.7

type Size = tuple[int, int]  # batch size, point count


@dataclass(frozen=True)
class BenchmarkConfig:
    device: torch.device
    batch: int | None = None
    points: int | None = None
    cloud: str = "boxes"
    seed: int = 0
    seconds: float = 0.3  # the time budget of each implementation
    model: str = "walkformer"

    def select_sizes(self, cpu_sizes: Sequence[Size], gpu_sizes: Sequence[Size]) -> list[Size]:
        """Return the default sizes for `device`, overridden by `batch` and `points` where they are set."""
        if self.points:
            return [(self.batch or 1, self.points)]
        sizes = gpu_sizes if self.device.type == "cuda" else cpu_sizes
        return list(
            dict.fromkeys((self.batch or batch_size, point_count) for batch_size, point_count in sizes)
        )


@dataclass(frozen=True)
class Implementation:
    """It is skipped without `required_module` or `required_bytes` of memory, or with a `skip_reason`."""

    name: str
    run: Callable[[], Any]
    required_module: str | None = None
    required_bytes: float = 0
    skip_reason: str | None = None
    make_context: Callable[[], AbstractContextManager[Any]] = nullcontext  # entered outside the timed part


@dataclass(frozen=True)
class Case:
    """One input. The first of `ours` is the default implementation, and the denominator of the ratios."""

    size: str
    ours: Sequence[Implementation]
    baselines: Sequence[Implementation]
    check: Callable[[Any], bool]  # whether a result of `ours` is correct
    checked_against: str = "the reference"
    items: tuple[int, str] | None = None  # the count and unit that one run processes, such as (32, "pairs")


@dataclass(frozen=True)
class Timing:
    name: str
    ours: bool
    skipped: str | None = None
    runs: int = 0
    median_ms: float | None = None
    spread_ms: float | None = None  # the interquartile range
    peak_mb: float | None = None
    ratio: float | None = None  # its median divided by ours: above 1, ours is faster


@dataclass(frozen=True)
class Result:
    op: str
    size: str
    checked_against: str
    timings: list[Timing]
    rate: float | None  # our throughput, in `rate_unit`
    rate_unit: str | None


def generate_cases(op: str, config: BenchmarkConfig) -> Iterator[Case]:
    module_name, function_name = OPS[op].split(".")
    return getattr(import_module(f"wfcli.benchmarks.{module_name}"), function_name)(config)


def run_op(op: str, config: BenchmarkConfig) -> Iterator[Result]:
    for case in generate_cases(op, config):
        yield run_case(op, case, config)


def run_case(op: str, case: Case, config: BenchmarkConfig) -> Result:
    timings: list[Timing] = []
    default_seconds = 0.0
    for index, implementation in enumerate([*case.ours, *case.baselines]):
        name = implementation.name
        is_ours = index < len(case.ours)
        if skip_reason := _get_skip_reason(implementation, config.device):
            timings.append(Timing(name, is_ours, skip_reason))
            continue
        with implementation.make_context():
            output, peak_mb = _measure_peak_mb(implementation.run, config.device)
            if is_ours and not case.check(output):
                raise WfError(f"{op}, {case.size}: {name} disagrees with {case.checked_against}")
            del output
            durations = _time_runs(implementation.run, config)
            median = statistics.median(durations)
            # The warm-up's peak includes imports and compilation, so measure again if that is cheap.
            if median < MAX_BUDGET_FACTOR * config.seconds:
                peak_mb = _measure_peak_mb(implementation.run, config.device)[1]
        default_seconds = default_seconds or median
        spread_ms = _compute_spread_ms(durations)
        ratio = median / default_seconds
        timings.append(Timing(name, is_ours, None, len(durations), median * 1e3, spread_ms, peak_mb, ratio))
    if not (case.items and default_seconds):
        return Result(op, case.size, case.checked_against, timings, None, None)
    item_count, unit = case.items
    return Result(op, case.size, case.checked_against, timings, item_count / default_seconds, f"{unit}/s")


def _get_skip_reason(implementation: Implementation, device: torch.device) -> str | None:
    if implementation.required_module and not find_spec(implementation.required_module):
        return "not installed"
    free_bytes = get_free_memory(device)
    if implementation.required_bytes > MAX_MEMORY_FRACTION * free_bytes:
        required_gb = implementation.required_bytes / 1e9
        return f"needs about {required_gb:,.0f} GB, and {free_bytes / 1e9:,.0f} GB is free"
    return implementation.skip_reason


def _measure_peak_mb(run: Callable[[], Any], device: torch.device) -> tuple[Any, float | None]:
    """Return the output of `run` and its peak memory. Never timed: tracking causes extra page faults."""
    get_peak_bytes = track_peak_memory(device)
    output = run()
    peak_bytes = get_peak_bytes()
    return output, None if peak_bytes is None else peak_bytes / 1e6


def _time_runs(run: Callable[[], Any], config: BenchmarkConfig) -> list[float]:
    durations: list[float] = []
    while True:
        _synchronise_device(config.device)
        start_time = time.perf_counter()
        run()
        _synchronise_device(config.device)
        durations.append(time.perf_counter() - start_time)
        budget = config.seconds * (MAX_BUDGET_FACTOR if len(durations) < MIN_RUNS else 1)
        if len(durations) == MAX_RUNS or sum(durations) >= budget:
            return durations


def _compute_spread_ms(durations: list[float]) -> float | None:
    if len(durations) < 2:
        return None
    lower_quartile, _, upper_quartile = statistics.quantiles(durations, method="inclusive")
    return (upper_quartile - lower_quartile) * 1e3


def _synchronise_device(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
