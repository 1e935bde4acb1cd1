"""PLY clouds. A file keeps its encoding, its comments, and the other elements that remain valid."""

import re
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from wfcli.io import fields, metadata, records
from wfcli.io.atomic_write import write_atomically
from wfcli.io.cloud import Cloud, attach_grid
from wfcli.io.fields.axes import require_named_fields
from wfcli.io.formats.options import DEFAULT_READ_OPTIONS, ReadOptions, WriteOptions
from wfcli.io.formats.ply_elements import LENGTH_SUFFIX, parse_lists, read_elements
from wfcli.io.formats.ply_header import BYTE_ORDERS, Element, Header, Property, read_header
from wfcli.io.formats.rows import format_rows
from wfcli.io.precision import choose_coordinate_type, is_exactly_representable

_DEFAULT_ENCODING = "binary_little_endian"
# These elements have no vertex indices, so they remain valid for any subset of the points.
_INDEPENDENT_ELEMENTS = ("camera", "material")
# PCL takes the product of either pair for the number of points.
_VIEWPORT = ("viewportx", "viewporty")
_GRID_COMMENT = re.compile(r"obj_info\s+num_(cols|rows)\s+([0-9]{1,10})\s*")
_CAMERA_POSITION = ("view_px", "view_py", "view_pz")


def read(path: Path, options: ReadOptions = DEFAULT_READ_OPTIONS) -> Cloud:
    header, vertices = read_elements(path, options.max_points)
    record = _parse_metadata(header)
    stored_names = [name for name in vertices.dtype.names or () if not name.endswith(LENGTH_SUFFIX)]
    decoded_names = [name.encode("latin-1").decode(errors="replace") for name in stored_names]
    names = records.restore_names(decoded_names, record.get(metadata.FIELD_NAMES, {}))
    source = records.parse_source_metadata(record)
    if header.encoding != "ascii" and records.has_only_coordinates(vertices.dtype):
        (vertex_element,) = [element for element in header.elements if element.name == "vertex"]
        source["coordinate_type"] = np.dtype(vertex_element.properties[0].code)
    vertices = _rename_fields(vertices, stored_names, names)

    camera = _parse_camera(header)
    position = tuple(camera.get(name, 0.0) for name in _CAMERA_POSITION)
    if any(position) and np.isfinite(position).all():
        source["scanner_positions"] = (position,)
    other_elements = [element for element in header.elements if element.name != "vertex" and element.count]
    cloud = records.build_cloud_from_records(
        vertices,
        require_named_fields(names, options.names),
        format="ply",
        layout=header,
        format_specific_content=tuple(map(_describe_element, other_elements)),
        **source,
    )
    sizes = {match[1]: int(match[2]) for match in map(_GRID_COMMENT.fullmatch, header.comments) if match}
    width = sizes.get("cols") or camera.get(_VIEWPORT[0], 0)
    height = sizes.get("rows") or camera.get(_VIEWPORT[1], 0)
    if min(width, height) > 1 and width * height == len(cloud):
        attach_grid(cloud, int(height), int(width))
    return cloud


def _rename_fields(rows: np.ndarray, old_names: list[str], new_names: list[str]) -> np.ndarray:
    """Return the fields `old_names` of `rows` under `new_names`."""
    if rows.dtype.names == tuple(new_names):
        return rows
    columns = {new: rows[old] for old, new in zip(old_names, new_names, strict=True)}
    return records.build_structured_array(columns, records.build_record_type(columns, [], rows.dtype))


def read_metadata(path: Path) -> metadata.Metadata:
    with path.open("rb") as stream:
        return _parse_metadata(read_header(stream))


def _parse_metadata(header: Header) -> metadata.Metadata:
    return metadata.parse_comments(line.removeprefix("comment ") for line in header.comments)


def _is_camera(element: Element) -> bool:
    return element.name == "camera" and element.count == 1 and not element.has_lists


def _parse_camera(header: Header) -> dict[str, float]:
    """Return the properties of the `camera` element that PCL and MeshLab write."""
    for element in filter(_is_camera, header.elements):
        row = parse_lists(element, header.encoding, element.body)[0][0]
        return {declared.name: float(row[declared.name]) for declared in element.properties}
    return {}


def _describe_element(element: Element) -> str:
    return "faces" if element.name == "face" else f"the {element.name} element"


