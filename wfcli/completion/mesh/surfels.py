"""Describes a scan by surfels: small oriented quadric patches, one for each point that noise allows.

Lengths are in frame units, in which an object's diagonal is about 1.25.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from wfcli.completion.mesh.distance_grid import DistanceGrid
from wfcli.completion.mesh.kernels import fitting
from wfcli.completion.mesh.walls import Walls, find_walls
from wfcli.geometry.vectors import normalise_rows
from wfcli.ops import cpu

NEIGHBOUR_COUNT = 16
DENOISING_NEIGHBOUR_COUNT = 32
PROBE_COUNT = 2000
# Points are averaged while the residual exceeds this fraction of the neighbourhood's radius. The limit
# rises with the radius, since the shape's own detail adds to the residual of a sparse scan.
NOISE_RADII = (0.01, 0.03, 0.05)
NOISE_LIMITS = (0.035, 0.065, 0.2)
# Between these relative residuals, and these relative offsets from the neighbours' centroid, as at the
# scan's rim, a surfel's reliability falls to MIN_RELIABILITY.
UNRELIABLE_RESIDUALS = (0.06, 0.14)
UNRELIABLE_OFFSETS = (0.3, 0.5)
MIN_RELIABILITY = 0.25
# Between these neighbourhood radii, the prediction takes over from the points' own normals and positions.
SPARSE_RADII = (0.06, 0.15)
GRADIENT_STEP = 0.015
# A scan has thin walls if this fraction of its points seem to lie on one. Quantised depth
# gives up to half as much.
MIN_WALL_FRACTION = 0.3
# A point that is on neither sheet is an outlier if this fraction of its neighbours are on one.
MAX_WALL_NEIGHBOUR_FRACTION = 0.7
# Orientation: the neighbours that a point is linked to, and the thresholds of `propagate_signs`.
ORIENTATION_COLUMNS = (1, 2, 3, 5, 8, 12)
CERTAIN_AGREEMENT = 0.9
DECISIVE_VOTE = 0.4
# If this fraction of the signs contradict their votes, a lower threshold is tried too. The better result
# has the lower sum of that fraction and the weighted fraction of contradicted edges.
MAX_CONTRADICTED_FRACTION = 0.05
CONTRADICTED_EDGE_WEIGHT = 5.0
DIRECTION_VOTE_WEIGHT = 3.0
# Decides where the prediction is a thin shell, whose two sides look alike.
CONVEXITY_VOTE_WEIGHT = 0.2


@dataclass(frozen=True)
class Surfels:
    """All arrays are float32. The surface is `normal @ offset == offset @ curvature @ offset`."""

    centres: np.ndarray  # (N, 3)
    normals: np.ndarray  # (N, 3), outward
    curvatures: np.ndarray  # (N, 6): xx, yy, zz, xy, xz, yz
    spacings: np.ndarray  # (N,): the square root of the area per surfel
    reliabilities: np.ndarray  # (N,), from 0 to 1
    thicknesses: np.ndarray  # (N,): of the thin wall that a surfel belongs to, or inf

    def select(self, indices: np.ndarray) -> "Surfels":
        return Surfels(*(getattr(self, field.name)[indices] for field in fields(self)))


@dataclass(frozen=True)
class _Neighbourhoods:
    """The nearest points of each of S seeds, and the plane that fits them."""

    indices: np.ndarray  # (S, K); column 0 is the seed
    squared_distances: np.ndarray  # (S, K)
    radii: np.ndarray  # (S,)
    normals: np.ndarray  # (S, 3), unoriented
    gradients: np.ndarray  # (S, 3), of the predicted distance
    deviations: np.ndarray  # (S,): the RMS distance from the plane
    is_outlier: np.ndarray  # (S,)

    def find_walls(self, points: np.ndarray) -> Walls:
        return find_walls(points, self.indices, self.radii, self.deviations)


def compute_voxel_keys(points: np.ndarray, voxel_size: float) -> np.ndarray:
    voxels = ((points - points.min(axis=0)) / voxel_size).astype(np.int64)
    return np.ravel_multi_index(tuple(voxels.T), tuple(voxels.max(axis=0) + 1))


def select_one_per_voxel(points: np.ndarray, voxel_size: float) -> np.ndarray:
    """Return the index of the first point in each occupied voxel, in the voxels' row-major order."""
    return np.unique(compute_voxel_keys(points, voxel_size), return_index=True)[1]


def _compute_sparsity(radii: np.ndarray) -> np.ndarray:
    return np.interp(radii, SPARSE_RADII, (0, 1)).astype(np.float32)


