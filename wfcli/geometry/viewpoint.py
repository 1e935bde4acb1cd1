"""Tests whether a cloud was recorded from a given viewpoint.

Depth cameras and lidars sample directions at regular steps, and their errors lie along the rays. So three
consecutive samples are evenly spaced as seen from the sensor, even where they are not in space. From any
other position they are not. A cloud that was resampled has lost this property, and fails the test.
"""

import numpy as np

from wfcli.geometry.subsampling import Array, sample_distinct_points
from wfcli.geometry.vectors import compute_lengths, dot_rows, normalise_rows
from wfcli.ops import cpu

MAX_POINTS = 400_000  # a 640 x 480 frame is tested whole
MIN_POINTS = 100
PROBE_COUNT = 1024
NEIGHBOUR_COUNT = 6  # the probe and the rays that are about as near as the nearest
# The next two are fractions of the step between the directions of a triple.
MAX_SPACING_ERROR = 0.15
MIN_RANGE_ERROR = 0.1
# The tangent of the angle between a triple's second difference and its ray.
MAX_RAY_DEVIATION = 0.05
MIN_ALIGNED_COUNT = 12
MIN_ALIGNED_FRACTION = 0.5
# One view has one range for each direction, except at depth edges.
MIN_LAYER_SLOPE = 20
MAX_LAYERED_FRACTION = 0.08
# For `triangulate_viewpoint`.
TRIPLE_COUNT = 512
TRIAL_COUNT = 32
MAX_LINE_ERROR = 0.02  # in radians
MIN_LINE_FRACTION = 0.3
REWEIGHTING_COUNT = 8


def is_single_view(points: Array, viewpoint: Array) -> bool:
    """Whether the (N, 3) finite `points` are clearly one view from the (3,) `viewpoint`."""
    points = points[:: len(points) // MAX_POINTS + 1]
    rays = points.take(sample_distinct_points(points, MAX_POINTS)[0], axis=0) - viewpoint
    with np.errstate(over="ignore"):
        ranges = compute_lengths(rays)
    is_valid = (ranges > 0) & np.isfinite(ranges)
    if is_valid.sum() < MIN_POINTS:
        return False
    ranges = ranges[is_valid]
    directions = rays.compress(is_valid, axis=0) / ranges[:, None]

    # A triple is a probe, its nearest neighbour by direction, and the sample opposite that neighbour.
    middle = np.arange(min(PROBE_COUNT, len(directions)))
    neighbours = cpu.knn(directions[middle], directions, NEIGHBOUR_COUNT)[1]
    offsets = directions.take(neighbours, axis=0) - directions[middle, None]
    first = neighbours[:, 1]
    lateral_steps = compute_lengths(offsets[:, 1]) * ranges[middle]
    is_layered = np.abs(ranges[first] - ranges[middle]) >= MIN_LAYER_SLOPE * lateral_steps
    if is_layered.mean() > MAX_LAYERED_FRACTION:
        return False
    errors = compute_lengths(offsets + offsets[:, 1:2])
    last = neighbours[middle, errors.argmin(1)]

    lateral_errors = errors.min(1) * ranges[middle]
    range_errors = np.abs(ranges[first] + ranges[last] - 2 * ranges[middle])
    is_informative = lateral_errors < MAX_SPACING_ERROR * lateral_steps
    is_informative &= range_errors > MIN_RANGE_ERROR * lateral_steps
    aligned_count = (is_informative & (lateral_errors < MAX_RAY_DEVIATION * range_errors)).sum()
    return bool(aligned_count >= max(MIN_ALIGNED_COUNT, MIN_ALIGNED_FRACTION * is_informative.sum()))


def triangulate_viewpoint(points: Array) -> Array | None:
    """Return where the second differences of consecutive rows meet, if they do.

    That is the sensor's position in any frame, if the rows are still in the order of the scan.
    """
    rows = np.linspace(1, len(points) - 2, TRIPLE_COUNT, dtype=np.intp)
    differences = points[rows - 1] + points[rows + 1] - 2 * points[rows]
    steps = compute_lengths(points[rows + 1] - points[rows - 1])
    is_informative = compute_lengths(differences) > MIN_RANGE_ERROR * steps
    if is_informative.sum() < 2 * TRIAL_COUNT:
        return None
    origins = points[rows[is_informative]] - points[0]
    directions = normalise_rows(differences[is_informative])
    projectors = np.eye(3) - directions[:, :, None] * directions[:, None]
    offsets = np.matvec(projectors, origins)

    def intersect_lines(weights: Array) -> tuple[Array, Array]:
        """Return the least-squares intersection for each row of `weights`, and each line's angular error."""
        matrices = np.tensordot(weights, projectors, 1)
        positions = np.matvec(np.linalg.pinv(matrices, hermitian=True), weights @ offsets)
        rays = positions[:, None] - origins
        cosines = dot_rows(rays, directions) / compute_lengths(rays).clip(min=1e-100)
        return positions, np.sqrt(np.abs(1 - cosines**2))

    # RANSAC on pairs of lines, and then iteratively reweighted least squares.
    pairs = np.random.default_rng(0).integers(len(origins), size=(2, TRIAL_COUNT, 1))
    positions, errors = intersect_lines((pairs == np.arange(len(origins))).sum(0, dtype=float))
    is_aligned = errors < MAX_LINE_ERROR
    if is_aligned.mean(1).max() < MIN_LINE_FRACTION:
        return None
    errors = errors[[is_aligned.sum(1).argmax()]]
    for _ in range(REWEIGHTING_COUNT):
        positions, errors = intersect_lines((errors < MAX_LINE_ERROR) / (errors + 1e-4))
    return positions[0] + points[0]
