"""Converts a cloud or mesh to what the page shows: thinned, upright, encoded arrays and a thumbnail."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from wfcli.formatting import format_count
from wfcli.geometry.mesh_sampling import sample_surface
from wfcli.io import Cloud, Mesh
from wfcli.viz.renderer import get_source_colours
from wfcli.viz.shaded_view import ShadedView
from wfcli.viz.view_selection import choose_display_indices, find_upright_frame

THUMBNAIL_SIZE = 160
MAX_DISPLAY_FACES = 500_000
_MAX_THUMBNAIL_POINTS = 30_000
_FRONT_AZIMUTH = 50
_REAR_AZIMUTH = 125
_AXIS_LIMIT = 20  # in object sizes, as in viewer.js
_MAX_COORDINATE = 1e6  # in object sizes; keeps a distant outlier finite in float32
# From the renderer's (right, up, front) to plotly's z-up axes.
_Y_UP_TO_Z_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


@dataclass(frozen=True)
class Geometry:
    payload: dict[str, Any]  # what `viewer.js` decodes
    thumbnail_url: str
    note: str  # says whether it was thinned, and how up was found


def create_geometry(
    cloud: Cloud,
    isotropic_points: np.ndarray,
    mesh: Mesh | None,
    object_ids: np.ndarray | None,
    up: np.ndarray | None,
    max_points: int,
) -> Geometry:
    """`isotropic_points` is `cloud.points` with each axis scaled to one unit. A missing `up` is estimated."""
    synthetic = np.zeros(len(cloud), bool) if cloud.synthetic is None else cloud.synthetic
    if up is not None and not (np.isfinite(up).all() and up.any()):
        up = None
    notes = []
    if mesh and max(len(mesh.faces), len(mesh.vertices)) > MAX_DISPLAY_FACES:
        notes.append(f"The mesh has {len(mesh.faces):,} faces, so only its vertices are shown.")
        mesh = None
    indices = np.arange(len(cloud)) if mesh else _thin_by_source(synthetic, max_points)
    if len(indices) < len(cloud):
        notes.append(f"Thinned for display: {len(indices):,} of {len(cloud):,} points.")
    if up is None:
        notes.append("Up is estimated.")

    points = isotropic_points[indices]
    synthetic = synthetic[indices]
    frame = find_upright_frame(points[~synthetic], points[synthetic], up, is_completion=True)
    thumbnail_url = _render_thumbnail(points, synthetic, mesh, up=frame.matrix[:, 1])
    matrix = frame.matrix @ _Y_UP_TO_Z_UP
    positions = ((points - frame.centre) @ matrix).clip(-_MAX_COORDINATE, _MAX_COORDINATE)
    if distant_count := int((np.abs(positions).max(axis=1) > _AXIS_LIMIT).sum()):
        notes.append(f"Too distant to show: {format_count(distant_count, 'point')}.")
    axis_scale = _recover_axis_scale(cloud.points[indices], points)
    confidence = None if cloud.confidence is None else np.nan_to_num(cloud.confidence[indices]).clip(0, 1)
    colours = cloud.colours
    # Positions are relative to the centre, so float32 loses nothing at map coordinates.
    arrays = {
        "positions": positions.astype("<f4"),
        "synthetic": synthetic.astype("u1"),
        "confidence": None if confidence is None else confidence.astype("<f4"),
        "objects": None if object_ids is None else object_ids[indices].astype("<i4"),
        "colours": None if colours is None else colours[indices].astype("u1"),
        "faces": mesh.faces.astype("<u4") if mesh else None,
    }
    payload: dict[str, Any] = {
        name: base64.b64encode(values.tobytes()).decode()
        for name, values in arrays.items()
        if values is not None
    }
    # The file's coordinates are origin + position @ to_file.
    payload["origin"] = (frame.centre / axis_scale).tolist()
    payload["toFile"] = (np.linalg.inv(matrix) / axis_scale).tolist()
    return Geometry(payload, thumbnail_url, " ".join(notes))


def _thin_by_source(synthetic: np.ndarray, max_points: int) -> np.ndarray:
    """Measured and synthetic points each get half of `max_points`, and whatever the others do not use."""
    groups = [np.flatnonzero(~synthetic), np.flatnonzero(synthetic)]
    budgets = [max(max_points // 2, max_points - len(other)) for other in reversed(groups)]
    chosen = [
        group[choose_display_indices(len(group), budget)]
        for group, budget in zip(groups, budgets, strict=True)
    ]
    return np.concatenate(chosen)


def _recover_axis_scale(points: np.ndarray, scaled_points: np.ndarray) -> np.ndarray:
    magnitudes = np.abs(points).max(axis=0, initial=0)
    scaled_magnitudes = np.abs(scaled_points).max(axis=0, initial=0)
    return np.divide(scaled_magnitudes, magnitudes, out=np.ones(3), where=magnitudes > 0)


def _render_thumbnail(points: np.ndarray, synthetic: np.ndarray, mesh: Mesh | None, up: np.ndarray) -> str:
    """Return a data URL of an image that frames the synthetic points, from the side that they are on."""
    is_unconnected = np.ones(len(points), bool)
    if mesh:
        is_unconnected[mesh.faces] = False
    indices = choose_display_indices(len(points), _MAX_THUMBNAIL_POINTS)
    points = points[indices]
    synthetic = synthetic[indices]
    is_unconnected = is_unconnected[indices]
    azimuth = _REAR_AZIMUTH if synthetic.any() else _FRONT_AZIMUTH
    measured = points[~synthetic]
    added = points[synthetic]
    if len(added) and np.ptp(points, axis=0).max() > 2 * np.ptp(added, axis=0).max() and not mesh:
        # A scene's background would make its objects a few pixels wide.
        measured = measured[((measured >= added.min(axis=0)) & (measured <= added.max(axis=0))).all(axis=1)]
    view = ShadedView([measured, added], up, THUMBNAIL_SIZE, azimuth)
    clouds = [(points[is_unconnected], get_source_colours(synthetic, len(points))[is_unconnected])]
    if mesh:
        samples = sample_surface(mesh, _MAX_THUMBNAIL_POINTS)
        clouds.append((samples.points, get_source_colours(samples.synthetic, len(samples.points))))
    buffer = io.BytesIO()
    view.render_image(clouds).save(buffer, "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
