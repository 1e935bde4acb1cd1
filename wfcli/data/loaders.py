"""Indexed batches of pairs, from the virtual scanner or from stored clouds.

A batch depends only on the seed and its index, and each process's rows of it equal those of a single
process. Resuming and distributed training rely on both properties.
"""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wfcli.data import partials
from wfcli.data.batches import draw_pairs, jitter_frame, sample_farthest, select_shapes
from wfcli.data.datasets.cache import load_cached_clouds
from wfcli.data.datasets.samples import Sample
from wfcli.data.datasets.shapes import Splits
from wfcli.data.random_generator import BatchRandomGenerator
from wfcli.errors import FileError
from wfcli.geometry.frame import Frame
from wfcli.pairs import Pairs, PairSizes

TRAINING_DRAWS = 0
VALIDATION_DRAWS = 1
ORDER_DRAWS = 2
VALIDATION_BATCH = 8
CROPPED_POINTS = 8192


@dataclass(frozen=True)
class LoaderConfig:
    """What a run requires of its pairs."""

    sizes: PairSizes
    frame: str
    batch: int
    seed: int
    device: torch.device
    procedural_share: float = 0.0
    mirror: float = 0.0
    scale_jitter: float = 0.0
    fewest_points: int = 0
    noise: float = 0.0
    compiled: bool = False

    def sample_mirror_signs(self, rng: BatchRandomGenerator) -> Tensor:
        """Return (B, 1, 3) factors that negate x and z at random, and never y."""
        signs = torch.where(rng.bernoulli(self.mirror, 1, 3), -1.0, 1.0)
        signs[..., 1] = 1
        return signs


class Loader(Protocol):
    def iterate_batches(self, first_step: int, rows: slice) -> Iterator[Pairs]:
        """Yield these rows of every training batch from `first_step` on."""

    def get_validation_batch(self, count: int, start: int) -> Pairs:
        """Return the batch at `start` of `count` held-out pairs. It does not depend on the run's seed."""


