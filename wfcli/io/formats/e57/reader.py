"""Reads every scan of an E57 file into the file's coordinate frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pye57 import libe57

from wfcli.io import fields, metadata, records
from wfcli.io.cloud import Cloud, Source
from wfcli.io.errors import FormatError, make_truncation_error, wrap_parser_errors
from wfcli.io.fields import Attributes
from wfcli.io.fields.intensity import UNIT_RANGE, IntensityRange, is_within_range
from wfcli.io.formats.e57 import nodes
from wfcli.io.formats.e57.nodes import Scan
from wfcli.io.formats.options import ReadOptions
from wfcli.io.formats.scans import concatenate_scans
from wfcli.io.limits import check_column_count, check_point_count

# The header values that remain true when points are added or removed.
_KEPT_PROPERTIES = (
    *("name", "description", "acquisitionStart", "acquisitionEnd"),
    *("temperature", "relativeHumidity", "atmosphericPressure"),
    *("sensorVendor", "sensorModel", "sensorSerialNumber"),
    *("sensorHardwareVersion", "sensorSoftwareVersion", "sensorFirmwareVersion"),
)
_GEOMETRY_FIELDS = (
    *nodes.CARTESIAN,
    *nodes.SPHERICAL,
    nodes.CARTESIAN_INVALID_STATE,
    nodes.SPHERICAL_INVALID_STATE,
)


@contextmanager
def _open_file(path: Path) -> Iterator[libe57.ImageFile]:
    with path.open("rb") as stream:
        if stream.read(8) != b"ASTM-E57":
            raise FormatError("not an E57 file: it does not start with 'ASTM-E57'")
    with wrap_parser_errors("a complete E57 file"):
        try:
            file = libe57.ImageFile(str(path), "r")
            try:
                yield file
            finally:
                file.close()
        except libe57.E57Exception as error:  # The lines after the first are for debugging the library.
            raise ValueError(str(error).strip().partition("\n")[0]) from error


def _parse_metadata(root: libe57.StructureNode) -> metadata.Metadata:
    values = nodes.read_value(root)
    record = metadata.parse_record(str(values.get(nodes.METADATA_NODE, "")))
    return record | {metadata.CRS: str(values.get("coordinateMetadata", "")).strip()}


def read_metadata(path: Path) -> metadata.Metadata:
    with _open_file(path) as file:
        return _parse_metadata(file.root())


def read(path: Path, options: ReadOptions) -> Cloud:
    with _open_file(path) as file:
        root = file.root()
        record = _parse_metadata(root)
        data3d = root["data3D"] if root.isDefined("data3D") else []
        scan_nodes = [data3d[index] for index in range(len(data3d))]
        check_point_count(sum(node["points"].childCount() for node in scan_nodes), options.max_points)
        headers = [nodes.read_value(node) for node in scan_nodes]
        scans = [_parse_scan(header) for header in headers]
        unread = ["the images"] if root.isDefined("images2D") and len(root["images2D"]) else []
        contents = [
            _read_scan(file, node["points"], scan, header, record.get(metadata.FIELD_NAMES, {}), unread)
            for node, scan, header in zip(scan_nodes, scans, headers, strict=True)
        ]
        has_sensor_frame = [
            _is_in_sensor_frame(node, scan) for node, scan in zip(scan_nodes, scans, strict=True)
        ]
        indices = [header.get(nodes.SCAN_INDEX_NODE, index) for index, header in enumerate(headers)]
        if not all(isinstance(index, int) and 0 <= index < 2**31 for index in indices):
            indices = list(range(len(scans)))
        intensity_range = _find_intensity_range(headers)

    points, attributes = concatenate_scans(contents, indices)
    source = Source(
        "e57",
        layout=(dict(zip(indices, scans, strict=True)), tuple(dict.fromkeys(unread))),
        format_specific_content=tuple(dict.fromkeys(unread)),
        intensity_range=intensity_range,
        **records.parse_source_metadata(record),
    )
    if not source.scanner_positions and all(has_sensor_frame) and indices == list(range(len(scans))):
        source = replace(source, scanner_positions=tuple(scan.translation for scan in scans))
    return Cloud(points, attributes, source)


def _parse_scan(header: dict[str, Any]) -> Scan:
    """The components are looked up by name, because a file may store them in any order."""
    pose = header.get("pose", {})
    rotation = tuple(float(pose.get("rotation", {}).get(name, 0)) for name in "wxyz")
    translation = tuple(float(pose.get("translation", {}).get(name, 0)) for name in "xyz")
    if not np.isfinite([*rotation, *translation]).all():
        raise FormatError("damaged: the pose of a scan is not finite")
    properties = {name: header[name] for name in _KEPT_PROPERTIES if name in header}
    # Some writers store the identity as four zeros.
    return Scan(rotation if any(rotation) else Scan.rotation, translation, properties)


def _is_in_sensor_frame(node: libe57.StructureNode, scan: Scan) -> bool:
    """Whether the scan's origin is the scanner. Merged and converted clouds have the identity as pose."""
    prototype = libe57.StructureNode(node["points"].prototype())
    return any(scan.translation) or scan.is_rotated or prototype.isDefined(nodes.SPHERICAL[0])


