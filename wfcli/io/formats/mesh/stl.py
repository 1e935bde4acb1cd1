"""STL meshes, binary and ASCII. Vertices at the same position are merged on reading."""

import logging
import re
from pathlib import Path

import numpy as np

from wfcli.io.errors import FormatError, make_truncation_error
from wfcli.io.formats.mesh.container import Mesh, find_distinct_vertices
from wfcli.io.precision import is_float32_sufficient

log = logging.getLogger(__name__)

_HEADER_BYTES = 84
_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_PADDING = b"\0\x1a\r\n "
_SOLID_LINE = re.compile(r"^[ \t]*(end ?solid|solid).*$", re.MULTILINE)
# Rounding errors, as fractions of the mesh's size.
_MAX_ROUNDING = 1e-4
_NEGLIGIBLE_ROUNDING = 1e-6


def read_stl(path: Path) -> Mesh:
    data = path.read_bytes()
    # A binary header may start with "solid" too, but its triangle count has a zero byte or matches the size.
    declared_count = int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    if b"\0" in data[:1024] or len(data) == _HEADER_BYTES + declared_count * _RECORD.itemsize:
        corners = _parse_binary(data[_HEADER_BYTES:], declared_count, path)
    else:
        corners = _parse_ascii(path.read_text(encoding="utf-8-sig", errors="replace").lower())
    first_indices, inverse = find_distinct_vertices(corners)
    with np.errstate(invalid="ignore"):
        return Mesh(corners[first_indices], inverse.reshape(-1, 3))


def _parse_binary(body: bytes, declared_count: int, path: Path) -> np.ndarray:
    actual_count, remainder = divmod(len(body), _RECORD.itemsize)
    if declared_count > actual_count:
        raise make_truncation_error(declared_count, actual_count, "triangles")
    if not body[declared_count * _RECORD.itemsize :].strip(_PADDING):
        actual_count = declared_count
    if actual_count > declared_count:
        mismatch = f"the header declares {declared_count:,} triangles, but the file holds {actual_count:,}"
        if remainder:
            raise FormatError(f"damaged: {mismatch} and {remainder} more bytes")
        log.warning("%s: %s; all were read", path, mismatch)
    return np.frombuffer(body, _RECORD, actual_count)["corners"].reshape(-1, 3)


def _parse_ascii(text: str) -> np.ndarray:
    delimiters = list(_SOLID_LINE.finditer(text))
    if not delimiters or delimiters[0][1] != "solid":
        raise FormatError("truncated, or not an STL file: it has no 'solid' line")
    is_end = [delimiter[1] != "solid" for delimiter in delimiters]
    if is_end != [False, True] * (len(is_end) // 2) or text[delimiters[-1].end() :].strip(
        _PADDING.decode() + "\t"
    ):
        raise FormatError("truncated: a solid has no 'endsolid' line")
    body = _SOLID_LINE.sub("", text)
    corners = re.findall(r"vertex\s+(\S+)\s+(\S+)\s+(\S+)", body)
    facet_count = len(re.findall(r"outer\s+loop", body))
    if len(corners) != 3 * facet_count:
        raise FormatError(f"damaged: {facet_count:,} facets have {len(corners):,} vertices, expected 3 each")
    return np.array(corners, np.float64).reshape(-1, 3)


def can_round_vertices(vertices: np.ndarray) -> bool:
    """Whether rounding to float32 keeps the shape, and keeps distinct vertices distinct."""
    if is_float32_sufficient(vertices, _NEGLIGIBLE_ROUNDING):
        return True
    if not is_float32_sufficient(vertices, _MAX_ROUNDING):
        return False
    rounded_count = len(find_distinct_vertices(vertices.astype(np.float32))[0])
    return rounded_count == len(find_distinct_vertices(vertices)[0])


def write_stl(mesh: Mesh, path: Path) -> None:
    if not can_round_vertices(mesh.vertices):
        raise FormatError("STL stores float32, which cannot hold these coordinates; use .ply, .obj or .glb")
    corners = mesh.vertices[mesh.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    records = np.zeros(len(corners), _RECORD)
    records["normal"] = np.divide(normals, lengths, out=np.zeros_like(normals), where=lengths > 0)
    records["corners"] = corners
    with path.open("wb") as stream:
        stream.write(bytes(_HEADER_BYTES - 4) + len(records).to_bytes(4, "little"))
        stream.write(records.data)
