"""A before-and-after image of a scene: from behind its objects, and from above."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from wfcli.formatting import format_count
from wfcli.io.atomic_write import PathName
from wfcli.io.records import apply_in_blocks
from wfcli.viz.preview import estimate_dot_radius
from wfcli.viz.renderer import (
    NEW_COLOUR,
    SCAN_COLOUR,
    TEXT_COLOUR,
    PointLayer,
    create_canvas,
    draw_layers,
    write_png,
)
from wfcli.viz.view_selection import (
    choose_display_indices,
    compute_view_rotation,
    find_upright_frame,
    fit_cameras,
    subsample_strided,
)

_PANEL_SIZE = 760
_IMAGE_WIDTH = 2 * _PANEL_SIZE
_CAPTION_HEIGHT = 34
_LOWEST_GREY = 215
_HIGHEST_GREY = 110
_MAX_LABELS = 40
_DENSE_BACKGROUND_POINTS = 300_000
_REAR_AZIMUTH = 160
_REAR_ELEVATION = 35
_REAR_MARGIN = 30


def write_overview(
    path: PathName,
    scan: np.ndarray,
    added: np.ndarray,
    objects: Sequence[tuple[str, np.ndarray]],
    up: np.ndarray,
) -> None:
    """Save the result of `render_overview` as a PNG."""
    write_png(render_overview(scan, added, objects, up), path)


def render_overview(
    scan: np.ndarray, added: np.ndarray, objects: Sequence[tuple[str, np.ndarray]], up: np.ndarray
) -> Image.Image:
    """`objects` holds each completed object's name and its indices in `scan`. Other points are grey."""
    is_in_object = np.zeros(len(scan), bool)
    for _, indices in objects:
        is_in_object[indices] = True
    top_view = _render_top_view(scan, added, objects, is_in_object, up)
    if not is_in_object.any() or not len(added):
        return top_view
    rear_view = _render_rear_view(scan, added, is_in_object, up)
    return Image.fromarray(np.vstack([np.asarray(rear_view), np.asarray(top_view)]))


