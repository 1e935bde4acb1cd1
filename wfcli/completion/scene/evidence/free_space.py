"""Adds the sensor's evidence to an object: its viewpoint or normals, and the depth image around it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wfcli.completion.scene.evidence.sensor import Sensor
from wfcli.completion.scene.instances import Instance
from wfcli.geometry.cameras import crop_depth_image, estimate_pixel_angle, render_depth_image
from wfcli.geometry.evidence import Array, DepthImage
from wfcli.geometry.vectors import compute_centroid, compute_lengths, dot_rows, normalise_rows
from wfcli.io.records import apply_in_blocks

# In root-mean-square radii of the object's scan, which the network's frame scales to 1/3.
IMAGE_RADIUS = 4.0
DEPTH_TOLERANCE = 0.04


@dataclass(frozen=True)
class SensorView:
    """All points of a scan, as its sensor saw them."""

    points: Array
    sensor: Sensor

    def add_evidence(self, instance: Instance, has_background: bool) -> Instance:
        """Return `instance` with the sensor's evidence. A cropped scan does not show what is empty."""
        sensor = self.sensor
        sources = instance.evidence.sources | dict.fromkeys(("viewpoint", "normals"), sensor.source)
        sources["free_space"] = "range image" if sensor.image is None else "depth image"
        evidence = replace(
            instance.evidence,
            viewpoint=sensor.select_viewpoint(instance.indices),
            normals=None if sensor.normals is None else sensor.normals[instance.indices],
            depth_image=self._create_depth_image(instance) if has_background else None,
            sources=sources,
        )
        return replace(instance, evidence=evidence)

    @cached_property
    def _directions(self) -> np.ndarray:
        assert self.sensor.viewpoint is not None
        rays = self.points - self.sensor.viewpoint
        return apply_in_blocks(lambda block: normalise_rows(block).astype(np.float32), rays)

    def _create_depth_image(self, instance: Instance) -> DepthImage | None:
        if self.sensor.viewpoint is None:
            return None
        points = instance.select_points(self.points)
        centre = compute_centroid(points)
        rms_radius = float(np.sqrt(dot_rows(points - centre, points - centre).mean()))
        radius = IMAGE_RADIUS * rms_radius
        tolerance = DEPTH_TOLERANCE * rms_radius
        if self.sensor.image is not None:
            return crop_depth_image(self.sensor.image, centre, radius, tolerance)

        viewpoint = self.sensor.viewpoint
        is_from_station = np.broadcast_to(True, len(self.points))
        if not self.sensor.is_single_view:  # Use the station that recorded most of the object.
            sample = instance.indices[:: len(instance.indices) // 256 + 1]
            stations, counts = np.unique(viewpoint[sample], axis=0, return_counts=True)
            viewpoint = stations[counts.argmax()]
            is_from_station = (self.sensor.viewpoint == viewpoint).all(1)
        indices = instance.indices[is_from_station[instance.indices]]
        distance = np.linalg.norm(centre - viewpoint)
        if len(indices) < 9 or not distance > rms_radius:
            return None
        pixel_size = estimate_pixel_angle(self._directions[indices]) * distance
        axis = ((centre - viewpoint) / distance).astype(np.float32)
        in_cone = np.flatnonzero(self._directions @ axis > distance / np.hypot(distance, 1.5 * radius) - 1e-6)
        visible = self.points.take(in_cone[is_from_station[in_cone]], axis=0)
        image = render_depth_image(visible, viewpoint, centre, radius, pixel_size, tolerance)
        if (up := instance.evidence.up) is None:
            return image
        lowest = (self._directions[indices] @ up).max() + pixel_size / distance / 2
        highest = (self._directions[:: len(self.points) // 20_000 + 1] @ up).max()
        return _mark_sky_as_free(image, up, lowest, highest, distance + radius)


def _mark_sky_as_free(
    image: DepthImage, up: Array, lowest: float, highest: float, depth: float
) -> DepthImage:
    """Give `depth` to the pixels without a return whose elevation has a sine from `lowest` to `highest`.

    Elsewhere a missing return may be glass or dark paint. Above the object, the rays passed it.
    """
    rows, columns = np.indices(image.depth.shape) + 0.5
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(image.projection[:, :3]).T
    elevations = rays @ up / compute_lengths(rays)
    is_sky = (image.depth == 0) & (elevations > lowest) & (elevations < highest)
    return replace(image, depth=np.where(is_sky, np.float32(depth), image.depth))
