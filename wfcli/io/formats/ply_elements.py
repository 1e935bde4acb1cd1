"""The body of a PLY file: the rows of each element, checked against the header."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from wfcli.io.errors import FormatError, make_truncation_error, wrap_parser_errors
from wfcli.io.formats.ply_header import BYTE_ORDERS, Element, Header, Property, read_header
from wfcli.io.formats.rows import read_rows
from wfcli.io.limits import check_point_count, check_text_point_count
from wfcli.io.records import (
    check_end_of_data,
    count_remaining_bytes,
    has_only_coordinates,
    read_binary,
    read_coordinates,
    read_points,
)

__all__ = ["Element", "Header", "Property", "parse_lists", "read_elements"]

# Appended to a list's name for the field with its length. A PLY name cannot contain the space.
LENGTH_SUFFIX = " length"


def _parse_uniform_rows(element: Element, encoding: str, data: bytes) -> np.ndarray | None:
    """Parse all rows at once if each list is as long as in the first row, as in a mesh of triangles."""
    byte_order = BYTE_ORDERS[encoding]
    layout: list[tuple] = []
    lengths: dict[str, int] = {}
    try:
        first_row = data[:65536].split(b"\n")[0].split()
        for declared in element.properties:
            if not declared.length_code:
                layout.append((declared.name, byte_order + declared.code))
                continue
            length_type = byte_order + declared.length_code
            if encoding == "ascii":
                length = int(first_row[len(layout) - len(lengths) + sum(lengths.values())])
            else:
                length = int(np.frombuffer(data, length_type, 1, np.dtype(layout).itemsize)[0])
            if length > len(data):
                return None
            lengths[declared.name + LENGTH_SUFFIX] = length
            layout.append((declared.name + LENGTH_SUFFIX, length_type))
            layout.append((declared.name, byte_order + declared.code, (length,)))
        if encoding == "ascii":
            records = read_rows(data.decode("latin-1").split("\n"), np.dtype(layout), element.count)
        else:
            records = np.frombuffer(data, np.dtype(layout), element.count)
    except (ValueError, IndexError, FormatError):
        return None
    return records if all((records[name] == length).all() for name, length in lengths.items()) else None


def parse_lists(element: Element, encoding: str, data: bytes) -> tuple[np.ndarray, int]:
    """Return the records of an element that may have lists, and the number of bytes that they occupy."""
    if (records := _parse_uniform_rows(element, encoding, data)) is not None:
        return records, records.nbytes
    from plyfile import PlyData

    header = Header(encoding, [], [element]).to_bytes()
    stream = io.BytesIO(header + data)
    with wrap_parser_errors("a complete PLY file"), np.errstate(all="ignore"):
        records = PlyData.read(stream, mmap=False).elements[0].data
    return records, len(data) if encoding == "ascii" else stream.tell() - len(header)


def _read_binary_element(stream: BinaryIO, element: Element, encoding: str, max_points: int) -> np.ndarray:
    unit = f"{element.name} rows"
    if not element.has_lists:
        dtype = element.build_record_type(encoding)
        if element.name == "vertex":
            read = read_coordinates if has_only_coordinates(dtype) else read_points
            return read(stream, dtype, element.count, max_points, unit)
        records = read_binary(stream, dtype, element.count, unit)
        element.body = records.tobytes()
        return records
    min_row_bytes = sum(np.dtype(p.length_code or p.code).itemsize for p in element.properties)
    max_count = count_remaining_bytes(stream) // min_row_bytes
    if element.count > max_count:
        raise make_truncation_error(element.count, max_count, unit)
    if element.name == "vertex":
        check_point_count(element.count, max_points)
    start = stream.tell()
    data = stream.read()
    records, size = parse_lists(element, encoding, data)
    element.body = data[:size]
    stream.seek(start + size)
    return records


def _read_text_element(lines: Iterator[str], element: Element) -> np.ndarray | None:
    """Return the records of the vertices, and None for any other element."""
    unit = f"{element.name} rows"
    element_lines = islice(lines, min(element.count, 2**62))
    if element.name == "vertex" and not element.has_lists:
        return read_rows(element_lines, element.build_record_type("ascii"), element.count, unit)
    rows = list(element_lines)
    if len(rows) < element.count:
        raise make_truncation_error(element.count, len(rows), unit)
    if rows:
        element.body = "".join(rows).rstrip().encode("latin-1") + b"\n"
    if element.name != "vertex":
        # A file that is truncated inside its last line still has the right number of lines.
        last_row = "".join(rows[-1:]).encode("latin-1")
        parse_lists(Element(element.name, len(rows[-1:]), element.properties), "ascii", last_row)
        return None
    scalars = Element("vertex", element.count, [p for p in element.properties if not p.length_code])
    if rows and len(rows[0].split()) == len(scalars.properties):  # The list is declared, but not written.
        return read_rows(rows, scalars.build_record_type("ascii"), element.count, unit)
    return parse_lists(element, "ascii", element.body)[0]


def read_elements(path: Path, max_points: int) -> tuple[Header, np.ndarray]:
    """Return the header, with the bodies of the other elements, and the vertex records."""
    with path.open("rb") as stream:
        header = read_header(stream)
        header.elements = [element for element in header.elements if element.properties]
        names = [element.name for element in header.elements]
        if names.count("vertex") != 1:
            raise FormatError(f"expected one vertex element, but it has: {', '.join(names)[:200] or 'none'}")
        vertex_index = names.index("vertex")
        vertex_count = header.elements[vertex_index].count
        if header.encoding == "ascii":
            check_text_point_count(vertex_count, max_points, count_remaining_bytes(stream))
            with io.TextIOWrapper(stream, "latin-1") as text:
                lines = filter(str.strip, text)
                parsed = [_read_text_element(lines, element) for element in header.elements]
                if re.match(r"\s*([-+.\d]|nan|inf)", next(lines, ""), re.IGNORECASE):
                    raise FormatError("has more rows than its header declares; correct the element counts")
        else:
            parsed = [_read_binary_element(stream, e, header.encoding, max_points) for e in header.elements]
            check_end_of_data(stream, vertex_count)
    vertices = parsed[vertex_index]
    assert vertices is not None
    return header, vertices
