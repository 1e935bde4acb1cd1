"""The point renderer behind every PNG: a depth buffer of round dots, in numpy alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from wfcli.io.atomic_write import PathName, write_atomically

SCAN_COLOUR = (150, 180, 216)
NEW_COLOUR = (255, 150, 56)
TEXT_COLOUR = (40, 46, 56)

# A pixel's key holds the depth in its upper 32 bits and the point's index in its lower 32.
# One integer minimum then performs the depth test and records which point passed it.
_INDEX_BITS = 32
_EMPTY_KEY = np.iinfo(np.int64).max
_DEPTH_STEPS_PER_PIXEL = 256
_MAX_DEPTH = 2**22
_LIGHT_DIRECTION = (-0.4, 0.55, 0.73)
_SHADING_OFFSETS = (-6, -4, -2, 2, 4, 6)


@dataclass(frozen=True)
class PointLayer:
    """`colours` is one RGB colour or one for each point. `radius` is in pixels."""

    points: np.ndarray
    colours: ArrayLike
    radius: float = 1.6


def create_canvas(width: int, height: int) -> np.ndarray:
    """Return a white RGB image, (height, width, 3)."""
    return np.full((height, width, 3), 255, np.uint8)


def get_source_colours(synthetic: np.ndarray | None, point_count: int) -> np.ndarray:
    """Return (point_count, 3) colours that distinguish measured from synthetic points."""
    if synthetic is None:
        synthetic = np.zeros(point_count, bool)
    return np.where(synthetic[:, None], NEW_COLOUR, SCAN_COLOUR)


def draw_layers(canvas: np.ndarray, layers: Sequence[PointLayer], is_shaded: bool = False) -> None:
    """Draw `layers` onto `canvas` with one shared depth buffer.

    Each point is (column, row, height towards the camera), all in pixels.
    `is_shaded` lights the surface that the depth buffer describes.
    """
    keys = np.full(canvas.shape[:2], _EMPTY_KEY)
    point_count = 0
    for layer in layers:
        np.minimum(keys, _rasterize_layer(layer, point_count, keys.shape), out=keys)
        point_count += len(layer.points)
    is_covered = keys != _EMPTY_KEY
    indices = keys[is_covered] & (2**_INDEX_BITS - 1)
    palette = [np.broadcast_to(np.asarray(layer.colours, np.float32), layer.points.shape) for layer in layers]
    colours = np.concatenate(palette)[indices]
    if is_shaded:
        depths = (keys[is_covered] >> _INDEX_BITS).astype(np.float32) / _DEPTH_STEPS_PER_PIXEL
        colours *= _compute_brightness(depths, is_covered)[:, None]
    canvas[is_covered] = colours.clip(0, 255)


def write_png(image: Image.Image, path: PathName) -> None:
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, "PNG", compress_level=2)


def _rasterize_layer(layer: PointLayer, first_index: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return the key of the nearest dot in each pixel. The layer's indices start at `first_index`."""
    height, width = shape
    columns, rows, heights = layer.points.T
    visible = np.flatnonzero((columns >= 0) & (columns < width) & (rows >= 0) & (rows < height))
    pixels = rows[visible].astype(np.intp) * width + columns[visible].astype(np.intp)
    depths = -heights[visible].clip(-_MAX_DEPTH, _MAX_DEPTH) * _DEPTH_STEPS_PER_PIXEL
    keys = np.full(shape, _EMPTY_KEY)
    np.minimum.at(keys.ravel(), pixels, (depths.astype(np.int64) << _INDEX_BITS) | (visible + first_index))
    # One dilation by a square for every two by a cross gives an octagon, which is nearly a disc.
    for iteration in range(round(layer.radius)):
        source = keys.copy()
        _dilate_rows(keys, source)
        if iteration % 3 == 0:
            source = keys.copy()
        _dilate_rows(keys.T, source.T)
    return keys


def _dilate_rows(keys: np.ndarray, source: np.ndarray) -> None:
    np.minimum(keys[1:], source[:-1], out=keys[1:])
    np.minimum(keys[:-1], source[1:], out=keys[:-1])


def _compute_brightness(depths: np.ndarray, is_covered: np.ndarray) -> np.ndarray:
    """Return a factor for each covered pixel: diffuse light, ambient occlusion and depth cueing."""
    padded_mask = np.pad(is_covered, max(_SHADING_OFFSETS))
    pixels = np.flatnonzero(padded_mask)
    depth_buffer = np.full(padded_mask.size, np.inf, np.float32)
    depth_buffer[pixels] = depths
    slopes = []
    occlusion = np.zeros_like(depths)
    for stride in (1, padded_mask.shape[1]):
        numerator = np.zeros_like(depths)
        denominator = np.full_like(depths, 1e-3)
        for offset in _SHADING_OFFSETS:
            difference = depth_buffer[pixels + offset * stride] - depths
            is_same_surface = np.abs(difference) < 3 * abs(offset) + 2
            numerator += np.where(is_same_surface, difference, 0) * offset
            denominator += is_same_surface * np.float32(offset**2)
            occlusion += np.clip(-difference - 2 * abs(offset), 0, 30) / abs(offset)
        slopes.append(numerator / denominator)
    slope_x, slope_y = slopes
    light_x, light_y, light_z = _LIGHT_DIRECTION
    # Rows increase downwards, and depth away from the camera.
    diffuse = (slope_x * light_x - slope_y * light_y + light_z) / np.sqrt(slope_x**2 + slope_y**2 + 1)
    depth_cue = 0.93 - 0.45 * depths / is_covered.shape[1]
    brightness = (0.42 + 0.58 * diffuse.clip(0, 1)) * np.exp(-0.018 * occlusion) * depth_cue
    return 1.1 * brightness.clip(0.15, 1)
