"""Finds the supports: the terrain or floor, and the tables and shelves above it."""

from dataclasses import dataclass

import numpy as np

from wfcli.completion.scene.graph import NEIGHBOUR_COUNT, BoolArray, Indices, SurfaceGraph
from wfcli.completion.scene.ground import MAX_TESTED_CLUSTERS, MIN_CLUSTER_NODES, is_surrounded
from wfcli.completion.scene.terrain import HeightField, fit_smooth_surface, fit_terrain
from wfcli.geometry.evidence import Array
from wfcli.geometry.kernels.distances import compute_polytope_distance
from wfcli.geometry.planes import fit_outline, fit_plane
from wfcli.geometry.vectors import build_upright_axes, compute_centroid

MIN_LEVEL_COSINE = 0.94
MIN_PATCH_FRACTION = 0.01  # of the nodes
MIN_MAIN_PATCH_FRACTION = 0.25
MAX_PATCH_COUNT = 12
MAX_FITTED_NODES = 2000
MIN_FLAT_FRACTION = 0.9  # of the terrain's area that one smooth surface must explain to replace it
MIN_SHELF_SECTORS = 7
MIN_OBSERVED_RATIO = 0.1  # of the support's nodes around an object to the object's
# In multiples of `SurfaceGraph.noise_scales`.
TERRAIN_TOLERANCE = 1.5
TOLERANCE_RANGE = (0.5, 2.5)


