"""Planes, as (4,) arrays of a unit normal and an offset: `plane[:3] @ point + plane[3]` is a height."""

import itertools

import numpy as np
from numpy.typing import NDArray

from wfcli.geometry.vectors import Array, compute_centroid

TRIAL_COUNT = 192
VOTER_COUNT = 640  # the points that RANSAC counts a trial's inliers among
MAX_PLANE_COUNT = 5
MIN_NORMAL_COSINE = 0.85
# The directions from a cube's centre to its faces, edges and corners.
_CUBE_DIRECTIONS = np.array([step for step in itertools.product((-1.0, 0.0, 1.0), repeat=3) if any(step)])
_CUBE_DIRECTIONS /= np.linalg.norm(_CUBE_DIRECTIONS, axis=1, keepdims=True)


def compute_heights(plane: Array, points: Array) -> Array:
    """Return the signed distance of (N, 3) `points` from `plane`."""
    return points @ plane[:3] + plane[3]


def fit_plane(points: Array) -> Array:
    """Return the least-squares plane of (N, 3) `points`. The normal's sign is arbitrary."""
    centroid = compute_centroid(points)
    offsets = points - centroid
    normal = np.linalg.eigh(offsets.T @ offsets).eigenvectors[:, 0]
    return np.append(normal, -normal @ centroid)


def find_planes(
    points: Array, normals: Array, tolerances: Array, min_count: float
) -> list[tuple[Array, NDArray[np.bool_]]]:
    """Return the largest planes with about `min_count` inliers or more, and their masks, by RANSAC.

    Each trial is the tangent plane at one point. `tolerances` is each point's maximum distance from a plane.
    """
    if len(points) < max(min_count, 3):
        return []
    voters = np.random.default_rng(0).choice(len(points), min(len(points), VOTER_COUNT), replace=False)
    # In float32, relative to the first voter and its tolerance.
    unit = tolerances[voters[0]]
    offsets = ((points[voters] - points[voters[0]]) / unit).clip(-1e30, 1e30).astype(np.float32)
    directions = normals[voters].astype(np.float32)
    heights = directions[:TRIAL_COUNT] @ offsets.T
    heights -= heights.diagonal()[:, None].copy()
    votes = np.abs(heights, out=heights) < (2 * tolerances[voters] / unit).astype(np.float32)
    votes &= np.abs(np.matmul(directions[:TRIAL_COUNT], directions.T, out=heights)) > MIN_NORMAL_COSINE

    def find_inliers(plane: Array, factor: float) -> NDArray[np.bool_]:
        is_near = np.abs(compute_heights(plane, points)) < factor * tolerances
        return is_near & (np.abs(normals @ plane[:3]) > MIN_NORMAL_COSINE)

    planes = []
    is_assigned = np.zeros(len(points), bool)
    for _ in range(MAX_PLANE_COUNT):
        counts = (votes & ~is_assigned[voters]).sum(1, dtype=np.uint16)
        if counts.max() < max(min_count * len(voters) / len(points), 3):
            break
        trial = voters[counts.argmax()]
        plane = np.append(normals[trial], -normals[trial] @ points[trial])
        inliers = find_inliers(plane, 2) & ~is_assigned
        is_assigned |= inliers
        for _ in range(3):
            if np.count_nonzero(inliers) >= 3:
                plane = fit_plane(points.compress(inliers, axis=0))
                inliers = find_inliers(plane, 1)
        is_assigned |= inliers
        planes.append((plane, inliers))
    return planes


def fit_outline(points: Array) -> Array:
    """Return the (8, 4) outward vertical planes of an octagon around `points`, whose z is up."""
    normals = _CUBE_DIRECTIONS[_CUBE_DIRECTIONS[:, 2] == 0]
    return np.column_stack([normals, -(normals @ points.T).max(1)])


def fit_polytope(points: Array, axes: Array, trimmed_fraction: float = 0.0) -> Array:
    """Return (26, 4) outward planes that bound `points` in the directions of a box with `axes`.

    At most `trimmed_fraction` of the points lie outside each plane.
    """
    normals = _CUBE_DIRECTIONS @ axes.T
    heights = normals @ points.T
    if trimmed_count := int(trimmed_fraction * len(points)):
        heights = np.sort(heights)[:, :-trimmed_count]
    return np.column_stack([normals, -heights.max(1)])
