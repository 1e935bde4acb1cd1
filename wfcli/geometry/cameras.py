"""Pinhole cameras: fitting one to an organised cloud, and depth images around an object."""

import numpy as np
from numpy.typing import NDArray

from wfcli.geometry.evidence import Array, DepthImage
from wfcli.geometry.vectors import build_upright_axes
from wfcli.ops import cpu

MAX_REPROJECTION_ERROR = 1.0  # in pixels
MAX_HALF_ANGLE_TANGENT = 2.0
MAX_IMAGE_SIZE = 640
# A surface seen at this slope, depth step per pixel width, has an incidence angle of 80 degrees.
MAX_SURFACE_SLOPE = 5.7


def project_points(projection: Array, points: Array) -> tuple[Array, Array]:
    """Return the (N, 2) column and row, and the (N,) depth, of `points`."""
    projected = projection[:, :3] @ points.T + projection[:, 3:]
    with np.errstate(divide="ignore", invalid="ignore"):
        return (projected[:2] / projected[2]).T, projected[2]


def compute_camera_centre(projection: Array) -> Array:
    """Return the position that a (3, 4) `projection` looks from."""
    return np.linalg.solve(projection[:, :3], -projection[:, 3])


def fit_projection(points: Array, pixels: Array, centre: Array | None = None) -> Array | None:
    """Return the projection of `DepthImage` that takes `points` to (N, 2) `pixels`, or None if none does.

    This is the direct linear transform. Coplanar points determine a camera only with its `centre`.
    """
    if len(points) < 12:
        return None
    origin = points.mean(0) if centre is None else centre
    point_scale = np.abs(points - origin).mean() or 1.0
    pixel_scale = pixels.max() or 1.0
    sources = (points - origin) / point_scale
    if centre is None:
        sources = np.column_stack([sources, np.ones(len(sources))])
    column, row = pixels.T[..., None] / pixel_scale
    equations = np.block([[sources, 0 * sources, -column * sources], [0 * sources, sources, -row * sources]])
    eigenvalues, eigenvectors = np.linalg.eigh(equations.T @ equations)
    if not eigenvalues[1] > 100 * abs(eigenvalues[0]) + 1e-12 * eigenvalues[-1]:
        return None

    solution = eigenvectors[:, 0].reshape(3, -1) * [[pixel_scale], [pixel_scale], [1]]
    matrix = solution[:, :3] / point_scale
    if not np.linalg.cond(matrix) < 1e7:  # An orthographic grid, such as a height map, has no centre.
        return None
    projection = np.column_stack([matrix, solution[:, 3:].sum(1) - matrix @ origin])
    fitted_pixels, depths = project_points(projection, points)
    errors = np.linalg.norm(fitted_pixels - pixels, axis=1)
    if not np.quantile(errors, 0.95) < MAX_REPROJECTION_ERROR:
        return None
    return projection * np.sign(np.median(depths)) / np.linalg.norm(matrix[2])


def crop_depth_image(image: DepthImage, centre: Array, radius: float, tolerance: float) -> DepthImage:
    """Return the part of `image` that shows the sphere at `centre`."""
    (pixel,), (depth,) = project_points(image.projection, centre[None])
    pixel_radius = 2 + image.focal_length * radius / depth
    left, top = np.maximum(pixel - pixel_radius, 0).astype(int)
    right, bottom = np.ceil(pixel + pixel_radius).astype(int)
    projection = image.projection - np.outer([left, top, 0], image.projection[2])
    return DepthImage(image.depth[top:bottom, left:right], projection, tolerance)


def estimate_pixel_angle(directions: Array) -> float:
    """Return an angle that spans the gaps between (N, 3) unit rays, even between a lidar's rings."""
    probes = directions[:: len(directions) // 256 + 1]
    squared_distances = cpu.knn(probes, directions, min(9, len(directions)))[0]
    return max(float(np.sqrt(np.median(squared_distances[:, -1]))), 1e-9)


def render_depth_image(
    points: Array, viewpoint: Array, centre: Array, radius: float, pixel_size: float, tolerance: float = 0.0
) -> DepthImage:
    """Return the nearest of `points` in each pixel of a camera at `viewpoint` that frames a sphere.

    `pixel_size` is measured at the sphere's `centre`.
    """
    distance = np.linalg.norm(centre - viewpoint)
    half_extent = min(radius, MAX_HALF_ANGLE_TANGENT * distance)
    size = int(np.clip(2 * half_extent / pixel_size, 2, MAX_IMAGE_SIZE))
    focal_length = size / 2 * distance / half_extent
    intrinsics = np.array([[focal_length, 0, size / 2], [0, focal_length, size / 2], [0, 0, 1]])
    matrix = intrinsics @ build_upright_axes((centre - viewpoint) / distance).T
    projection = np.column_stack([matrix, -matrix @ viewpoint])

    pixels, depths = project_points(projection, points)
    columns, rows = pixels.T
    is_in_view = (depths > 0) & (columns >= 0) & (columns < size) & (rows >= 0) & (rows < size)
    depth = np.full((size, size), np.inf)
    np.minimum.at(depth, (rows[is_in_view].astype(int), columns[is_in_view].astype(int)), depths[is_in_view])
    return DepthImage(np.nan_to_num(depth, posinf=0).astype(np.float32), projection, tolerance)


def find_flying_pixels(image: DepthImage) -> NDArray[np.bool_]:
    """Mark the pixels that lie between a foreground and a background: far from both opposite neighbours."""
    depth = np.pad(np.where(image.depth > 0, image.depth, np.nan), 1, constant_values=np.nan)
    centre = depth[1:-1, 1:-1]
    max_step = MAX_SURFACE_SLOPE * centre / image.focal_length
    is_flying = np.zeros(centre.shape, bool)
    for before, after in ((depth[:-2, 1:-1], depth[2:, 1:-1]), (depth[1:-1, :-2], depth[1:-1, 2:])):
        is_nearer = centre < np.maximum(before, after) - max_step
        is_flying |= is_nearer & (centre > np.minimum(before, after) + max_step)
    return is_flying
