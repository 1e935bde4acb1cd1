"""Writes a mesh as GLB: one named node for each part, under a root node that holds the display transform."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from wfcli.io.errors import FormatError
from wfcli.io.formats.mesh.container import Mesh
from wfcli.io.formats.mesh.glb_accessors import (
    CHUNK_HEADER,
    COMPONENT_COUNTS,
    COMPONENT_TYPES,
    DISPLAY_TRANSFORM_KEY,
    FILE_HEADER,
    MAGIC,
)
from wfcli.io.formats.mesh.stl import can_round_vertices
from wfcli.io.formats.mesh.texture import decode_srgb
from wfcli.io.precision import is_float32_sufficient

_ARRAY_BUFFER = 34962
_ELEMENT_ARRAY_BUFFER = 34963
_COMPONENT_CODES = {np.dtype(dtype): code for code, dtype in COMPONENT_TYPES.items()}
_TYPE_NAMES = {count: name for name, count in COMPONENT_COUNTS.items()}
_MAX_FILE_BYTES = 2**32 - 1
_NEGLIGIBLE_ROUNDING = 1e-6  # as a fraction of the part's size
# glTF's vertex colours are linear.
_LINEAR_LEVELS = decode_srgb(np.arange(256) / 255).astype("<f4")


class _GlbBuilder:
    def __init__(self) -> None:
        self.document: dict[str, Any] = defaultdict(list, asset={"version": "2.0", "generator": "wf"})
        self.binary = bytearray()

    def add_entry(self, collection: str, entry: dict[str, Any]) -> int:
        self.document[collection].append(entry)
        return len(self.document[collection]) - 1

    def add_accessor(self, values: np.ndarray, target: int = _ARRAY_BUFFER, **properties: Any) -> int:
        """`values` is (count, components), with rows of a multiple of 4 bytes, as glTF requires."""
        view = {"buffer": 0, "byteOffset": len(self.binary), "byteLength": values.nbytes, "target": target}
        self.binary += values.tobytes()
        accessor = {
            "bufferView": self.add_entry("bufferViews", view),
            "componentType": _COMPONENT_CODES[values.dtype],
            "count": len(values),
            "type": _TYPE_NAMES[values.shape[1]],
        }
        return self.add_entry("accessors", accessor | properties)

    def add_part(self, name: str, part: Mesh) -> int:
        node: dict[str, Any] = {"name": name} if name else {}
        vertices = part.vertices
        if not is_float32_sufficient(vertices, _NEGLIGIBLE_ROUNDING):
            # A translation is JSON text, so it can hold the large offset of map coordinates.
            translation = np.median(vertices, axis=0)
            vertices = vertices - translation
            node["translation"] = translation.tolist()
        if not can_round_vertices(vertices):
            raise FormatError("GLB stores float32, which cannot hold these coordinates; use .ply or .obj")
        positions = vertices.astype("<f4")
        bounds = {"min": positions.min(axis=0).tolist(), "max": positions.max(axis=0).tolist()}
        attributes = {"POSITION": self.add_accessor(positions, **bounds)}
        if part.colors is not None:
            attributes["COLOR_0"] = self.add_accessor(_LINEAR_LEVELS[part.colors])
        for key, values in (("_SYNTHETIC", part.synthetic), ("_CONFIDENCE", part.confidence)):
            if values is not None:
                attributes[key] = self.add_accessor(values.astype("<f4")[:, None])
        indices = self.add_accessor(part.faces.astype("<u4").reshape(-1, 1), _ELEMENT_ARRAY_BUFFER)
        definition = {"primitives": [{"attributes": attributes, "indices": indices}]}
        node["mesh"] = self.add_entry("meshes", definition | ({"name": name} if name else {}))
        return self.add_entry("nodes", node)


def _create_display_node(mesh: Mesh, children: list[int]) -> dict[str, Any]:
    """Return a node that rotates `mesh.up` to +y and converts to metres, which is what viewers assume."""
    from scipy.spatial.transform import Rotation

    up = None if mesh.up is None else np.asarray(mesh.up, np.float64).tolist()
    scale = None if mesh.metres_per_unit is None else float(mesh.metres_per_unit)
    node: dict[str, Any] = {
        "name": "wf",
        "children": children,
        "extras": {DISPLAY_TRANSFORM_KEY: {"up": up, "metres_per_unit": scale}},
    }
    if up is not None:
        node["rotation"] = Rotation.align_vectors([0, 1, 0], up)[0].as_quat().tolist()
    if scale is not None:
        node["scale"] = 3 * [scale]
    return node


def write_glb(mesh: Mesh, path: Path) -> None:
    if not len(mesh.faces):
        raise FormatError("the mesh has no faces, and GLB does not allow an empty primitive")
    builder = _GlbBuilder()
    roots = [builder.add_part(name, part) for name, part in mesh.split_parts()]
    if mesh.up is not None or mesh.metres_per_unit is not None:
        roots = [builder.add_entry("nodes", _create_display_node(mesh, roots))]
    builder.document["scene"] = builder.add_entry("scenes", {"nodes": roots})
    builder.add_entry("buffers", {"byteLength": len(builder.binary)})
    text = json.dumps(builder.document).encode()
    text = text.ljust(len(text) + -len(text) % 4)
    total_length = FILE_HEADER.size + 2 * CHUNK_HEADER.size + len(text) + len(builder.binary)
    if total_length > _MAX_FILE_BYTES:
        raise FormatError(f"the mesh needs {total_length:,} bytes, and GLB holds at most 4 GiB; use .ply")
    with path.open("wb") as stream:
        stream.write(FILE_HEADER.pack(MAGIC, 2, total_length))
        stream.writelines([CHUNK_HEADER.pack(len(text), b"JSON"), text])
        stream.writelines([CHUNK_HEADER.pack(len(builder.binary), b"BIN\0"), builder.binary])
