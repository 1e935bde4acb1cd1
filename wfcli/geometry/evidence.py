"""What is known about an object besides its points. All values are in the coordinates of those points."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wfcli.geometry.boxes import OrientedBox
from wfcli.geometry.kernels.distances import compute_polytope_distance
from wfcli.geometry.vectors import Array

# In pixels. The distance to a silhouette is resolved in these steps.
SILHOUETTE_RADII = (1, 2, 3, 5, 9)


@dataclass(frozen=True)
class DepthImage:
    """A pinhole depth image. Space in front of a pixel's depth was observed to be empty."""

    depth: NDArray[np.float32]  # (H, W), along the optical axis; 0 where nothing was measured
    # (3, 4): (x, y, z, 1) to (column * depth, row * depth, depth). Pixel (0, 0) covers [0, 1) x [0, 1).
    projection: Array
    tolerance: float = 0.0  # how far in front of the measured depth a surface may lie, for sensor noise

    @property
    def focal_length(self) -> float:
        """In pixels."""
        return float(np.linalg.norm(np.cross(self.projection[0, :3], self.projection[2, :3])))

    @cached_property
    def _depth_bounds(self) -> tuple[list[NDArray[np.float32]], list[NDArray[np.float32]]]:
        """The minimum and maximum free depth within 0 pixels and within each silhouette radius."""
        minima = [_filter_image(self.depth, np.minimum, 1) - np.float32(self.tolerance)]
        maxima = minima.copy()
        for step in np.diff(SILHOUETTE_RADII, prepend=0).tolist():
            minima.append(_filter_image(minima[-1], np.minimum, step))
            maxima.append(_filter_image(maxima[-1], np.maximum, step))
        return minima, maxima

    def compute_signed_distance(self, positions: Array) -> Array:
        """Return the approximate distance to the observed free space: negative in it, inf out of view."""
        columns, rows, depths = self.projection[:, :3] @ positions.T + self.projection[:, 3:]
        height, width = self.depth.shape
        is_in_view = (columns >= 0) & (columns < width * depths) & (rows >= 0) & (rows < height * depths)
        distances = np.full(len(positions), np.inf)
        if not is_in_view.any():
            return distances
        depths = depths[is_in_view]
        pixels = (rows[is_in_view] / depths).astype(np.intp).clip(max=height - 1) * width
        pixels += (columns[is_in_view] / depths).astype(np.intp).clip(max=width - 1)

        minima, maxima = self._depth_bounds
        offsets = depths - minima[0].take(pixels)
        is_free = offsets < 0
        magnitudes = np.abs(offsets)
        pixel_sizes = depths / self.focal_length
        for radius, minimum, maximum in zip(SILHOUETTE_RADII, minima[1:], maxima[1:], strict=True):
            axial = np.where(is_free, minimum.take(pixels) - depths, depths - maximum.take(pixels))
            magnitudes = np.minimum(magnitudes, np.maximum(axial, (radius - 0.5) * pixel_sizes))
        distances[is_in_view] = np.copysign(magnitudes, offsets)
        return distances


@dataclass(frozen=True)
class Evidence:
    """Every field is optional."""

    viewpoint: Array | None = None  # (3,), or (N, 3) with one sensor position for each point
    normals: Array | None = None  # (N, 3), outward; used only without a viewpoint
    up: Array | None = None  # (3,), unit length
    support_height: float | None = None  # of the support plane along `up`
    depth_image: DepthImage | None = None
    box: OrientedBox | None = None  # contains the object
    # Convex regions that other objects occupy. Each is (K, 4): outward unit normals and plane offsets,
    # so that `normal @ position + offset` is negative inside.
    neighbours: tuple[Array, ...] = ()
    sources: dict[str, str] = field(default_factory=dict)  # the origin of each field that is set

    @property
    def has_constraints(self) -> bool:
        """Whether `compute_signed_distance` can be finite."""
        constraints = (self.support_height, self.depth_image, self.box)
        return bool(self.neighbours) or any(constraint is not None for constraint in constraints)

    def compute_signed_distance(self, positions: Array) -> Array:
        """Return how far (Q, 3) `positions` lie inside the space that the object may fill, in input units.

        That space is above the support, inside the box, and outside the neighbours and the observed free
        space. The distance is negative outside it, and inf where no constraint applies.
        """
        distances = np.full(len(positions), np.inf)
        if self.up is not None and self.support_height is not None:
            distances = positions @ self.up - self.support_height
        for region in (self.box, self.depth_image):
            if region is not None:
                distances = np.minimum(distances, region.compute_signed_distance(positions))
        for planes in self.neighbours:
            distances = np.minimum(distances, compute_polytope_distance(planes, positions))
        return distances

    def to_json(self) -> dict[str, dict[str, Any]]:
        """Return the source of each field that is set, with its value if that is small."""
        entries: dict[str, dict[str, Any]] = {}
        if self.viewpoint is not None:
            entries["viewpoint"] = {"value": self.viewpoint.tolist() if self.viewpoint.ndim == 1 else None}
        elif self.normals is not None:
            entries["normals"] = {}
        if self.up is not None:
            entries["up"] = {"value": self.up.tolist()}
        if self.support_height is not None:
            entries["support"] = {"value": float(self.support_height)}
        if self.depth_image is not None:
            entries["free_space"] = {}
        if self.box is not None:
            entries["box"] = {}
        if self.neighbours:
            entries["neighbours"] = {"value": len(self.neighbours)}
        return {name: {"source": self.sources.get(name), **entry} for name, entry in entries.items()}


def _filter_image(image: NDArray[np.float32], reduce: np.ufunc, step: int) -> NDArray[np.float32]:
    """Return the minimum or maximum of each pixel and the eight at a distance of `step`."""
    padded = np.pad(image, step, mode="edge")
    rows = reduce(reduce(padded[: -2 * step], padded[2 * step :]), padded[step:-step])
    return reduce(reduce(rows[:, : -2 * step], rows[:, 2 * step :]), rows[:, step:-step])
