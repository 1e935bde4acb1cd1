"""A grid of captioned panels of coloured points and polylines, all from one camera."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from wfcli.viz.renderer import PointLayer, create_canvas, draw_layers
from wfcli.viz.view_selection import compute_view_rotation, find_upright_frame, fit_cameras

PANEL_SIZE = 380
CAPTION_HEIGHT = 30
_MARGIN = 14
_SUPERSAMPLING = 2
# A side view shows both the scanned and the added points.
_AZIMUTH = 50
_ELEVATION = 22


@dataclass(frozen=True)
class Panel:
    """Each layer is drawn over the previous one. Its points are (N, 3), or (N, 2) in [-1, 1] for a plane."""

    caption: str
    layers: Sequence[PointLayer]
    lines: Sequence[tuple[np.ndarray, tuple[int, ...]]] = ()  # (L, 3) polylines, with their colours


class PanelRenderer:
    """Renders panels with the camera that fits `scan` and `completed`."""

    def __init__(self, scan: np.ndarray, completed: np.ndarray, up: np.ndarray | None = None) -> None:
        self._frame = find_upright_frame(scan, completed, up, is_completion=True)
        clouds = [self._frame.transform_points(cloud) for cloud in (scan, completed)]
        rotation = compute_view_rotation(_AZIMUTH, _ELEVATION)
        self._camera = fit_cameras(clouds, [rotation], PANEL_SIZE, _MARGIN)[0]

    def render_grid(self, rows: Sequence[Sequence[Panel]]) -> Image.Image:
        row_height = PANEL_SIZE + CAPTION_HEIGHT
        grid = Image.new("RGB", (PANEL_SIZE * max(map(len, rows)), row_height * len(rows)), "white")
        for row, panels in enumerate(rows):
            for column, panel in enumerate(panels):
                grid.paste(self._render_panel(panel), (column * PANEL_SIZE, row * row_height))
        return grid

    def _project_points(self, points: np.ndarray) -> np.ndarray:
        """Return each point's column, row and height towards the camera, in supersampled pixels."""
        if points.shape[1] == 2:
            planar_pixels = points * (1, -1) * (PANEL_SIZE / 2 - 2 * _MARGIN) + PANEL_SIZE / 2
            pixels = np.pad(planar_pixels, ((0, 0), (0, 1)))
        else:
            pixels = self._camera.project_points(self._frame.transform_points(points))
        return _SUPERSAMPLING * (pixels + np.array([0, CAPTION_HEIGHT, 0]))

    def _render_panel(self, panel: Panel) -> Image.Image:
        canvas = create_canvas(_SUPERSAMPLING * PANEL_SIZE, _SUPERSAMPLING * (PANEL_SIZE + CAPTION_HEIGHT))
        for layer in panel.layers:
            pixels = self._project_points(layer.points)
            # A sparse cloud has no surface to shade, so distant points fade to white.
            opacity = (0.85 + 0.9 * pixels[:, 2:] / (_SUPERSAMPLING * PANEL_SIZE)).clip(0.35, 1)
            colours = 255 - opacity * (255 - np.asarray(layer.colours))
            draw_layers(canvas, [PointLayer(pixels, colours, _SUPERSAMPLING * layer.radius)])
        image = Image.fromarray(canvas)
        draw = ImageDraw.Draw(image)
        for polyline, colour in panel.lines:
            vertices = self._project_points(polyline)[:, :2]
            draw.line(vertices.ravel().tolist(), colour, 2 * _SUPERSAMPLING, "curve")
        image = image.reduce(_SUPERSAMPLING)
        font = ImageFont.load_default(15)
        ImageDraw.Draw(image).text((PANEL_SIZE / 2, 22), panel.caption, "black", font, "ms")
        return image
