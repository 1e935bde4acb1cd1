"""Writes E57: one scan for each `scan_index`, in its own frame, with other attributes as extension fields."""

import hashlib
import re
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pye57 import libe57

from wfcli import __version__
from wfcli.io import fields, metadata, records
from wfcli.io.atomic_write import write_atomically
from wfcli.io.cloud import Cloud
from wfcli.io.errors import FormatError
from wfcli.io.fields import Attributes
from wfcli.io.fields.intensity import IntensityRange
from wfcli.io.fields.names import make_identifiers
from wfcli.io.formats.e57 import nodes
from wfcli.io.formats.e57.nodes import Scan
from wfcli.io.formats.options import WriteOptions
from wfcli.io.precision import is_exactly_representable, sample_rows

_MAX_SCANS = 10_000
_PROBE_BYTES = 1 << 16
_FIELD_NAMES = {attribute: name for name, attribute in nodes.ATTRIBUTE_NAMES.items()}
_GRID_FIELDS = {"rowIndex": "row", "columnIndex": "column"}


def write(cloud: Cloud, path: Path, options: WriteOptions) -> list[str]:
    """Return descriptions of what the file could not store."""
    scans, unread = cloud.source.layout if cloud.source.format == "e57" else ({}, ())
    omitted = list(unread)
    record = dict(options.metadata)
    positions = record.get(metadata.SCANNER_POSITIONS, ())
    scans = {index: Scan(translation=position) for index, position in enumerate(positions)} | scans

    attributes = records.select_numeric(records.get_output_attributes(cloud, ""), omitted)
    attributes = fields.split_vector_fields(attributes)
    has_word_colours = all(attributes.get(name, cloud.points).dtype == np.uint16 for name in fields.COLOUR)
    if cloud.source.format != "e57" or not has_word_colours:  # Many readers support only 8 bits.
        attributes = fields.convert_colours_losslessly(attributes)
    groups = _group_rows_by_scan(attributes, len(cloud))
    intensity_range = None
    if "intensity" in attributes:
        intensity_range = records.get_intensity_range(cloud, attributes["intensity"])
    columns, record[metadata.FIELD_NAMES] = _convert_to_e57_fields(attributes, omitted)
    wkt = record.pop(metadata.CRS, "")
    if [scans.get(index, Scan()).translation for index in groups] == list(positions) and all(
        map(any, positions)
    ):
        record.pop(metadata.SCANNER_POSITIONS, None)  # The poses have them.

    with write_atomically(path) as temporary_path:
        file = libe57.ImageFile(str(temporary_path), "w")
        try:
            data3d = _write_root(file, cloud.points, wkt, metadata.encode_record(record))
            for position, (index, rows) in enumerate(groups.items()):
                scan = scans.get(index, Scan())
                properties = {"name": f"Scan {index}"} | scan.properties
                scan_columns = {name: values[rows] for name, values in columns.items()}
                _drop_uninformative_fields(scan_columns, properties, len(groups))
                if index != position:
                    properties[nodes.SCAN_INDEX_NODE] = index
                scan = replace(scan, properties=properties)
                _write_scan(file, data3d, scan, cloud.points[rows], scan_columns, intensity_range)
            file.close()
        except libe57.E57Exception as error:
            # The library hides the system's error, which another write raises again if the disk is full.
            with temporary_path.open("ab") as stream:
                stream.write(bytes(_PROBE_BYTES))
            raise FormatError(f"cannot be written ({str(error).strip().splitlines()[0]})") from error
        finally:
            if file.isOpen():
                file.cancel()
    return omitted


def _group_rows_by_scan(attributes: Attributes, count: int) -> dict[int, slice | np.ndarray]:
    """Return the rows of each scan, and remove `scan_index` from `attributes` if it is used."""
    indices = attributes.get(fields.SCAN_INDEX)
    if not count:
        return {}
    if indices is None or not is_exactly_representable(np.uint16, indices) or indices.max() >= _MAX_SCANS:
        return {0: slice(None)}
    indices = attributes.pop(fields.SCAN_INDEX).astype(np.uint16, copy=False)
    counts = np.bincount(indices)
    ends = np.cumsum(counts)
    order = None if (indices[1:] >= indices[:-1]).all() else np.argsort(indices, kind="stable")
    spans = {
        index: slice(ends[index] - counts[index], ends[index]) for index in np.flatnonzero(counts).tolist()
    }
    return {index: span if order is None else order[span] for index, span in spans.items()}


