"""A predicted surface as small flat patches: the representation that all kinds of model share."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from wfcli import ops

SMOOTHING_NEIGHBOUR_COUNT = 16
# Predicted points beyond this quantile of sparsity are dropped.
MAX_SPARSITY_QUANTILE = 0.99


@dataclass(frozen=True)
class Patches:
    centres: Tensor  # (M, 3)
    normals: Tensor  # (M, 3): outward unit vectors
    areas: Tensor  # (M,): the surface area that each patch represents
    confidence: Tensor  # (M,), from 0 to 1
    # (M, 3): seen along this coordinate axis, a patch is a square with sides of the vector's length.
    axes: Tensor

    def __len__(self) -> int:
        return len(self.areas)

    def __getitem__(self, rows: Tensor) -> "Patches":
        indices = rows.nonzero()[:, 0] if rows.dtype == torch.bool else rows
        return Patches(*(values.index_select(0, indices) for values in vars(self).values()))


def gather_neighbourhoods(queries: Tensor, points: Tensor, k: int) -> Tensor:
    """Return the (Q, k, 3) nearest of (N, 3) `points` to (Q, 3) `queries`, or all if N is less than `k`."""
    return points[ops.nearest_indices(queries[None], points[None], min(k, len(points)))[0]]


def estimate_point_areas(queries: Tensor, points: Tensor, k: int = 8) -> Tensor:
    """Return the surface area per point around `queries`, which are some of the (N, 3) `points`."""
    neighbour_count = min(k + 1, len(points))
    squared_radii = ops.knn(queries[None], points[None], neighbour_count)[0][0, :, -1]
    return math.pi * squared_radii / max(neighbour_count - 1, 1)


def fit_local_planes(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the centroid and the unsigned normal of each query's `k` nearest `points`."""
    neighbourhoods = gather_neighbourhoods(queries, points, k)
    centroids = neighbourhoods.mean(1)
    offsets = neighbourhoods - centroids[:, None]
    return centroids, torch.linalg.eigh(offsets.mT @ offsets).eigenvectors[..., 0]


def fit_patches(points: Tensor) -> Patches:
    """Return a point model's (N, 3) output as smoothed patches. Confidence is the relative point density."""
    sparsity = estimate_point_areas(points, points, SMOOTHING_NEIGHBOUR_COUNT).clamp(min=1e-8)
    is_dense = sparsity <= sparsity.quantile(MAX_SPARSITY_QUANTILE)
    points = points[is_dense]
    confidence = (sparsity.quantile(0.1) / sparsity[is_dense]).clamp(max=1)
    centroids, normals = fit_local_planes(points, points, SMOOTHING_NEIGHBOUR_COUNT)
    points = points - normals * ((points - centroids) * normals).sum(-1, keepdim=True)
    # Points have no orientation. Away from the centre is outward for most of an object.
    normals = torch.where(((points - points.mean(0)) * normals).sum(-1, keepdim=True) < 0, -normals, normals)
    # All patches get the same area, or an isolated point would become a large patch.
    area = estimate_point_areas(points, points).median().clamp(min=1e-8)
    axes = area.sqrt() * functional.one_hot(normals.abs().argmax(1), 3)
    return Patches(points, normals, area.expand(len(points)), confidence, axes)
