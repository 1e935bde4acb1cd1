"""WalkFormer's sampling and each model's passes. The baseline is the same code on the reference operators."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

from wfcli import ops
from wfcli.benchmarks.baselines import MAX_TORCH_PAIRS, get_device_limit, skip_if_slow
from wfcli.benchmarks.clouds import generate_cloud_pair
from wfcli.benchmarks.harness import BenchmarkConfig, Case, Implementation, Size
from wfcli.data.batches import draw_pairs, sample_farthest, select_shapes
from wfcli.devices import fork_seeded_rng
from wfcli.models.base import FieldModel, Model
from wfcli.models.checkpoint import build_model, get_model_class
from wfcli.models.config import select_fields
from wfcli.models.walkformer import WalkFormerConfig, similarity_sampling
from wfcli.ops import reference
from wfcli.pairs import Pairs, ScanBatch
from wfcli.training.optimisers import make_optimisers
from wfcli.training.step import train_step

MIN_POINTS = 256
MAX_POINTS = 4096
# Overestimates, so that a batch that would not fit in memory is skipped.
FORWARD_BYTES_PER_POINT = 100_000
TRAINING_BYTES_PER_POINT = 400_000
REFERENCE_DESCRIPTION = "the same model on the reference operators"


def generate_sampling_cases(config: BenchmarkConfig) -> Iterator[Case]:
    sizes = _select_sizes(config, [(1, 2048), (8, 2048)], [(32, 2048)])
    return (_make_sampling_case(config, *size) for size in sizes)


def generate_forward_cases(config: BenchmarkConfig) -> Iterator[Case]:
    sizes = _select_sizes(config, [(1, 2048)], [(1, 2048), (8, 2048)])
    return (_make_forward_case(config, *size) for size in sizes)


def generate_training_cases(config: BenchmarkConfig) -> Iterator[Case]:
    return (_make_training_case(config, *size) for size in _select_sizes(config, [(4, 2048)], [(32, 2048)]))


def build_random_model(config: BenchmarkConfig, point_count: int) -> Model:
    """Return `config.model` with random weights, its default widths and its default loss."""
    sizes = {
        "points": point_count,
        "outputs": point_count,
        "moved": point_count // 2,
        "regions": (point_count // 4, point_count // 8),
        "tokens": point_count // 8,
    }
    with fork_seeded_rng(config.seed, config.device):
        model = build_model(config.model, select_fields(get_model_class(config.model).config_type, sizes))
        # With its zero-initialised output layers, a model's result would not depend on its operators.
        for parameter in model.parameters():
            if parameter.ndim > 1 and not parameter.any():
                torch.nn.init.normal_(parameter, std=0.01)
    return model.to(config.device)


def make_trainer(
    model: Model, config: BenchmarkConfig, batch_size: int, compiled: bool = False
) -> Callable[[], float]:
    """Return a function that scans a new batch, trains a copy of `model` on it and returns the loss."""
    model = copy.deepcopy(model)
    optimisers = make_optimisers(model, "adam", 1e-3, 0.0)
    if compiled:
        for module in model.get_compilable_modules():
            module.compile(dynamic=False)
    batch_indices = itertools.count()
    return lambda: train_step(model, optimisers, _draw_batch(model, config, batch_size, next(batch_indices)))


def _draw_batch(model: Model, config: BenchmarkConfig, batch_size: int, batch_index: int) -> Pairs:
    shapes = select_shapes([], 1.0, batch_size, config.seed, batch_index)
    return draw_pairs(shapes, model.sizes, [config.seed, batch_index], config.device)


def _select_sizes(config: BenchmarkConfig, cpu_sizes: list[Size], gpu_sizes: list[Size]) -> list[Size]:
    sizes = config.select_sizes(cpu_sizes, gpu_sizes)
    return [(batch_size, min(max(point_count, MIN_POINTS), MAX_POINTS)) for batch_size, point_count in sizes]


def _make_sampling_case(config: BenchmarkConfig, batch_size: int, point_count: int) -> Case:
    model_config = WalkFormerConfig()
    radius = model_config.sampling_radius
    k = model_config.neighbours
    points = generate_cloud_pair(config, batch_size, point_count)[0]
    with fork_seeded_rng(config.seed, config.device):
        features = torch.randn(batch_size, point_count, model_config.width, device=config.device)
    sample_count = point_count // 2
    centroids = ops.fps(points, sample_count)

    def compute_affinities() -> tuple[Tensor, Tensor]:
        """Eq. 1 as printed: return each group, and each member's sum of cosines to the group."""
        distances, groups = reference.knn(ops.gather(points, centroids), points, k)
        is_member = distances < radius**2
        members = ops.gather(features, groups)
        cosines = functional.cosine_similarity(members[:, :, :, None], members[:, :, None], dim=-1)
        return groups, (cosines * is_member[:, :, None]).sum(3).masked_fill(~is_member, -math.inf)

    def check(indices: Tensor) -> bool:
        groups, affinities = compute_affinities()
        is_selected = torch.zeros_like(points[..., 0], dtype=torch.bool).scatter(1, indices, True)
        is_best = affinities > affinities.amax(2, keepdim=True) - 1e-4  # A group of two is a tie.
        has_selected_best = (ops.gather(is_selected[..., None], groups)[..., 0] & is_best).any(2)
        return bool(has_selected_best.all() and (is_selected.sum(1) == sample_count).all())

    ours = Implementation("wf", lambda: similarity_sampling(points, features, centroids, radius, k))
    baseline = Implementation(
        "torch reference",
        lambda: compute_affinities()[1].argmax(2),
        required_bytes=16 * batch_size * point_count**2,
    )
    return Case(f"{batch_size} x {point_count:,} to {sample_count:,}", [ours], [baseline], check)


