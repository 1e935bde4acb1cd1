"""Polygon triangulation, and the tokeniser that OBJ and OFF share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from wfcli.io.errors import FormatError
from wfcli.io.formats.mesh.texture import convert_unit_colors


def triangulate_polygons(
    vertices: np.ndarray, polygons: np.ndarray | Sequence[Sequence[int]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split polygons into triangles, in the polygons' order.

    Return (F, 3) vertex indices, (F,) polygon indices and (F, 3) corner indices within the polygon.
    A polygon is split into a fan from its first corner, or by ear clipping if the fan would overlap itself.
    """
    empty = np.empty((0, 3), np.int64)
    results = [(empty, empty[:, 0], empty)]
    for polygon_indices, group in _group_by_size(polygons):
        if group.shape[1] < 3 or not len(group):
            continue
        if not 0 <= group.min() <= group.max() < len(vertices):
            raise FormatError(f"damaged: faces refer to vertices beyond the {len(vertices):,} that there are")
        rows, corners = _triangulate_group(vertices, group)
        faces = group if group.shape[1] == 3 else group[rows[:, None], corners]
        results.append((faces, polygon_indices[rows], corners))
    if len(results) == 2:
        return results[1]
    faces, polygon_indices, corners = (np.concatenate(arrays) for arrays in zip(*results, strict=True))
    order = np.argsort(polygon_indices, kind="stable")
    return faces[order], polygon_indices[order], corners[order]


def _group_by_size(polygons: np.ndarray | Sequence[Sequence[int]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if isinstance(polygons, np.ndarray) and polygons.ndim == 2:
        yield np.arange(len(polygons)), polygons.astype(np.int64)
        return
    indices_by_size = defaultdict(list)
    for index, polygon in enumerate(polygons):
        indices_by_size[len(polygon)].append(index)
    for indices in indices_by_size.values():
        yield np.array(indices), np.array([polygons[index] for index in indices], np.int64)


def _triangulate_group(vertices: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each triangle's row in `group` and its (3,) corner indices."""
    polygon_count, size = group.shape
    fan = np.array([[0, corner, corner + 1] for corner in range(1, size - 1)])
    rows = np.repeat(np.arange(polygon_count), size - 2)
    if size == 3:
        return rows, np.broadcast_to(fan, group.shape)
    corners = np.tile(fan, (polygon_count, 1, 1))
    with np.errstate(all="ignore"):
        offsets = vertices[group] - vertices[group[:, :1]]
        fan_normals = np.cross(offsets[:, 1:-1], offsets[:, 2:])
        normals = fan_normals.sum(axis=1)
        is_concave = (np.einsum("pfk,pk->pf", fan_normals, normals) < 0).any(axis=1)
    is_used = np.ones((polygon_count, size - 2), bool)
    for row in np.flatnonzero(is_concave & np.isfinite(normals).all(axis=1)):
        triangles = _clip_ears(offsets[row], normals[row])[: size - 2]
        corners[row, : len(triangles)] = triangles
        is_used[row, len(triangles) :] = False
    return rows[is_used.ravel()], corners[is_used]


def _clip_ears(outline: np.ndarray, normal: np.ndarray) -> np.ndarray:
    from mapbox_earcut import triangulate_float64

    projected = np.ascontiguousarray(np.delete(outline, np.abs(normal).argmax(), axis=1))
    triangles = triangulate_float64(projected, np.array([len(outline)], np.uint32)).reshape(-1, 3)
    # Ascending corner indices have the polygon's winding.
    return np.sort(triangles, axis=1)


def read_token_rows(path: Path) -> Iterator[list[str]]:
    """Yield the tokens of each non-empty line, without comments and with continued lines joined."""
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\\\n", " ")
    return filter(None, (line.partition("#")[0].split() for line in text.split("\n")))


def parse_positions(rows: list[list[str]]) -> np.ndarray:
    if any(len(row) < 3 for row in rows):
        raise FormatError("truncated or damaged: a vertex has fewer than three coordinates")
    return np.array([row[:3] for row in rows], np.float64).reshape(-1, 3)


def parse_colors(rows: list[list[str]]) -> np.ndarray | None:
    """Parse each row's first three tokens, from 0 to 1 or to 255. A shorter row is white; None if all are."""
    has_color = np.array([len(row) >= 3 for row in rows], bool)
    if not has_color.any():
        return None
    values = np.array([row[:3] for row in rows if len(row) >= 3], np.float64)
    colors = np.full((len(rows), 3), 255, np.uint8)
    colors[has_color] = convert_unit_colors(values / 255 if (values >= 2).any() else values)
    return colors
