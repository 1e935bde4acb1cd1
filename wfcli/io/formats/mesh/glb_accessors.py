"""The GLB container and its typed arrays, as the glTF 2.0 specification defines them."""

import base64
import json
import struct
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from wfcli.io.errors import FormatError

MAGIC = b"glTF"
FILE_HEADER = struct.Struct("<4sII")  # magic, version, total length
CHUNK_HEADER = struct.Struct("<I4s")  # length, type
COMPONENT_TYPES = {5120: "<i1", 5121: "<u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
# In the `extras` of a root node whose transform only makes the mesh upright and metric for viewers.
DISPLAY_TRANSFORM_KEY = "wf_display_transform"


class GlbFile:
    """A parsed GLB file. `document` is its JSON chunk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        data = memoryview(path.read_bytes())
        if data[:4] != MAGIC or len(data) < FILE_HEADER.size:
            raise FormatError("truncated, or not a GLB file: it does not start with a 'glTF' header")
        _, version, total_length = FILE_HEADER.unpack_from(data)
        if version != 2:
            raise FormatError(f"GLB version is {version}, expected 2")
        if total_length > len(data):
            raise FormatError(
                f"truncated: the header declares {total_length:,} bytes, but it has {len(data):,}"
            )
        chunks: dict[bytes, memoryview] = {}
        offset = FILE_HEADER.size
        while offset + CHUNK_HEADER.size <= total_length:
            length, chunk_type = CHUNK_HEADER.unpack_from(data, offset)
            offset += CHUNK_HEADER.size
            chunks.setdefault(chunk_type, data[offset : offset + length])
            offset += length
        self.document: dict[str, Any] = json.loads(bytes(chunks[b"JSON"]).rstrip(b"\0"))
        self._binary_chunk = chunks.get(b"BIN\0", memoryview(b""))
        self._buffers: dict[int, memoryview] = {}

    @cached_property
    def position_use_counts(self) -> Counter[int]:
        """The number of primitives that take their positions from each accessor."""
        primitives = (primitive for mesh in self.document["meshes"] for primitive in mesh["primitives"])
        return Counter(primitive["attributes"].get("POSITION") for primitive in primitives)

    def get_entry(self, collection: str, index: int) -> dict[str, Any]:
        entries = self.document.get(collection, [])
        if not 0 <= index < len(entries):
            raise FormatError(f"damaged: refers to {collection}[{index}], but there are {len(entries):,}")
        return entries[index]

    def read_uri(self, uri: str) -> bytes:
        """Return the content of a data URI, or of a file named relative to this one."""
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        relative_path = Path(unquote(uri))
        if relative_path.is_absolute() or not (self.path.parent / relative_path).is_file():
            raise FormatError(f"refers to {uri[:200]!r}, which is not a file in its directory")
        return (self.path.parent / relative_path).read_bytes()

    def read_buffer_view(self, index: int) -> memoryview:
        view = self.get_entry("bufferViews", index)
        if view["buffer"] not in self._buffers:
            uri = self.get_entry("buffers", view["buffer"]).get("uri")
            self._buffers[view["buffer"]] = memoryview(self.read_uri(uri)) if uri else self._binary_chunk
        start = view.get("byteOffset", 0)
        return self._buffers[view["buffer"]][start : start + view["byteLength"]]

    def read_accessor(self, index: int) -> np.ndarray:
        """Return (count, components) values. Normalised integers are converted to float64."""
        accessor = self.get_entry("accessors", index)
        dtype = np.dtype(COMPONENT_TYPES[accessor["componentType"]])
        shape = (accessor["count"], COMPONENT_COUNTS[accessor["type"]])
        sparse = accessor.get("sparse")
        if "bufferView" in accessor:
            values = self._read_array(accessor, dtype, shape)
        elif sparse:
            values = np.zeros(shape, dtype)
        else:
            raise FormatError(f"accessors[{index}] has no data; it may be compressed by an extension")
        if sparse:
            index_type = np.dtype(COMPONENT_TYPES[sparse["indices"]["componentType"]])
            rows = self._read_array(sparse["indices"], index_type, (sparse["count"], 1))[:, 0]
            values[rows] = self._read_array(sparse["values"], dtype, (sparse["count"], shape[1]))
        if accessor.get("normalized") and dtype.kind != "f":
            return (values / np.iinfo(dtype).max).clip(min=-1)
        return values

    def _read_array(self, reference: dict[str, Any], dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        data = self.read_buffer_view(reference["bufferView"])
        row_bytes = shape[1] * dtype.itemsize
        stride = self.get_entry("bufferViews", reference["bufferView"]).get("byteStride") or row_bytes
        offset = reference.get("byteOffset", 0)
        if stride < row_bytes or offset + (shape[0] - 1) * stride + row_bytes > len(data):
            raise FormatError(f"truncated or damaged: {shape[0]:,} elements do not fit their buffer view")
        return np.ndarray(shape, dtype, data, offset, (stride, dtype.itemsize)).copy()
