"""Splits what stands on the supports into clusters: at gaps, depth steps and concave creases.

That gives too many parts. Fragments, and parts that could not stand alone, then join a neighbour.
"""

from dataclasses import dataclass

import numpy as np

from wfcli.completion.scene.creases import split_at_creases
from wfcli.completion.scene.graph import Indices, SurfaceGraph, group_indices
from wfcli.completion.scene.support import Supports
from wfcli.geometry.evidence import DepthImage
from wfcli.ops import cpu

MIN_BODY_NODES = 100
MIN_OVERHANG_FRACTION = 0.3  # of a part's nodes with observed free space under them
MIN_RAISED_FRACTION = 0.25  # of a part's top that its bottom lies above the support
# In voxel sizes.
MAX_CONTACT_GAP = 4.0
MAX_RAISED_GAP = 8.0
PROXY_STRIDE = 4
PROXY_NEIGHBOUR_COUNT = 32


@dataclass
class _Part:
    node_count: int
    bottom: float
    top: float
    voxel_size: float
    has_overhang: bool = False  # whether the space under it was observed to be empty

    @property
    def is_raised(self) -> bool:
        return self.bottom > max(MIN_RAISED_FRACTION * self.top, MAX_CONTACT_GAP * self.voxel_size)


def find_clusters(graph: SurfaceGraph, supports: Supports, image: DepthImage | None) -> list[Indices]:
    """Return the nodes of each cluster, largest first. Only a depth `image` is dense enough for creases."""
    is_standing = ~supports.is_support & ~graph.is_outlier
    groups = graph.find_components(is_standing) if image is None else split_at_creases(graph, is_standing)
    parts = [_describe_part(graph, supports, nodes, image) for nodes in groups]
    roots = list(range(len(parts)))

    def find_root(index: int) -> int:
        while roots[index] != index:
            roots[index] = roots[roots[index]]
            index = roots[index]
        return index

    for gap, first, second in _find_adjacent_parts(graph, groups):
        small, large = sorted(map(find_root, (first, second)), key=lambda index: parts[index].node_count)
        if small != large and _should_merge(parts[small], parts[large], gap, image is not None):
            roots[small] = large
            parts[large] = _merge_parts(parts[small], parts[large])
    members = group_indices(np.array([find_root(index) for index in range(len(parts))]))
    clusters = [np.concatenate([groups[index] for index in indices]) for indices in members]
    return sorted(clusters, key=len, reverse=True)


def _describe_part(
    graph: SurfaceGraph, supports: Supports, nodes: Indices, image: DepthImage | None
) -> _Part:
    clearance = supports.compute_clearance(nodes)
    part = _Part(len(nodes), clearance.min(), clearance.max(), graph.voxel_sizes[nodes].mean())
    if image is not None and len(nodes) >= MIN_BODY_NODES:
        probes = graph.points[nodes] - np.outer(0.75 * clearance, supports.axes[:, 2])
        is_empty = image.compute_signed_distance(probes) < -2 * part.voxel_size
        part.has_overhang = bool(is_empty.mean() > MIN_OVERHANG_FRACTION)
    return part


def _find_adjacent_parts(graph: SurfaceGraph, groups: list[Indices]) -> list[tuple[float, int, int]]:
    """Return the gap in voxel sizes and the indices of each pair of nearby parts, nearest first."""
    if len(groups) < 2:
        return []
    proxies = [nodes[::PROXY_STRIDE] for nodes in groups]
    labels = np.repeat(np.arange(len(groups)), [len(nodes) for nodes in proxies])
    nodes = np.concatenate(proxies)
    points = graph.points[nodes]
    squared_distances, neighbours = cpu.knn(points, points, min(PROXY_NEIGHBOUR_COUNT, len(nodes)))
    gaps = np.sqrt(squared_distances) / graph.voxel_sizes[nodes, None]
    rows, columns = np.nonzero((labels[neighbours] != labels[:, None]) & (gaps < MAX_RAISED_GAP))
    order = gaps[rows, columns].argsort()
    rows = rows[order]
    columns = columns[order]
    pairs = np.sort([labels[rows], labels[neighbours[rows, columns]]], axis=0)
    firsts = np.sort(np.unique(pairs[0] * len(groups) + pairs[1], return_index=True)[1])
    return list(zip(gaps[rows, columns][firsts].tolist(), *pairs[:, firsts].tolist(), strict=True))


def _should_merge(small: _Part, large: _Part, gap: float, is_dense: bool) -> bool:
    if not is_dense:
        return gap < MAX_CONTACT_GAP or small.is_raised or large.is_raised
    # A seat carries its backrest, but a cup on a solid box is another object.
    is_carried = (small.is_raised and large.has_overhang) or (large.is_raised and small.has_overhang)
    return gap < MAX_CONTACT_GAP and (is_carried or small.node_count < MIN_BODY_NODES)


def _merge_parts(small: _Part, large: _Part) -> _Part:
    bottom = min(small.bottom, large.bottom)
    top = max(small.top, large.top)
    return _Part(small.node_count + large.node_count, bottom, top, large.voxel_size, large.has_overhang)