def _render_rear_view(
    scan: np.ndarray, added: np.ndarray, is_in_object: np.ndarray, up: np.ndarray
) -> Image.Image:
    """Return two panels that look towards the sensor, and so show the sides that it did not measure."""
    clouds = [
        points[choose_display_indices(len(points), _DENSE_BACKGROUND_POINTS)]
        for points in (scan[~is_in_object], scan[is_in_object], added)
    ]
    frame = find_upright_frame(clouds[1], clouds[2], up, is_completion=True)
    clouds = [frame.transform_points(points) for points in clouds]
    rotation = compute_view_rotation(_REAR_AZIMUTH, _REAR_ELEVATION)
    (camera,) = fit_cameras(clouds[1:], [rotation], _PANEL_SIZE, _REAR_MARGIN)
    background_pixels, object_pixels, new_pixels = map(camera.project_points, clouds)
    layers = [
        PointLayer(pixels, colour, estimate_dot_radius(pixels, zoom=1))
        for pixels, colour in ((object_pixels, SCAN_COLOUR), (new_pixels, NEW_COLOUR))
    ]
    canvas = create_canvas(_IMAGE_WIDTH, _PANEL_SIZE)
    for index, panel in enumerate(np.hsplit(canvas, 2)):
        # The background has its own depth buffer, so that a wall does not hide the objects in front of it.
        draw_layers(
            panel[:, : -_REAR_MARGIN // 2], [PointLayer(background_pixels, [_LOWEST_GREY] * 3, radius=1)]
        )
        draw_layers(panel, layers[: index + 1], is_shaded=True)
    rows = np.concatenate([object_pixels[:, 1], new_pixels[:, 1]]).clip(0, _PANEL_SIZE)
    cropped = canvas[max(int(rows.min()) - _REAR_MARGIN, 0) : int(rows.max()) + _REAR_MARGIN]
    image = Image.fromarray(np.vstack([create_canvas(_IMAGE_WIDTH, _CAPTION_HEIGHT), cropped]))
    _draw_captions(image, ["Scene from behind", "Completed, from behind"])
    return image


def _draw_captions(image: Image.Image, captions: Sequence[str]) -> None:
    for index, caption in enumerate(captions):
        position = (index * _PANEL_SIZE + 16, _CAPTION_HEIGHT - 8)
        ImageDraw.Draw(image).text(position, caption, TEXT_COLOUR, ImageFont.load_default(19), "ls")


def _render_top_view(
    scan: np.ndarray,
    added: np.ndarray,
    objects: Sequence[tuple[str, np.ndarray]],
    is_in_object: np.ndarray,
    up: np.ndarray,
) -> Image.Image:
    scan_pixels, new_pixels, height = _project_from_above(scan, added, is_in_object, up)
    low, high = np.quantile(subsample_strided(scan_pixels, 20_000)[:, 2], [0.05, 0.98])

    def normalise_heights(pixels: np.ndarray) -> np.ndarray:
        return ((pixels[:, 2:] - low) / ((high - low) or 1)).clip(0, 1).astype(np.float32)

    background_pixels = scan_pixels[~is_in_object]
    object_pixels = scan_pixels[is_in_object]
    # The radius follows the point density: a fixed one would leave a close-up object nearly white.
    area = sum(np.ptp(scan_pixels[indices, :2], axis=0).prod() for _, indices in objects)
    radius = int(np.clip(0.25 * np.sqrt(area / max(len(object_pixels) + len(new_pixels), 1)), 1, 3))
    background_radius = radius - 1 if len(background_pixels) >= _DENSE_BACKGROUND_POINTS else radius
    greys = _LOWEST_GREY + (_HIGHEST_GREY - _LOWEST_GREY) * normalise_heights(background_pixels)
    background = create_canvas(_PANEL_SIZE, height)
    draw_layers(background, [PointLayer(background_pixels, greys, background_radius)])
    layers = [
        PointLayer(pixels, colour * (0.7 + 0.3 * normalise_heights(pixels)), radius)
        for pixels, colour in ((object_pixels, 0.75 * np.array(SCAN_COLOUR)), (new_pixels, NEW_COLOUR))
    ]

    image = Image.new("RGB", (_IMAGE_WIDTH, height + _CAPTION_HEIGHT), "white")
    object_count = format_count(len(objects), "object")
    captions = (
        f"Scene from above: {format_count(len(scan), 'point')}, objects in blue",
        f"Completed: {format_count(len(added), 'new point')} in orange, on {object_count}",
    )
    for index in range(2):
        panel = background.copy()
        draw_layers(panel, layers[: index + 1])
        image.paste(Image.fromarray(panel), (index * _PANEL_SIZE, _CAPTION_HEIGHT))
    _draw_captions(image, captions)
    draw = ImageDraw.Draw(image)
    label_font = ImageFont.load_default(12)
    for name, indices in objects[:_MAX_LABELS]:
        position = (scan_pixels[indices, 0].mean(), scan_pixels[indices, 1].min() + _CAPTION_HEIGHT - 2)
        draw.text(position, name, TEXT_COLOUR, label_font, "md")
    return image


def _project_from_above(
    scan: np.ndarray, added: np.ndarray, is_in_object: np.ndarray, up: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the pixel coordinates of `scan` and `added` in a panel that fits the objects, and its height."""
    right = np.eye(3)[0 if abs(up[0]) < 0.9 else 1]
    down = np.cross(right, up) / np.linalg.norm(np.cross(right, up))
    axes = np.column_stack([np.cross(up, down), down, up])
    clouds = [apply_in_blocks(lambda block: (block - scan[0]) @ axes, points) for points in (scan, added)]
    if is_in_object.any():
        low, high = np.quantile(np.vstack([clouds[0][is_in_object], clouds[1]]), [0.002, 0.998], axis=0)
    else:
        low, high = np.quantile(clouds[0], [0.01, 0.99], axis=0)
    extent = (high - low)[:2]
    extent += 0.25 * (extent.max() or 1)
    zoom = _PANEL_SIZE / extent.max()
    height = int(extent[1] * zoom)
    for points in clouds:
        points -= (low + high) / 2
        points *= zoom
        points += (_PANEL_SIZE / 2, height / 2, 0)
    return clouds[0], clouds[1], height
