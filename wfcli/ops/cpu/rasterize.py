"""Depth maps of triangles, row by row: each row of a triangle is one span, which vectorises."""

import math

import numpy as np

from wfcli.ops.cpu.jit import helper, kernel

type Corner = tuple[float, float, float]

# Twice the area, in pixels, below which a triangle's plane is numerically unreliable.
MIN_PLANE_AREA = 1e-3


@helper
def _project_vertex(vertex: np.ndarray, camera: np.ndarray) -> Corner:
    x = vertex[0]
    y = vertex[1]
    z = vertex[2]
    w = camera[3, 0] * x + camera[3, 1] * y + camera[3, 2] * z + camera[3, 3]
    scale = 1.0 / w if w > 0 else np.nan
    # Subtract half a pixel, so that pixel centres have integer coordinates.
    return (
        (camera[0, 0] * x + camera[0, 1] * y + camera[0, 2] * z + camera[0, 3]) * scale - 0.5,
        (camera[1, 0] * x + camera[1, 1] * y + camera[1, 2] * z + camera[1, 3]) * scale - 0.5,
        (camera[2, 0] * x + camera[2, 1] * y + camera[2, 2] * z + camera[2, 3]) * scale,
    )


@helper
def _clip_span(
    start: Corner, end: Corner, row: int, grow: float, left: float, right: float
) -> tuple[float, float]:
    """Clip a row's span to the inside of one edge, offset by `grow`, of an anticlockwise triangle."""
    run = end[0] - start[0]
    rise = end[1] - start[1]
    if rise == 0:
        return left, right
    crossing = start[0] + (run * (row - start[1]) + grow * (abs(run) + abs(rise))) / rise
    return (left, min(right, crossing)) if rise > 0 else (max(left, crossing), right)


@kernel
def draw_triangles(triangles: np.ndarray, camera: np.ndarray, grow: float, depths: np.ndarray) -> None:
    last_pixel = depths.shape[0] - 1.0
    for index in range(len(triangles)):
        a = _project_vertex(triangles[index, 0], camera)
        b = _project_vertex(triangles[index, 1], camera)
        c = _project_vertex(triangles[index, 2], camera)
        area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
        if not math.isfinite(area) or (a == b and b == c):
            continue
        if area < 0:
            b, c = c, b
            area = -area
        min_depth = np.float32(min(a[2], b[2], c[2]))
        max_depth = np.float32(max(a[2], b[2], c[2]))
        slope_x = 0.0
        slope_y = 0.0
        origin = float(min_depth)
        if area > MIN_PLANE_AREA:
            slope_x = ((b[2] - a[2]) * (c[1] - a[1]) - (c[2] - a[2]) * (b[1] - a[1])) / area
            slope_y = ((c[2] - a[2]) * (b[0] - a[0]) - (b[2] - a[2]) * (c[0] - a[0])) / area
            origin = a[2] - slope_x * a[0] - slope_y * a[1] - grow * (abs(slope_x) + abs(slope_y))
        min_x = max(min(a[0], b[0], c[0]) - grow, 0.0)
        max_x = min(max(a[0], b[0], c[0]) + grow, last_pixel)
        min_y = max(min(a[1], b[1], c[1]) - grow, 0.0)
        max_y = min(max(a[1], b[1], c[1]) + grow, last_pixel)
        if min_x > max_x or min_y > max_y:
            continue
        for row in range(math.ceil(min_y), int(max_y) + 1):
            left, right = _clip_span(a, b, row, grow, min_x, max_x)
            left, right = _clip_span(b, c, row, grow, left, right)
            left, right = _clip_span(c, a, row, grow, left, right)
            if left > right:
                continue
            first_column = math.ceil(left)
            first_depth = np.float32(origin + slope_y * row + slope_x * first_column)
            step = np.float32(slope_x)
            for offset in range(int(right) + 1 - first_column):
                column = np.uint64(first_column + offset)
                depth = min(max(first_depth + step * np.float32(np.int32(offset)), min_depth), max_depth)
                depths[np.uint64(row), column] = min(depths[np.uint64(row), column], depth)
