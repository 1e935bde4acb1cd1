"""Finds what a file and the options say about the sensor: its position, its image and the normals."""

from dataclasses import dataclass, replace

import numpy as np

from wfcli.completion.options import CompletionOptions
from wfcli.completion.scene.graph import sample_rows
from wfcli.geometry import cameras
from wfcli.geometry.evidence import Array, DepthImage
from wfcli.geometry.kernels.normals import estimate_normals
from wfcli.geometry.planes import compute_heights
from wfcli.geometry.vectors import compute_centroid, compute_lengths, dot_rows, normalise_rows
from wfcli.geometry.viewpoint import is_single_view, triangulate_viewpoint
from wfcli.io import Cloud
from wfcli.ops import cpu

NORMAL_PROBE_COUNT = 512
MIN_CONSISTENT_FRACTION = 0.85
MAX_FITTED_PIXELS = 2000
MIN_IMAGE_POINTS = 20_000
MAX_IMAGE_POINTS = 1_000_000
MIN_OPTICAL_AXIS_COSINE = 0.9
MIN_VIEW_COSINE = 0.45  # between the optical axis and any ray
MIN_FRAME_DEPTH_RATIO = 2.5
MIN_SWEEP_RANGE_RATIO = 3.0
MIN_SWEEP_CORRELATION = 0.7
MAX_LAYERED_FRACTION = 0.125


@dataclass(frozen=True)
class Sensor:
    viewpoint: Array | None = None  # (3,), or (N, 3) with one for each point
    normals: Array | None = None  # (N, 3), only without a viewpoint
    source: str = ""  # of either: option, camera, file, origin or rays
    image: DepthImage | None = None  # of an organised cloud from a pinhole camera
    pixel_indices: np.ndarray | None = None  # (N,), into the flattened image
    image_up: Array | None = None  # the direction of the image's first row
    is_image_rendered: bool = False  # if so, the image ends where the points do

    @property
    def is_single_view(self) -> bool:
        return self.viewpoint is not None and self.viewpoint.ndim == 1

    def select_viewpoint(self, indices: np.ndarray) -> Array | None:
        """Return `viewpoint` for the points at `indices`."""
        return self.viewpoint if self.viewpoint is None or self.is_single_view else self.viewpoint[indices]


def find_sensor(cloud: Cloud, options: CompletionOptions, axis_scale: Array) -> Sensor:
    """Return the sensor of `cloud`, whose points are the file's times `axis_scale`.

    The sources are tried in the order: option, image grid, file, origin, rays, normals.
    """
    if options.viewpoint == "none":
        return Sensor()
    if options.viewpoint is not None:
        viewpoint = np.array(options.viewpoint) * axis_scale
        return _fit_camera(cloud, viewpoint, "option") or Sensor(viewpoint, source="option")
    for centre in (np.zeros(3), None):
        if sensor := _fit_camera(cloud, centre, "camera"):
            return sensor
    if cloud.viewpoints is not None and cloud.viewpoints.ndim == 2:
        return Sensor(cloud.viewpoints * axis_scale, source="file")
    # Some files state the sensor's pose but keep their points in the sensor's frame.
    if not options.as_is and (_is_lidar_sweep(cloud.points) or is_single_view(cloud.points, np.zeros(3))):
        return Sensor(np.zeros(3), source="origin")
    if cloud.viewpoints is not None:
        return Sensor(cloud.viewpoints * axis_scale, source="file")
    if not options.as_is and (sensor := triangulate_sensor(cloud.points, is_scene=False)):
        return sensor
    return Sensor(normals=_select_outward_normals(cloud), source="file")


