"""Finds an object's mirror plane from a partial scan.

Most manufactured objects are symmetric, so the mirror image of a scan shows much of what the sensor
missed, such as a chair's far legs. A plane is accepted only if part of the image overlaps the scan, which
determines the plane, and almost none lies where the model is certain that there is no surface.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from wfcli import ops
from wfcli.completion.field import Grid
from wfcli.completion.patches import fit_local_planes

# Lengths are in frame units. The thresholds were chosen on held-out meshes.
MIN_POINTS = 512
# The search uses this prefix of the scan, which is evenly spread because of the farthest-point order.
SEARCH_POINT_COUNT = 1024
PAIR_COUNT = 16_000
PROPOSAL_COUNT = 320
PROPOSAL_PROBE_COUNT = 64
REFINED_COUNT = 8
REFINEMENT_PROBE_COUNT = 192
REFINEMENT_RADII = (0.07, 0.06, 0.05, 0.035, 0.035)
OVERLAP_DISTANCE = 0.03
CONFLICT_WEIGHT = 10
MIN_NEW_FRACTION = 0.05


@dataclass(frozen=True)
class Planes:
    """P planes, each the points x with x . normal = offset."""

    normals: Tensor  # (P, 3)
    offsets: Tensor  # (P,)

    def __getitem__(self, rows: Tensor) -> "Planes":
        return Planes(self.normals[rows], self.offsets[rows])

    def compute_heights(self, points: Tensor) -> Tensor:
        """Return the (P, N, 1) signed distances of (N, 3) `points`."""
        return (self.normals @ points.T - self.offsets[:, None])[..., None]

    def reflect_points(self, points: Tensor) -> Tensor:
        """Return the (P, N, 3) images of (N, 3) `points`."""
        return points - 2 * self.compute_heights(points) * self.normals[:, None]


class PlaneScores(NamedTuple):
    """For each plane, fractions of the mirror image."""

    overlap: Tensor  # on the scan
    conflict: Tensor  # where the model predicts no surface
    new: Tensor  # off the scan

    def rank_planes(self) -> Tensor:
        return (self.overlap - 2 * self.conflict).argsort(descending=True, stable=True)


def _find_nearest(images: Tensor, scan: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distance to, and the index of, the scan point nearest to each of (..., 3) `images`."""
    squared_distances, indices = ops.knn(images.reshape(1, -1, 3), scan[None], 1)
    return squared_distances.view(images.shape[:-1]).sqrt(), indices.view(images.shape[:-1])


def _reflect_vectors(vectors: Tensor, normals: Tensor) -> Tensor:
    return vectors - 2 * (vectors * normals).sum(-1, keepdim=True) * normals


def _propose_planes(scan: Tensor, normals: Tensor, up: Tensor) -> Planes:
    """Return vertical planes near the centre that bisect two points whose normals are mirror images."""
    first, second = torch.randint(len(normals), (2, PAIR_COUNT), generator=torch.Generator().manual_seed(0))
    differences = scan[first] - scan[second]
    plane_normals = functional.normalize(differences, dim=-1)
    offsets = ((scan[second] + differences / 2) * plane_normals).sum(-1)
    cosines = (_reflect_vectors(normals[first], plane_normals) * normals[second]).sum(-1)
    is_plausible = (differences.norm(dim=-1) > 0.15) & (cosines.abs() > 0.97)
    is_plausible &= ((plane_normals @ up).abs() < 0.3) & (offsets.abs() < 0.3)
    return Planes(plane_normals, offsets)[is_plausible.nonzero()[:PROPOSAL_COUNT, 0]]


