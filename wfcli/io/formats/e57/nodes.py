"""E57's tree of nodes as Python values, and the names of its point fields."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pye57 import E57, libe57

from wfcli.io import fields

CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
CARTESIAN_INVALID_STATE = "cartesianInvalidState"
SPHERICAL_INVALID_STATE = "sphericalInvalidState"
# The attribute for each field of the standard and of its extension for normals.
ATTRIBUTE_NAMES = {
    "intensity": "intensity",
    **dict(zip(("colorRed", "colorGreen", "colorBlue"), fields.COLOUR, strict=True)),
    **dict(zip(("nor:normalX", "nor:normalY", "nor:normalZ"), fields.NORMAL, strict=True)),
    "rowIndex": "row_index",
    "columnIndex": "column_index",
    "returnCount": "return_count",
    "returnIndex": "return_index",
    "timeStamp": "time_stamp",
    "isIntensityInvalid": "is_intensity_invalid",
    "isColorInvalid": "is_color_invalid",
    "isTimeStampInvalid": "is_time_stamp_invalid",
}
EXTENSIONS = {"nor": "http://www.libe57.org/E57_NOR_surface_normals.txt", "wf": "urn:wfcli:e57:1"}
METADATA_NODE = "wf:metadata"
SCAN_INDEX_NODE = "wf:scanIndex"
# The types that the binding maps correctly. It takes numpy's default integer for 32 bits.
BUFFER_TYPES = [np.dtype(code) for code in "BbHhqfd"]


@dataclass(frozen=True)
class Scan:
    """A scan's pose, from its frame to the file's, and its other header values."""

    rotation: tuple[float, ...] = (1.0, 0.0, 0.0, 0.0)  # A quaternion: w, x, y, z.
    translation: tuple[float, ...] = (0.0, 0.0, 0.0)
    properties: dict[str, Any] = field(default_factory=dict)

    @property
    def is_rotated(self) -> bool:
        return any(self.rotation[1:])

    def compute_rotation_matrix(self) -> np.ndarray:
        return E57.to_global(np.eye(3), self.rotation, np.zeros(3)).T


def iterate_child_names(node: libe57.StructureNode) -> Iterator[str]:
    return (node.get(index).elementName() for index in range(node.childCount()))


def read_value(node: Any, depth: int = 0) -> Any:
    """Return a scalar's value or a structure's dictionary, and None for any other node."""
    if isinstance(node, libe57.ScaledIntegerNode):
        return node.scaledValue()
    if isinstance(node, libe57.IntegerNode | libe57.FloatNode | libe57.StringNode):
        return node.value()
    if isinstance(node, libe57.StructureNode) and depth < 4:
        values = {name: read_value(node[name], depth + 1) for name in iterate_child_names(node)}
        return {name: value for name, value in values.items() if value is not None}
    return None


def set_values(file: libe57.ImageFile, node: libe57.StructureNode, values: Mapping[str, Any]) -> None:
    """Add `values` to `node`. The inverse of `read_value`."""
    node_types = {str: libe57.StringNode, int: libe57.IntegerNode, float: libe57.FloatNode}
    for name, value in values.items():
        if isinstance(value, Mapping):
            child = libe57.StructureNode(file)
            set_values(file, child, value)
            node.set(name, child)
        else:
            node.set(name, node_types[type(value)](file, value))


def make_buffers(file: libe57.ImageFile, arrays: Mapping[str, np.ndarray]) -> libe57.VectorSourceDestBuffer:
    """The arrays are one-dimensional, may be strided, and must outlive the buffers."""
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in arrays.items():
        buffers.append(libe57.SourceDestBuffer(file, name, array, len(array), True, True, array.strides[0]))
    return buffers
