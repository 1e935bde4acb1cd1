"""One view of each object, with a floor, a background, an occluder and an imperfect segmentation.

Images are (B, H, W), per-view scalars are (B, 1, 1), and lengths are in diagonals of the object.
Shapes are fixed and nothing is read back, so a GPU never waits for the host.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from wfcli.data.random_generator import BatchRandomGenerator
from wfcli.data.scanner.cameras import FAR_DEPTH, Cameras
from wfcli.data.scanner.depth_sensor import (
    IMAGE_SIZE,
    Measurement,
    Sensors,
    count_pixels,
    dilate_images,
    measure_depth,
    sample_noise_image,
    sample_sensors,
)

MIN_PIXEL_COUNT = 12


class Views(NamedTuple):
    """Scans with all that their sensors recorded, in the objects' coordinates."""

    points: Tensor  # (B, N, 3), in random order with duplicates; NaN if the object was not seen
    directions: Tensor  # (B, N, 3): toward each point's sensor, or outward normals
    projection: Tensor  # (B, 3, 4)
    free_depth: Tensor  # (B, H, W), 0 where unknown
    has_floor: Tensor  # (B, 1)


class _Floor(NamedTuple):
    is_present: Tensor
    camera_height: Tensor
    depth: Tensor


def _sample_cameras(is_lidar: Tensor, has_floor: Tensor, rng: BatchRandomGenerator) -> Cameras:
    elevation = torch.where(has_floor, rng.uniform(0, 0.92), rng.uniform(-0.8, 0.99))
    elevation = torch.where(is_lidar, rng.uniform(0, 0.25), elevation)
    # The resolution must vary widely, or the network infers the object's size from the pixel pitch.
    is_coarse = rng.bernoulli(0.5) & ~is_lidar
    zoom = torch.where(is_coarse, rng.log_uniform(1.45, 3.6), rng.log_uniform(1, 1.45))
    return Cameras(elevation, rng.log_uniform(0.9, 8) + is_lidar, zoom, IMAGE_SIZE, rng)


def _render_floor(triangles: Tensor, cameras: Cameras, has_floor: Tensor) -> _Floor:
    floor_height = triangles[..., 1].amin((1, 2))[:, None, None]
    camera_height = cameras.toward_camera[..., 1:2] * cameras.distance - floor_height
    ray_heights = cameras.ray_heights
    depth = torch.where(
        has_floor & (ray_heights < 0), -camera_height / ray_heights - cameras.distance, FAR_DEPTH
    )
    return _Floor(has_floor, camera_height, depth)


def _sample_occluder(
    is_valid: Tensor, cameras: Cameras, sensors: Sensors, rng: BatchRandomGenerator
) -> Tensor:
    """Return the mask of a half-plane, a disc or a bar that leaves at least 35% of the object visible."""
    angle = rng.uniform(0, 2 * math.pi)
    scale = cameras.zoom / (1.2 * IMAGE_SIZE)
    u = (cameras.columns * angle.cos() + cameras.rows * angle.sin()) * scale
    u = u + rng.uniform(0, 0.02) * sensors.coarse_noise + 0.003 * sensors.medium_noise
    v = (cameras.rows * angle.cos() - cameras.columns * angle.sin()) * scale
    u = u - rng.uniform(0, 0.3)
    in_disc = torch.hypot(u - 0.1, v) < rng.uniform(0.12, 0.33)
    in_bar = (u + 0.1).abs() < rng.uniform(0.015, 0.1)
    kind = rng.uniform(0, 1)
    mask = torch.where(kind < 0.45, u > 0, torch.where(kind < 0.85, in_disc, in_bar))
    return mask & rng.bernoulli(0.28) & (count_pixels(is_valid & ~mask) > 0.35 * count_pixels(is_valid))


def _measure_free_depth(
    measurement: Measurement,
    is_object: Tensor,
    is_occluded: Tensor,
    floor: _Floor,
    cameras: Cameras,
    sensors: Sensors,
    rng: BatchRandomGenerator,
) -> Tensor:
    """Return the depth from the camera up to which space was observed empty, less a safety margin."""
    background = torch.minimum(floor.depth, rng.uniform(0.6, 4))
    is_clutter = sample_noise_image(rng, 4) > rng.uniform(0, 2.5)
    background = torch.where(is_clutter, torch.minimum(background, rng.uniform(-0.4, 0.8)), background)

    # A depth camera's projector leaves a shadow beside the object.
    shadow_offset = rng.uniform(-7, 7).long() * sensors.is_camera
    shadow_columns = (torch.arange(IMAGE_SIZE, device=rng.device) + shadow_offset).clamp(0, IMAGE_SIZE - 1)
    has_return = ~is_object.gather(2, shadow_columns.expand_as(is_object))
    has_return &= sample_noise_image(rng, 6) + 0.3 * sensors.fine_noise < rng.uniform(-0.5, 4)
    has_return = torch.where(is_object, measurement.has_return & rng.bernoulli(0.4), has_return)

    # A pixel without a return counts as nearest, so that erosion widens it.
    depth = torch.where(has_return, background + measurement.error, -FAR_DEPTH)
    depth = torch.where(measurement.is_valid, measurement.depth, depth)
    depth = torch.where(is_occluded, rng.uniform(-0.9, -0.35), depth)
    nearness = dilate_images(-depth, 3)
    nearness = torch.where(rng.bernoulli(0.5), nearness, dilate_images(nearness, 3))
    nearness = torch.where(sensors.is_lidar, dilate_images(nearness, 5), nearness)
    return (cameras.distance - nearness - rng.uniform(0.015, 0.035)) * (nearness < FAR_DEPTH - 1)


