"""Finds the plane that objects stand on, which gives the up direction and distinguishes a scene.

A large plane does not make a scene: bins, sofas and tables have one too. It must surround something.
"""

from dataclasses import dataclass

import numpy as np

from wfcli.completion.scene.evidence.sensor import Sensor
from wfcli.completion.scene.graph import SurfaceGraph
from wfcli.geometry.evidence import Array
from wfcli.geometry.planes import compute_heights, find_planes
from wfcli.geometry.vectors import build_upright_axes, compute_centroid, compute_lengths

MIN_PLANE_FRACTION = 0.04  # of the nodes
# A curved part of an object passes for a rough plane, but not for a large one.
MIN_FLAT_GROUND_FRACTION = 0.12
MIN_ROUGH_GROUND_FRACTION = 0.4
MAX_FLAT_RESIDUAL = 0.2  # the median, in node spacings
MAX_TILT_COSINE = 0.8  # between the ground and a known up
MAX_BELOW_RATIO = 0.25  # of the nodes below the ground to those above it
MIN_CLUSTER_NODES = 10
MAX_TESTED_CLUSTERS = 32
SECTOR_COUNT = 12
MIN_OPEN_SECTORS = 9  # some lie in the object's shadow
MIN_MARGIN = 0.5  # of bare support around an object, in object heights


@dataclass(frozen=True)
class Ground:
    up: Array
    fraction: float  # of the nodes that lie on it
    is_open: bool  # whether it surrounds an object that rests on it
    cluster_count: int  # of the clusters that rest on it
    score: float


def find_ground(graph: SurfaceGraph, sensor: Sensor, up: Array | None, is_scene: bool) -> Ground | None:
    """Return the plane that most likely is a floor or a table, or None if there is no large plane.

    The plane must agree with `up`. The image's up is only a preference, as cameras are usually upright.
    Unless `is_scene`, planes that are too small to prove a scene are ignored.
    """
    points = graph.points.compress(~graph.is_outlier, axis=0)
    normals = graph.normals.compress(~graph.is_outlier, axis=0)
    min_count = (MIN_PLANE_FRACTION if is_scene else MIN_FLAT_GROUND_FRACTION) * len(points)
    candidates = []
    for plane, inliers in find_planes(points, normals, graph.spacing[~graph.is_outlier], min_count):
        fraction = np.count_nonzero(inliers) / len(points)
        if up is None and sensor.viewpoint is None:  # The room under a table may outweigh the objects on it.
            heights = compute_heights(plane, graph.points) / graph.spacing
            plane *= 1 if (heights > 2).sum() >= (heights < -2).sum() else -1
            candidates += [_evaluate_plane(graph, side, fraction, 1) for side in (plane, -plane)]
            continue
        plane *= -1 if plane[:3] @ (inliers @ normals if up is None else up) < 0 else 1
        if up is None or plane[:3] @ up > MAX_TILT_COSINE:
            weight = 1.0 if sensor.image_up is None else float(np.exp(plane[:3] @ sensor.image_up))
            candidates.append(_evaluate_plane(graph, plane, fraction, weight))
    return max(candidates, key=lambda ground: ground.score, default=None)


def is_surrounded(cluster: Array, support: Array, height: float, min_sectors: int = MIN_OPEN_SECTORS) -> bool:
    """Whether `support` extends beyond `cluster` in most directions. Both are in upright coordinates."""
    cluster = cluster[:, :2]
    centre = compute_centroid(cluster)
    min_distance = np.sort(compute_lengths(cluster - centre))[len(cluster) // 2] + MIN_MARGIN * height
    x, y = (support[:, axis] - centre[axis] for axis in range(2))
    is_beyond = x * x + y * y > min_distance**2
    sectors = (np.arctan2(y[is_beyond], x[is_beyond]) / (2 * np.pi) + 1) * SECTOR_COUNT
    return bool((np.bincount(sectors.astype(np.intp) % SECTOR_COUNT) >= 2).sum() >= min_sectors)


def _evaluate_plane(graph: SurfaceGraph, plane: Array, fraction: float, weight: float) -> Ground:
    heights = compute_heights(plane, graph.points)
    levels = np.where(graph.is_outlier, np.nan, heights / graph.spacing)
    clusters = graph.find_components(levels > 1.5, MIN_CLUSTER_NODES)[:MAX_TESTED_CLUSTERS]
    clusters = [nodes for nodes in clusters if levels[nodes].min() < 3]
    tall_clusters = [nodes for nodes in clusters if levels[nodes].max() > 3]
    is_on_plane = (np.abs(levels) < 1) & (np.abs(graph.normals @ plane[:3]) > 0.9)
    open_count = 0
    if tall_clusters:
        footprints = graph.points @ build_upright_axes(plane[:3])[:, :2]
        support = footprints.compress(is_on_plane, axis=0)
        for nodes in tall_clusters:
            open_count += is_surrounded(footprints.take(nodes, axis=0), support, heights[nodes].max())
    is_open = open_count > 1 or (
        open_count == 1 and (levels < -3).sum() <= MAX_BELOW_RATIO * (levels > 3).sum()
    )
    if is_open:
        is_flat = np.median(np.abs(levels[is_on_plane])) < MAX_FLAT_RESIDUAL
        is_open = fraction > (MIN_FLAT_GROUND_FRACTION if is_flat else MIN_ROUGH_GROUND_FRACTION)
    return Ground(
        plane[:3], fraction, bool(is_open), len(clusters), weight * fraction * (1 + 3 * is_open + open_count)
    )
