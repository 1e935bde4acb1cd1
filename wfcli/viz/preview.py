"""A before-and-after image of one object, from four directions."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from wfcli.formatting import format_count
from wfcli.geometry.mesh_sampling import sample_surface
from wfcli.io import Mesh
from wfcli.io.atomic_write import PathName
from wfcli.io.cloud import as_points
from wfcli.viz.renderer import (
    NEW_COLOUR,
    SCAN_COLOUR,
    TEXT_COLOUR,
    PointLayer,
    create_canvas,
    draw_layers,
    get_source_colours,
    write_png,
)
from wfcli.viz.view_selection import (
    choose_display_indices,
    compute_view_rotation,
    find_upright_frame,
    fit_cameras,
    subsample_strided,
)

PANEL_SIZE = 380
_MARGIN = 10
_CAPTION_HEIGHT = 34
_ROW_HEIGHT = PANEL_SIZE + _CAPTION_HEIGHT
_MAX_POINTS = 120_000
_MESH_SAMPLE_COUNT = 300_000
# Azimuth and elevation, in degrees.
_VIEWS = {"front": (-25, 15), "side": (70, 15), "behind": (155, 20), "above": (-130, 55)}
_VIEW_NAME_COLOUR = (125, 132, 143)


def write_preview(
    path: PathName,
    before: ArrayLike,
    added: ArrayLike,
    up: ArrayLike | None = None,
    labels: tuple[str, str] = ("Scan", "Completed"),
    keep_before: bool = True,
    mesh: Mesh | None = None,
    show_added: bool = True,
) -> None:
    """Save the result of `render_preview` as a PNG."""
    write_png(render_preview(before, added, up, labels, keep_before, mesh, show_added), path)


def render_preview(
    before: ArrayLike,
    added: ArrayLike,
    up: ArrayLike | None = None,
    labels: tuple[str, str] = ("Scan", "Completed"),
    keep_before: bool = True,
    mesh: Mesh | None = None,
    show_added: bool = True,
) -> Image.Image:
    """Return four views of `before` (N x 3), above the same views with `added` (M x 3) in orange.

    `up` is the object's up direction. Without `keep_before`, the bottom row shows `added` alone.
    `mesh` adds a row in which its synthetic parts are orange. `show_added=False` omits the row of `added`.
    """
    clouds = [as_points(before, "before"), as_points(added, "added")]
    scan, new_points = (_thin_points(cloud) for cloud in clouds)
    frame = find_upright_frame(scan, new_points, None if up is None else np.asarray(up, float), keep_before)
    scan = frame.transform_points(scan).clip(-1e3, 1e3)
    new_points = frame.transform_points(new_points).clip(-1e3, 1e3)
    rotations = [compute_view_rotation(*angles) for angles in _VIEWS.values()]
    cameras = fit_cameras([scan, new_points], rotations, PANEL_SIZE, _MARGIN)
    scan_radius = estimate_dot_radius(scan, cameras[0].zoom)
    new_radius = estimate_dot_radius(new_points, cameras[0].zoom)

    added_text = format_count(len(clouds[1]), "point")
    if keep_before:
        added_text = f"+ {format_count(len(clouds[1]), 'new point')}"
    captions = [(labels[0], format_count(len(clouds[0]), "point"), SCAN_COLOUR)]
    if show_added:
        captions.append((labels[1], added_text, NEW_COLOUR))
    if mesh is not None:
        samples = sample_surface(mesh, _MESH_SAMPLE_COUNT)
        mesh_points = frame.transform_points(samples.points)
        mesh_colours = get_source_colours(samples.synthetic, len(mesh_points))
        captions.append(
            ("Mesh", f"synthetic surface; {format_count(len(mesh.faces), 'face')} in all", NEW_COLOUR)
        )

    canvas = create_canvas(PANEL_SIZE * len(cameras), len(captions) * _ROW_HEIGHT)
    for column, camera in zip(np.hsplit(canvas, len(cameras)), cameras, strict=True):
        scan_layer = PointLayer(camera.project_points(scan), SCAN_COLOUR, scan_radius)
        rows = [[scan_layer]]
        if show_added:
            new_layer = PointLayer(camera.project_points(new_points), NEW_COLOUR, new_radius)
            rows.append([new_layer, scan_layer] if keep_before else [new_layer])
        if mesh is not None:
            rows.append([PointLayer(camera.project_points(mesh_points), mesh_colours, radius=1)])
        for panel, layers in zip(np.vsplit(column, len(rows)), rows, strict=True):
            draw_layers(panel[_CAPTION_HEIGHT:], layers, is_shaded=True)

    image = Image.fromarray(canvas)
    _draw_captions(image, captions)
    return image


def estimate_dot_radius(points: np.ndarray, zoom: float) -> int:
    """Return a radius in pixels at which a dense cloud closes into a surface and a sparse one does not."""
    if len(points) < 2:
        return 3
    sample = subsample_strided(points, 3000)
    queries = subsample_strided(sample, 48)
    squared_distances = sum((queries[:, axis, None] - sample[:, axis]) ** 2 for axis in range(3))
    neighbour_count = min(4, len(sample) - 1)
    squared_radius = np.median(np.partition(squared_distances, neighbour_count, axis=1)[:, neighbour_count])
    area_per_point = np.pi * squared_radius / neighbour_count * len(sample) / len(points)
    return int(np.clip(np.ceil(0.75 * np.sqrt(area_per_point) * zoom), 1, 3))


def _thin_points(points: np.ndarray) -> np.ndarray:
    points = points[choose_display_indices(len(points), _MAX_POINTS)]
    return points[np.isfinite(points).all(axis=1)]


def _draw_captions(image: Image.Image, captions: list[tuple[str, str, tuple[int, int, int]]]) -> None:
    draw = ImageDraw.Draw(image)
    large_font = ImageFont.load_default(19)
    small_font = ImageFont.load_default(14)
    for row, (label, legend, colour) in enumerate(captions):
        baseline = row * _ROW_HEIGHT + 26
        draw.text((16, baseline), label, TEXT_COLOUR, large_font, "ls")
        left = 32 + draw.textlength(label, large_font)
        draw.ellipse((left, baseline - 11, left + 11, baseline), colour)
        draw.text((left + 18, baseline), legend, TEXT_COLOUR, small_font, "ls")
    for column, name in enumerate(_VIEWS):
        draw.text(((column + 0.5) * PANEL_SIZE, _ROW_HEIGHT + 2), name, _VIEW_NAME_COLOUR, small_font, "ms")
