"""Random deformations and resting poses of (B, T, 3, 3) triangles with +y up."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from wfcli.data.random_generator import BatchRandomGenerator

# Upright categories are overturned this many times less often than the others.
UPRIGHT_ODDS = 8


def normalise_triangles(triangles: Tensor) -> Tensor:
    """Centre each object's bounding box, and scale its diagonal to 1."""
    low, high = (bound[:, None, None] for bound in triangles.flatten(1, 2).mT.contiguous().aminmax(dim=2))
    return (triangles - (low + high) / 2) / (high - low).norm(dim=-1, keepdim=True)


def deform_shapes(triangles: Tensor, rng: BatchRandomGenerator) -> Tensor:
    """Stretch each centred object, and sometimes warp or taper it along y."""
    rng = rng.with_default_shape(1, 1)
    x, y, z = triangles.unbind(-1)
    half_height = y.amax((1, 2), keepdim=True).clamp(min=1e-3)
    level = y / half_height
    warp = rng.uniform(-0.2, 0.2) * (1 - level**2) + rng.uniform(-0.1, 0.1) * (math.pi * level).sin()
    y = (y + half_height * rng.bernoulli(0.5) * warp) * rng.log_uniform(0.72, 1.39)
    taper = 1 + rng.bernoulli(0.1) * rng.uniform(-0.2, 0.2) * level
    z = z * torch.where(rng.bernoulli(0.4), rng.log_uniform(0.72, 1.39), 1)
    return torch.stack([x * taper, y, z * taper], -1)


def overturn_shapes(triangles: Tensor, is_upright: Tensor, rng: BatchRandomGenerator) -> Tensor:
    """Lay 10% of the objects on their side and 10% on their back, invert 3%, and tilt 7% at random."""
    pose = (rng.uniform(0, 1) * torch.where(is_upright, UPRIGHT_ODDS, 1))[:, None, None, None]
    x, y, z = triangles.unbind(-1)
    # Every pose is a reflection, which the frame's random signs make equivalent to a rotation.
    normal = functional.normalize(rng.normal(1, 1, 3), dim=-1)
    poses = [
        (0.3, triangles - 2 * normal * (triangles * normal).sum(-1, keepdim=True)),
        (0.23, torch.stack([x, -y, z], -1)),
        (0.2, torch.stack([x, z, y], -1)),
        (0.1, torch.stack([y, x, z], -1)),
    ]
    for threshold, posed in poses:
        triangles = torch.where(pose < threshold, posed, triangles)
    return triangles
