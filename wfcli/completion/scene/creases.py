"""Splits a densely scanned surface where objects touch: along concave creases and small depth steps."""

import numpy as np

from wfcli.completion.scene.graph import BoolArray, Indices, SurfaceGraph, group_indices
from wfcli.geometry.kernels.components import label_components
from wfcli.geometry.vectors import Array, dot_rows, normalise_rows

MIN_CREASE_CONCAVITY = 0.3  # between neighbouring nodes
MIN_BOUNDARY_CONCAVITY = 0.45  # between the smooth regions on either side of a crease
MIN_CONCAVE_FRACTION = 0.5  # of a boundary between two objects
MAX_TWIST_COSINE = 0.5
MIN_TWISTED_NODES = 300  # the normals of a smaller region are too noisy for that test
DILATION_NEIGHBOUR_COUNT = 7
MIN_REGION_NODES = 10
MAX_CREASE_WIDTH = 4  # in edges


def split_at_creases(graph: SurfaceGraph, is_member: BoolArray) -> list[Indices]:
    """Return the nodes of each part. Noise makes creases too, so each boundary is tested as a whole."""
    is_edge = is_member[:, None] & is_member.take(graph.neighbours)
    sources = is_edge.nonzero()[0]
    targets = graph.neighbours[is_edge]
    limits = MIN_CREASE_CONCAVITY * graph.noise_scales / graph.voxel_sizes
    is_concave = np.add(*_compute_elevations(graph, sources, targets)) > limits[sources]
    is_crease = np.bincount(sources[is_concave], minlength=len(is_member)) >= 2
    # The dilation closes the gaps at which a crease meets a convex edge.
    is_smooth = is_member & ~is_crease[graph.neighbours[:, :DILATION_NEIGHBOUR_COUNT]].any(1)
    regions = graph.find_components(is_smooth, MIN_REGION_NODES)

    labels = np.full(len(is_member), -1)
    for label, nodes in enumerate(regions):
        labels[nodes] = label
    anchors = np.where(labels >= 0, np.arange(len(labels)), -1)  # each node's nearest smooth node
    for _ in range(MAX_CREASE_WIDTH):
        pending = np.flatnonzero(is_member & (anchors < 0))
        candidates = np.where(is_edge[pending], anchors[graph.neighbours[pending]], -1)
        anchors[pending] = candidates[np.arange(len(pending)), (candidates >= 0).argmax(1)]
    labels = np.where(anchors >= 0, labels[anchors], -1)

    is_boundary = (labels[sources] >= 0) & (labels[sources] < labels[targets])
    sources = anchors[sources[is_boundary]]
    targets = anchors[targets[is_boundary]]
    pairs, pair_indices = np.unique(labels[sources] * len(regions) + labels[targets], return_inverse=True)
    forward, backward = _compute_elevations(graph, sources, targets)
    # At a depth step, only one side lies in front of the other. Where two edges cross, neither does.
    is_separated = np.maximum(forward, backward) > MIN_BOUNDARY_CONCAVITY
    is_twisted = (graph.normals[sources] * graph.normals[targets]).sum(1) < MAX_TWIST_COSINE
    sizes = np.bincount(labels[labels >= 0])
    is_twisted &= np.minimum(sizes[labels[sources]], sizes[labels[targets]]) >= MIN_TWISTED_NODES
    is_separated |= is_twisted & (np.minimum(forward, backward) > -MIN_BOUNDARY_CONCAVITY)
    is_joined = np.bincount(pair_indices, is_separated) < MIN_CONCAVE_FRACTION * np.bincount(pair_indices)
    first, second = np.divmod(pairs[is_joined], max(len(regions), 1))
    merged = label_components(np.ones(len(regions), bool), first, second[:, None])
    labelled = np.flatnonzero(labels >= 0)
    parts = [labelled[group] for group in group_indices(merged[labels[labelled]])]
    return parts + graph.find_components(is_member & (labels < 0))


def _compute_elevations(graph: SurfaceGraph, sources: Indices, targets: Indices) -> tuple[Array, Array]:
    """Return the sine of each target's elevation above its source's tangent plane, and the converse."""
    directions = normalise_rows(graph.points.take(targets, axis=0) - graph.points.take(sources, axis=0))
    forward = dot_rows(graph.normals.take(sources, axis=0), directions)
    return forward, -dot_rows(graph.normals.take(targets, axis=0), directions)
