"""The implementations that the benchmarks of the point operators have in common."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from wfcli.benchmarks.harness import BenchmarkConfig, Implementation
from wfcli.ops.pruning import set_pruning_mode

# The point pairs that one run processes in a few seconds: on the CPU, and on CUDA.
MAX_TORCH_PAIRS = (4e7, 2e10)
MAX_BRUTE_FORCE_PAIRS = (5e9, 2e12)


def get_device_limit(limits: tuple[float, float], config: BenchmarkConfig) -> float:
    cpu_limit, cuda_limit = limits
    return cuda_limit if config.device.type == "cuda" else cpu_limit


def skip_if_slow(implementation: Implementation, is_slow: bool) -> Implementation:
    return replace(implementation, skip_reason="would take too long") if is_slow else implementation


def make_our_implementations(
    run: Callable[[], Any], config: BenchmarkConfig, pair_count: int
) -> list[Implementation]:
    """Return the default, and the same call without pruning."""
    brute_force = Implementation("wf, brute force", run, make_context=partial(set_pruning_mode, "never"))
    is_slow = pair_count > get_device_limit(MAX_BRUTE_FORCE_PAIRS, config)
    return [Implementation("wf", run), skip_if_slow(brute_force, is_slow)]


def make_torch_baseline(
    name: str, run: Callable[[], Any], config: BenchmarkConfig, pair_count: int, required_bytes: float
) -> Implementation:
    baseline = Implementation(name, run, required_bytes=required_bytes)
    return skip_if_slow(baseline, pair_count > get_device_limit(MAX_TORCH_PAIRS, config))


def make_pytorch3d_baseline(
    call: Callable[[Any], Any], config: BenchmarkConfig, pair_count: int
) -> Implementation:
    """`call` takes the module `pytorch3d.ops`."""

    def run() -> Any:
        import pytorch3d.ops

        return call(pytorch3d.ops)

    is_slow = pair_count > get_device_limit(MAX_BRUTE_FORCE_PAIRS, config) / 10
    return skip_if_slow(Implementation("PyTorch3D", run, required_module="pytorch3d"), is_slow)


def make_per_cloud_baseline(
    name: str, required_module: str, call: Callable[..., Any], *batches: Tensor
) -> Implementation:
    """Wrap a CPU library that takes one cloud at a time. Its time excludes the copy from a GPU."""
    arrays = [batch.cpu().numpy() for batch in batches]
    return Implementation(
        name, lambda: [call(*clouds) for clouds in zip(*arrays, strict=True)], required_module
    )