def _find_neighbourhoods(
    points: np.ndarray, seeds: np.ndarray, count: int, prior: DistanceGrid
) -> _Neighbourhoods:
    squared_distances, indices = cpu.knn(seeds, points, min(count, len(points)))
    radii = np.sqrt(squared_distances[:, -1]).clip(min=1e-6)
    gradients = prior.compute_gradients(seeds, GRADIENT_STEP)
    # The small constant decides only where the neighbours are collinear, as along a lidar's ring.
    prior_normals = gradients * (0.07 + _compute_sparsity(radii))[:, None]
    normals = np.empty_like(seeds)
    heights = np.empty_like(radii)
    deviations = np.empty_like(radii)
    fitting.fit_planes(points, indices, radii, prior_normals, normals, heights, deviations)
    is_outlier = np.abs(heights) > np.maximum(4 * deviations, 0.35 * radii)
    return _Neighbourhoods(indices, squared_distances, radii, normals, gradients, deviations, is_outlier)


def _fit_quadrics(
    points: np.ndarray, neighbourhoods: _Neighbourhoods, weights: np.ndarray | float
) -> tuple[Surfels, np.ndarray]:
    """Return a surfel for each seed, and its RMS residual. `weights` is (S, K), or a scalar."""
    radii = neighbourhoods.radii
    falloff = 1 - neighbourhoods.squared_distances / (1.2 * radii[:, None] ** 2)
    normals = neighbourhoods.normals.copy()
    centres = np.empty_like(normals)
    curvatures = np.empty((len(radii), 6), np.float32)
    residuals = np.empty_like(radii)
    system = np.empty(2 * [fitting.COEFFICIENT_COUNT + 1])
    indices = neighbourhoods.indices
    fitting.fit_quadrics(
        points, indices, falloff**2 * weights, radii, system, normals, centres, curvatures, residuals
    )
    spacings = radii * np.float32(np.sqrt(np.pi / indices.shape[1]))
    return Surfels(
        centres, normals, curvatures, spacings, 1 - _compute_sparsity(radii), np.full_like(radii, np.inf)
    ), residuals


def _has_thin_walls(
    points: np.ndarray, directions: np.ndarray | None, probe_indices: np.ndarray, prior: DistanceGrid
) -> bool:
    walls = _find_neighbourhoods(points, points[probe_indices], DENOISING_NEIGHBOUR_COUNT, prior).find_walls(
        points
    )
    votes = np.ones(len(walls.rows))
    if directions is not None:  # Two sheets that were seen from one side are not a wall.
        votes = np.sign(np.einsum("ij,ij->i", walls.normals, directions[probe_indices[walls.rows]]))
    return float(votes.sum()) > MIN_WALL_FRACTION * len(probe_indices)


def _denoise_points(
    points: np.ndarray, directions: np.ndarray | None, prior: DistanceGrid, min_spacing: float
) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """Thin and smooth `points` until they are neither noisy nor denser than `min_spacing`.

    Return them, their `directions`, and whether they have thin walls, which smoothing would merge.
    """
    while len(points) > 10 * DENOISING_NEIGHBOUR_COUNT:
        probe_indices = np.random.default_rng(0).integers(len(points), size=PROBE_COUNT)
        if _has_thin_walls(points, directions, probe_indices, prior):
            return points, directions, True
        probes = points[probe_indices]
        neighbourhoods = _find_neighbourhoods(points, probes, NEIGHBOUR_COUNT, prior)
        surfels, residuals = _fit_quadrics(points, neighbourhoods, 1.0)
        spacing = float(np.median(surfels.spacings))
        noise_limit = np.interp(np.median(neighbourhoods.radii), NOISE_RADII, NOISE_LIMITS)
        is_noisy = np.median(residuals / neighbourhoods.radii) > noise_limit
        if not is_noisy and spacing > 0.7 * min_spacing:
            break
        voxel_size = max(1.7 * spacing, 1.2 * min_spacing)
        while len(seeds := select_one_per_voxel(points, voxel_size)) > 0.8 * len(points):
            voxel_size *= 1.2
        neighbourhoods = _find_neighbourhoods(points, points[seeds], DENOISING_NEIGHBOUR_COUNT, prior)
        surfels, _ = _fit_quadrics(points, neighbourhoods, 1.0)
        points = surfels.centres[~neighbourhoods.is_outlier]
        if directions is not None:
            directions = directions[seeds[~neighbourhoods.is_outlier]]
    return points, directions, False


def choose_signs(
    edges: np.ndarray, agreement: np.ndarray, votes: np.ndarray, decisive_vote: float = DECISIVE_VOTE
) -> np.ndarray:
    """Return 1 or -1 for each node, so that edges of positive `agreement` join equal signs where possible."""
    ranks = (255 * (1 - np.abs(agreement).clip(max=1))).astype(np.uint8)
    order = np.argsort(ranks, kind="stable")
    certain_count = np.count_nonzero(ranks <= 255 * (1 - CERTAIN_AGREEMENT))
    node_count = len(votes)
    result = np.empty(node_count, np.int8)
    fitting.propagate_signs(
        edges.take(order, axis=0).astype(np.int64, copy=False),
        np.where(agreement[order] < 0, -1, 1),
        int(certain_count),
        decisive_vote,
        votes.astype(np.float64),
        np.ones(node_count, np.int64),
        np.arange(node_count),
        np.ones(node_count, np.int8),
        result,
    )
    return result


