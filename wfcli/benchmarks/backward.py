"""The forward and backward pass of the differentiable operators, with gradients for both clouds."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from wfcli import ops
from wfcli.benchmarks.baselines import make_pytorch3d_baseline, make_torch_baseline
from wfcli.benchmarks.clouds import generate_cloud_pair
from wfcli.benchmarks.harness import BenchmarkConfig, Case, Implementation
from wfcli.benchmarks.neighbours import NEIGHBOUR_COUNT
from wfcli.ops import reference

CPU_SIZES = [(8, 2048), (1, 131_072)]
CUDA_SIZES = [(32, 2048), (32, 16_384)]
# The reference holds all pairs, so gradients are compared on at most this many points of the first pair.
MAX_CHECKED_POINTS = 2048

type Loss = Callable[[Tensor, Tensor], Tensor]


def generate_cases(config: BenchmarkConfig) -> Iterator[Case]:
    for batch_size, point_count in config.select_sizes(CPU_SIZES, CUDA_SIZES):
        yield from _generate_size_cases(config, batch_size, point_count)


def _generate_size_cases(config: BenchmarkConfig, batch_size: int, point_count: int) -> Iterator[Case]:
    a, b = generate_cloud_pair(config, batch_size, point_count)
    pair_count = batch_size * point_count**2
    k = min(NEIGHBOUR_COUNT, point_count)

    def make_case(name: str, loss: Loss, reference_loss: Loss, pytorch3d_loss: Callable[..., Tensor]) -> Case:
        def check(gradients: tuple[Tensor, ...]) -> bool:
            subsets = [cloud[:1, :MAX_CHECKED_POINTS] for cloud in (a, b)]
            pairs = zip(
                _compute_gradients(loss, *subsets), _compute_gradients(reference_loss, *subsets), strict=True
            )
            are_close = all(
                (actual - expected).abs().max() <= 1e-4 * expected.abs().max() for actual, expected in pairs
            )
            return are_close and all(gradient.isfinite().all() for gradient in gradients)

        run_reference = partial(_compute_gradients, reference_loss, a, b)
        baselines = [
            make_torch_baseline("torch reference", run_reference, config, pair_count, 48 * pair_count),
            make_pytorch3d_baseline(
                lambda module: _compute_gradients(partial(pytorch3d_loss, module.knn_points), a, b),
                config,
                pair_count,
            ),
        ]
        ours = Implementation("wf", partial(_compute_gradients, loss, a, b))
        checked_against = f"the reference's gradients, on {min(point_count, MAX_CHECKED_POINTS):,} points"
        return Case(f"{name}, {batch_size} x {point_count:,}", [ours], baselines, check, checked_against)

    yield make_case(
        "CD-L2",
        ops.chamfer_l2,
        lambda a, b: torch.cat(reference.chamfer(a, b), dim=1).sum(1) / a.shape[1],
        lambda search, a, b: search(a, b).dists.mean(1) + search(b, a).dists.mean(1),
    )
    yield make_case(
        f"kNN with k = {k}",
        lambda a, b: ops.knn(a, b, k)[0],
        lambda a, b: reference.knn(a, b, k)[0],
        lambda search, a, b: search(a, b, K=k).dists,
    )


def _compute_gradients(loss: Loss, *clouds: Tensor) -> tuple[Tensor, ...]:
    inputs = [cloud.detach().requires_grad_() for cloud in clouds]
    return torch.autograd.grad(loss(*inputs).sum(), inputs)