def _find_intensity_range(headers: list[dict[str, Any]]) -> IntensityRange | None:
    limits = [value for header in headers for value in header.get("intensityLimits", {}).values()]
    if not limits or not np.isfinite(limits).all():
        return None
    # Many writers store each scan's extremes as its limits.
    if is_within_range(np.array(limits), UNIT_RANGE):
        return UNIT_RANGE
    return (float(min(limits)), float(max(limits))) if min(limits) < max(limits) else None


def _choose_buffer_type(node: Any) -> np.dtype | None:
    if isinstance(node, libe57.IntegerNode):
        for dtype in nodes.BUFFER_TYPES:
            if np.iinfo(dtype).min <= node.minimum() and node.maximum() <= np.iinfo(dtype).max:
                return dtype
    if isinstance(node, libe57.FloatNode) and node.precision() == libe57.E57_SINGLE:
        return np.dtype(np.float32)
    return np.dtype(np.float64) if isinstance(node, libe57.FloatNode | libe57.ScaledIntegerNode) else None


def _read_scan(
    file: libe57.ImageFile,
    points_node: libe57.CompressedVectorNode,
    scan: Scan,
    header: dict[str, Any],
    original_names: dict[str, Any],
    unread: list[str],
) -> tuple[np.ndarray, Attributes]:
    """Return the points in the file's frame, with NaN for the invalid ones, and their attributes."""
    prototype = libe57.StructureNode(points_node.prototype())
    field_names = list(nodes.iterate_child_names(prototype))
    check_column_count(len(field_names))
    is_cartesian = set(nodes.CARTESIAN) <= set(field_names)
    axes = nodes.CARTESIAN if is_cartesian else nodes.SPHERICAL
    if not set(axes) <= set(field_names):
        raise FormatError(f"a scan has no coordinates among its fields ({', '.join(field_names)[:200]})")
    state_name = nodes.CARTESIAN_INVALID_STATE if is_cartesian else nodes.SPHERICAL_INVALID_STATE

    count = points_node.childCount()
    points = np.empty((count, 3))
    arrays = {}
    for name in field_names:
        if name == state_name or name not in _GEOMETRY_FIELDS:
            if (dtype := _choose_buffer_type(prototype[name])) is None:
                unread.append(name)
            else:
                arrays[name] = np.empty(count, dtype)
    if count:
        reader = points_node.reader(nodes.make_buffers(file, dict(zip(axes, points.T, strict=True)) | arrays))
        try:
            actual_count = reader.read()
        finally:
            reader.close()
        if actual_count < count:
            raise make_truncation_error(count, actual_count)

    if (states := arrays.pop(state_name, None)) is not None and states.any():
        points[states != 0] = np.nan  # State 1 has a direction but no range, and state 2 has neither.
    names = [
        nodes.ATTRIBUTE_NAMES.get(name) or str(original_names.get(name) or name.rpartition(":")[2])
        for name in arrays
    ]
    attributes = dict(zip(fields.deduplicate_names(names), arrays.values(), strict=True))
    _normalise_colours(attributes, header.get("colorLimits", {}), prototype)
    with np.errstate(all="ignore"):
        if not is_cartesian:
            points = records.apply_in_blocks(_convert_spherical_points, points)
        _apply_pose(points, attributes, scan)
    return points, attributes


def _convert_spherical_points(spherical: np.ndarray) -> np.ndarray:
    ranges, azimuths, elevations = spherical.T
    horizontal_ranges = np.where(ranges > 0, ranges, np.nan) * np.cos(elevations)
    x = horizontal_ranges * np.cos(azimuths)
    y = horizontal_ranges * np.sin(azimuths)
    return np.column_stack([x, y, ranges * np.sin(elevations)])


def _apply_pose(points: np.ndarray, attributes: Attributes, scan: Scan) -> None:
    if scan.is_rotated:
        matrix = scan.compute_rotation_matrix().T
        for rows in records.iterate_blocks(len(points)):
            points[rows] = points[rows] @ matrix
        if attributes.keys() >= set(fields.NORMAL):
            normals = (fields.stack_fields(attributes, fields.NORMAL) @ matrix).astype(np.float32)
            attributes |= zip(fields.NORMAL, normals.T, strict=True)
    if any(scan.translation):
        points += scan.translation


def _normalise_colours(
    attributes: Attributes, limits: dict[str, Any], prototype: libe57.StructureNode
) -> None:
    """Scale each channel from its declared limits to 8 or 16 bits."""
    for channel in set(fields.COLOUR) & attributes.keys():
        field_name = f"color{channel.title()}"
        node = prototype[field_name] if prototype.isDefined(field_name) else None
        default_maximum = node.maximum() if isinstance(node, libe57.IntegerNode) else 0
        maximum = limits.get(f"{field_name}Maximum", default_maximum)
        values = attributes[channel]
        # A maximum from 2 to 255 is an 8-bit scan's extreme. Others that are no bit depth say nothing.
        if maximum in (1, 1023, 4095) and values.max(initial=0) <= maximum:
            attributes[channel] = np.rint(np.nan_to_num(values).clip(0) * (65535 / maximum)).astype(np.uint16)
