"""Generates partial clouds from complete ones. Tensor shapes are static, so CUDA never synchronises."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from wfcli import ops
from wfcli.data.random_generator import BatchRandomGenerator
from wfcli.data.scanner.cameras import compute_camera_axes


def _repeat_prefix(points: Tensor, order: Tensor, kept_counts: Tensor) -> Tensor:
    """Return the first `kept_counts` (B, 1) points in `order`, repeated to the cloud's point count."""
    positions = torch.arange(points.shape[1], device=points.device) % kept_counts.clamp(min=1)
    return ops.gather(points, order.gather(1, positions))


def crop_clouds(points: Tensor, viewpoints: Tensor, removed_counts: Tensor) -> Tensor:
    """Drop from each (B, N, 3) cloud the `removed_counts` (B, 1) points nearest its viewpoint."""
    order = (points - viewpoints[:, None]).square().sum(-1).argsort(dim=1, descending=True, stable=True)
    return _repeat_prefix(points, order, points.shape[1] - removed_counts)


def crop_randomly(points: Tensor, rng: BatchRandomGenerator) -> Tensor:
    """Drop the 25% to 75% of points nearest a random unit vector, as ShapeNet-55 does."""
    viewpoints = functional.normalize(rng.normal(3), dim=-1)
    return crop_clouds(points, viewpoints, (rng.uniform(0.25, 0.75, 1) * points.shape[1]).round().long())


def select_visible_points(points: Tensor, rng: BatchRandomGenerator, distinct_counts: Tensor) -> Tensor:
    """Return the points visible from a random direction. `distinct_counts` is (B, 1)."""
    low, high = points.aminmax(dim=1, keepdim=True)
    normalised = (points - (low + high) / 2) / (high - low).norm(dim=-1, keepdim=True).clamp(min=1e-30)
    direction = functional.normalize(rng.normal(3), dim=-1)
    column, row, z = (normalised @ torch.stack([*compute_camera_axes(direction), direction], -1)).unbind(-1)
    # Each pixel must cover several front-facing points, or occluded points would pass the depth test.
    resolution = (distinct_counts.sqrt() / 2).floor().clamp(min=2)
    stride = math.isqrt(points.shape[1]) + 3
    pixel_x, pixel_y = (((value + 0.5) * resolution).long().clamp(min=0) for value in (column, row))
    pixel = pixel_x * stride + pixel_y
    z_buffer = z.new_full((len(points), stride**2), -1).scatter_reduce(1, pixel, z, "amax")
    is_occluded = z < z_buffer.gather(1, pixel) - 1.5 / resolution
    return _repeat_prefix(
        points, is_occluded.byte().argsort(dim=1, stable=True), (~is_occluded).sum(1, keepdim=True)
    )
