"""The header of a PLY file, with the deviations that real writers make."""

import re
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from wfcli.io import fields
from wfcli.io.errors import FormatError
from wfcli.io.limits import check_column_count

BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_NAMES = {
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "ushort",
    "i4": "int",
    "u4": "uint",
    "f4": "float",
    "f8": "double",
}
_TYPE_CODES = {name: code for code, name in _TYPE_NAMES.items()} | {
    np.dtype(code).name: code for code in (*_TYPE_NAMES, "i8", "u8", "f2")
}
_MAX_HEADER_BYTES = 1 << 20


@dataclass
class Property:
    name: str
    code: str  # A numpy type code without the byte order.
    length_code: str | None = None  # The type of a list's length; None for a scalar.

    def format_declaration(self) -> str:
        codes = [code for code in (self.length_code, self.code) if code]
        types = " ".join(_TYPE_NAMES.get(code) or np.dtype(code).name for code in codes)
        keyword = "property list" if self.length_code else "property"
        return f"{keyword} {types} {self.name}"


@dataclass
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)
    # The stored bytes. Elements other than the vertices are copied to the output without being parsed.
    body: bytes = b""

    @property
    def has_lists(self) -> bool:
        return any(declared.length_code for declared in self.properties)

    def format_declaration(self) -> list[str]:
        return [f"element {self.name} {self.count}", *map(Property.format_declaration, self.properties)]

    def build_record_type(self, encoding: str) -> np.dtype:
        """Valid for an element without lists."""
        return np.dtype(
            [(declared.name, BYTE_ORDERS[encoding] + declared.code) for declared in self.properties]
        )


@dataclass
class Header:
    """Text is in Latin-1, which preserves every byte."""

    encoding: str = ""
    # Whole lines, with their keyword: `comment` or `obj_info`.
    comments: list[str] = field(default_factory=list)
    elements: list[Element] = field(default_factory=list)

    def to_bytes(self) -> bytes:
        declarations = [line for element in self.elements for line in element.format_declaration()]
        lines = ["ply", f"format {self.encoding} 1.0", *self.comments, *declarations, "end_header\n"]
        return "\n".join(lines).encode("latin-1")


def read_header(stream: BinaryIO) -> Header:
    """Leave `stream` at the first byte of the body."""
    start = stream.read(4096)
    if not re.search(rb"[\r\n][ \t]*end_header", start[:-64]):
        start += stream.read(_MAX_HEADER_BYTES)
    magic = re.match(rb"(?:\xef\xbb\xbf)?\s*ply[ \t]*(\r\n|\r|\n)", start, re.IGNORECASE)
    if not magic:
        raise FormatError("not a PLY file: it does not start with 'ply'")
    # After a bare CR, a line feed is the first byte of the body.
    line_end = rb"\r" if magic[1] == b"\r" else rb"\r?\n"
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(?:" + line_end + rb"|\Z)", start)
    if not end:
        raise FormatError("truncated: the PLY header has no end_header line")
    stream.seek(end.end())

    header = Header()
    for line in start[magic.end() : end.start()].splitlines():
        try:
            _parse_line(header, line)
        except (ValueError, LookupError):
            raise FormatError(f"invalid header line {line[:80].decode('latin-1')!r}") from None
    if not header.encoding:
        raise FormatError("the PLY header has no format line")
    for element in header.elements:
        check_column_count(len(element.properties))
        names = fields.deduplicate_names(declared.name for declared in element.properties)
        for declared, name in zip(element.properties, names, strict=True):
            declared.name = name
    return header


def _parse_line(header: Header, line: bytes) -> None:
    match [word.decode("latin-1") for word in line.split()]:
        case ["format", encoding, *_] if encoding in BYTE_ORDERS:
            header.encoding = encoding
        case ["element", name, count] if int(count) >= 0:
            header.elements.append(Element(name, int(count)))
        case ["property", "list", length_type, kind, *words] if words and _TYPE_CODES[length_type][0] != "f":
            declared = Property("_".join(words), _TYPE_CODES[kind], _TYPE_CODES[length_type])
            header.elements[-1].properties.append(declared)
        case ["property", kind, *words] if words:
            header.elements[-1].properties.append(Property("_".join(words), _TYPE_CODES[kind]))
        case ["format" | "element" | "property", *_]:
            raise ValueError(line)
        case ["comment" | "obj_info", *_]:
            header.comments.append(line.decode("latin-1"))
        case [_, *_]:
            header.comments.append(f"comment {line.decode('latin-1')}")