def _convert_to_e57_fields(attributes: Attributes, omitted: list[str]) -> tuple[Attributes, dict[str, str]]:
    """Return the columns by field name, and the original name of each extension field whose name differs."""
    extension_names = [name for name in attributes if name not in _FIELD_NAMES]
    identifiers = dict(zip(extension_names, make_identifiers(extension_names), strict=True))
    columns = {}
    for name, values in attributes.items():
        if values.dtype.kind == "u" and values.max(initial=0) >= 2**63:
            omitted.append(f"the last digits of {name}")
            values = values.astype(np.float64)
        elif values.dtype.char not in "BbHhfd":
            values = values.astype(np.int64).view("q")
        columns[_FIELD_NAMES.get(name) or f"wf:{identifiers[name]}"] = values
    return columns, {f"wf:{new}": old for old, new in identifiers.items() if new != old}


def _drop_uninformative_fields(columns: Attributes, properties: dict[str, Any], scan_count: int) -> None:
    """A measured scan needs no marks if another scan has them, and a synthetic one has no grid."""
    marks = columns.get(f"wf:{fields.MARK}")
    if marks is None or scan_count == 1:
        return
    if marks.all():
        properties["name"] = fields.MARK
        for name in _GRID_FIELDS:
            columns.pop(name, None)
    elif not marks.any():
        del columns[f"wf:{fields.MARK}"]
        if np.all(columns.get(f"wf:{fields.CONFIDENCE}", 0) == 1):
            del columns[f"wf:{fields.CONFIDENCE}"]


def _make_guid(points: np.ndarray, label: str) -> str:
    """The GUID is derived from the content, so that equal clouds give equal files."""
    digest = hashlib.sha256(f"{label} {len(points)}".encode() + sample_rows(points).tobytes()).digest()
    return f"{{{uuid.UUID(bytes=digest[:16], version=4)}}}"


def _write_root(file: libe57.ImageFile, points: np.ndarray, wkt: str, record: str) -> libe57.VectorNode:
    """Return the node for the scans."""
    file.extensionsAdd("", libe57.E57_V1_0_URI)
    for prefix, uri in nodes.EXTENSIONS.items():
        file.extensionsAdd(prefix, uri)
    values = {
        "formatName": "ASTM E57 3D Imaging Data File",
        "guid": _make_guid(points, "file"),
        "versionMajor": libe57.E57_FORMAT_MAJOR,
        "versionMinor": libe57.E57_FORMAT_MINOR,
        "e57LibraryVersion": f"wf {__version__}, {libe57.E57_LIBRARY_ID}",
        "coordinateMetadata": re.sub(r"[\x00-\x08\x0b-\x1f]", "", wkt),  # XML cannot contain these.
    }
    if record:
        values[nodes.METADATA_NODE] = record
    root = file.root()
    nodes.set_values(file, root, values)
    data3d = libe57.VectorNode(file, True)
    root.set("data3D", data3d)
    root.set("images2D", libe57.VectorNode(file, True))
    return data3d


def _convert_to_scan_frame(points: np.ndarray, columns: Attributes, scan: Scan) -> np.ndarray:
    """Return the points in the scan's frame, as float32 if that changes them only by float64's rounding."""
    local_points = points - scan.translation if any(scan.translation) else points
    if scan.is_rotated:
        matrix = scan.compute_rotation_matrix()
        local_points = local_points @ matrix
        normal_names = [_FIELD_NAMES[name] for name in fields.NORMAL]
        if columns.keys() >= set(normal_names):
            normals = (fields.stack_fields(columns, normal_names) @ matrix).astype(np.float32)
            columns |= zip(normal_names, normals.T, strict=True)
    tolerance = 2.0**-48 * np.abs(sample_rows(points)).max() if local_points is not points else 0
    with np.errstate(over="ignore"):
        for rows in records.iterate_blocks(len(points)):
            if np.abs(local_points[rows].astype(np.float32) - local_points[rows]).max() > tolerance:
                return local_points
    return local_points.astype(np.float32)


