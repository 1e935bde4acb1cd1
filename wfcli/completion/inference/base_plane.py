"""Finds the plane on which an object stood while it was scanned from all sides. Lengths are in frame units.

Such a scan lacks little but its base, and ends there in a planar rim. Without that plane as evidence, the
model may continue the sides of the object below it.
"""

import numpy as np

from wfcli.completion.prediction import Prediction
from wfcli.completion.selection import MAX_UNDERSIDE_COSINE
from wfcli.geometry.planes import compute_heights, fit_plane
from wfcli.geometry.vectors import Array, dot_rows, normalise_rows
from wfcli.ops import cpu

HOLE_DISTANCE = 0.03
# Of the predicted surface. A single view, whose outline may be planar too, covers about half.
MIN_COVERED_FRACTION = 0.65
MIN_COVERED_FRACTION_ABOVE = 0.8
MIN_UP_COSINE = 0.7
MIN_KNOWN_UP_COSINE = 0.98
MIN_UP_CERTAINTY = 0.35
RIM_TOLERANCE = 0.008
MIN_RIM_FRACTION = 0.7
MIN_RIM_POINTS = 30
MIN_RIM_SPREAD = 0.05  # the standard deviation along the rim's minor axis
# A wall that overhangs more than this, like a ball's, hides its own continuation from the scanner.
MIN_WALL_COSINE = -0.3
WALL_HEIGHT = 0.04
MAX_FRACTION_BELOW = 0.002
TRIAL_COUNT = 128


def _fit_rim_plane(rim: Array) -> Array | None:
    """Return the plane that most of the (N, 3) `rim` lies in, by RANSAC, or None if there is none."""
    first, second, third = np.random.default_rng(0).choice(rim, (3, TRIAL_COUNT))
    normals = normalise_rows(np.cross(second - first, third - first))
    is_inlier = np.abs(rim @ normals.T - dot_rows(first, normals)) < RIM_TOLERANCE
    is_inlier &= normals.any(1)
    inliers = rim[is_inlier[:, is_inlier.sum(0).argmax()]]
    if len(inliers) < MIN_RIM_FRACTION * len(rim):
        return None
    is_wide = np.linalg.eigvalsh(np.cov(inliers.T))[1] > MIN_RIM_SPREAD**2
    return fit_plane(inliers) if is_wide else None


def find_base_plane(prediction: Prediction, known_up: Array | None = None) -> Array | None:
    """Return the (4,) plane, with an upward normal, or None. It and `known_up` are in input coordinates."""
    axes = prediction.frame.axes[0].numpy()
    patches = prediction.patches
    assert prediction.up is not None
    estimated_up = prediction.up.double().numpy() if known_up is None else known_up @ axes
    if np.linalg.norm(estimated_up) < MIN_UP_CERTAINTY or not len(patches):
        return None
    up = estimated_up / np.linalg.norm(estimated_up)
    centres = patches.centres.numpy()
    squared_distances, nearest = cpu.knn(centres, prediction.pool.numpy(), 1)
    is_covered = squared_distances[:, 0] < HOLE_DISTANCE**2
    areas = patches.areas.numpy()
    if np.average(is_covered, weights=areas) < MIN_COVERED_FRACTION:
        return None

    scan = prediction.pool.double().numpy()
    is_underside = ~is_covered & (patches.normals.numpy() @ up < MAX_UNDERSIDE_COSINE) & (centres @ up < 0)
    rim = scan[nearest[is_underside, 0]]
    if len(rim) < MIN_RIM_POINTS or (plane := _fit_rim_plane(rim)) is None:
        return None
    plane *= np.sign(plane[:3] @ up)
    if plane[:3] @ up < (MIN_UP_COSINE if known_up is None else MIN_KNOWN_UP_COSINE):
        return None
    heights = compute_heights(plane, scan)
    patch_heights = compute_heights(plane, centres)
    is_above = patch_heights > 0
    is_wall = is_covered & is_above & (patch_heights < WALL_HEIGHT)
    if not is_wall.any() or np.median(patches.normals.numpy()[is_wall] @ plane[:3]) < MIN_WALL_COSINE:
        return None
    if np.quantile(heights, MAX_FRACTION_BELOW) < -2 * RIM_TOLERANCE:
        return None
    if areas[is_covered & is_above].sum() < MIN_COVERED_FRACTION_ABOVE * areas[is_above].sum():
        return None
    normal = axes @ plane[:3] if known_up is None else known_up
    inliers = prediction.frame.to_input(prediction.pool[None])[0].numpy()[heights > -2 * RIM_TOLERANCE]
    return np.append(normal, -(inliers @ normal).min())