def choose_outward_signs(edges: np.ndarray, agreement: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Like `choose_signs`, but a few wrong edges cannot invert a whole body whose votes are noisy."""

    def measure_contradiction(signs: np.ndarray) -> float:
        return float((signs * votes < -DECISIVE_VOTE).mean())

    def compute_cost(signs: np.ndarray) -> float:
        is_contradicted = signs[edges].prod(axis=1) * agreement < -0.5
        return measure_contradiction(signs) + CONTRADICTED_EDGE_WEIGHT * float(is_contradicted.mean())

    signs = choose_signs(edges, agreement, votes)
    if measure_contradiction(signs) <= MAX_CONTRADICTED_FRACTION:
        return signs
    return min(signs, choose_signs(edges, agreement, votes, DECISIVE_VOTE / 3), key=compute_cost)


def _orient_normals(
    points: np.ndarray, neighbourhoods: _Neighbourhoods, directions: np.ndarray | None
) -> None:
    normals = neighbourhoods.normals
    outward = neighbourhoods.gradients + CONVEXITY_VOTE_WEIGHT * normalise_rows(points - points.mean(axis=0))
    if directions is not None:
        outward += DIRECTION_VOTE_WEIGHT * directions
    votes = np.einsum("ij,ij->i", normals, outward)
    columns = [column for column in ORIENTATION_COLUMNS if column < neighbourhoods.indices.shape[1]]
    neighbours = np.ascontiguousarray(neighbourhoods.indices[:, columns])
    agreement = np.empty(neighbours.shape, np.float32)
    fitting.measure_normal_agreement(points, normals, neighbours, agreement)
    edges = np.column_stack([np.repeat(np.arange(len(points)), len(columns)), neighbours.ravel()])
    normals *= choose_outward_signs(edges, agreement.ravel(), votes)[:, None]


def fit_surfels(
    points: np.ndarray, directions: np.ndarray | None, prior: DistanceGrid, min_spacing: float
) -> Surfels:
    """Fit surfels to at least two distinct float32 `points`.

    `prior` and the optional (N, 3) unit `directions`, which point out of the object, orient them.
    """
    points, directions, has_walls = _denoise_points(points, directions, prior, min_spacing)
    neighbour_count = DENOISING_NEIGHBOUR_COUNT if has_walls else NEIGHBOUR_COUNT
    neighbourhoods = _find_neighbourhoods(points, points, neighbour_count, prior)
    indices = neighbourhoods.indices
    radii = neighbourhoods.radii
    normals = neighbourhoods.normals
    is_inlier = ~neighbourhoods.is_outlier & (radii < 2 * radii[indices].mean(axis=1))
    weights = np.ones(indices.shape, np.float32)
    thicknesses = np.full(len(points), np.inf, np.float32)
    if has_walls:
        # The model cannot resolve a thin wall, so the wall's own geometry orients it and its surroundings.
        walls = neighbourhoods.find_walls(points)
        normals[walls.rows] = neighbourhoods.gradients[walls.rows] = walls.normals
        _orient_normals(points, neighbourhoods, directions)
        normals[walls.rows] = walls.normals
        weights[walls.rows] = walls.is_on_sheet
        thicknesses[walls.rows] = walls.thicknesses
        is_on_wall = np.isfinite(thicknesses)
        is_inlier = is_on_wall | (
            is_inlier & (is_on_wall[indices].mean(axis=1) < MAX_WALL_NEIGHBOUR_FRACTION)
        )
    else:
        _orient_normals(points, neighbourhoods, directions)

    # A neighbour beyond a sharp edge gets no weight.
    cosines = (normals.take(indices, axis=0) @ normals[:, :, None])[..., 0]
    surfels, residuals = _fit_quadrics(
        points, neighbourhoods, weights * cosines.clip(min=0) ** 2 * is_inlier[indices]
    )
    centroids = np.einsum(
        "nkc,nk->nc", points.take(indices, axis=0), weights / weights.sum(axis=1, keepdims=True)
    )
    offsets = np.linalg.norm(centroids - points, axis=1)
    reliabilities = surfels.reliabilities * np.minimum(
        np.interp(residuals / radii, UNRELIABLE_RESIDUALS, (1, MIN_RELIABILITY)),
        np.interp(offsets / radii, UNRELIABLE_OFFSETS, (1, MIN_RELIABILITY)),
    )
    surfels = replace(surfels, reliabilities=reliabilities.astype(np.float32), thicknesses=thicknesses)
    return surfels.select(np.flatnonzero(is_inlier) if is_inlier.any() else np.arange(len(points)))
