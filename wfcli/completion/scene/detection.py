"""Tells a scene from one object. This precedes every completion, so it works on a coarse graph."""

from dataclasses import dataclass

import numpy as np

from wfcli.completion.scene.evidence.sensor import MIN_IMAGE_POINTS, Sensor, has_frame_depth_range
from wfcli.completion.scene.graph import (
    Indices,
    SurfaceGraph,
    build_graph,
    group_indices,
    is_viewpoint_surrounded,
    sample_rows,
)
from wfcli.completion.scene.ground import Ground, find_ground
from wfcli.geometry.evidence import Array
from wfcli.geometry.kernels.components import label_components
from wfcli.ops import cpu

COARSE_NODE_COUNT = 2500
SAMPLES_PER_NODE = 6
REFINEMENT_FACTOR = 4
NODE_COUNT_RANGE = (30_000, 2_000_000)
POINTS_PER_NODE = 16
# Of the nodes that lie on the ground.
MIN_FLAT_FRACTION = 0.8
MIN_CLUTTERED_FRACTION = 0.3
MIN_CLUTTER_COUNT = 4
MIN_FRAME_COVERAGE = 0.75  # of an image's rows and of its columns
MIN_SEPARATION = 1.0  # of two objects without a support, in diameters of the larger
MIN_SIZE_RATIO = 0.2
MIN_PART_FRACTION = 0.02  # of the nodes
MIN_MEAN_GAP = 0.2  # in root-mean-square radii of the scan


@dataclass(frozen=True)
class Layout:
    """A scene's graph and up direction, or the point indices of objects that have no common support."""

    graph: SurfaceGraph | None = None
    up: Array | None = None
    groups: list[Indices] | None = None


def detect_scene(points: Array, sensor: Sensor, up: Array | None, is_scene: bool) -> Layout | None:
    """Return the layout of a scene, or None for one object. `is_scene` is true if that is known already."""
    node_count = int(np.clip(len(points) // POINTS_PER_NODE, *NODE_COUNT_RANGE))
    coarse = _build_sampled_graph(points, sensor, COARSE_NODE_COUNT)
    if coarse is None:
        return Layout() if is_scene else None
    is_scene = is_scene or _is_whole_frame(coarse.points, sensor)
    ground = find_ground(coarse, sensor, up, is_scene)
    if not is_scene and not (ground and ground.is_open):
        components = coarse.find_components(
            ~coarse.is_outlier, max(MIN_PART_FRACTION * len(coarse.points), 20)
        )
        if groups := _find_distant_groups(points, coarse, components):
            return Layout(groups=groups)
        if ground is None:
            return None
        is_scattered = len(points) >= MIN_IMAGE_POINTS and _is_scattered(coarse, components)
        is_cluttered = max(ground.cluster_count, len(components)) >= MIN_CLUTTER_COUNT
        # Objects may be too small for the coarse graph.
        if ground.fraction >= (MIN_CLUTTERED_FRACTION if is_cluttered else MIN_FLAT_FRACTION):
            ground = _find_open_ground(points, sensor, up, node_count) or ground
        if not (ground.is_open or is_scattered):
            return None
    graph = build_graph(points, sensor.viewpoint, node_count) or build_graph(points, None, len(points))
    return Layout(graph, ground.up if ground and up is None else up)


def _build_sampled_graph(points: Array, sensor: Sensor, node_count: int) -> SurfaceGraph | None:
    rows = sample_rows(len(points), SAMPLES_PER_NODE * node_count)
    return build_graph(points.take(rows, axis=0), sensor.select_viewpoint(rows), node_count)


def _find_open_ground(points: Array, sensor: Sensor, up: Array | None, max_node_count: int) -> Ground | None:
    """Refine the graph until it resolves an object on the ground, or has about `max_node_count` nodes."""
    node_count = COARSE_NODE_COUNT
    while node_count < min(max_node_count, len(points)):
        node_count *= REFINEMENT_FACTOR
        graph = _build_sampled_graph(points, sensor, node_count)
        if graph and (ground := find_ground(graph, sensor, up, False)) and ground.is_open:
            return ground
    return None


def _is_scattered(graph: SurfaceGraph, components: list[Indices]) -> bool:
    """Whether much of the scan lies far from its largest component, as behind the occluders in a room."""
    if len(components) < MIN_CLUTTER_COUNT:
        return False
    main, *others = (graph.points[nodes] for nodes in components)
    weighted_gap = sum(len(part) * np.sqrt(cpu.knn(part, main, 1)[0].min()) for part in others)
    points = np.vstack([main, *others])
    return bool(weighted_gap / len(points) > MIN_MEAN_GAP * np.linalg.norm(points.std(0)))


def _is_whole_frame(points: Array, sensor: Sensor) -> bool:
    """Whether the scan fills a camera's image or surrounds its sensor, as no cropped object does."""
    if sensor.image is not None and sensor.is_image_rendered:
        return has_frame_depth_range(sensor.image.depth[sensor.image.depth > 0])
    if sensor.image is not None:
        is_measured = sensor.image.depth > 0
        return bool(min(is_measured.any(0).mean(), is_measured.any(1).mean()) > MIN_FRAME_COVERAGE)
    return (
        sensor.viewpoint is not None
        and sensor.is_single_view
        and is_viewpoint_surrounded(points, sensor.viewpoint)
    )


def _find_distant_groups(
    points: Array, graph: SurfaceGraph, components: list[Indices]
) -> list[Indices] | None:
    """Return the points of each object, if several of similar size lie farther apart than they are wide."""
    if len(components) < 2:
        return None
    centres = np.array([graph.points[nodes].mean(0) for nodes in components])
    radii = np.array([np.linalg.norm(np.ptp(graph.points[nodes], axis=0)) / 2 for nodes in components])
    gaps = np.linalg.norm(centres[:, None] - centres, axis=2) - radii[:, None] - radii
    is_large = radii > MIN_SIZE_RATIO * radii.max()
    sources, targets = np.nonzero(gaps < 2 * MIN_SEPARATION * radii.max())
    labels = label_components(np.ones(len(components), bool), sources, targets[:, None])
    if len(np.unique(labels[is_large])) < 2:
        return None
    nearest = cpu.knn(points, centres[is_large], 1)[1][:, 0]
    return sorted(group_indices(labels[is_large][nearest]), key=len, reverse=True)