def render_missing_image(points: Array, sensor: Sensor) -> Sensor:
    """Return `sensor` with a depth image of `points`, if they are a camera's view that lost its grid."""
    if (
        sensor.viewpoint is None
        or not sensor.is_single_view
        or sensor.image
        or len(points) < MIN_IMAGE_POINTS
    ):
        return sensor
    directions = normalise_rows(points[:: len(points) // MAX_IMAGE_POINTS + 1] - sensor.viewpoint)
    (axis,) = normalise_rows(compute_centroid(directions)[None])
    image_up = None
    if not sensor.viewpoint.any():
        if abs(axis[2]) < MIN_OPTICAL_AXIS_COSINE:  # A camera looks along z, and a lidar across it.
            return sensor
        axis = np.array([0, 0, np.sign(axis[2])])
        image_up = np.array([0, -axis[2], 0])
    if (cosine := (directions @ axis).min()) < MIN_VIEW_COSINE:
        return sensor
    radius = 1.01 * np.sqrt(1 - cosine**2) / cosine
    pixel_size = cameras.estimate_pixel_angle(directions)
    image = cameras.render_depth_image(points, sensor.viewpoint, sensor.viewpoint + axis, radius, pixel_size)
    pixels = cameras.project_points(image.projection, points)[0]
    columns, rows = np.nan_to_num(pixels).clip(0, len(image.depth) - 1).astype(np.intp).T
    pixel_indices = rows * len(image.depth) + columns
    return replace(
        sensor, image=image, pixel_indices=pixel_indices, image_up=image_up, is_image_rendered=True
    )


def _fit_camera(cloud: Cloud, centre: Array | None, source: str) -> Sensor | None:
    if (grid := cloud.grid) is None:
        return None
    sample = sample_rows(len(cloud), MAX_FITTED_PIXELS)
    rows, columns = np.divmod(grid.indices[sample], grid.width)
    projection = cameras.fit_projection(cloud.points[sample], np.column_stack([columns, rows]) + 0.5, centre)
    if projection is None:
        return None
    depth = np.zeros((grid.height, grid.width), np.float32)
    depth.reshape(-1)[grid.indices] = compute_heights(projection[2], cloud.points).clip(min=0)
    viewpoint = cameras.compute_camera_centre(projection) if centre is None else centre
    row_axis, optical_axis = projection[1:, :3]
    image_up = (row_axis @ optical_axis) * optical_axis - row_axis
    image_up /= np.linalg.norm(image_up)
    return Sensor(viewpoint, None, source, DepthImage(depth, projection), grid.indices, image_up)


def triangulate_sensor(points: Array, is_scene: bool) -> Sensor | None:
    """Return the sensor of a frame in world coordinates. Unless `is_scene`, its depths must prove it one.

    One object gets none, so that its completion does not depend on the order of its rows.
    """
    if len(points) < MIN_IMAGE_POINTS or (viewpoint := triangulate_viewpoint(points)) is None:
        return None
    is_scene = is_scene or has_frame_depth_range(
        compute_lengths(points[:: len(points) // 4096 + 1] - viewpoint)
    )
    return Sensor(viewpoint, source="rays") if is_scene and is_single_view(points, viewpoint) else None


def has_frame_depth_range(depths: np.ndarray) -> bool:
    """Whether `depths` vary as those of a whole frame do, and more than those of a cropped object."""
    nearest, farthest = np.quantile(depths, [0.05, 0.95])
    return bool(farthest > MIN_FRAME_DEPTH_RATIO * nearest)


def _is_lidar_sweep(points: Array) -> bool:
    """Whether `points` thin out with their range from the origin, and do not occlude each other from there.

    Motion compensation destroys the regular ray pattern that `is_single_view` needs.
    """
    sample = points.take(sample_rows(len(points), 16_384), axis=0)
    ranges = compute_lengths(sample)
    nearest, farthest = np.sort(ranges)[[len(ranges) // 20, 19 * len(ranges) // 20]]
    if len(sample) < 2048 or not 0 < MIN_SWEEP_RANGE_RATIO * nearest < farthest < np.inf:
        return False
    sample = sample[ranges > 0]
    ranges = ranges[ranges > 0]
    directions = sample / ranges[:, None]
    adjacent = cpu.knn(directions[:1024], directions, 2)[1][:, 1]
    is_layered = np.abs(np.log(ranges[adjacent] / ranges[:1024])) > 0.1
    squared_spacing = cpu.knn(sample[:1024] / nearest, sample / nearest, 9)[0][:, -1]
    if is_layered.mean() > MAX_LAYERED_FRACTION or not squared_spacing.all():
        return False
    return bool(np.corrcoef(np.log(ranges[:1024]), np.log(squared_spacing))[0, 1] > MIN_SWEEP_CORRELATION)


def _select_outward_normals(cloud: Cloud) -> Array | None:
    """Return the file's normals at unit length, unless they are unoriented, inward or not normal at all."""
    if (normals := cloud.normals) is None or len(cloud) < 30:
        return None
    normals = np.nan_to_num(normals, copy=False, posinf=0, neginf=0)
    sample = sample_rows(len(cloud), 8192)
    points = cloud.points[sample]
    sampled_normals = normalise_rows(normals[sample])
    probes = points[:NORMAL_PROBE_COUNT]
    probe_normals = sampled_normals[:NORMAL_PROBE_COUNT]
    neighbours = cpu.knn(probes, points, 12)[1]
    is_consistent = np.einsum("pi,pki->pk", probe_normals, sampled_normals[neighbours[:, :6]]) > 0
    cosines = dot_rows(estimate_normals(points, neighbours)[0], probe_normals)
    offsets = probes - compute_centroid(points)
    is_outward = dot_rows(offsets, probe_normals).mean() > 0.05 * compute_lengths(offsets).mean()
    if is_consistent.mean() < MIN_CONSISTENT_FRACTION or np.median(np.abs(cosines)) < 0.8 or not is_outward:
        return None
    return normalise_rows(normals)
