"""Batches of complete shapes with labels: a category for each shape, or a part for each point."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from wfcli import ops
from wfcli.data.datasets.labelled_sets import LabelledShape
from wfcli.data.loaders import (
    TRAINING_DRAWS,
    VALIDATION_DRAWS,
    LoaderConfig,
    get_training_indices,
    get_validation_indices,
)
from wfcli.data.random_generator import BatchRandomGenerator
from wfcli.pairs import Pairs


def sample_labelled_points(
    shapes: Sequence[LabelledShape], point_count: int, seeds: Sequence[int], device: torch.device
) -> Pairs:
    """Return `point_count` points of each shape, in the unit sphere and in farthest-point order."""
    points = np.empty((len(shapes), point_count, 3), np.float32)
    normals = np.zeros_like(points)
    parts = np.zeros((len(shapes), point_count, 1), np.int64)
    for row, (shape, seed) in enumerate(zip(shapes, seeds, strict=True)):
        surface = shape.surface
        indices = np.resize(np.random.default_rng(seed).permutation(len(surface.points)), point_count)
        points[row] = normalise_to_unit_sphere(surface.points)[indices]
        if surface.normals is not None:
            normals[row] = surface.normals[indices]
        if surface.parts is not None:
            parts[row] = surface.parts[indices, None]
    tensors = [torch.from_numpy(array).to(device) for array in (points, normals, parts)]
    order = ops.fps(tensors[0], point_count)
    scan, scan_normals, scan_parts = (ops.gather(tensor, order) for tensor in tensors)
    up = scan.new_tensor([0, 1, 0]).expand(len(scan), 3)
    return Pairs(scan, scan, up=up, normals=scan_normals, parts=scan_parts[..., 0])


def normalise_to_unit_sphere(points: NDArray[np.float32]) -> NDArray[np.float32]:
    centred = points - points.mean(0)
    return np.asarray(centred / (np.linalg.norm(centred, axis=1).max() or 1), np.float32)


@dataclass(frozen=True)
class LabelledLoader:
    """Yields each training shape once per epoch."""

    train: Sequence[LabelledShape]
    held_out: Sequence[LabelledShape]
    config: LoaderConfig

    def iterate_batches(self, first_step: int, rows: slice) -> Iterator[Pairs]:
        config = self.config
        for step in count(first_step):
            shapes = [
                self.train[index] for index in get_training_indices(len(self.train), config, step, rows)
            ]
            key = [TRAINING_DRAWS, config.seed, step]
            seeds = np.random.default_rng(key).integers(2**32, size=config.batch)[rows].tolist()
            pairs = sample_labelled_points(shapes, config.sizes.scan, seeds, config.device)
            yield _augment_pairs(pairs, config, BatchRandomGenerator(key, config.batch, config.device, rows))

    def get_validation_batch(self, count: int, start: int) -> Pairs:
        shapes = [self.held_out[index] for index in get_validation_indices(len(self.held_out), count, start)]
        seeds = [VALIDATION_DRAWS] * len(shapes)
        return sample_labelled_points(shapes, self.config.sizes.scan, seeds, self.config.device)


def _augment_pairs(pairs: Pairs, config: LoaderConfig, rng: BatchRandomGenerator) -> Pairs:
    assert pairs.normals is not None
    scale = config.sample_mirror_signs(rng) * (1 + config.scale_jitter) ** rng.uniform(-1, 1, 1, 3)
    ground_truth = pairs.scan * scale
    normals = functional.normalize(pairs.normals / scale, dim=2)
    scan = ground_truth + config.noise * rng.normal(*ground_truth.shape[1:]).clamp(-5, 5)
    return replace(pairs, scan=scan, truth=ground_truth, normals=normals)
