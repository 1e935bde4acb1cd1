"""OFF meshes. trimesh is not used: it accepts a truncated file, and rounds map coordinates."""

import re
from pathlib import Path

import numpy as np

from wfcli.io.errors import FormatError, make_truncation_error
from wfcli.io.formats.mesh.container import Mesh
from wfcli.io.formats.mesh.polygons import (
    parse_colors,
    parse_positions,
    read_token_rows,
    triangulate_polygons,
)
from wfcli.io.formats.mesh.texture import Texture
from wfcli.io.formats.rows import format_rows

# ModelNet omits the line break before the counts: "OFF8 6 12".
_HEADER = re.compile(r"(?:ST)?(?P<color>C?)(?P<normal>N?)OFF(?P<counts>.*)")


def read_off(path: Path) -> Mesh:
    rows = list(read_token_rows(path))
    header = _HEADER.match(" ".join(rows[0])) if rows else None
    if not header:
        raise FormatError("not an OFF file: it does not start with 'OFF'")
    body = rows[1:]
    counts = header["counts"].split() or body.pop(0)
    vertex_count, face_count = map(int, counts[:2])
    row_count = vertex_count + face_count
    if min(vertex_count, face_count) < 0 or len(body) < row_count:
        raise make_truncation_error(row_count, len(body), "vertices and faces")
    if len(body) > row_count:
        raise FormatError(
            f"the header declares {row_count:,} vertices and faces, but the file holds {len(body):,}"
        )
    vertex_rows = body[:vertex_count]
    face_rows = body[vertex_count:]
    if any(not 0 <= int(row[0]) < len(row) for row in face_rows):
        raise FormatError("truncated or damaged: a face has fewer corners than it declares")

    vertices = parse_positions(vertex_rows)
    polygons = [[int(token) for token in row[1 : 1 + int(row[0])]] for row in face_rows]
    faces, polygon_indices, _ = triangulate_polygons(vertices, polygons)
    if header["color"]:
        first_column = 6 if header["normal"] else 3
        return Mesh(vertices, faces, parse_colors([row[first_column:] for row in vertex_rows]))
    face_colors = parse_colors([row[1 + int(row[0]) :] for row in face_rows])
    texture = None if face_colors is None else Texture.from_face_colors(face_colors[polygon_indices])
    return Mesh(vertices, faces, texture=texture)


def write_off(mesh: Mesh, path: Path) -> None:
    keyword = "OFF"
    columns = list(mesh.vertices.T)
    if mesh.colors is not None:
        keyword = "COFF"
        columns += [*mesh.colors.T, np.full(len(mesh.vertices), 255)]
    with path.open("w", newline="\n") as stream:
        stream.write(f"{keyword}\n{len(mesh.vertices)} {len(mesh.faces)} 0\n")
        stream.writelines(format_rows(columns))
        stream.writelines(format_rows([np.full(len(mesh.faces), 3), *mesh.faces.T]))
