"""Joins clusters that are separate in the scan, but whose positions and shapes imply one object."""

from dataclasses import dataclass

import numpy as np

from wfcli.completion.scene.graph import Indices, SurfaceGraph, group_indices
from wfcli.completion.scene.support import Supports
from wfcli.geometry.cameras import project_points
from wfcli.geometry.evidence import DepthImage
from wfcli.geometry.kernels.components import label_components
from wfcli.geometry.kernels.distances import compute_polytope_distance
from wfcli.geometry.planes import fit_outline
from wfcli.geometry.vectors import Array, compute_centroid, compute_lengths, dot_rows, normalise_rows
from wfcli.ops import cpu

MIN_NODE_COUNT = 30
MAX_SAMPLE_COUNT = 256
CANDIDATE_COUNT = 6  # the nearest clusters that each is compared with
MAX_RELATIVE_GAP = 0.4  # of the smaller cluster's size
MAX_RIM_DIFFERENCE = 0.2  # of the height
MIN_CONCAVITY = 0.1
MIN_FACING_COSINE = 0.7
MAX_OVERHANG = 0.15  # of the upper cluster's size
MAX_ATTACHMENT_RATIO = 0.2  # of the node counts; in a camera's view, a larger cluster on top is an object
MIN_CONTINUATION_COSINE = 0.9
MAX_CONTINUATION_SINE = 0.15
MIN_CONTINUATION_FRACTION = 0.4
MIN_OCCLUDER_DISTANCE = 3.0  # in voxel sizes


@dataclass(frozen=True)
class _Cluster:
    """A sample of a cluster's nodes, in upright coordinates."""

    node_count: int
    points: Array
    normals: Array
    voxel_size: float
    bottom: float
    top: float
    centre: Array
    size: float


def is_concave(points: Array, normals: Array) -> bool:
    """Whether the horizontal part of `normals` points toward the centre of `points`. Their z is up."""
    offsets = (compute_centroid(points) - points)[:, :2]
    return bool(dot_rows(offsets, normals[:, :2]).mean() > MIN_CONCAVITY * compute_lengths(offsets).mean())


def join_clusters(
    graph: SurfaceGraph, supports: Supports, clusters: list[Indices], image: DepthImage | None
) -> list[Indices]:
    """Return `clusters`, which are largest first, with the separate parts of each object concatenated."""
    bodies = [_describe_cluster(graph, supports, nodes) for nodes in clusters if len(nodes) >= MIN_NODE_COUNT]
    if len(bodies) < 2:
        return clusters
    centres = np.array([body.centre for body in bodies])
    targets = cpu.knn(centres, centres, min(CANDIDATE_COUNT, len(bodies)))[1]
    for index, small in enumerate(bodies):
        matches = (
            other
            for other in targets[index]
            if other < index and _should_join(small, bodies[other], supports.axes, image)
        )
        targets[index] = next(matches, index)
    labels = label_components(np.ones(len(clusters), bool), np.arange(len(bodies)), targets)
    joined = [np.concatenate([clusters[index] for index in group]) for group in group_indices(labels)]
    return sorted(joined, key=len, reverse=True)


def _describe_cluster(graph: SurfaceGraph, supports: Supports, nodes: Indices) -> _Cluster:
    sample = nodes[:: len(nodes) // MAX_SAMPLE_COUNT + 1]
    points = supports.points[sample]
    clearance = supports.compute_clearance(nodes)
    return _Cluster(
        node_count=len(nodes),
        points=points,
        normals=graph.normals[sample] @ supports.axes,
        voxel_size=graph.voxel_sizes[sample].mean(),
        bottom=clearance.min(),
        top=clearance.max(),
        centre=compute_centroid(points),
        size=float(np.linalg.norm(np.ptp(points, axis=0))),
    )


def _should_join(small: _Cluster, large: _Cluster, axes: Array, image: DepthImage | None) -> bool:
    if np.linalg.norm(small.centre - large.centre) > small.size + large.size:
        return False
    squared_distances, nearest = cpu.knn(small.points, large.points, 1)
    is_near = np.sqrt(squared_distances.min()) < MAX_RELATIVE_GAP * min(small.size, large.size)
    max_ratio = 1 if image is None else MAX_ATTACHMENT_RATIO
    if is_near and small.node_count < max_ratio * large.node_count and _is_above(small, large):
        return True
    if image is None or abs(small.top - large.top) > MAX_RIM_DIFFERENCE * large.top:
        return False
    if is_near and (_is_inner_wall(small, large) or _is_inner_wall(large, small)):
        return True
    rows = squared_distances[:, 0].argsort()[: len(nearest) // 4]
    return _is_continuation(small, rows, large, nearest[rows, 0], axes, image)


def _is_above(upper: _Cluster, lower: _Cluster) -> bool:
    """Whether `upper` lies over `lower`, as a cap does, or a backrest whose struts were too thin to scan."""
    distances = compute_polytope_distance(fit_outline(lower.points), upper.points)
    return upper.bottom > lower.top / 2 and bool(np.median(distances) < MAX_OVERHANG * upper.size)


def _is_inner_wall(inner: _Cluster, outer: _Cluster) -> bool:
    """Whether `inner` is the far wall of a vessel, seen from inside, and `outer` is its near wall."""
    vectors = [outer.centre - inner.centre, compute_centroid(inner.normals), compute_centroid(outer.normals)]
    direction, *facings = normalise_rows(np.array(vectors)[:, :2])
    is_aligned = min(facing @ direction for facing in facings) > MIN_FACING_COSINE
    return (
        is_aligned and is_concave(inner.points, inner.normals) and not is_concave(outer.points, outer.normals)
    )


def _is_continuation(
    first: _Cluster,
    first_rows: Indices,
    second: _Cluster,
    second_rows: Indices,
    axes: Array,
    image: DepthImage,
) -> bool:
    """Whether the surface runs on smoothly between the paired rows, behind an occluder."""
    starts = first.points[first_rows]
    steps = second.points[second_rows] - starts
    normals = normalise_rows(first.normals[first_rows] + second.normals[second_rows])
    is_smooth = np.abs(dot_rows(normals, normalise_rows(steps))) < MAX_CONTINUATION_SINE
    is_smooth &= dot_rows(first.normals[first_rows], second.normals[second_rows]) > MIN_CONTINUATION_COSINE
    pixels, depths = project_points(image.projection, (starts + steps / 2) @ axes.T)
    columns, rows = pixels.clip(0, np.subtract(image.depth.shape[::-1], 1)).astype(np.intp).T
    measured = image.depth[rows, columns]
    is_occluded = (measured > 0) & (measured < depths - MIN_OCCLUDER_DISTANCE * first.voxel_size)
    return bool((is_smooth & is_occluded).mean() > MIN_CONTINUATION_FRACTION)
