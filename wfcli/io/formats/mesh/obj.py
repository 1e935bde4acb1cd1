"""OBJ meshes, with their MTL materials.

trimesh is not used: it resolves relative indices from the wrong vertex, duplicates the vertices for each
material, and rounds map coordinates.
"""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from wfcli.io.errors import FormatError
from wfcli.io.formats.mesh.container import Mesh
from wfcli.io.formats.mesh.polygons import (
    parse_colors,
    parse_positions,
    read_token_rows,
    triangulate_polygons,
)
from wfcli.io.formats.mesh.texture import (
    NO_IMAGE,
    Texture,
    TextureImage,
    convert_unit_colors,
    find_referenced_file,
    read_pixels,
)
from wfcli.io.formats.rows import format_rows

# An option of `map_Kd`, such as "-s 1 1 1" or "-clamp on".
_MAP_OPTION = re.compile(r"-(\w+)((?: (?:[-+.\d]+|on|off|[rgbmlz])(?= ))+) ")


@dataclass
class _Statements:
    vertices: list[list[str]] = field(default_factory=list)
    uv: list[list[str]] = field(default_factory=list)
    polygons: list[list[int]] = field(default_factory=list)
    # For each polygon: its corner tokens, and the length of `uv`, the material and the object at that line.
    contexts: list[tuple[list[str], int, str, str]] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)


@dataclass
class _Material:
    color: np.ndarray = field(default_factory=lambda: np.ones(3))
    image_path: Path | None = None
    map_options: dict[str, list[str]] = field(default_factory=dict)


def read_obj(path: Path) -> Mesh:
    statements = _parse_statements(path)
    vertices = parse_positions(statements.vertices)
    faces, polygon_indices, corners = triangulate_polygons(vertices, statements.polygons)
    colors = parse_colors([row[3:] for row in statements.vertices])
    texture = _read_texture(path, statements, polygon_indices, corners)
    if colors is not None and texture is not None and not texture.images:
        texture = None  # Exporters add a default material to a mesh with vertex colours.
    mesh = Mesh(vertices, faces, colors if texture is None else None, texture=texture)
    part_names, polygon_parts = _index_names([context[3] for context in statements.contexts])
    if not any(part_names):
        return mesh
    return replace(mesh, part_names=part_names, face_parts=polygon_parts[polygon_indices])


def _parse_statements(path: Path) -> _Statements:
    statements = _Statements()
    material = ""
    part = ""
    for keyword, *tokens in read_token_rows(path):
        if keyword == "v":
            statements.vertices.append(tokens)
        elif keyword == "f":
            if len(tokens) < 3:
                raise FormatError("truncated or damaged: a face has fewer than three corners")
            count = len(statements.vertices)
            statements.polygons.append([_resolve_index(token.partition("/")[0], count) for token in tokens])
            statements.contexts.append((tokens, len(statements.uv), material, part))
        elif keyword == "vt":
            statements.uv.append([*tokens, "0"][:2])
        elif keyword == "usemtl":
            material = " ".join(tokens)
        elif keyword == "o":
            part = " ".join(tokens)
        elif keyword == "mtllib":
            statements.libraries += re.findall(r"(?i)\S.*?(?:\.mtl(?= )|$)", " ".join(tokens))
        elif keyword == "surf":
            raise FormatError("has free-form surfaces, which are not supported; export it as polygons")
    return statements


def _resolve_index(token: str, count: int) -> int:
    """Convert an index that starts at 1, or counts back from the latest of `count` entries if negative."""
    index = int(token)
    return index + count if index < 0 else index - 1


