"""The measurement errors of depth cameras, laser scanners and lidars, applied to rendered depth images.

Images are (B, H, W), per-view scalars are (B, 1, 1), and lengths are in diagonals of the object.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from wfcli.data.random_generator import BatchRandomGenerator
from wfcli.data.scanner.cameras import FAR_DEPTH, Cameras

IMAGE_SIZE = 176


def sample_noise_image(rng: BatchRandomGenerator, resolution: int) -> Tensor:
    """Return smooth noise with `resolution` cells along each side and a standard deviation near 1."""
    cells = rng.normal(1, resolution, resolution)
    return 1.45 * functional.interpolate(cells, IMAGE_SIZE, mode="bilinear", align_corners=True)[:, 0]


def dilate_images(images: Tensor, size: int) -> Tensor:
    return functional.max_pool2d(images.float(), size, 1, size // 2)


def count_pixels(mask: Tensor) -> Tensor:
    return mask.sum((1, 2), keepdim=True)


def _blur_images(images: Tensor, sigma: Tensor) -> Tensor:
    """Gaussian blur of (C, B, H, W) images, with `sigma` in pixels."""
    kernel = (-0.5 * (torch.arange(-5, 6, device=sigma.device) / sigma) ** 2).softmax(-1)
    images = functional.conv2d(images, kernel[:, None], padding=(0, 5), groups=len(sigma))
    return functional.conv2d(images, kernel[..., None], padding=(5, 0), groups=len(sigma))


class Sensors(NamedTuple):
    """Each view's sensor: a lidar, a depth camera, or else a laser scanner; and its noise fields."""

    is_lidar: Tensor
    is_camera: Tensor
    fine_noise: Tensor
    medium_noise: Tensor
    coarse_noise: Tensor


class Measurement(NamedTuple):
    depth: Tensor
    is_valid: Tensor
    has_return: Tensor  # before window matching moved the outlines
    error: Tensor  # the additive part of the depth error


def sample_sensors(is_street_object: Tensor, rng: BatchRandomGenerator) -> Sensors:
    is_lidar = rng.bernoulli(0.03 + 0.37 * is_street_object[:, None, None])
    is_camera = ~is_lidar & rng.bernoulli(0.72)
    return Sensors(is_lidar, is_camera, *(sample_noise_image(rng, size) for size in (44, 14, 4)))


def _find_returns(depth: Tensor, cameras: Cameras, sensors: Sensors, rng: BatchRandomGenerator) -> Tensor:
    """Pixels return nothing at grazing incidence, and on dark or specular patches."""
    max_slope = torch.where(sensors.is_camera, rng.log_uniform(1.2, 7), rng.log_uniform(3.5, 20))
    max_slope = max_slope * (1 + 0.2 * sensors.medium_noise + 0.1 * sensors.fine_noise).clamp(min=0.4)
    absorption = 0.8 * sample_noise_image(rng, 8) + 0.5 * sensors.medium_noise + 0.2 * sensors.fine_noise
    is_absorbed = rng.bernoulli(0.35 + 0.4 * sensors.is_lidar) & (absorption > rng.uniform(0.5, 2.2))
    return (depth < FAR_DEPTH) & (cameras.compute_slopes(depth) < max_slope) & ~is_absorbed


def measure_depth(
    depth: Tensor, cameras: Cameras, sensors: Sensors, rng: BatchRandomGenerator
) -> Measurement:
    is_camera = sensors.is_camera
    has_return = _find_returns(depth, cameras, sensors, rng)

    # Window matching rounds corners, and moves outlines inward or outward.
    sigma = torch.where(is_camera, rng.log_uniform(0.4, 2.8), 0.1)
    weighted_depth, coverage = _blur_images(torch.stack([depth * has_return, has_return.float()]), sigma)
    blurred = weighted_depth / coverage.clamp(min=1e-4)
    is_valid = coverage > (rng.uniform(0.12, 0.7) + 0.1 * sample_noise_image(rng, 30)).clamp(0.08, 0.85)
    is_valid = torch.where(count_pixels(is_valid) < 0.4 * count_pixels(has_return), has_return, is_valid)
    is_sharp_edge = has_return & rng.bernoulli(0.7) & ((blurred - depth).abs() > 0.025)
    depth = torch.where(is_sharp_edge, depth, blurred)

    camera_level = rng.log_uniform(0.0015, 0.014) * (cameras.zoom / 1.2) ** 0.6
    level = torch.where(is_camera, camera_level, rng.log_uniform(0.0003, 0.003) * (1 + sensors.is_lidar))
    white_noise = rng.normal(IMAGE_SIZE, IMAGE_SIZE)
    error = level * (
        rng.uniform(0.05, 0.5) * white_noise
        + rng.uniform(0.1, 0.8) * sensors.fine_noise
        + rng.uniform(0.2, 0.8) * sensors.medium_noise
        + rng.uniform(0, 1.2) * sensors.coarse_noise
    )
    depth = depth * (1 + is_camera * 0.025 * rng.normal()) + error
    quantum = level * rng.uniform(0.5, 2)
    depth = torch.where(is_camera & rng.bernoulli(0.3), (depth / quantum).round() * quantum, depth)

    is_flying = is_camera & rng.bernoulli(0.3) & (coverage < 0.75)
    is_flying &= white_noise + sensors.fine_noise > rng.uniform(0.5, 3)
    depth = depth + is_flying * rng.uniform(0.02, 0.15) * white_noise.roll(7, 1).abs()
    return Measurement(depth, is_valid, has_return, error)
