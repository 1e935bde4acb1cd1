"""Oriented bounding boxes."""

from dataclasses import dataclass

import numpy as np

from wfcli.geometry.vectors import Array, build_upright_axes, compute_centroid
from wfcli.io.records import apply_in_blocks, iterate_blocks

# A box's heading is searched in steps of 3 degrees, and then in steps of 0.25 around the best.
HEADING_OFFSETS = (np.radians(np.arange(0, 90, 3)), np.radians(np.arange(-1.5, 1.6, 0.25)))
MAX_FITTED_POINTS = 2000


@dataclass(frozen=True)
class OrientedBox:
    centre: Array  # (3,)
    axes: Array  # (3, 3): the columns are the directions of length, width and height
    size: Array  # (3,): length, width and height

    def to_local(self, points: Array) -> Array:
        """Return (N, 3) `points` relative to the centre and the axes."""
        return apply_in_blocks(lambda block: (block - self.centre) @ self.axes, points)

    def to_world(self, points: Array) -> Array:
        """Invert `to_local`."""
        return points @ self.axes.T + self.centre

    def compute_signed_distance(self, points: Array) -> Array:
        """Return each point's distance to the nearest face plane, positive inside."""
        x, y, z = (self.size / 2 - np.abs(self.to_local(points))).T
        return np.minimum(np.minimum(x, y), z)


def fit_box_axes(points: Array, up: Array | None = None) -> Array:
    """Return axes as columns: of the upright box of minimum area, or the principal axes if `up` is None."""
    sample = points[:: len(points) // MAX_FITTED_POINTS + 1]
    sample = sample - compute_centroid(sample)
    if up is None:
        return np.linalg.eigh(sample.T @ sample).eigenvectors[:, ::-1]
    horizontal = build_upright_axes(up)[:, :2]
    footprint = sample @ horizontal
    footprint = (footprint.T / (np.abs(footprint).max() or 1)).astype(np.float32, order="C")
    heading = 0.0
    for offsets in HEADING_OFFSETS:
        angles = np.concatenate([heading + offsets, heading + offsets + np.pi / 2])
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        lengths = np.ptp(directions.astype(np.float32) @ footprint, axis=1).reshape(2, -1)
        index = lengths.prod(0).argmin()
        heading = angles[index]
    x, y = directions[index + len(offsets) * lengths[:, index].argmax()]
    return np.column_stack([horizontal @ [[x, -y], [y, x]], up])


def enclose_points(points: Array, axes: Array) -> OrientedBox:
    """Return the smallest box with `axes` that contains `points`."""
    origin = points[0]
    blocks = (axes.T @ (points[rows] - origin).T for rows in iterate_blocks(len(points)))
    bounds = np.array([bound for block in blocks for bound in (block.min(1), block.max(1))])
    lower = bounds.min(0)
    upper = bounds.max(0)
    return OrientedBox(origin + axes @ (lower + upper) / 2, axes, upper - lower)


def fit_oriented_box(points: Array, up: Array | None = None) -> OrientedBox:
    """Return the box around `points` that has the axes of `fit_box_axes`."""
    return enclose_points(points, fit_box_axes(points, up))