def _index_names(names: list[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the distinct names in order of first use, and each entry's index into them."""
    indices: dict[str, int] = {}
    entries = [indices.setdefault(name, len(indices)) for name in names]
    return tuple(indices), np.array(entries, np.intp)


def _read_materials(path: Path) -> dict[str, _Material]:
    materials: dict[str, _Material] = {}
    material = _Material()
    for keyword, *tokens in read_token_rows(path):
        text = " ".join(tokens)
        if keyword == "newmtl":
            material = materials.setdefault(text, _Material())
        elif keyword == "Kd" and tokens and tokens[0] not in ("spectral", "xyz"):
            material.color = np.resize(np.array(tokens, np.float64), 3)
        elif keyword.lower() == "map_kd":
            while option := _MAP_OPTION.match(text):
                material.map_options[option[1]] = option[2].split()
                text = text[option.end() :]
            material.image_path = find_referenced_file(text, path)
    return materials


def _read_texture(
    path: Path, statements: _Statements, polygon_indices: np.ndarray, corners: np.ndarray
) -> Texture | None:
    materials: dict[str, _Material] = {}
    for library in dict.fromkeys(statements.libraries):
        if library_path := find_referenced_file(library, path):
            materials |= _read_materials(library_path)
    names, polygon_materials = _index_names([context[2] for context in statements.contexts])
    if not materials.keys() & set(names):
        return None
    face_materials = polygon_materials[polygon_indices]
    face_colors = np.full((len(corners), 3), 255, np.uint8)
    image_indices = np.full(len(corners), NO_IMAGE)
    corner_uv = _get_corner_uv(statements, polygon_indices, corners)
    has_uv = ~np.isnan(corner_uv).any(axis=(1, 2))
    images: list[TextureImage] = []
    pixels_by_path: dict[Path, np.ndarray | None] = {}
    for index, name in enumerate(names):
        material = materials.get(name, _Material())
        mask = face_materials == index
        face_colors[mask] = convert_unit_colors(material.color)
        if material.image_path is None:
            continue
        if material.image_path not in pixels_by_path:
            pixels_by_path[material.image_path] = read_pixels(material.image_path, path)
        if (pixels := pixels_by_path[material.image_path]) is None:
            continue
        mask &= has_uv
        face_colors[mask] = 255  # Viewers ignore Kd beside an image, and exporters write arbitrary values.
        image_indices[mask] = len(images)
        corner_uv[mask] = _transform_uv(corner_uv[mask], material.map_options)
        is_clamped = material.map_options.get("clamp") == ["on"]
        images.append(TextureImage(pixels, ("clamp", "clamp") if is_clamped else ("repeat", "repeat")))
    texture = Texture.from_face_colors(face_colors)
    return replace(texture, corner_uv=corner_uv, image_indices=image_indices, images=images)


def _get_corner_uv(statements: _Statements, polygon_indices: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return (F, 3, 2) texture coordinates, which are NaN where a corner has none."""
    missing_index = len(statements.uv)
    uv = np.array([*statements.uv, ["nan", "nan"]], np.float32)
    indices = []
    for tokens, uv_count, _, _ in statements.contexts:
        for token in tokens:
            uv_token = token.partition("/")[2].partition("/")[0]
            index = _resolve_index(uv_token, uv_count) if uv_token else missing_index
            indices.append(index if 0 <= index < missing_index else missing_index)
    starts = np.cumsum([0, *map(len, statements.polygons)])
    return uv[np.array(indices)[starts[polygon_indices, None] + corners]]


def _transform_uv(uv: np.ndarray, options: dict[str, list[str]]) -> np.ndarray:
    """Apply the map's scale and offset, and move the origin from the bottom left to the top left."""
    scale = np.array([*options.get("s", []), 1, 1][:2], np.float32)
    offset = np.array([*options.get("o", []), 0, 0][:2], np.float32)
    return (uv * scale + offset) * [1, -1] + [0, 1]


def write_obj(mesh: Mesh, path: Path) -> None:
    first_index = 1
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        for name, part in mesh.split_parts():
            if name or first_index > 1:
                safe_name = re.sub(r"[^\w.+-]", "_", name) or "unnamed"
                stream.write(f"o {safe_name}\n")
            columns = [np.full(len(part.vertices), "v"), *part.vertices.T]
            if part.colors is not None:
                # Rounded up, because some readers truncate when they convert to 8 bits.
                columns += list(np.ceil(part.colors.T / 255 * 1e6) / 1e6)
            stream.writelines(format_rows(columns))
            stream.writelines(format_rows([np.full(len(part.faces), "f"), *(part.faces.T + first_index)]))
            first_index += len(part.vertices)
