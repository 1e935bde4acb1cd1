"""Occupancy of meshes that need not be watertight: a point is outside if one of 14 depth maps sees it."""

import copy
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from wfcli import ops
from wfcli.data.random_generator import BatchRandomGenerator
from wfcli.data.scanner.cameras import compute_camera_axes
from wfcli.ops.rasterize import rasterize
from wfcli.pairs import CUBE_DIRECTIONS, SOLID_GROWTH

# Lengths are in diagonals of the object.
MAP_PIXELS = 128
MAP_WIDTH = 1.04  # The dilated solid fits, with an empty border.
VISIBILITY_OFFSET = 0.03
# A node is in a thin part if at least THIN_VIEW_COUNT depth maps have it within THIN_DEPTH of the surface.
THIN_DEPTH = 0.045
THIN_VIEW_COUNT = 9


class SurfaceSample(NamedTuple):
    points: Tensor  # (B, N, 3)
    normals: Tensor  # (B, N, 3), outward
    faces: Tensor  # (B, N): triangle indices
    visibility: Tensor  # (B, N, 14): the cosine of incidence from each cube direction, or 0 if hidden


@cache
def _get_cameras(device: torch.device) -> Tensor:
    """Return (14, 4, 4) orthographic cameras. Cached, because a copy to the device synchronises."""
    right, up = compute_camera_axes(CUBE_DIRECTIONS)
    cameras = torch.eye(4).repeat(len(CUBE_DIRECTIONS), 1, 1)
    pixels_per_unit = MAP_PIXELS / MAP_WIDTH
    cameras[:, :3, :3] = torch.stack([right * pixels_per_unit, up * pixels_per_unit, -CUBE_DIRECTIONS], 1)
    cameras[:, :2, 3] = MAP_PIXELS / 2
    return cameras.to(device)


def _measure_depth_below_surface(column: Tensor, row: Tensor, depth: Tensor, depth_maps: Tensor) -> Tensor:
    """Return how far projected positions (B, ...) lie behind the surface in (B, H, W) `depth_maps`."""
    pixel = row.clamp(0, MAP_PIXELS - 1).long() * MAP_PIXELS + column.clamp(0, MAP_PIXELS - 1).long()
    return depth - depth_maps.flatten(1).gather(1, pixel.flatten(1)).view_as(depth)


def _label_nodes(centres: Tensor, offsets: Tensor, depth_maps: Tensor) -> tuple[Tensor, Tensor]:
    """`centres` (B, Q, V, 3) and `offsets` (B, P, V, 3) are already projected into each of the V views."""
    shape = (*centres.shape[:2], offsets.shape[1])
    is_inside = centres.new_ones(shape, dtype=torch.bool)
    shallow_count = centres.new_zeros(shape, dtype=torch.uint8)
    for view in range(depth_maps.shape[1]):
        column, row, depth = (centres[:, :, None, view, i] + offsets[:, None, :, view, i] for i in range(3))
        below_surface = _measure_depth_below_surface(column, row, depth, depth_maps[:, view])
        is_inside = is_inside & (below_surface > -SOLID_GROWTH)
        shallow_count = shallow_count + (below_surface < THIN_DEPTH)
    return is_inside, is_inside & (shallow_count >= THIN_VIEW_COUNT)


@cache
def _get_compiled_label_function() -> Callable[..., tuple[Tensor, Tensor]]:
    return torch.compile(_label_nodes, dynamic=False)


class Solids:
    """A batch of centred objects with a diagonal of 1, given as (B, T, 3, 3) triangles."""

    def __init__(self, triangles: Tensor) -> None:
        self.triangles = triangles
        self.cameras = _get_cameras(triangles.device)
        cameras = self.cameras.expand(len(triangles), -1, -1, -1)
        self.depth_maps = rasterize(triangles, cameras, MAP_PIXELS, SOLID_GROWTH * MAP_PIXELS / MAP_WIDTH)

    def select(self, rows: slice) -> "Solids":
        selected = copy.copy(self)
        selected.triangles = self.triangles[rows]
        selected.depth_maps = self.depth_maps[rows]
        return selected

    @property
    def view_directions(self) -> Tensor:
        """(14, 3): unit vectors toward the depth maps' cameras."""
        return -self.cameras[:, 2, :3]

    def _project(self, vectors: Tensor, homogeneous_weight: float = 1) -> Tensor:
        """Return (B, N, 14, 3) columns, rows and depths. A `homogeneous_weight` of 0 projects offsets."""
        homogeneous = functional.pad(vectors, (0, 1), value=homogeneous_weight)
        return (homogeneous @ self.cameras[:, :3].flatten(0, 1).T).unflatten(2, (-1, 3))

    def _is_visible(self, points: Tensor) -> Tensor:
        """Return (B, N, 14): whether each depth map sees each point outside the dilated solid."""
        column, row, depth = self._project(points).transpose(1, 2).flatten(0, 1).unbind(-1)
        below_surface = _measure_depth_below_surface(column, row, depth, self.depth_maps.flatten(0, 1))
        return (below_surface <= -SOLID_GROWTH).unflatten(0, (len(points), -1)).mT

    def label_nodes(self, centres: Tensor, offsets: Tensor, compiled: bool = False) -> tuple[Tensor, Tensor]:
        """Return whether each (B, Q, 3) centre plus each (B, P, 3) offset is inside, and in a thin part."""
        function = _get_compiled_label_function() if compiled else _label_nodes
        return function(self._project(centres), self._project(offsets, 0), self.depth_maps)

    def sample_surface(self, count: int, rng: BatchRandomGenerator) -> SurfaceSample:
        """Sample `count` points uniformly on the surface that is visible from outside."""
        first, second, third = self.triangles.unbind(2)
        normals = torch.linalg.cross(second - first, third - first)
        candidate_count = 2 * count
        faces = rng.sample_indices(normals.norm(dim=-1), candidate_count)
        first, second, third = ops.gather(self.triangles.flatten(2), faces).split(3, -1)
        opposite = second.lerp(third, rng.uniform(0, 1, candidate_count, 1))
        points = first.lerp(opposite, rng.uniform(0, 1, candidate_count, 1).sqrt())
        normals = functional.normalize(ops.gather(normals, faces), dim=-1, eps=1e-30)

        # The winding is arbitrary, so the outward side is the one that more depth maps see.
        cosines = normals @ self.view_directions.T
        sees_front = self._is_visible(points + VISIBILITY_OFFSET * normals) & (cosines > 0)
        sees_back = self._is_visible(points - VISIBILITY_OFFSET * normals) & (cosines < 0)
        is_outward = sees_front.sum(-1, keepdim=True) >= sees_back.sum(-1, keepdim=True)
        is_visible = sees_front | sees_back
        selected = rng.sample_indices(is_visible.any(-1) + 1e-6, count)
        return SurfaceSample(
            ops.gather(points, selected),
            ops.gather(torch.where(is_outward, normals, -normals), selected),
            faces.gather(1, selected),
            ops.gather(is_visible * cosines.abs(), selected),
        )
