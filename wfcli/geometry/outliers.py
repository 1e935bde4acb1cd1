"""Outlier filters for the scan of one object.

The tests run on probes in farthest-point order, in which a sparsely scanned part looks like any other.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wfcli.geometry.subsampling import (
    Indices,
    normalise_points,
    sample_distinct_points,
    sample_farthest_points,
)
from wfcli.geometry.vectors import Array, compute_lengths
from wfcli.io.records import apply_in_blocks

type Mask = NDArray[np.bool_]
type Points = NDArray[np.float32]

# A random sample of this size holds all the shape that a model's input can.
POOL_POINTS = 32_768
# This bounds the work. It exceeds POOL_POINTS because a dense spot may hold most of a random sample.
MAX_CANDIDATES = 262_144
PROBE_COUNT = 2048

NEIGHBOUR_COUNT = 12
# Surface variation is the least eigenvalue's fraction of a neighbourhood's variance: 0 on a plane, and
# about 0.17 for NEIGHBOUR_COUNT random points in a volume.
MIN_VOLUME_VARIATION = 0.06
# The distance to the nearest neighbour over that to the last. On a surface it is at most about 0.5.
MIN_DETACHED_RATIO = 0.75
# Noise dominates a cloud if this fraction of its first VOLUME_PROBE_COUNT probes lie in a volume.
MIN_VOLUME_PROBE_FRACTION = 0.6
VOLUME_PROBE_COUNT = 256
# The ratio of an outlier's neighbourhood radius to that of a surface point.
MIN_RADIUS_RATIO = 2
# The networks are trained with a few outliers, so fewer probes than this do not justify testing all points.
MIN_OUTLIER_PROBE_FRACTION = 0.02
MIN_INLIER_FRACTION = 0.4
MAX_FILTER_ITERATIONS = 4
MAX_DISTANCE_PROBES = 65_536


@dataclass(frozen=True)
class InlierSample:
    """The distinct points of a scan without its outliers."""

    points: Array  # (N, 3): the whole scan
    indices: Indices  # of at most MAX_CANDIDATES inliers, in random order
    farthest_indices: Indices  # of some of those, in farthest-point order
    sampled_fraction: float  # of all distinct inliers; 1 unless there are more than MAX_CANDIDATES


def _find_neighbours(queries: Points, points: Points, k: int) -> tuple[Points, Indices]:
    from wfcli.ops import cpu  # Previews import this module, and must not load numba.

    return cpu.knn(queries, points, k)


def _compute_surface_variation(neighbourhoods: Points) -> Array:
    offsets = neighbourhoods.astype(np.float64)
    offsets -= offsets.mean(1, keepdims=True)
    eigenvalues = np.linalg.eigvalsh(offsets.mT @ offsets)
    return eigenvalues[:, 0] / eigenvalues.sum(1).clip(min=1e-300)


class _Neighbourhoods:
    """The nearest `points` to `queries`, which are some of those points."""

    def __init__(self, queries: Points, points: Points) -> None:
        self._points = points
        squared_distances, self._indices = _find_neighbours(queries, points, NEIGHBOUR_COUNT)
        self.radii = np.sqrt(squared_distances[:, -1])
        # All neighbours of an outlier next to a dense surface are about equally far.
        self._is_detached = np.sqrt(squared_distances[:, 1]) > MIN_DETACHED_RATIO * self.radii

    def find_off_surface(self, min_radius: float = 0.0) -> Mask:
        """Mark the queries whose neighbourhood is wider than `min_radius` and is not a surface."""
        is_marked = self.radii > min_radius
        variation = _compute_surface_variation(self._points[self._indices[is_marked]])
        is_marked[is_marked] = self._is_detached[is_marked] | (variation > MIN_VOLUME_VARIATION)
        return is_marked


def _find_sparse_noise(points: Points, probes: Points) -> Mask | None:
    """Mark the points that are much sparser than the object's surface, or return None if few are."""
    # Farthest-point sampling exhausts the outliers first, so only a prefix represents them.
    prefix = probes[: min(VOLUME_PROBE_COUNT, len(points) // 8)]
    if len(prefix) < 2 * NEIGHBOUR_COUNT:
        return None
    neighbourhoods = _Neighbourhoods(probes[: len(points) // 2 : 2], points)
    # A noisy surface is a volume only at the scale of its points, and a thin-walled object only at
    # the scale of the probes.
    is_in_volume = _Neighbourhoods(prefix[::2], prefix).find_off_surface()
    if is_in_volume.mean() >= MIN_VOLUME_PROBE_FRACTION:
        is_in_volume &= neighbourhoods.find_off_surface()[: len(is_in_volume)]
    if is_in_volume.mean() >= MIN_VOLUME_PROBE_FRACTION:
        noise_radius = np.median(neighbourhoods.radii[: len(is_in_volume)][is_in_volume])
        is_noise = _Neighbourhoods(points, points).radii > noise_radius / MIN_RADIUS_RATIO
        # Otherwise the volume is the object itself, such as foliage.
        if 1 - is_noise.mean() >= MIN_INLIER_FRACTION:
            return is_noise

    min_radius = MIN_RADIUS_RATIO * float(np.quantile(neighbourhoods.radii, 0.25))
    if neighbourhoods.find_off_surface(min_radius).mean() < MIN_OUTLIER_PROBE_FRACTION:
        return None
    return _Neighbourhoods(points, points).find_off_surface(min_radius)


def _find_isolated_probes(probes: Points) -> Mask:
    """Mark the probes that lie far from the object, alone or in a small cluster."""
    neighbour_count = min(8, len(probes) // 8)
    if not neighbour_count:
        return np.zeros(len(probes), bool)
    radii = np.sqrt(_find_neighbours(probes, probes, neighbour_count + 1)[0][:, -1])
    max_radius = 4 * np.quantile(radii, 0.25)
    core = probes[radii <= max_radius][:512]
    centre = core.mean(0)
    for _ in range(16):  # Weiszfeld's iteration for the geometric median, which is independent of the axes.
        weights = 1 / np.linalg.norm(core - centre, axis=1).clip(min=1e-3)
        centre = weights @ core / weights.sum()
    object_radius = np.quantile(np.linalg.norm(probes[radii <= max_radius] - centre, axis=1), 0.75)
    is_isolated = radii > max(max_radius, object_radius / 4)
    return is_isolated | (np.linalg.norm(probes - centre, axis=1) > 5 * object_radius)


def _filter_outliers(points: Points, probe_count: int) -> tuple[Indices, Indices]:
    """Return the indices of the inliers of distinct `points`, and of some in farthest-point order."""
    inliers = np.arange(len(points))
    probes = sample_farthest_points(points, probe_count)
    for _ in range(MAX_FILTER_ITERATIONS):
        is_noise = _find_sparse_noise(points[inliers], points[probes])
        if is_noise is None or (~is_noise).sum() < MIN_INLIER_FRACTION * len(points):
            break
        inliers = inliers[~is_noise]
        probes = inliers[sample_farthest_points(points[inliers], probe_count)]

    is_isolated = _find_isolated_probes(points[probes[:PROBE_COUNT]])
    if is_isolated.any():
        nearest_probes = _find_neighbours(points[inliers], points[probes[:PROBE_COUNT]], 1)[1][:, 0]
        inliers = inliers[~is_isolated[nearest_probes]]
        probes = inliers[sample_farthest_points(points[inliers], probe_count)]
    return inliers, probes


def select_inliers(points: Array, farthest_count: int, seed: int = 0) -> InlierSample:
    """Return the distinct inliers of (N, 3) `points`, and at most `farthest_count` evenly spread ones."""
    candidates, sampled_fraction = sample_distinct_points(points, MAX_CANDIDATES, seed)
    normalised = normalise_points(points.take(candidates, axis=0))
    inliers, probes = _filter_outliers(normalised, max(farthest_count, PROBE_COUNT))
    return InlierSample(points, candidates[inliers], candidates[probes[:farthest_count]], sampled_fraction)


def sample_inliers(points: Array, seed: int = 0) -> Indices:
    """Return the indices of at most POOL_POINTS distinct inliers, in random order."""
    return select_inliers(points, 0, seed).indices[:POOL_POINTS]


def find_distant_points(points: Array) -> Mask:
    """Mark the points that lie far beyond most others. This test is cheap, and valid for scenes too."""
    if not len(points):
        return np.zeros(0, bool)
    probes = points[:: len(points) // MAX_DISTANCE_PROBES + 1]
    centre = np.median(probes, axis=0)
    max_distance = 2.5 * np.quantile(compute_lengths(probes - centre), 0.9, method="lower")
    return apply_in_blocks(lambda block: compute_lengths(block - centre) > max_distance, points)


def remove_distant_outliers(points: Array) -> Array:
    """Return `points` without those that are both distant and outliers, so a long thin part is kept."""
    is_removed = find_distant_points(points)
    if not is_removed.any():
        return points
    is_removed[select_inliers(points, 0).indices] = False
    return points[~is_removed]
