"""Makes the unmeasured underside of an upright object planar. Lengths are in frame units."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wfcli.completion.mesh.distance_grid import DistanceGrid
from wfcli.completion.mesh.surfels import Surfels
from wfcli.geometry.vectors import normalise_rows
from wfcli.ops import cpu

# The underside faces down by this cosine, within this height of its lowest part.
MIN_DOWNWARD_COSINE = 0.8
UNDERSIDE_HEIGHT = 0.04
# Its lowest part is this quantile of the downward surface in this range, so that a spike does not count.
LOWEST_QUANTILE = 0.03
SEARCH_HEIGHT = 0.1
MIN_UNDERSIDE_NODES = 12
# It is round, like a ball's, if this fraction of its normals' variance is linear in the position.
MIN_ROUNDNESS = 0.8
# An underside within this height of the base is extruded down to it, except near a measured downward surface.
MAX_EXTRUSION_HEIGHT = 0.06
EXTRUDED_QUANTILE = 0.9
EXTRUSION_SAMPLE_COUNT = 6
MIN_MEASURED_COSINE = 0.3
MEASURED_RADIUS = 0.015
# Steepens the extruded distances, so that the plane alone positions the surface up to the base's edge.
EXTRUSION_SLOPE = 3


@dataclass(frozen=True)
class Constraints:
    """What is known about the object's surroundings. Every field is optional."""

    # From (Q, 3) positions to their distance inside the space that the object may fill.
    clearance: Callable[[np.ndarray], np.ndarray] | None = None
    up: np.ndarray | None = None
    support_height: float | None = None  # along `up`


@dataclass(frozen=True)
class BasePlane:
    """No part of the mesh is below this plane."""

    up: np.ndarray
    height: float

    @property
    def is_axis_aligned(self) -> bool:
        return np.count_nonzero(self.up) == 1

    def compute_heights(self, positions: np.ndarray) -> np.ndarray:
        return positions @ self.up - self.height

    def project_points(self, positions: np.ndarray) -> np.ndarray:
        # In this order, a plane that is normal to an axis gives every point exactly the same coordinate.
        return positions - np.outer(positions @ self.up, self.up) + self.height * self.up


def _find_underside(solid: DistanceGrid, up: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced points on the underside, and their normals."""
    is_near = np.abs(solid.values) < solid.cell / 2
    nodes = solid.corner + solid.cell * np.argwhere(is_near)
    normals = normalise_rows(solid.compute_gradients(nodes, solid.cell))
    points = nodes - solid.values[is_near][:, None] * normals
    heights = points @ up
    mask = (normals @ up < -MIN_DOWNWARD_COSINE) & (heights < heights.min(initial=np.inf) + SEARCH_HEIGHT)
    if mask.any():
        mask &= heights < np.quantile(heights[mask], LOWEST_QUANTILE) + UNDERSIDE_HEIGHT
    return points[mask], normals[mask]


def _is_round(points: np.ndarray, normals: np.ndarray, up: np.ndarray) -> bool:
    horizontal = np.eye(3) - np.outer(up, up)
    offsets, tilts = ((rows - rows.mean(axis=0)) @ horizontal for rows in (points, normals))
    residuals = tilts - offsets @ np.linalg.lstsq(offsets, tilts, rcond=1e-6)[0]
    return bool(np.square(residuals).sum() < (1 - MIN_ROUNDNESS) * np.square(tilts).sum())


def _extrude_to_plane(
    solid: DistanceGrid, plane: BasePlane, top: float, surfels: Surfels, constraints: Constraints
) -> DistanceGrid:
    """Return `solid` with its part below the height `top` continued down through `plane`."""
    indices = np.ogrid[*map(slice, solid.values.shape)]
    heights = plane.compute_heights(solid.corner) + sum(map(np.multiply, indices, solid.cell * plane.up))
    nodes = np.argwhere((heights > -2 * solid.cell) & (heights < top))
    heights = heights[*nodes.T]
    positions = solid.corner + solid.cell * nodes
    steps = np.outer(np.linspace(0, 1, EXTRUSION_SAMPLE_COUNT), top - heights)
    distances = np.min([solid.interpolate(positions + np.outer(step, plane.up)) for step in steps], axis=0)

    is_measured = surfels.normals @ plane.up < -MIN_MEASURED_COSINE
    is_measured &= plane.compute_heights(surfels.centres) < top
    if is_measured.any() and len(nodes):
        footprint = plane.project_points(surfels.centres[is_measured])
        squared_distances = cpu.knn(plane.project_points(positions), footprint, 1)[0][:, 0]
        distances = np.maximum(distances, MEASURED_RADIUS - np.sqrt(squared_distances))
    if constraints.clearance is not None:
        # The support is a constraint too, and must not limit the nodes at the plane.
        raised = positions + np.outer((solid.cell - heights).clip(min=0), plane.up)
        distances = np.maximum(distances, -constraints.clearance(raised))
    values = solid.values.copy()
    values[*nodes.T] = np.minimum(values[*nodes.T], np.minimum(distances, EXTRUSION_SLOPE * distances))
    return replace(solid, values=values)


def add_base(
    solid: DistanceGrid, surfels: Surfels, scan: np.ndarray, constraints: Constraints
) -> tuple[DistanceGrid, BasePlane | None]:
    """Return `solid` extended through its base, and the plane at which to cut it, if there is one.

    The plane is the support, or else the level of the predicted underside. It is below the (N, 3) `scan`.
    """
    up = constraints.up
    if up is None:
        return solid, None
    points, normals = _find_underside(solid, up)
    is_flat = len(points) >= MIN_UNDERSIDE_NODES and not _is_round(points, normals, up)
    height = constraints.support_height
    if height is None:
        if not is_flat:
            return solid, None
        height = float(np.median(points @ up))
    plane = BasePlane(up, min(height, float((scan @ up).min())))
    if is_flat:
        top = np.quantile(plane.compute_heights(points), EXTRUDED_QUANTILE).clip(min=0) + 1.5 * solid.cell
        if top < MAX_EXTRUSION_HEIGHT:
            solid = _extrude_to_plane(solid, plane, top, surfels, constraints)
    return solid, plane
