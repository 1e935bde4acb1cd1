"""Shaded images of several clouds through one camera, for thumbnails and comparison figures."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from wfcli.viz.preview import estimate_dot_radius
from wfcli.viz.renderer import PointLayer, create_canvas, draw_layers
from wfcli.viz.view_selection import compute_view_rotation, find_upright_frame, fit_cameras


class ShadedView:
    """A camera that fits all `clouds`. The first is the scan, and `azimuth` 0 faces its scanned side."""

    def __init__(
        self,
        clouds: Sequence[np.ndarray],
        up: np.ndarray | None = None,
        size: int = 380,
        azimuth: float = 50,
        elevation: float = 22,
    ) -> None:
        other_points = np.concatenate([np.empty((0, 3)), *clouds[1:]])
        self.frame = find_upright_frame(clouds[0], other_points, up, is_completion=True)
        upright_clouds = [self.frame.transform_points(cloud) for cloud in clouds]
        rotation = compute_view_rotation(azimuth, elevation)
        self.camera = fit_cameras(upright_clouds, [rotation], size, margin=size // 40)[0]

    def render_image(self, clouds: Sequence[tuple[np.ndarray, ArrayLike]]) -> Image.Image:
        """Render (points, colours) pairs with one depth buffer. `colours` is one RGB or one per point."""
        layers = []
        for points, colours in clouds:
            pixels = self.camera.project_points(self.frame.transform_points(points))
            layers.append(PointLayer(pixels, colours, estimate_dot_radius(pixels, zoom=1)))
        canvas = create_canvas(self.camera.size, self.camera.size)
        draw_layers(canvas, layers, is_shaded=True)
        return Image.fromarray(canvas)
