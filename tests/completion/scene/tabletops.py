"""Depth frames with known ground truth: cuboids and cylinders on a table in a room, ray-cast analytically."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

WIDTH = 320
HEIGHT = 240
INTRINSICS = np.array([[300.0, 0, 159.5], [0, 300.0, 119.5], [0, 0, 1]])
# The world has z up and the table top at z = 0. The camera looks along +y and 35 degrees down.
CAMERA_POSITION = np.array([0.0, -0.62, 0.5])
CAMERA_AXES = Rotation.from_euler("x", -125, degrees=True).as_matrix()
UP = CAMERA_AXES[2]  # in the camera's frame


@dataclass(frozen=True)
class Solid:
    """An upright cuboid, or a cylinder of diameter `size[0]`. `base` is the centre of its bottom face."""

    base: tuple[float, float, float]
    size: tuple[float, float, float]
    heading: float = 0.0
    is_cylinder: bool = False

    @property
    def centre(self):
        return np.add(self.base, [0, 0, self.size[2] / 2])

    def rotate(self, vectors):
        return vectors @ Rotation.from_euler("z", self.heading).as_matrix()

    def compute_signed_distance(self, points):
        """Return the distance of world `points` from the surface, negative inside."""
        local = self.rotate(points - self.centre)
        excess = np.abs(local) - np.divide(self.size, 2)
        if self.is_cylinder:
            excess = np.column_stack([np.hypot(*local[:, :2].T) - self.size[0] / 2, excess[:, 2]])
        return np.linalg.norm(excess.clip(min=0), axis=1) + excess.max(1).clip(max=0)

    def intersect_rays(self, rays):
        origin = self.rotate(CAMERA_POSITION - self.centre)
        rays = self.rotate(rays)
        bounds = np.sort((np.multiply.outer([-0.5, 0.5], self.size)[:, None] - origin) / rays, axis=0)
        if self.is_cylinder:
            a = (rays[:, :2] ** 2).sum(1)
            b = rays[:, :2] @ origin[:2]
            discriminant = b**2 - a * (origin[:2] @ origin[:2] - self.size[0] ** 2 / 4)
            root = np.sqrt(np.where(discriminant > 0, discriminant, np.nan))
            bounds[:, :, 0] = (-b - root) / a, (-b + root) / a
        entry = bounds[0].max(1)
        return np.where((entry < bounds[1].min(1)) & (entry > 0), entry, np.inf)


@dataclass(frozen=True)
class Bowl:
    """The lower part of a thin sphere, with a flat bottom at `BOTTOM_HEIGHT` above the table."""

    BOTTOM_HEIGHT = 0.004

    centre: tuple[float, float, float]
    radius: float
    height: float

    def intersect_rays(self, rays):
        offset = CAMERA_POSITION - self.centre
        a = (rays**2).sum(1)
        b = rays @ offset
        discriminant = b**2 - a * (offset @ offset - self.radius**2)
        depths = (np.outer([-1, 1], np.sqrt(np.where(discriminant > 0, discriminant, np.nan))) - b) / a
        bottom = (self.BOTTOM_HEIGHT - CAMERA_POSITION[2]) / rays[:, 2]
        heights = CAMERA_POSITION[2] + depths * rays[:, 2]
        walls = np.where((heights > 0) & (heights < self.height), depths, np.inf).min(0)
        return np.minimum(walls, np.where((depths[0] < bottom) & (bottom < depths[1]), bottom, np.inf))


TABLE = Solid((0, 0, -0.03), (0.9, 0.7, 0.03))
FLOOR = Solid((0, 0, -0.8), (20, 20, 0.05))
WALL = Solid((0, 1.2, -0.75), (20, 0.1, 4))
ROOM = (TABLE, FLOOR, WALL)
CARTON = Solid((-0.17, 0.05, 0), (0.16, 0.07, 0.2), 0.5)
CAN = Solid((0.1, -0.1, 0), (0.09, 0.09, 0.12), is_cylinder=True)
BRICK = Solid((-0.08, -0.2, 0), (0.08, 0.052, 0.052), -0.4)
HIDDEN_BOX = Solid((0.18, 0.02, 0), (0.17, 0.08, 0.09), 0.2)  # partly behind CAN
OBJECTS = (CARTON, CAN, BRICK, HIDDEN_BOX)


def get_pixel_rays():
    """Return (HEIGHT * WIDTH, 3) rays in the camera's frame, with z = 1."""
    rows, columns = np.indices((HEIGHT, WIDTH)).reshape(2, -1)
    return np.column_stack([columns, rows, np.ones(len(rows))]) @ np.linalg.inv(INTRINSICS).T


def render_frame(objects=OBJECTS, background=ROOM, seed=0):
    """Return a noisy depth image in millimetres, and a mask with each object's position from 1."""
    rays = get_pixel_rays() @ CAMERA_AXES.T + 1e-12
    depths = np.array([solid.intersect_rays(rays) for solid in (*objects, *background)])
    depth = np.nan_to_num(depths.min(0), posinf=0)
    mask = np.where((depths.argmin(0) < len(objects)) & (depth > 0), depths.argmin(0) + 1, 0)
    depth += np.random.default_rng(seed).normal(0, 0.001, len(depth)) * depth**2
    return np.rint(1000 * depth).astype(np.uint16).reshape(HEIGHT, WIDTH), mask.astype(np.uint8).reshape(
        HEIGHT, WIDTH
    )


def convert_to_world(points):
    return np.asarray(points) @ CAMERA_AXES.T + CAMERA_POSITION