@dataclass(frozen=True)
class Supports:
    """The supports of a scene, and the one under each node of its graph."""

    axes: Array  # (3, 3): the columns are two horizontal directions and up
    points: Array  # (M, 3): the nodes along `axes`
    surfaces: list[HeightField]  # the terrain, and then the others from the lowest
    surface_indices: Indices  # (M,)
    tolerance: Array  # (M,): the noise of that surface
    is_support: BoolArray  # (M,): on a support, or under the lowest
    is_rim: BoolArray  # (M,): just under a table or shelf
    is_observed: BoolArray  # (M,): on a level part of a support

    def compute_clearance(self, nodes: Indices) -> Array:
        """Return the heights of `nodes`, which are one object, above its support."""
        return self.surfaces[self._select_surface(nodes)].compute_clearance(self.points[nodes])

    def is_observed_near(self, nodes: Indices, radius: float) -> bool:
        """Whether the support of `nodes` was measured within `radius` of them, and not only inferred."""
        x, y, _ = compute_centroid(self.points[nodes])
        nearby = np.flatnonzero(self.is_observed & (np.abs(self.points[:, 0] - x) < radius))
        nearby = nearby[np.hypot(self.points[nearby, 0] - x, self.points[nearby, 1] - y) < radius]
        count = (self.surface_indices[nearby] == self._select_surface(nodes)).sum()
        return bool(count >= MIN_OBSERVED_RATIO * len(nodes))

    def fit_local_plane(self, nodes: Indices) -> Array:
        """Return the plane of the support of `nodes`, in the input's coordinates."""
        radius = np.ptp(self.points[nodes], axis=0).max() / 2 + 4 * self.tolerance[nodes].mean()
        probes = self.points[nodes].mean(0) + radius * (np.indices((5, 5, 1)).reshape(3, -1).T / 2 - 1)
        probes[:, 2] -= self.surfaces[self._select_surface(nodes)].compute_clearance(probes)
        plane = fit_plane(probes @ self.axes.T)
        return plane if plane[:3] @ self.axes[:, 2] > 0 else -plane

    def _select_surface(self, nodes: Indices) -> int:
        """Return the highest surface under a third of `nodes`: an object may overhang its table."""
        return int(np.sort(self.surface_indices[nodes])[2 * len(nodes) // 3])


@dataclass(frozen=True)
class _Patch:
    seed: Indices  # its largest connected part
    surface: HeightField
    clearance: Array  # (M,)
    tolerance: Array  # (M,)
    is_inlier: BoolArray  # (M,)
    is_in_outline: BoolArray  # (M,), at any height


def find_supports(graph: SurfaceGraph, up: Array, is_object: BoolArray) -> Supports:
    """Return the terrain, and each horizontal surface that replaces it or carries something.

    `is_object` marks the nodes that are known not to be a table or a shelf.
    """
    axes = build_upright_axes(up)
    points = graph.points @ axes
    surfaces = [fit_terrain(points.compress(~graph.is_outlier, axis=0), float(np.median(graph.voxel_sizes)))]
    clearance = surfaces[0].compute_clearance(points)
    tolerance = TERRAIN_TOLERANCE * graph.noise_scales
    is_terrain = (np.abs(clearance) < tolerance) & ~graph.is_outlier
    is_level = (np.abs(graph.normals @ up) > MIN_LEVEL_COSINE) & ~graph.is_outlier

    surface_indices = np.zeros(len(points), np.intp)
    is_rim = np.zeros(len(points), bool)
    for patch in _find_patches(graph, points, is_level):
        if is_terrain[patch.is_inlier].mean() > 0.5:
            is_accepted = _is_flat_ground(graph, patch, is_terrain)
        else:
            elevation = float(np.median(clearance[patch.seed]))
            is_accepted = _is_main_table(points, patch.seed, is_terrain)
            is_accepted = is_accepted or _has_object_on_top(graph, points, patch, elevation)
            is_accepted = is_accepted and float(is_object[patch.seed].mean()) < 0.5
        if not is_accepted:
            continue
        is_above = patch.is_in_outline & (patch.clearance > -2 * patch.tolerance)
        is_rim |= patch.is_in_outline & ~is_above & (patch.clearance > -5 * graph.noise_scales)
        surface_indices[is_above] = len(surfaces)
        clearance[is_above] = patch.clearance[is_above]
        tolerance[is_above] = patch.tolerance[is_above]
        surfaces.append(patch.surface)
    is_support = is_rim | (clearance < np.where(is_level, 2, 1) * tolerance)
    is_observed = is_level & (np.abs(clearance) < tolerance)
    return Supports(axes, points, surfaces, surface_indices, tolerance, is_support, is_rim, is_observed)


def _find_patches(graph: SurfaceGraph, points: Array, is_level: BoolArray) -> list[_Patch]:
    """Return the large horizontal surfaces, from the lowest."""
    is_visited = np.zeros(len(points), bool)
    patches = []
    for seed in graph.find_components(is_level, max(MIN_PATCH_FRACTION * len(points), 50))[:MAX_PATCH_COUNT]:
        if is_visited[seed].mean() < 0.5:
            patches.append(_grow_patch(graph, points, seed, is_level))
            is_visited |= patches[-1].is_inlier
    return sorted(patches, key=lambda patch: points[patch.seed, 2].mean())


def _grow_patch(graph: SurfaceGraph, points: Array, seed: Indices, is_level: BoolArray) -> _Patch:
    """Fit a surface to `seed`, and extend it over the coplanar nodes that occlusion separates from it."""
    inliers = seed
    for _ in range(3):
        sample = inliers[:: len(inliers) // MAX_FITTED_NODES + 1]
        surface = fit_smooth_surface(points[sample], graph.noise_scales[sample] ** -2)
        clearance = surface.compute_clearance(points)
        residuals = np.abs(clearance) / graph.noise_scales
        max_residual = np.clip(4 * np.median(residuals[sample]), *TOLERANCE_RANGE)
        is_near = is_level & (residuals < max_residual)
        nodes = np.flatnonzero(is_near)
        nodes = nodes[graph.count_neighbours(is_near, nodes) > NEIGHBOUR_COUNT / 2]
        if len(nodes) >= MIN_CLUSTER_NODES:
            inliers = nodes
    is_inlier = np.zeros(len(points), bool)
    is_inlier[inliers] = True
    outline = fit_outline(points[inliers])
    is_in_outline = compute_polytope_distance(outline, points) < 4 * graph.noise_scales
    return _Patch(seed, surface, clearance, max_residual * graph.noise_scales, is_inlier, is_in_outline)


def _is_flat_ground(graph: SurfaceGraph, patch: _Patch, is_terrain: BoolArray) -> bool:
    """Where the ground is flat, one surface is more exact than the terrain, which climbs low objects."""
    areas = (graph.spacing / graph.voxel_sizes) ** 2 * is_terrain * patch.is_in_outline
    is_explained = np.abs(patch.clearance) < np.maximum(
        patch.tolerance, TERRAIN_TOLERANCE * graph.noise_scales
    )
    return bool(areas[is_explained].sum() > MIN_FLAT_FRACTION * areas.sum())


def _is_main_table(points: Array, seed: Indices, is_terrain: BoolArray) -> bool:
    """Whether `seed` fills much of the scan, and is not a piece of furniture in the middle of a floor."""
    if len(seed) < MIN_MAIN_PATCH_FRACTION * len(points):
        return False
    footprint = points[seed, :2]
    return not is_surrounded(
        footprint, points[is_terrain, :2], 2 * np.linalg.norm(footprint.std(0)), MIN_SHELF_SECTORS
    )


def _has_object_on_top(graph: SurfaceGraph, points: Array, patch: _Patch, elevation: float) -> bool:
    """Whether `patch`, at `elevation` above the next support, surrounds an object smaller than itself.

    Only the seed counts for the size, since the tops of several objects may be coplanar.
    """
    max_size = max(np.linalg.norm(points[patch.seed, :2].std(0)), elevation / 2)
    footprint = points[patch.is_inlier, :2]
    levels = patch.clearance / graph.spacing
    is_above = patch.is_in_outline & (patch.clearance > 2 * patch.tolerance)
    for nodes in graph.find_components(is_above, MIN_CLUSTER_NODES)[:MAX_TESTED_CLUSTERS]:
        base = nodes[levels[nodes] < 3]
        if len(base) < MIN_CLUSTER_NODES or levels[nodes].max() < 6:
            continue
        if patch.is_inlier[graph.neighbours[graph.neighbours[base]]].any((1, 2)).mean() < 0.5:
            continue
        size = np.ptp(points[nodes], axis=0).max()
        if size < max_size and is_surrounded(points[nodes, :2], footprint, size / 2, MIN_SHELF_SECTORS):
            return True
    return False
