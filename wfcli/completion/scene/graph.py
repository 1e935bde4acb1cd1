"""A scan as a neighbourhood graph of voxel centroids. Its spacing is the unit of length for a scene."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wfcli.geometry.evidence import Array
from wfcli.geometry.kernels.components import label_components
from wfcli.geometry.kernels.normals import estimate_normals
from wfcli.geometry.kernels.voxels import assign_voxels
from wfcli.geometry.subsampling import sample_distinct_points
from wfcli.geometry.vectors import compute_centroid, compute_lengths, dot_rows
from wfcli.ops import cpu

type Indices = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]

NEIGHBOUR_COUNT = 16
MIN_NODE_COUNT = 2 * NEIGHBOUR_COUNT
AREA_SAMPLE_COUNT = 4096
AREA_PROBE_COUNT = 1024
MAX_EDGE_LENGTH = 2.5  # in spacings
MAX_SPACING = 6.0  # in voxels: sparser nodes are outliers


@dataclass(frozen=True)
class SurfaceGraph:
    points: Array  # (M, 3)
    voxel_sizes: Array  # (M,)
    spacing: Array  # (M,): the local distance between nodes, which exceeds the voxel size in sparse parts
    normals: Array  # (M, 3), toward the sensor if it is known
    variation: Array  # (M,), as in `estimate_normals`
    neighbours: Indices  # (M, K), nearest first; one beyond a gap is replaced by the node itself
    is_outlier: BoolArray  # (M,)
    node_indices: NDArray[np.int32]  # (N,): the node of each point

    @cached_property
    def noise_scales(self) -> Array:
        """(M,): the voxel sizes, but a camera's noise grows with the square of the range."""
        return self.voxel_sizes * np.maximum(self.voxel_sizes / np.median(self.voxel_sizes), 1)

    def count_neighbours(self, is_member: BoolArray, nodes: Indices) -> np.ndarray:
        """Return the number of members among the neighbours of each of `nodes`."""
        return np.einsum("ij->i", is_member.take(self.neighbours.take(nodes, axis=0)).view(np.uint8))

    def find_components(self, is_member: BoolArray, min_count: float = 1) -> list[Indices]:
        """Return the nodes of each connected component of at least `min_count` members, largest first."""
        members = np.flatnonzero(is_member)
        labels = label_components(is_member, np.arange(len(is_member)), self.neighbours)[members]
        is_large = np.bincount(labels)[labels] >= min_count
        members = members[is_large]
        return sorted((members[group] for group in group_indices(labels[is_large])), key=len, reverse=True)


def group_indices(values: np.ndarray) -> list[Indices]:
    """Return the ascending indices of each distinct value, in the order of the values."""
    order = values.argsort(kind="stable")
    values = values[order]
    return np.split(order, np.flatnonzero(values[1:] != values[:-1]) + 1) if len(order) else []


def sample_rows(row_count: int, max_count: int) -> Indices:
    """Return at most `max_count` distinct indices below `row_count`, in a fixed random order."""
    return np.random.default_rng(0).choice(row_count, min(row_count, max_count), replace=False)


def is_viewpoint_surrounded(points: Array, viewpoint: Array) -> bool:
    """Whether `points` lie in about half of all directions from `viewpoint`, or more."""
    directions = (points - viewpoint) / _compute_ranges(points, viewpoint)[:, None]
    return bool(np.linalg.norm(compute_centroid(directions)) < 0.6)


def build_graph(points: Array, viewpoint: Array | None, node_count: int) -> SurfaceGraph | None:
    """Return a graph of about `node_count` nodes, or None if `points` has too few distinct ones.

    In front of one (3,) `viewpoint`, voxels grow with their range, as a camera's pixels and noise do.
    """
    node_count = min(node_count, len(points))
    sample = points.take(sample_rows(len(points), AREA_SAMPLE_COUNT), axis=0)
    sample = sample.take(np.sort(sample_distinct_points(sample, len(sample))[0]), axis=0)
    if len(sample) < MIN_NODE_COUNT:
        return None
    probes = sample[:AREA_PROBE_COUNT]
    is_camera = (
        viewpoint is not None and viewpoint.ndim == 1 and not is_viewpoint_surrounded(sample, viewpoint)
    )
    centre = viewpoint if is_camera else None
    ranges = _compute_ranges(probes, centre)
    # The 8 nearest neighbours cover 8 / len(sample) of the surface.
    radius = np.median(np.sqrt(cpu.knn(probes, sample, 9)[0][:, -1]) / ranges)
    voxel_size = radius * np.sqrt(np.pi / 8 * len(sample) / node_count)
    if not 0 < voxel_size < np.inf:
        return None
    origin = np.median(probes, axis=0) if centre is None else centre
    unit_range = float(np.median(ranges)) if is_camera else 0.0
    nodes, first_rows, node_indices = assign_voxels(points, origin, voxel_size, unit_range, node_count)
    if len(nodes) < MIN_NODE_COUNT:
        return None

    squared_distances, neighbours = cpu.knn(nodes, nodes, NEIGHBOUR_COUNT)
    normals, variation = estimate_normals(nodes, neighbours)
    if viewpoint is not None:
        rays = (viewpoint[first_rows] if viewpoint.ndim == 2 else viewpoint) - nodes
        normals *= np.where(dot_rows(normals, rays) < 0, -1.0, 1.0)[:, None]
    voxel_sizes = voxel_size * _compute_ranges(nodes, centre)
    spacing = np.maximum(np.sqrt(squared_distances[:, -1] * (np.pi / NEIGHBOUR_COUNT)), voxel_sizes)
    is_outlier = ~(spacing < MAX_SPACING * voxel_sizes)
    spacing = np.fmin(spacing, MAX_SPACING * voxel_sizes)
    limits = np.square(MAX_EDGE_LENGTH * spacing).clip(max=1e38).astype(np.float32)
    is_gap = (squared_distances >= limits[:, None]) | (squared_distances >= limits.take(neighbours))
    np.copyto(neighbours, np.arange(len(nodes))[:, None], where=is_gap)
    return SurfaceGraph(nodes, voxel_sizes, spacing, normals, variation, neighbours, is_outlier, node_indices)


def _compute_ranges(points: Array, centre: Array | None) -> Array:
    return np.ones(len(points)) if centre is None else compute_lengths(points - centre).clip(min=1e-100)