def _score_planes(planes: Planes, probes: Tensor, scan: Tensor, grid: Grid) -> PlaneScores:
    images = planes.reflect_points(probes)
    distances = _find_nearest(images, scan)[0]
    logits = grid.interpolate(images.flatten(0, 1)).view_as(distances)
    # A point on the plane is its own image, which is no evidence.
    is_off_plane = planes.compute_heights(probes)[..., 0].abs() > 0.04
    overlap = (1 - (distances / OVERLAP_DISTANCE) ** 2).clamp(min=0) * is_off_plane
    exterior = ((-logits - 1) / 3).clamp(0, 1)
    interior = ((logits - 3) / 2).clamp(0, 1)
    is_new = distances > OVERLAP_DISTANCE
    return PlaneScores(overlap.mean(1), (is_new * (exterior + interior / 2)).mean(1), is_new.float().mean(1))


def _refine_planes(planes: Planes, probes: Tensor, scan: Tensor, normals: Tensor, radius: float) -> Planes:
    """Take one Gauss-Newton step that aligns the images with the scan points within `radius` of them."""
    images = planes.reflect_points(probes)
    distances, indices = _find_nearest(images, scan)
    weights = (1 - (distances / radius) ** 2).clamp(min=0)[..., None, None]
    # Each probe has four residuals: along the scan's normal and, with less weight, along the three axes.
    axes = 0.3 * torch.eye(3, dtype=scan.dtype).expand(*indices.shape, 3, 3)
    directions = torch.cat([normals[indices][:, :, None], axes], 2)
    residuals = directions @ (images - scan[indices])[..., None]

    plane_normals = planes.normals[:, None, None]
    heights = planes.compute_heights(probes)[..., None]
    projections = probes[:, None] - (heights + planes.offsets[:, None, None, None]) * plane_normals
    cosines = (directions * plane_normals).sum(-1, keepdim=True)
    normal_derivatives = -2 * (cosines * projections + heights * (directions - cosines * plane_normals))
    jacobian = torch.cat([normal_derivatives, 2 * cosines], -1)
    weighted = (weights * jacobian).flatten(1, 2).mT
    hessian = weighted @ jacobian.flatten(1, 2) + 0.01 * torch.eye(4, dtype=scan.dtype)
    step = torch.linalg.solve(hessian, weighted @ residuals.flatten(1, 2))[..., 0]
    return Planes(functional.normalize(planes.normals - step[:, :3], dim=-1), planes.offsets - step[:, 3])


def find_mirror_plane(scan: Tensor, grid: Grid, up: Tensor) -> tuple[Planes, PlaneScores] | None:
    """Return the best plane of the (N, 3) scan with its scores, or None if there is no candidate."""
    if len(scan) < MIN_POINTS:
        return None
    sample = scan[:SEARCH_POINT_COUNT]
    normals = fit_local_planes(sample, scan, 12)[1]
    planes = _propose_planes(sample, normals, up)
    if not len(planes.offsets):
        return None
    planes = planes[
        _score_planes(planes, scan[:PROPOSAL_PROBE_COUNT], sample, grid).rank_planes()[:REFINED_COUNT]
    ]
    for radius in REFINEMENT_RADII:
        planes = _refine_planes(planes, scan[:REFINEMENT_PROBE_COUNT], sample, normals, radius)
    scores = _score_planes(planes, scan[:MIN_POINTS], scan, grid)
    best = scores.rank_planes()[:1]
    return planes[best], PlaneScores(*(values[best] for values in scores))


def find_mirror_image(
    scan: Tensor, directions: Tensor, grid: Grid, up: Tensor, min_support: float
) -> Tensor | None:
    """Return (M, 6): the mirrored points that `scan` lacks, with their `directions`; None without a plane.

    The (N, 3) scan is in farthest-point order. `grid` and `up` are the model's prediction from it.
    """
    if (result := find_mirror_plane(scan, grid, up)) is None:
        return None
    plane, scores = result
    if scores.overlap - CONFLICT_WEIGHT * scores.conflict < min_support or scores.new < MIN_NEW_FRACTION:
        return None
    image = plane.reflect_points(scan)[0]
    is_new = _find_nearest(image, scan)[0] > OVERLAP_DISTANCE * 2 / 3
    return torch.cat([image, _reflect_vectors(directions, plane.normals)], 1)[is_new]