def _segment_object(
    measurement: Measurement,
    is_object: Tensor,
    floor: _Floor,
    cameras: Cameras,
    sensors: Sensors,
    rng: BatchRandomGenerator,
) -> tuple[Tensor, Tensor]:
    """Return the depth and the mask. The object's base is removed with the floor, or some floor remains."""
    is_valid = measurement.is_valid
    height = floor.camera_height + cameras.ray_heights * (measurement.depth + cameras.distance)
    keeps_floor = floor.is_present & rng.bernoulli(0.1)
    is_removed = floor.is_present & ~keeps_floor & rng.bernoulli(0.8) & (height < rng.uniform(0.002, 0.045))
    is_removed &= count_pixels(is_valid & ~is_removed) > 0.4 * count_pixels(is_valid)

    coarse_mask = dilate_images(functional.max_pool2d(is_object.float(), 8), 5)
    wide_margin = functional.interpolate(coarse_mask[:, None], IMAGE_SIZE, mode="bilinear")[:, 0]
    in_wide_margin = wide_margin + 0.2 * sensors.medium_noise > 0.8
    is_floor = keeps_floor & ~is_object & ~is_valid & (floor.depth.abs() < rng.uniform(0.2, 0.5))
    is_floor &= torch.where(rng.bernoulli(0.35), in_wide_margin, dilate_images(is_valid, 7) > 0)
    depth = torch.where(is_floor, floor.depth + measurement.error, measurement.depth)
    return depth, (is_valid & ~is_removed) | is_floor


def _apply_lidar_rings(mask: Tensor, is_lidar: Tensor, rng: BatchRandomGenerator) -> Tensor:
    """A lidar samples a few rows, and a subset of their columns."""
    index = torch.arange(IMAGE_SIZE, device=rng.device)
    row_step = torch.where(is_lidar, rng.log_uniform(2, 16), 1).long()
    column_step = (row_step * rng.uniform(0.15, 0.5)).ceil().long()
    is_sampled = ((index[:, None] + rng.uniform(0, 16).long()) % row_step == 0) & (index % column_step == 0)
    return mask & (is_sampled | (count_pixels(mask & is_sampled) < MIN_PIXEL_COUNT))


def scan_single_view(
    triangles: Tensor, is_street_object: Tensor, count: int, rng: BatchRandomGenerator
) -> Views:
    """Scan each of the (B, T, 3, 3) objects once. Those marked in `is_street_object` (B,) get more lidar."""
    rng = rng.with_default_shape(1, 1)
    sensors = sample_sensors(is_street_object, rng)
    has_floor = sensors.is_lidar | rng.bernoulli(0.9)
    cameras = _sample_cameras(sensors.is_lidar, has_floor, rng)
    floor = _render_floor(triangles, cameras, has_floor)
    exact_depth = cameras.render(triangles)
    is_object = exact_depth < FAR_DEPTH

    measurement = measure_depth(exact_depth, cameras, sensors, rng)
    is_occluded = _sample_occluder(measurement.is_valid, cameras, sensors, rng)
    free_depth = _measure_free_depth(measurement, is_object, is_occluded, floor, cameras, sensors, rng)
    depth, mask = _segment_object(measurement, is_object, floor, cameras, sensors, rng)
    mask = _apply_lidar_rings(mask & ~is_occluded, sensors.is_lidar, rng)

    # Sub-pixel jitter simulates scans that are denser than the image.
    jitter = (rng.bernoulli(0.4) & ~sensors.is_lidar) * rng.uniform(-0.5, 0.5, count, 2)
    points, directions = cameras.back_project(depth, rng.sample_indices(mask.flatten(1), count), jitter)
    points = torch.where(count_pixels(mask) < MIN_PIXEL_COUNT, math.nan, points)
    return Views(points, directions, cameras.projection, free_depth, has_floor[:, 0])
