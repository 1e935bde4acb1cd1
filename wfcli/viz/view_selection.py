"""Chooses a camera for a cloud: the up and front directions, the centre and the zoom."""

from dataclasses import dataclass

import numpy as np

from wfcli.geometry.boxes import enclose_points, fit_box_axes
from wfcli.geometry.outliers import find_distant_points

_BOX_REFINEMENT_COUNT = 3


@dataclass(frozen=True)
class UprightFrame:
    """Maps a cloud to about unit size, with y up and the scanned side towards +z."""

    centre: np.ndarray
    matrix: np.ndarray  # (3, 3); columns: right, up, front

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self.matrix


def subsample_strided(points: np.ndarray, count: int = 4000) -> np.ndarray:
    """Return at most `count` rows of `points`, at a constant stride."""
    return points[:: len(points) // count + 1]


def choose_display_indices(point_count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` sorted indices. They are random, since a stride aliases with scan lines."""
    if point_count <= max_count:
        return np.arange(point_count)
    return np.sort(np.random.default_rng(0).choice(point_count, max_count, replace=False))


def sample_inliers(points: np.ndarray) -> np.ndarray:
    """Return a subsample of `points` without those that are too distant to be in the view."""
    sample = subsample_strided(points)
    return sample[~find_distant_points(sample)]


def find_upright_frame(
    scan: np.ndarray, added: np.ndarray, up: np.ndarray | None, is_completion: bool
) -> UprightFrame:
    """`added` completes `scan` if `is_completion`, and else samples it. A missing `up` is estimated."""
    scan = sample_inliers(scan)
    added = sample_inliers(added)
    points = np.concatenate([scan, added])
    if not len(points):
        return UprightFrame(np.zeros(3), np.eye(3))
    centre = points.mean(axis=0)
    size = np.abs(points - centre).max() or 1.0
    points = (points - centre) / size

    # A completion's points lie behind the scanned surface; a simulated scan's lie on the scanner's side.
    scanner_direction = np.zeros(3)
    if len(scan) and len(added):
        offset = (scan.mean(axis=0) - added.mean(axis=0)) / size
        if is_completion:
            scanner_direction = offset
        elif np.linalg.norm(offset) > 0.15:
            scanner_direction = -offset

    if up is None or not np.linalg.norm(up) > 0:
        up = _estimate_up(points, centre / size, scanner_direction)
    up = up / np.linalg.norm(up)
    horizontal_basis = np.linalg.svd(up[None])[2][1:]
    footprint = points @ horizontal_basis.T
    short_axis, long_axis = np.linalg.eigh(footprint.T @ footprint)[1].T @ horizontal_basis
    # View along the short axis, unless the scanner clearly viewed along the long one.
    front = short_axis
    if abs(long_axis @ scanner_direction) > 1.5 * abs(short_axis @ scanner_direction) + 0.05:
        front = long_axis
    if front @ scanner_direction < 0:
        front = -front
    return UprightFrame(centre, np.stack([np.cross(up, front), up, front], axis=1) / size)


def _estimate_up(points: np.ndarray, position: np.ndarray, scanner_direction: np.ndarray) -> np.ndarray:
    """Estimate up from scanners' conventions. `position` is the object's centre, in units of its size."""
    _, y, z = np.eye(3)
    is_beside_origin = np.hypot(*position[:2]) > max(1.5, abs(position[2]))
    is_on_zero_plane = abs(points[:, 2].min() + position[2]) < 0.05
    x_spread, y_spread, z_spread = points.std(axis=0)
    is_terrain = z_spread < 0.2 * min(x_spread, y_spread) and abs(position[2]) < 0.5
    if is_beside_origin or is_on_zero_plane or is_terrain:  # Lidar, maps and CAD.
        return z
    box_axes = _find_box_axes(points)
    is_y_aligned, is_z_aligned = np.abs(box_axes[:, 1:]).max(axis=0) > 0.995
    if is_y_aligned or is_z_aligned:
        return y if is_y_aligned else z
    # A depth camera is pitched slightly down: from +z with y up, or from -z with y down.
    scanner_side = -position[2] if abs(position[2]) > 1.5 else scanner_direction[2]
    alignments = box_axes @ (y + 0.7 * z) * (1 if scanner_side >= 0 else -1)
    best_index = np.abs(alignments).argmax()
    return box_axes[best_index] * np.sign(alignments[best_index])


def _find_box_axes(points: np.ndarray) -> np.ndarray:
    """Return the axes, as rows, of a bounding box that is clearly smaller than the axis-aligned one."""
    sample = subsample_strided(points, 600)

    def compute_volume(axes: np.ndarray) -> float:
        return float((enclose_points(sample, axes).size + 0.05).prod())

    candidates = []
    for axes in (np.eye(3), fit_box_axes(sample)):
        # Coordinate descent: each fit is the best rotation about one axis.
        for _ in range(_BOX_REFINEMENT_COUNT):
            axes = min((fit_box_axes(sample, axis) for axis in axes.T), key=compute_volume)
        candidates.append(axes)
    best_axes = min(candidates, key=compute_volume)
    return best_axes.T if compute_volume(best_axes) < 0.9 * compute_volume(np.eye(3)) else np.eye(3)


def compute_view_rotation(azimuth: float, elevation: float) -> np.ndarray:
    """Return rows: the camera's right, its up, and the direction towards it. Angles are in degrees."""
    azimuth = np.radians(azimuth)
    elevation = np.radians(elevation)
    horizontal = np.cos(elevation)
    backward = np.array([np.sin(azimuth) * horizontal, np.sin(elevation), np.cos(azimuth) * horizontal])
    right = np.array([np.cos(azimuth), 0, -np.sin(azimuth)])
    return np.stack([right, np.cross(backward, right), backward])


@dataclass(frozen=True)
class Camera:
    """An orthographic camera for a square image of `size` pixels."""

    rotation: np.ndarray
    centre: np.ndarray  # after the rotation
    zoom: float  # pixels per unit
    size: int

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return each point's column, row and height towards the camera, in pixels."""
        offsets = (points @ self.rotation.T - self.centre) * self.zoom
        return offsets * (1, -1, 1) + (self.size / 2, self.size / 2, 0)


def fit_cameras(
    clouds: list[np.ndarray], rotations: list[np.ndarray], size: int, margin: int
) -> list[Camera]:
    """Return a camera for each rotation, all with the one zoom that fits `clouds` inside `margin` pixels."""
    points = np.concatenate([sample_inliers(cloud) for cloud in clouds])
    if not len(points):
        points = np.zeros((1, 3))
    bounds = [np.quantile(points @ each.T, [0.001, 0.999], axis=0, method="nearest") for each in rotations]
    max_extent = max(float((high - low)[:2].max()) for low, high in bounds)
    zoom = 0.94 * (size - 2 * margin) / (max_extent or 1.0)
    centres = np.mean(bounds, axis=1)
    return [Camera(rotation, centre, zoom, size) for rotation, centre in zip(rotations, centres, strict=True)]
