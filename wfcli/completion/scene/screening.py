"""Rejects the clusters that cannot be whole objects, before the model spends time on them."""

import numpy as np

from wfcli.completion.scene.clustering import MIN_BODY_NODES
from wfcli.completion.scene.evidence.sensor import Sensor
from wfcli.completion.scene.graph import (
    BoolArray,
    Indices,
    SurfaceGraph,
    is_viewpoint_surrounded,
    sample_rows,
)
from wfcli.completion.scene.instances import SkipReason
from wfcli.completion.scene.support import TERRAIN_TOLERANCE, Supports
from wfcli.geometry.boxes import fit_oriented_box
from wfcli.geometry.cameras import project_points
from wfcli.geometry.evidence import Array
from wfcli.geometry.vectors import compute_centroid

MAX_SIZE = np.array([13.0, 3.5, 4.5])  # in metres, if the unit is known: a bus fits
MAX_SCENE_FRACTION = 0.8  # of the scene's length
MIN_NODE_COUNT = 30
MIN_HEIGHT = 3.0  # in tolerances of the support
MIN_HEIGHT_RATIO = 0.06  # of the height to the length
# Fractions of a cluster's top that its bottom lies above the support.
MIN_STACKED_FRACTION = 0.15
MAX_RAISED_FRACTION = 0.6
MAX_OUTLINE_NODES = 32_768
MAX_EMPTY_ANGLE = np.pi / 2  # around an object, without any of the scan
MAX_VARIATION = 0.09
MAX_IMAGE_MARGIN = 0.12  # the fraction of an image's size along its border that may have no depth
# A wall is planar to this fraction of its length, for this fraction of its nodes.
WALL_THICKNESS = 0.02
MIN_WALL_FRACTION = 0.85
MIN_WALL_ELONGATION = 1.7
MAX_SWEEP_ELONGATION = 4.5  # around a lidar, anything longer for its height is a fence or a hedge


class ClusterScreen:
    def __init__(
        self, graph: SurfaceGraph, supports: Supports, sensor: Sensor, metres_per_unit: float | None
    ) -> None:
        self._graph = graph
        self._supports = supports
        self._max_size = MAX_SIZE / metres_per_unit if metres_per_unit else np.full(3, np.inf)
        scene_length = _measure_footprint(supports.points[~graph.is_outlier])[0]
        self._max_size[0] = min(self._max_size[0], MAX_SCENE_FRACTION * scene_length)
        self._min_node_count = MIN_NODE_COUNT if sensor.image is None else MIN_BODY_NODES
        self._min_noise = TERRAIN_TOLERANCE * np.median(graph.voxel_sizes)
        self._max_elongation = np.inf
        self._is_single_view = sensor.is_single_view
        self._is_border = _find_image_border(graph, sensor)
        viewpoint = sensor.viewpoint
        if sensor.image is None and viewpoint is not None and sensor.is_single_view:
            self._is_border = _find_highest_beam(graph, viewpoint, supports.axes[:, 2])
            if is_viewpoint_surrounded(graph.points, viewpoint):
                self._max_elongation = MAX_SWEEP_ELONGATION

    def find_skip_reason(self, nodes: Indices) -> SkipReason | None:
        """Return why the cluster of `nodes` is not an object, or None if it may be one."""
        graph = self._graph
        # A camera's distant nodes count for less, as their noise exceeds their size.
        if ((graph.voxel_sizes[nodes] / graph.noise_scales[nodes]) ** 2).sum() < self._min_node_count:
            return SkipReason.TOO_FEW_POINTS
        supports = self._supports
        points = supports.points[nodes]
        clearance = supports.compute_clearance(nodes)
        top = clearance.max()
        length, width = _measure_footprint(points)
        if is_wall(points) or length / self._max_elongation > top > 0:
            return SkipReason.WALL
        if (np.array([length, width, top]) > self._max_size).any():
            return SkipReason.TOO_LARGE
        adjacent = graph.neighbours[nodes]
        contacts = adjacent[supports.is_support[adjacent]]
        upper_contacts = contacts[supports.points[contacts, 2] > np.median(points[:, 2])]
        if supports.is_rim[upper_contacts].any() or len(upper_contacts) > len(contacts) / 3:
            return SkipReason.GROUND  # It hangs from a support, as a table's leg or edge does.
        noise = max(np.median(supports.tolerance[nodes]), self._min_noise)
        height = top if clearance.min() < 2 * noise else np.ptp(clearance)
        if height < max(MIN_HEIGHT * noise, MIN_HEIGHT_RATIO * length):
            return SkipReason.TOO_LOW
        if self._is_border[nodes].sum() > np.sqrt(len(nodes)) or self._is_on_outline(nodes, width):
            return SkipReason.OUT_OF_VIEW
        if np.median(graph.variation[nodes]) > MAX_VARIATION:
            return SkipReason.VEGETATION
        is_raised = clearance.min() > MAX_RAISED_FRACTION * top and not is_stacked(graph, supports, nodes)
        if is_raised or not supports.is_observed_near(nodes, max(length, top)):
            return SkipReason.OFF_THE_GROUND
        return None

    def _is_on_outline(self, nodes: Indices, width: float) -> bool:
        """Whether the scan ends at `nodes`, seen from above. In a single view, that may be their shadow."""
        if self._is_single_view:
            return False
        points = self._supports.points
        others = np.setdiff1d(sample_rows(len(points), MAX_OUTLINE_NODES), nodes, assume_unique=True)
        x, y, _ = (points.take(others, axis=0) - compute_centroid(points[nodes])).T
        angles = np.sort(np.arctan2(y, x)[np.hypot(x, y) > width])
        gaps = np.diff(angles, append=angles[:1] + 2 * np.pi)
        return not len(gaps) or bool(gaps.max() > MAX_EMPTY_ANGLE)