def write(cloud: Cloud, path: Path, options: WriteOptions) -> list[str]:
    """Return descriptions of what the file could not store."""
    omitted: list[str] = []
    header = Header(_DEFAULT_ENCODING, [], [Element("vertex", len(cloud))])
    if cloud.source.format == "ply":
        header = _update_header(cloud, omitted)
    columns, axes = records.add_coordinate_columns(cloud, "ply", _convert_attributes(cloud, omitted))
    coordinate_type = choose_coordinate_type(cloud, "ply", path, options.float32)
    dtype = records.build_record_type(columns, axes, coordinate_type, BYTE_ORDERS[header.encoding])

    header_names, original_names = records.make_header_names(list(columns))
    properties = [Property(name, dtype[index].str[1:]) for index, name in enumerate(header_names)]
    vertex_element = Element("vertex", len(cloud), properties)
    header.elements = [vertex_element if e.name == "vertex" else e for e in header.elements]
    record = options.metadata | {metadata.FIELD_NAMES: original_names}
    header.comments += [f"comment {line}" for line in metadata.format_comments(record)]

    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        stream.write(header.to_bytes())
        for element in header.elements:
            if element is not vertex_element:
                stream.write(element.body)
            elif header.encoding != "ascii" and list(columns) == axes:  # No interleaving is needed.
                for rows in records.iterate_blocks(len(cloud), 4 * records.BLOCK_ROWS):
                    stream.write(np.ascontiguousarray(cloud.points[rows], dtype[0]).data)
            else:
                _write_rows(stream, header.encoding, columns, dtype)
    return omitted


def _write_rows(stream: BinaryIO, encoding: str, columns: fields.Attributes, dtype: np.dtype) -> None:
    if encoding == "ascii":
        typed_columns = [values.astype(dtype[name], copy=False) for name, values in columns.items()]
        stream.writelines(block.encode() for block in format_rows(typed_columns))
    else:
        records.write_binary(stream, columns, dtype)


def _update_header(cloud: Cloud, omitted: list[str]) -> Header:
    """Return a copy of the source's header without anything that the change of points has made false."""
    header: Header = cloud.source.layout
    source_count = next(element.count for element in header.elements if element.name == "vertex")
    has_source_indices = cloud.in_file_order and len(cloud) >= source_count
    is_unchanged = has_source_indices and len(cloud) == source_count
    comments = [c for c in header.comments if not metadata.is_metadata_comment(c.removeprefix("comment "))]
    if is_unchanged:
        return Header(header.encoding, comments, list(header.elements))

    elements = []
    for element in header.elements:
        # PCL loads only the vertices that a range grid refers to.
        is_valid = has_source_indices and element.name != "range_grid"
        if _is_camera(element):
            elements.append(_update_viewport(element, header.encoding, len(cloud)))
        elif is_valid or not element.count or element.name in ("vertex", *_INDEPENDENT_ELEMENTS):
            elements.append(element)
        else:
            omitted.append(_describe_element(element))
    return Header(header.encoding, [line for line in comments if not _GRID_COMMENT.fullmatch(line)], elements)


def _update_viewport(camera: Element, encoding: str, point_count: int) -> Element:
    """Return `camera` with a viewport of `point_count` by 1, as PCL writes for an unorganised cloud."""
    row = parse_lists(camera, encoding, camera.body)[0]
    properties = [replace(p, code="i4") if p.name in _VIEWPORT else p for p in camera.properties]
    updated = Element(camera.name, 1, properties)
    viewport = dict(zip(_VIEWPORT, (point_count, 1), strict=True))
    values = tuple(viewport.get(p.name, row[p.name][0]) for p in properties)
    row = np.array([values], updated.build_record_type(encoding))
    if encoding == "ascii":
        updated.body = "".join(format_rows([row[p.name] for p in properties])).encode()
    else:
        updated.body = row.tobytes()
    return updated


def _convert_attributes(cloud: Cloud, omitted: list[str]) -> fields.Attributes:
    """Return scalar fields of the types that PLY has."""
    attributes = records.select_numeric(records.get_output_attributes(cloud, "ply"), omitted)
    if cloud.source.format != "ply":
        attributes = fields.convert_colours_losslessly(attributes)
        # CloudCompare loads the properties that are named scalar_*.
        new_names = {
            fields.find_mark_field(attributes): fields.make_unique_name(f"scalar_{fields.MARK}", attributes),
            fields.find_confidence_field(attributes): fields.make_unique_name(
                "scalar_confidence", attributes
            ),
        }
        attributes = {new_names.get(name, name): values for name, values in attributes.items()}

    result = fields.split_vector_fields(attributes)
    for name, values in result.items():
        if values.dtype.kind == "f" or values.dtype.itemsize < 8:
            continue
        # PLY has no 64-bit integers.
        dtype = next((t for t in (np.int32, np.uint32) if is_exactly_representable(t, values)), np.float64)
        result[name] = values.astype(dtype)
        if dtype is np.float64 and np.abs(result[name]).max() >= 2**53:
            omitted.append(f"the last digits of {name}")
    return result