def _build_header(
    scan: Scan, points: np.ndarray, columns: Attributes, intensity_range: IntensityRange | None
) -> dict[str, Any]:
    header = {"guid": _make_guid(points, str(scan.properties)), **scan.properties}
    header["pose"] = {
        "rotation": dict(zip("wxyz", map(float, scan.rotation), strict=True)),
        "translation": dict(zip("xyz", map(float, scan.translation), strict=True)),
    }
    header["cartesianBounds"] = {}
    for axis, minimum, maximum in zip(fields.AXES, *records.compute_bounds(points), strict=True):
        header["cartesianBounds"] |= {f"{axis}Minimum": float(minimum), f"{axis}Maximum": float(maximum)}
    for name, label in _GRID_FIELDS.items():
        if name in columns and columns[name].dtype.kind != "f":
            bounds = {
                f"{label}Minimum": int(columns[name].min()),
                f"{label}Maximum": int(columns[name].max()),
            }
            header["indexBounds"] = header.get("indexBounds", {}) | bounds
    if "intensity" in columns:
        finite = np.nan_to_num(columns["intensity"], posinf=0, neginf=0) if not intensity_range else None
        minimum, maximum = intensity_range or (finite.min(), finite.max())  # type: ignore[union-attr]
        header["intensityLimits"] = {"intensityMinimum": float(minimum), "intensityMaximum": float(maximum)}
    if "colorRed" in columns:
        header["colorLimits"] = {}
        for channel in ("Red", "Green", "Blue"):
            header["colorLimits"][f"color{channel}Minimum"] = 0
            header["colorLimits"][f"color{channel}Maximum"] = _get_colour_maximum(columns["colorRed"])
    return header


def _get_colour_maximum(channel: np.ndarray) -> int:
    return 65535 if channel.dtype == np.uint16 else 255


def _make_prototype_node(file: libe57.ImageFile, name: str, values: np.ndarray) -> Any:
    if values.dtype.kind == "f":
        if values.dtype == np.float32:
            return libe57.FloatNode(file, 0, libe57.E57_SINGLE, libe57.E57_FLOAT_MIN, libe57.E57_FLOAT_MAX)
        return libe57.FloatNode(file, 0, libe57.E57_DOUBLE)
    # The range determines the number of bits per value.
    minimum = min(0, int(values.min()))
    maximum = int(values.max())
    if name.startswith("color"):
        maximum = max(maximum, _get_colour_maximum(values))
    return libe57.IntegerNode(file, minimum, minimum, max(maximum, minimum + 1))


def _write_scan(
    file: libe57.ImageFile,
    data3d: libe57.VectorNode,
    scan: Scan,
    points: np.ndarray,
    columns: Attributes,
    intensity_range: IntensityRange | None,
) -> None:
    points = _convert_to_scan_frame(points, columns, scan)
    scan_node = libe57.StructureNode(file)
    data3d.append(scan_node)
    nodes.set_values(file, scan_node, _build_header(scan, points, columns, intensity_range))
    # pye57 requires the invalid state by default.
    states = {nodes.CARTESIAN_INVALID_STATE: np.zeros(len(points), np.uint8)}
    columns = dict(zip(nodes.CARTESIAN, points.T, strict=True)) | states | columns
    columns = {
        name: np.require(v, requirements="A") if v.strides[0] > 0 else v.copy() for name, v in columns.items()
    }
    prototype = libe57.StructureNode(file)
    for name, values in columns.items():
        prototype.set(name, _make_prototype_node(file, name, values))
    points_node = libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True))
    scan_node.set("points", points_node)
    writer = points_node.writer(nodes.make_buffers(file, columns))
    try:
        writer.write(len(points))
    finally:
        writer.close()