def is_wall(points: Array) -> bool:
    """Whether `points`, in upright coordinates, are a long vertical sheet."""
    footprint = (points - compute_centroid(points))[:, :2]
    across, along = (footprint @ np.linalg.eigh(footprint.T @ footprint).eigenvectors).T
    is_planar = np.abs(across - np.median(across)) < WALL_THICKNESS * np.ptp(along)
    is_long = np.ptp(along) > MIN_WALL_ELONGATION * np.ptp(points[:, 2])
    return bool(is_long and is_planar.mean() > MIN_WALL_FRACTION)


def is_stacked(graph: SurfaceGraph, supports: Supports, nodes: Indices) -> bool:
    """Whether the cluster of `nodes` ends well above its support, where it touches another cluster."""
    clearance = supports.compute_clearance(nodes)
    min_gap = max(MIN_STACKED_FRACTION * clearance.max(), MIN_HEIGHT * np.median(supports.tolerance[nodes]))
    if clearance.min() < min_gap:
        return False
    base = nodes[clearance < clearance.min() + 0.2 * np.ptp(clearance)]
    adjacent = np.setdiff1d(graph.neighbours[base], nodes)
    contact_count = (~supports.is_support[adjacent] & ~graph.is_outlier[adjacent]).sum()
    return bool(contact_count > np.sqrt(len(nodes)) / 2)


def _measure_footprint(points: Array) -> Array:
    """Return the length and the width of `points`, which are in upright coordinates."""
    return fit_oriented_box(points[:: len(points) // 250 + 1], np.eye(3)[2]).size[:2]


def _find_image_border(graph: SurfaceGraph, sensor: Sensor) -> BoolArray:
    """Mark the nodes at the edge of the camera's field of view. A cropped scan has none."""
    if (image := sensor.image) is None:
        return np.zeros(len(graph.points), bool)
    pixels, depths = project_points(image.projection, graph.points)
    lower, upper = np.quantile(pixels, [0.002, 0.998], axis=0)
    size = np.array(image.depth.shape[::-1])
    has_lower_border = lower < MAX_IMAGE_MARGIN * size
    has_upper_border = upper > (1 - MAX_IMAGE_MARGIN) * size
    if sensor.is_image_rendered:  # A whole frame is centred on the optical axis.
        has_lower_border = has_upper_border = np.abs(lower + upper - size) < MAX_IMAGE_MARGIN * (
            upper - lower
        )
    margins = (1.5 * graph.spacing * image.focal_length / depths)[:, None]
    is_border = (has_lower_border & (pixels < lower + margins)) | (
        has_upper_border & (pixels > upper - margins)
    )
    return is_border.any(1)


def _find_highest_beam(graph: SurfaceGraph, viewpoint: Array, up: Array) -> BoolArray:
    """Mark the nodes on a lidar's highest beam, which cuts off buildings and trees."""
    rays = graph.points - viewpoint
    ranges = np.linalg.norm(rays, axis=1).clip(min=1e-100)
    spin_axis = np.eye(3)[2] if up[2] > 0.98 else up
    elevations = rays @ spin_axis / ranges
    is_highest = elevations > np.quantile(elevations, 0.995) - np.median(graph.voxel_sizes / ranges) / 2
    is_highest &= elevations > 0  # Below the horizon, the higher beams only had nothing to hit.
    if not is_highest.any():
        return is_highest
    # In a single direction, it is only the top of the tallest object.
    directions = rays[is_highest] / ranges[is_highest, None]
    return is_highest & (np.linalg.norm(directions.mean(0)) < 0.9)
