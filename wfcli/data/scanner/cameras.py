"""Batched pinhole cameras that look at the origin. Objects are centred, with a diagonal of 1 and +y up."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from wfcli.data.random_generator import BatchRandomGenerator
from wfcli.ops.rasterize import rasterize

# The depth of a pixel that sees nothing. Depths are relative to the object's centre.
FAR_DEPTH = 9.0


def compute_camera_axes(toward_camera: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unit vectors to the right and upward in a level image taken from this direction."""
    x, _, z = toward_camera.unbind(-1)
    right = functional.normalize(torch.stack([z + 1e-9, torch.zeros_like(x), -x], -1), dim=-1)
    return right, torch.linalg.cross(toward_camera, right)


class Cameras:
    """One camera for each object, at a random azimuth. Per-camera scalars have the shape (B, 1, 1).

    `elevation` is the sine of the angle above the horizon. At a `zoom` of 1 the object's bounding sphere
    fills the image, and at 2 it fills half of the image's width.
    """

    def __init__(
        self, elevation: Tensor, distance: Tensor, zoom: Tensor, image_size: int, rng: BatchRandomGenerator
    ) -> None:
        azimuth = rng.uniform(0, 2 * math.pi, 1, 1)
        horizontal = (1 - elevation**2).sqrt()
        self.toward_camera = torch.cat(
            [horizontal * azimuth.sin(), elevation, horizontal * azimuth.cos()], -1
        )
        self.right, self.upward = compute_camera_axes(self.toward_camera)
        self.distance = distance
        self.zoom = zoom
        self.image_size = image_size
        self.focal_length = image_size * (distance**2 - 0.25).sqrt() / zoom
        # Pixel centres relative to the principal point.
        self.columns = torch.arange(image_size, device=distance.device)[None, None] + 0.5 - image_size / 2
        self.rows = self.columns.mT
        depth_row = torch.cat([-self.toward_camera, distance], -1)
        image_rows = [
            functional.pad(axis * self.focal_length, (0, 1)) + depth_row * image_size / 2
            for axis in (self.right, self.upward)
        ]
        self.projection = torch.cat([*image_rows, depth_row], 1)

    @property
    def ray_heights(self) -> Tensor:
        """(B, H, 1): the y component of each row's rays, per unit of depth."""
        return self.upward[..., 1:2] * self.rows / self.focal_length - self.toward_camera[..., 1:2]

    def render(self, triangles: Tensor) -> Tensor:
        """Return (B, H, W) depths of (B, T, 3, 3) triangles, with FAR_DEPTH on the background."""
        # The rasteriser interpolates -1 / depth, which is linear across the image.
        inverse_row = functional.pad(-torch.ones_like(self.distance), (3, 0))
        matrices = torch.cat([self.projection[:, :2], inverse_row, self.projection[:, 2:]], 1)
        inverse_depth = rasterize(triangles, matrices[:, None], self.image_size, grow=0)[:, 0]
        return torch.where(inverse_depth < 0, -1 / inverse_depth - self.distance, FAR_DEPTH)

    def compute_slopes(self, depth: Tensor) -> Tensor:
        """Return the tangent of each pixel's angle of incidence."""
        steps = []
        for axis in (1, 2):
            # The smaller one-sided difference, so that an outline does not count as a slope.
            step = torch.minimum((depth.roll(1, axis) - depth).abs(), (depth.roll(-1, axis) - depth).abs())
            steps.append(torch.where(step > 1, 0, step))
        return torch.hypot(*steps) * self.focal_length / self.distance

    def back_project(
        self, depth: Tensor, pixels: Tensor, jitter: Tensor | float = 0
    ) -> tuple[Tensor, Tensor]:
        """Return the points at (B, N) flat pixel indices, and unit vectors from them toward the camera."""
        size = self.image_size
        position = torch.stack([pixels % size, pixels // size], -1) + 0.5 - size / 2 + jitter
        across = self.right * position[..., :1] + self.upward * position[..., 1:]
        rays = across / self.focal_length - self.toward_camera
        ray_depth = depth.flatten(1).gather(1, pixels)[..., None] + self.distance
        return self.toward_camera * self.distance + rays * ray_depth, -functional.normalize(rays, dim=-1)