def get_validation_indices(total: int, count: int, start: int) -> list[int]:
    return [index * total // count for index in range(start, min(count, start + VALIDATION_BATCH))]


@dataclass(frozen=True)
class ScannerLoader:
    shapes: Splits
    config: LoaderConfig

    def iterate_batches(self, first_step: int, rows: slice) -> Iterator[Pairs]:
        config = self.config
        for step in itertools.count(first_step):
            shapes = select_shapes(
                self.shapes.train, config.procedural_share, config.batch, config.seed, step
            )
            key = [TRAINING_DRAWS, config.seed, step]
            yield draw_pairs(shapes, config.sizes, key, config.device, config.frame, rows, config.compiled)

    def get_validation_batch(self, count: int, start: int) -> Pairs:
        config = self.config
        held_out = self.shapes.held_out
        shapes = [held_out[index] for index in get_validation_indices(len(held_out), count, start)]
        return draw_pairs(shapes, config.sizes, [VALIDATION_DRAWS, start], config.device, config.frame)


class CachedSplit:
    """A split's clouds, memory-mapped from the cache."""

    def __init__(self, samples: Sequence[Sample], label: object, raw: bool) -> None:
        self.samples = samples
        self.completes = load_cached_clouds([s.complete for s in samples if s.complete], "shapes", label)
        views = [view for sample in samples for view in sample.partials]
        self.partials = load_cached_clouds(views, "raw scans" if raw else "scans", label) if views else None
        self.first_views = list(itertools.accumulate((len(sample.partials) for sample in samples), initial=0))
        if self.partials:
            low, high = self.partials.bounds.swapaxes(0, 1)
            truth_low, truth_high = self.completes.bounds.repeat(np.diff(self.first_views), 0).swapaxes(0, 1)
            overhang = np.maximum(truth_low - low, high - truth_high).max(1)
            is_misplaced = overhang > 2 * (truth_high - truth_low).max(1)
            if is_misplaced.any():
                cause = "lies far outside its complete cloud; a pair must share its position and units"
                raise FileError(views[is_misplaced.argmax()].path, cause)


def _take_cyclic(cloud: NDArray[np.float32], start_fraction: float, count: int) -> NDArray[np.float32]:
    """Return `count` consecutive points from `start_fraction` of the cloud on, wrapping around."""
    return np.resize(np.roll(cloud, -int(start_fraction * len(cloud)), 0), (count, 3))


@lru_cache(maxsize=2)
def _get_epoch_order(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([ORDER_DRAWS, seed, epoch]).permutation(count)


def get_training_indices(count: int, config: LoaderConfig, step: int, rows: slice) -> list[int]:
    """Return the indices, among `count` shapes, in these rows of a batch. Each occurs once an epoch."""
    positions = range(step * config.batch, (step + 1) * config.batch)[rows]
    return [int(_get_epoch_order(count, config.seed, index // count)[index % count]) for index in positions]


@dataclass(frozen=True)
class CloudLoader:
    """Loads each shape once an epoch, in one of its views. Without views, `crops` selects how to make one."""

    train: CachedSplit
    held_out: CachedSplit
    config: LoaderConfig
    crops: bool

    def iterate_batches(self, first_step: int, rows: slice) -> Iterator[Pairs]:
        config = self.config

        def read_step(step: int) -> list[Tensor]:
            indices = get_training_indices(len(self.train.samples), config, step, rows)
            draws = np.random.default_rng([TRAINING_DRAWS, config.seed, step]).random((config.batch, 4))
            return self._read_clouds(self.train, indices, draws[rows])

        # The next batch is read while the device processes the current one.
        with ThreadPoolExecutor(1) as reader:
            pending = reader.submit(read_step, first_step)
            for step in itertools.count(first_step):
                clouds = pending.result()
                pending = reader.submit(read_step, step + 1)
                rng = BatchRandomGenerator(
                    [TRAINING_DRAWS, config.seed, step], config.batch, config.device, rows
                )
                yield self._make_pairs(clouds, rng, self.train, should_augment=True)

    def get_validation_batch(self, count: int, start: int) -> Pairs:
        indices = get_validation_indices(len(self.held_out.samples), count, start)
        draws = np.random.default_rng([VALIDATION_DRAWS, start]).random((len(indices), 4))
        rng = BatchRandomGenerator([VALIDATION_DRAWS, start], len(indices), self.config.device)
        clouds = self._read_clouds(self.held_out, indices, draws)
        return self._make_pairs(clouds, rng, self.held_out, should_augment=False)

    def _read_clouds(
        self, split: CachedSplit, indices: list[int], draws: NDArray[np.float64]
    ) -> list[Tensor]:
        """Return the scans' source clouds, their counts of distinct points, and the ground truths."""
        sizes = self.config.sizes
        min_count = self.config.fewest_points
        source_count = 2 * sizes.scan if split.partials else max(CROPPED_POINTS, sizes.scan)
        rows = []
        for index, (view, scan_start, truth_start, sparsity) in zip(indices, draws, strict=True):
            source = complete = split.completes[index]
            if split.partials:
                view_index = split.first_views[index] + int(view * len(split.samples[index].partials))
                shift = split.partials.get_origin(view_index) - split.completes.get_origin(index)
                source = split.partials[view_index] + shift.astype(np.float32)
            if 0 < min_count < len(source):
                source = _take_cyclic(
                    source, scan_start, round(min_count * (len(source) / min_count) ** sparsity)
                )
            distinct_count = [min(len(source), source_count)]
            ground_truth = _take_cyclic(complete, truth_start, sizes.truth)
            rows.append((_take_cyclic(source, scan_start, source_count), distinct_count, ground_truth))
        tensors = [torch.from_numpy(np.stack(column)) for column in zip(*rows, strict=True)]
        if self.config.device.type != "cuda":
            return tensors
        with torch.cuda.device(self.config.device):  # A new thread would start on the first GPU.
            return [tensor.pin_memory() for tensor in tensors]

    @torch.no_grad()
    def _make_pairs(
        self, clouds: list[Tensor], rng: BatchRandomGenerator, split: CachedSplit, should_augment: bool
    ) -> Pairs:
        config = self.config
        scan, distinct_count, ground_truth = (
            tensor.to(config.device, non_blocking=True) for tensor in clouds
        )
        if not split.partials and self.crops:
            scan = partials.crop_randomly(scan, rng)
        elif not split.partials:
            scan = partials.select_visible_points(scan, rng, distinct_count)
        scan = sample_farthest(scan, config.sizes.scan)
        if config.frame == "scan":
            frame = jitter_frame(Frame.fit(scan), rng)
            return Pairs(frame.to_frame(scan), frame.to_frame(ground_truth))
        if should_augment:
            scale = config.sample_mirror_signs(rng) * (1 + config.scale_jitter) ** rng.uniform(-1, 1, 1, 1)
            return Pairs(scan * scale, ground_truth * scale)
        return Pairs(scan, ground_truth)