def _make_forward_case(config: BenchmarkConfig, batch_size: int, point_count: int) -> Case:
    model = build_random_model(config, point_count).eval()
    scans = sample_farthest(generate_cloud_pair(config, batch_size, point_count)[0], point_count)

    @torch.no_grad()
    def run(points: Tensor = scans) -> Tensor:
        if isinstance(model, FieldModel):
            batch = ScanBatch.from_points(points)
            return model.decode(batch, model.encode(batch), points[:, : point_count // 4])
        return model(points)

    def check(output: Tensor) -> bool:
        return bool(output.isfinite().all()) and _matches_reference_ops(lambda: run(scans[:1]), config)

    required_bytes = FORWARD_BYTES_PER_POINT * batch_size * point_count
    return Case(
        f"{config.model}, {batch_size} x {point_count:,}",
        [Implementation("wf", run, required_bytes=required_bytes)],
        [_make_reference_baseline(run, config, batch_size * point_count**2, required_bytes)],
        check,
        REFERENCE_DESCRIPTION,
        (batch_size, "clouds"),
    )


def _make_training_case(config: BenchmarkConfig, batch_size: int, point_count: int) -> Case:
    model = build_random_model(config, point_count)
    required_bytes = TRAINING_BYTES_PER_POINT * batch_size * point_count
    pair_count = batch_size * point_count**2

    @torch.no_grad()
    def check(loss: float) -> bool:
        pairs = _draw_batch(model, config, 1, 0)
        return math.isfinite(loss) and _matches_reference_ops(lambda: model.compute_loss(pairs), config)

    ours = [Implementation("wf", make_trainer(model, config, batch_size), required_bytes=required_bytes)]
    if config.device.type == "cuda":  # On a CPU, compiling takes minutes.
        compiled_trainer = make_trainer(model, config, batch_size, compiled=True)
        ours.append(Implementation("wf, compiled", compiled_trainer, required_bytes=required_bytes))
    trainer = make_trainer(model, config, batch_size)
    baseline = _make_reference_baseline(trainer, config, pair_count, required_bytes + 100 * pair_count)
    size = f"{config.model}, {batch_size} x {point_count:,}, with scanning"
    return Case(size, ours, [baseline], check, REFERENCE_DESCRIPTION, (batch_size, "pairs"))


def _use_reference_ops() -> AbstractContextManager[Any]:
    return mock.patch.multiple(
        ops,
        knn=reference.knn,
        nearest_indices=lambda *arguments: reference.knn(*arguments)[1],
        ball_query=reference.ball_query,
        fps=reference.fps,
        chamfer=reference.chamfer,
    )


def _make_reference_baseline(
    run: Callable[[], Any], config: BenchmarkConfig, pair_count: int, model_bytes: float
) -> Implementation:
    baseline = Implementation(
        "on reference operators",
        run,
        required_bytes=model_bytes + 32 * pair_count,
        make_context=_use_reference_ops,
    )
    return skip_if_slow(baseline, pair_count > get_device_limit(MAX_TORCH_PAIRS, config))


def _matches_reference_ops(compute: Callable[[], Tensor], config: BenchmarkConfig) -> bool:
    with fork_seeded_rng(config.seed, config.device):
        actual = compute()
    with fork_seeded_rng(config.seed, config.device), _use_reference_ops():
        return torch.allclose(actual, compute(), atol=1e-5)
