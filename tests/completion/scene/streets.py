"""Lidar sweeps with known ground truth: blocks on a slope, ray-cast analytically."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

SENSOR = np.array([0, 0, 1.75])


def get_ground_height(points):
    return 0.02 * points[..., 0]


@dataclass(frozen=True)
class Block:
    x: float
    y: float
    heading: float
    length: float
    width: float
    height: float

    @property
    def size(self):
        return np.array([self.length, self.width, self.height])

    @property
    def centre(self):
        return np.array([self.x, self.y, get_ground_height(np.array([self.x])) + self.height / 2])

    @property
    def axes(self):
        return Rotation.from_euler("z", self.heading).as_matrix()

    def to_local(self, points):
        return (points - self.centre) @ self.axes

    def compute_distance(self, points):
        return np.linalg.norm(np.maximum(np.abs(self.to_local(points)) - self.size / 2, 0), axis=1)

    def get_corners(self):
        """Return the corners in the order of PCN's files."""
        signs = [(x, y, z) for z in (-1, 1) for x, y in ((-1, 1), (-1, -1), (1, -1), (1, 1))]
        return self.centre + (signs * self.size / 2) @ self.axes.T


CARS = [Block(8, 4, 0.1, 4.2, 1.8, 1.4), Block(-7, -4, -0.3, 3.8, 1.7, 1.3)]
WALL = Block(0, 11, 0, 30, 0.3, 4)
FENCE = Block(3, -8, 0.2, 3, 0.02, 1.5)
FAR_POST = Block(19, -6, 0, 0.4, 0.4, 1.0)
BLOCKS = [*CARS, WALL, FENCE, FAR_POST]


def scan_street(blocks=BLOCKS, seed=0):
    """Return the points, and for each the position of its block from 1, or 0 for the ground."""
    elevation, azimuth = np.meshgrid(np.radians(np.linspace(-24, 6, 48)), np.radians(np.arange(0, 360, 0.5)))
    horizontal = np.cos(elevation)
    rays = np.stack([horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)], -1)
    rays = rays.reshape(-1, 3) + 1e-9
    ranges = [SENSOR[2] / (get_ground_height(rays) - rays[:, 2])]
    for block in blocks:
        faces = (np.array([[[-0.5]], [[0.5]]]) * block.size - block.to_local(SENSOR)) / (rays @ block.axes)
        entries = faces.min(0).max(1)
        ranges.append(np.where(entries < faces.max(0).min(1), entries, np.inf))
    ranges = np.where(np.array(ranges) > 0, ranges, np.inf)
    is_hit = ranges.min(0) < 40
    noisy_ranges = ranges.min(0)[is_hit] + np.random.default_rng(seed).normal(0, 0.01, is_hit.sum())
    return SENSOR + rays[is_hit] * noisy_ranges[:, None], ranges.argmin(0)[is_hit]


def transform_randomly(points, rng, outlier_fraction=0.01):
    """Return `points` with outliers, in a random pose and unit, and the direction that z then has."""
    margin = np.ptp(points, axis=0) / 2
    outlier_count = int(outlier_fraction * len(points))
    outliers = rng.uniform(points.min(0) - margin, points.max(0) + margin, (outlier_count, 3))
    rotation = Rotation.random(rng=rng).as_matrix()
    scale = 10 ** rng.uniform(-3, 3)
    return (np.vstack([points, outliers]) @ rotation.T + rng.normal(0, 1000, 3)) * scale, rotation[:, 2]
