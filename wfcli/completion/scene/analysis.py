"""Finds the supports of a scene, the objects on them, and each object's support plane and walls."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wfcli.completion.scene.clustering import MIN_BODY_NODES, find_clusters
from wfcli.completion.scene.evidence.sensor import Sensor
from wfcli.completion.scene.graph import BoolArray, Indices, SurfaceGraph, group_indices
from wfcli.completion.scene.ground import is_surrounded
from wfcli.completion.scene.instances import Instance, SkipReason
from wfcli.completion.scene.joining import is_concave, join_clusters
from wfcli.completion.scene.screening import ClusterScreen, is_stacked, is_wall
from wfcli.completion.scene.support import Supports, find_supports
from wfcli.geometry.cameras import find_flying_pixels
from wfcli.geometry.evidence import Array, Evidence
from wfcli.geometry.kernels.distances import compute_polytope_distance
from wfcli.geometry.planes import compute_heights, find_planes, fit_outline
from wfcli.geometry.vectors import compute_lengths, dot_rows

MIN_LISTED_NODES = 10
MIN_INCIDENCE_COSINE = 0.3
MAX_FLYING_FRACTION = 0.7  # of a node's points
# In tolerances of the support.
FILLET_HEIGHT = 2.5
BOTTOM_HEIGHT_RANGE = (0.5, 4.0)
MIN_BOTTOM_FRACTION = 0.03  # of a vessel's nodes
MIN_VESSEL_SECTORS = 8
MAX_FILLET_FRACTION = 0.1  # of an object's height
MAX_WALL_SEARCH_NODES = 4000
MAX_WALL_COSINE = 0.3  # between its normal and up
MIN_WALL_FRACTION = 0.1  # of the nodes
# Of a labelled object that lies on a support.
MAX_SUPPORT_FRACTION = 0.4
MAX_MASKED_SUPPORT_FRACTION = 0.85
MAX_BOUNDARY_FRACTION = 0.6  # of a labelled component that adjoins unlabelled surface


@dataclass(frozen=True)
class Scene:
    points: Array
    sensor: Sensor
    graph: SurfaceGraph
    supports: Supports
    is_flying: BoolArray  # (N,)
    is_grazing: BoolArray  # (M,): seen at too low an angle to be told from flying pixels

    @staticmethod
    def build(
        points: Array, sensor: Sensor, graph: SurfaceGraph, up: Array, mask: np.ndarray | None
    ) -> "Scene":
        """Find the supports. The top of an object in `mask` is never one."""
        is_flying = np.zeros(len(points), bool)
        is_outlier = graph.is_outlier
        is_grazing = np.zeros(len(graph.points), bool)
        if sensor.image is not None and sensor.viewpoint is not None:
            is_flying = find_flying_pixels(sensor.image).ravel()[sensor.pixel_indices]
            flying_fractions = np.bincount(graph.node_indices, is_flying) / np.bincount(graph.node_indices)
            # Stereo cameras smooth a depth step into a ramp along the rays.
            rays = sensor.viewpoint - graph.points
            cosines = dot_rows(rays, graph.normals) / compute_lengths(rays)
            is_ramp = (cosines < MIN_INCIDENCE_COSINE) & (np.abs(graph.normals @ up) < 0.8)
            is_outlier = is_outlier | (flying_fractions > MAX_FLYING_FRACTION)
            is_grazing = is_ramp & ~is_outlier
        graph = replace(graph, is_outlier=is_outlier | is_grazing)
        is_object = np.zeros(len(graph.points), bool)
        if mask is not None:
            is_object[graph.node_indices[mask != 0]] = True
        return Scene(points, sensor, graph, find_supports(graph, up, is_object), is_flying, is_grazing)

    def find_instances(self, metres_per_unit: float | None) -> list[Instance]:
        """Return the clusters that stand on the supports, largest first."""
        clusters = find_clusters(self.graph, self.supports, self.sensor.image)
        clusters = [nodes for nodes in clusters if len(nodes) >= MIN_LISTED_NODES]
        clusters = join_clusters(self.graph, self.supports, clusters, self.sensor.image)
        screen = ClusterScreen(self.graph, self.supports, self.sensor, metres_per_unit)
        reasons = [screen.find_skip_reason(nodes) for nodes in clusters]
        labels = np.full(len(self.graph.points), -1, np.min_scalar_type(-len(clusters) - 1))  # for radix sort
        for label, nodes in enumerate(clusters):
            labels[nodes] = label
            if not reasons[label]:
                labels[self._find_enclosed_nodes(nodes)] = label
        labels = labels[self.graph.node_indices]
        labelled = np.flatnonzero(labels >= 0)
        instances: list[Instance] = []
        for nodes, reason, group in zip(clusters, reasons, group_indices(labels[labelled]), strict=True):
            instance = Instance(len(instances), labelled[group], skip_reason=reason)
            instances.append(instance if reason else self._place_on_support(instance, nodes))
        return instances

    def find_background_reason(self, instance: Instance, is_masked: bool) -> SkipReason | None:
        """Return why a labelled `instance` is part of the background, if it is.

        A mask marks objects, so a flat or a low one in it is not background.
        """
        nodes = self.graph.node_indices[instance.indices]
        max_fraction = MAX_MASKED_SUPPORT_FRACTION if is_masked else MAX_SUPPORT_FRACTION
        if self.supports.is_support[nodes].mean() > max_fraction:
            return SkipReason.GROUND
        return SkipReason.WALL if not is_masked and is_wall(self.supports.points[np.unique(nodes)]) else None

    def refine_instance(self, instance: Instance) -> Instance:
        """Return a labelled `instance` with its support, and without the background that its label covers."""
        graph = self.graph
        nodes = graph.node_indices[instance.indices]
        is_standing = ~self.supports.is_support & ~graph.is_outlier
        is_member = np.zeros(len(graph.points), bool)
        is_member[nodes] = is_standing[nodes]
        if not is_member.any():
            return instance
        is_background = is_standing & ~is_member
        for component in graph.find_components(is_member)[1:]:
            is_boundary = graph.count_neighbours(is_background, component) > 0
            is_member[component] = is_boundary.mean() < MAX_BOUNDARY_FRACTION
        is_member[self._find_enclosed_nodes(np.flatnonzero(is_member))] = True
        inliers = instance.indices[is_member[nodes]]
        refined = self._place_on_support(replace(instance, indices=inliers), np.flatnonzero(is_member))
        return replace(refined, rejected_count=len(instance.indices) - len(refined.indices))

    def _find_enclosed_nodes(self, nodes: Indices) -> Indices:
        """Return the parts of a vessel that were not clustered: a wall at a grazing angle, and its bottom.

        A thin bottom lies within the tolerance of the support, but higher than the support around it.
        """
        if self.sensor.image is None or len(nodes) < MIN_BODY_NODES:
            return nodes[:0]
        supports = self.supports
        points = supports.points[nodes]
        distances = compute_polytope_distance(fit_outline(points), supports.points)
        nearby = np.flatnonzero(distances < np.ptp(points[:, 0]) / 4)
        plane = supports.fit_local_plane(nodes)
        heights = compute_heights(plane, self.graph.points[nearby])
        tolerance = np.median(supports.tolerance[nodes])
        is_inside = distances[nearby] < 0
        # A wall lies under the cluster's upper half. A ramp between two depths leads away from it.
        upper_outline = fit_outline(points[points[:, 2] >= np.median(points[:, 2])])
        is_enclosed = compute_polytope_distance(upper_outline, supports.points[nearby]) < 0
        is_enclosed &= self.is_grazing[nearby] & (heights > tolerance)
        is_enclosed &= supports.points[nearby, 2] < points[:, 2].max()
        if not is_concave(points, self.graph.normals[nodes] @ supports.axes):
            return nearby[is_enclosed]
        min_height, max_height = np.multiply(BOTTOM_HEIGHT_RANGE, tolerance)
        is_level = supports.is_support[nearby] & (np.abs(heights) < max_height)
        min_height += np.median(heights[is_level & ~is_inside]) if (is_level & ~is_inside).any() else 0
        is_raised = np.zeros(len(distances), bool)
        is_raised[nearby] = is_level & is_inside & (heights > min_height)
        for bottom in self.graph.find_components(is_raised, MIN_BOTTOM_FRACTION * len(nodes))[:1]:
            if is_surrounded(supports.points[bottom], points, 0, MIN_VESSEL_SECTORS):
                outline = fit_outline(supports.points[bottom])
                is_enclosed |= is_level & (compute_polytope_distance(outline, supports.points[nearby]) <= 0)
        return nearby[is_enclosed]

    @cached_property
    def _walls(self) -> list[tuple[Array, Array]]:
        """The plane and the nodes' positions of each large vertical surface."""
        graph = self.graph
        stride = len(graph.points) // MAX_WALL_SEARCH_NODES + 1
        is_vertical = np.abs(graph.normals @ self.supports.axes[:, 2]) < MAX_WALL_COSINE
        nodes = np.flatnonzero(is_vertical & ~graph.is_outlier)[::stride]
        min_count = MIN_WALL_FRACTION * len(graph.points) / stride
        points = graph.points[nodes]
        planes = find_planes(points, graph.normals[nodes], graph.noise_scales[nodes], min_count)
        return [(plane, points[inliers]) for plane, inliers in planes]

    def _find_adjacent_walls(self, nodes: Indices) -> list[Array]:
        """Return the half-space behind each wall that extends past `nodes` on both sides."""
        points = self.graph.points[nodes]
        size = np.linalg.norm(np.ptp(points, axis=0))
        half_spaces = []
        for plane, wall in self._walls:
            heights = compute_heights(plane, points) / self.graph.noise_scales[nodes]
            nearby = wall[np.linalg.norm(wall - points.mean(0), axis=1) < 2 * size]
            along = (nearby - points.mean(0)) @ np.cross(plane[:3], self.supports.axes[:, 2])
            sign = np.sign(np.median(heights))
            is_in_front = np.quantile(sign * heights, 0.02) > -1 and np.median(sign * heights) > 3
            if is_in_front and min((along < -size / 2).sum(), (along > size / 2).sum()) >= MIN_LISTED_NODES:
                half_spaces.append(sign * plane[None])
        return half_spaces

    def _place_on_support(self, instance: Instance, nodes: Indices) -> Instance:
        plane = self.supports.fit_local_plane(nodes)
        heights = compute_heights(plane, instance.select_points(self.points))
        min_height = 0.0
        if self.sensor.image is not None:  # A camera rounds off the crease between an object and its support.
            fillet_height = FILLET_HEIGHT * np.median(self.supports.tolerance[nodes])
            min_height = min(fillet_height, MAX_FILLET_FRACTION * heights.max())
        has_bottom = self.supports.is_support[self.graph.node_indices[instance.indices]].any()
        is_inlier = (heights > (-np.inf if has_bottom else min_height)) & ~self.is_flying[instance.indices]
        walls = tuple(self._find_adjacent_walls(nodes)) if self.sensor.image else ()
        sources = {"up": "support", "support": "scene", "neighbours": "scene"}
        evidence = Evidence(up=plane[:3], support_height=-plane[3], neighbours=walls, sources=sources)
        if is_stacked(self.graph, self.supports, nodes):
            # The model would extend the object down to a support, so that only bounds it.
            evidence = replace(evidence, support_height=None, neighbours=(*walls, plane[None]))
        return replace(instance, indices=instance.indices[is_inlier], evidence=evidence)
