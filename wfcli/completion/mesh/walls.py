"""Detects thin walls: neighbourhoods that hold two clean, parallel sheets and so resemble noise."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from wfcli.completion.mesh.distance_grid import DistanceGrid
from wfcli.completion.mesh.kernels.fitting import fit_consensus_planes

# Only neighbourhoods that deviate from a plane by this fraction of their radius are examined.
MIN_RELATIVE_DEVIATION = 0.06
# A neighbour lies on a sheet if it is within this fraction of that deviation.
SHEET_TOLERANCE = 0.2
# The point's own sheet holds at least this fraction of the neighbours.
MIN_SHEET_FRACTION = 0.3
# The heights of the other neighbours vary by at most this fraction of their mean.
MAX_THICKNESS_VARIATION = 0.25
# Their centroid is at most this fraction of the radius to the side. A step in a depth image is farther.
MAX_LATERAL_OFFSET = 0.4
# In frame units. A predicted solid's core lies deeper than this, and is false if this fraction of a wall's
# surface faces it.
CORE_DEPTH = 0.025
MIN_FACING_FRACTION = 0.1


@dataclass(frozen=True)
class Walls:
    """The rows, among S neighbourhoods of K points, that belong to a thin wall."""

    rows: np.ndarray  # (W,)
    normals: np.ndarray  # (W, 3), pointing away from the other sheet
    thicknesses: np.ndarray  # (W,)
    is_on_sheet: np.ndarray  # (W, K)


def find_walls(
    points: np.ndarray, neighbours: np.ndarray, radii: np.ndarray, deviations: np.ndarray
) -> Walls:
    """`deviations` is the RMS distance of each row of `neighbours` from its least-squares plane."""
    tolerances = np.where(deviations > MIN_RELATIVE_DEVIATION * radii, SHEET_TOLERANCE * deviations, 0)
    normals = np.zeros((len(neighbours), 3), np.float32)
    counts = np.zeros(len(neighbours), np.int64)
    fit_consensus_planes(points, neighbours, tolerances, normals, counts)
    rows = np.flatnonzero(counts >= MIN_SHEET_FRACTION * neighbours.shape[1])
    offsets = points[neighbours[rows]] - points[neighbours[rows, :1]]
    heights = np.einsum("wkc,wc->wk", offsets, normals[rows])
    is_on_sheet = np.abs(heights) < 3 * tolerances[rows, None]
    other_counts = (~is_on_sheet).sum(axis=1)
    means = heights.sum(axis=1, where=~is_on_sheet) / other_counts.clip(min=1)
    variances = np.square(heights - means[:, None]).sum(axis=1, where=~is_on_sheet) / other_counts.clip(min=1)
    is_wall = (other_counts > 0) & (variances < (MAX_THICKNESS_VARIATION * means) ** 2)
    centroids = offsets.sum(axis=1, where=~is_on_sheet[..., None]) / other_counts.clip(min=1)[:, None]
    is_wall &= np.square(centroids).sum(axis=1) - means**2 < (MAX_LATERAL_OFFSET * radii[rows]) ** 2
    outward = -np.sign(means)[:, None] * normals[rows]
    return Walls(
        rows[is_wall], outward[is_wall].astype(np.float32), np.abs(means[is_wall]), is_on_sheet[is_wall]
    )


def remove_false_cores(prior: DistanceGrid, centres: np.ndarray, normals: np.ndarray) -> DistanceGrid:
    """Return `prior` without the thick solids in front of a wall's (N, 3) points.

    The model sees such a wall as one sheet, and so may complete a bowl to a ball.
    """
    labels, count = ndimage.label(prior.values < -CORE_DEPTH)
    probes = np.rint((centres + 2 * CORE_DEPTH * normals - prior.corner) / prior.cell).astype(np.intp)
    probe_labels = labels[tuple(probes.clip(0, np.array(labels.shape) - 1).T)]
    is_false = np.bincount(probe_labels, minlength=count + 1) > MIN_FACING_FRACTION * len(centres)
    is_false[0] = False
    if not is_false.any():
        return prior
    core_distances = ndimage.distance_transform_edt(~is_false[labels], prior.cell).astype(np.float32)
    return replace(prior, values=np.maximum(prior.values, 2 * CORE_DEPTH - core_distances))
