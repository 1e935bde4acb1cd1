"""PCL's PCD, in its three encodings. A file keeps its encoding, field types and viewpoint."""

import io
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from wfcli.formatting import format_count
from wfcli.io import fields, metadata, records
from wfcli.io.atomic_write import write_atomically
from wfcli.io.cloud import Cloud, attach_grid
from wfcli.io.errors import FormatError, make_truncation_error, wrap_parser_errors
from wfcli.io.fields.axes import require_named_fields
from wfcli.io.fields.colours import convert_to_packed_words
from wfcli.io.formats.options import ReadOptions, WriteOptions
from wfcli.io.formats.rows import format_rows, read_rows
from wfcli.io.limits import check_column_count, check_point_count, check_text_point_count
from wfcli.io.precision import choose_coordinate_type, has_digits_beyond_float32

type _Header = dict[str, list[str]]

_ENCODINGS = ("ascii", "binary", "binary_compressed")
_KEYWORDS = ("VERSION", "FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA")
_TYPES = {f"{kind}{size}" for kind in "IU" for size in (1, 2, 4, 8)} | {"F4", "F8"}
# A translation, and a rotation as the quaternion w, x, y, z.
_IDENTITY_POSE = (0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0)
# LZF's longest back-reference expands 3 bytes to 264.
_MAX_COMPRESSION_RATIO = 88
# The name of the padding fields, `_`, in memory. A name in a header cannot contain the space.
_PADDING = "_ "
_MAX_LINE_BYTES = 1 << 20


@dataclass(frozen=True)
class Layout:
    encoding: str = "binary"
    viewpoint: tuple[float, ...] = _IDENTITY_POSE
    # The packed colours that are declared as floats, like `rgb` in PCL's own point types.
    float_colours: tuple[str, ...] = ("rgb",)


def read(path: Path, options: ReadOptions) -> Cloud:
    with path.open("rb") as stream:
        header, record = _read_header(stream)
        encoding = "".join(header["DATA"]).lower()
        if encoding not in _ENCODINGS:
            raise FormatError(f"DATA {encoding[:40]!r} is none of {', '.join(_ENCODINGS)}")
        with wrap_parser_errors("a PCD file with a valid header"):
            dtype = _parse_record_type(header)
            height, width, count = _parse_size(header)
            viewpoint = tuple(map(float, header.get("VIEWPOINT", ()))) or _IDENTITY_POSE
        if len(viewpoint) != len(_IDENTITY_POSE):
            raise FormatError(f"VIEWPOINT has {format_count(len(viewpoint), 'value')}; expected 7")
        float_colours = [n for n in dtype.names or () if n.lower() in ("rgb", "rgba") and dtype[n] == "<f4"]
        columns = _read_body(stream, encoding, dtype, count, options.max_points)

    for name in float_colours:  # As a float a colour may be NaN, and any cast would change its bits.
        is_text = encoding == "ascii"
        columns[name] = convert_to_packed_words(columns[name]) if is_text else columns[name].view(np.uint32)
    names = records.restore_names(list(columns), record.get(metadata.FIELD_NAMES, {}))
    source = records.parse_source_metadata(record)
    if any(viewpoint[:3]) and np.isfinite(viewpoint).all():  # The default, 0 0 0, says nothing.
        source["scanner_positions"] = (viewpoint[:3],)
    if viewpoint[3:] != _IDENTITY_POSE[3:]:
        source["format_specific_content"] = ("the viewpoint's orientation",)
    cloud = records.build_cloud_from_columns(
        dict(zip(names, columns.values(), strict=True)),
        require_named_fields(names, options.names),
        format="pcd",
        layout=Layout(encoding, viewpoint, tuple(float_colours)),
        **source,
    )
    if min(height, width) > 1 and height * width == count:
        attach_grid(cloud, height, width)
    return cloud


def read_metadata(path: Path) -> metadata.Metadata:
    with path.open("rb") as stream:
        return _read_header(stream)[1]


def _read_header(stream: BinaryIO) -> tuple[_Header, metadata.Metadata]:
    header: _Header = {}
    comments = []
    while "DATA" not in header:
        line = stream.readline(_MAX_LINE_BYTES).decode("utf-8-sig", "replace")
        if not line:
            raise FormatError("truncated, or not a PCD file: the header has no DATA line")
        if line.lstrip().startswith("#"):
            comments.append(line.removeprefix("# ").rstrip("\r\n"))
        elif words := line.split():
            keyword = words[0].upper().replace("COLUMNS", "FIELDS")
            if keyword not in _KEYWORDS:
                raise FormatError(f"not a PCD file: {words[0][:20]!a} does not belong in its header")
            header[keyword] = words[1:]
    return header, metadata.parse_comments(comments)


def _parse_record_type(header: _Header) -> np.dtype:
    names = fields.deduplicate_names(_PADDING if name == "_" else name for name in header.get("FIELDS", ()))
    check_column_count(len(names))
    kinds = header.get("TYPE") or ["F"] * len(names)
    sizes = header.get("SIZE") or ["4"] * len(names)
    counts = header.get("COUNT") or ["1"] * len(names)
    if not names or not len(names) == len(kinds) == len(sizes) == len(counts):
        raise FormatError("FIELDS, SIZE, TYPE and COUNT must have one entry for each field")
    layout = []
    for name, kind, size, count in zip(names, kinds, sizes, map(int, counts), strict=True):
        if kind.upper() + size not in _TYPES or not 0 <= count <= 1 << 16:
            raise FormatError(
                f"field {name} has TYPE {kind}, SIZE {size} and COUNT {count}, which is invalid"
            )
        if count:
            layout.append((name, f"<{kind.lower()}{size}", (count,) if count > 1 else ()))
    if not layout:
        raise FormatError("every field has COUNT 0")
    return np.dtype(layout)


def _parse_size(header: _Header) -> tuple[int, int, int]:
    """Return the height, the width and the number of points."""
    height = int(header.get("HEIGHT", ["1"])[0]) or 1
    width = int(header.get("WIDTH", ["-1"])[0])
    count = int(header["POINTS"][0]) if "POINTS" in header else width * height
    if count < 0:
        raise FormatError("the header declares no number of points")
    return height, width, count


def _read_body(
    stream: BinaryIO, encoding: str, dtype: np.dtype, count: int, max_points: int
) -> fields.Attributes:
    names = [name for name in dtype.names or () if not name.startswith(_PADDING)]
    if encoding == "ascii":
        check_text_point_count(count, max_points, records.count_remaining_bytes(stream))
        with io.TextIOWrapper(stream, "latin-1") as lines:
            rows = read_rows(lines, dtype, count)
        return {name: rows[name] for name in names}
    if encoding == "binary" or not count:
        rows = records.read_points(stream, dtype, count, max_points)
        columns = {name: rows[name] for name in names}
    else:
        columns = _read_compressed_body(stream, dtype, names, count, max_points)
    records.check_end_of_data(stream, count)
    return columns


def _read_compressed_body(
    stream: BinaryIO, dtype: np.dtype, names: list[str], count: int, max_points: int
) -> fields.Attributes:
    """The data is one field after another. PCL omits the padding fields; other writers include them."""
    import lzf

    compressed_size, size = records.read_binary(stream, np.dtype("<u4"), 2, "size fields").tolist()
    stored_names = list(dtype.names or ()) if size == count * dtype.itemsize else names
    row_bytes = sum(dtype[name].itemsize for name in stored_names)
    if compressed_size > records.count_remaining_bytes(stream):
        raise make_truncation_error(
            compressed_size, records.count_remaining_bytes(stream), "compressed bytes"
        )
    if size != count * row_bytes or not 0 < size <= compressed_size * _MAX_COMPRESSION_RATIO:
        declared = format_count(count, "point")
        raise FormatError(
            f"damaged: the header declares {declared}, which the compressed data does not match"
        )
    check_point_count(count, max_points, row_bytes)
    with wrap_parser_errors("valid LZF data"):
        data = bytearray(lzf.decompress(stream.read(compressed_size), size) or b"")
    if len(data) != size:
        raise make_truncation_error(count, len(data) // row_bytes)
    columns = {}
    offset = 0
    for name in stored_names:
        columns[name] = np.frombuffer(data, dtype[name], count, offset)
        offset += count * dtype[name].itemsize
    return {name: columns[name] for name in names}


def write(cloud: Cloud, path: Path, options: WriteOptions) -> list[str]:
    """Return descriptions of what the file could not store."""
    omitted: list[str] = []
    layout = cloud.source.layout if cloud.source.format == "pcd" else Layout()
    attributes = records.select_numeric(records.get_output_attributes(cloud, "pcd"), omitted)
    if cloud.source.format != "pcd":
        attributes = _convert_to_pcl_fields(fields.convert_colours_losslessly(attributes))
    columns, axes = records.add_coordinate_columns(cloud, "pcd", attributes)
    coordinate_type = choose_coordinate_type(cloud, "pcd", path, options.float32)
    dtype = records.build_record_type(columns, axes, coordinate_type)
    header_names, original_names = records.make_header_names(list(columns))
    record = options.metadata | {metadata.FIELD_NAMES: original_names}

    viewpoint = layout.viewpoint
    positions = options.metadata.get(metadata.SCANNER_POSITIONS, ())
    if len(positions) == 1 and any(positions[0]):
        viewpoint = (*positions[0], *viewpoint[3:])
        del record[metadata.SCANNER_POSITIONS]
    kinds = {name: dtype[name].base.kind.upper() for name in columns}
    if layout.encoding != "ascii":  # As text, a float would not keep a colour's bits.
        kinds |= {name: "F" for name in layout.float_colours if name in columns and dtype[name] == "<u4"}
    header: dict[str, list] = {
        "VERSION": ["0.7"],
        "FIELDS": header_names,
        "SIZE": [dtype[name].base.itemsize for name in columns],
        "TYPE": list(kinds.values()),
        "COUNT": [math.prod(dtype[name].shape) for name in columns],
        "WIDTH": [len(cloud)],
        "HEIGHT": [1],
        "VIEWPOINT": [str(value).removesuffix(".0") for value in viewpoint],
        "POINTS": [len(cloud)],
        "DATA": [layout.encoding],
    }
    comments = [".PCD v0.7 - Point Cloud Data file format", *metadata.format_comments(record)]
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        stream.writelines(f"# {comment}\n".encode() for comment in comments)
        stream.writelines(f"{key} {' '.join(map(str, words))}\n".encode() for key, words in header.items())
        _write_body(stream, layout.encoding, columns, dtype)
    return omitted


def _convert_to_pcl_fields(attributes: fields.Attributes) -> fields.Attributes:
    """PCL matches fields by name and type, and silently skips the others."""
    pcl_fields: fields.Attributes = {}
    if fields.find_colour_fields(attributes) == list(fields.COLOUR):
        red, green, blue = (attributes.pop(name).astype(np.uint32) for name in fields.COLOUR)
        colour = red << 16 | green << 8 | blue
        if "alpha" in attributes and attributes["alpha"].dtype == np.uint8:
            pcl_fields["rgba"] = colour | attributes.pop("alpha").astype(np.uint32) << 24
        else:
            pcl_fields["rgb"] = colour
    if fields.find_normal_fields(attributes) == list(fields.NORMAL):
        for name in fields.NORMAL:
            pcl_fields[f"normal_{name[1]}"] = attributes.pop(name).astype(np.float32)
    intensity = attributes.get("intensity")
    if (
        intensity is not None
        and intensity.ndim == 1
        and not has_digits_beyond_float32(intensity.astype("f8"))
    ):
        pcl_fields["intensity"] = attributes.pop("intensity").astype(np.float32)
    names = fields.deduplicate_names([*pcl_fields, *attributes])
    return dict(zip(names, [*pcl_fields.values(), *attributes.values()], strict=True))


def _write_body(stream: BinaryIO, encoding: str, columns: fields.Attributes, dtype: np.dtype) -> None:
    if encoding == "binary":
        records.write_binary(stream, columns, dtype)
        return
    typed_columns = {name: values.astype(dtype[name].base, copy=False) for name, values in columns.items()}
    if encoding == "ascii":
        blocks = format_rows(list(fields.split_vector_fields(typed_columns).values()))
        stream.writelines(block.encode() for block in blocks)
        return
    import lzf

    data = b"".join(values.tobytes() for values in typed_columns.values())
    if len(data) >= 2**31:
        raise FormatError("too many points for a compressed PCD; use .ply or .laz")
    # LZF expands incompressible data by one byte in 32.
    compressed = lzf.compress(data, len(data) + len(data) // 16 + 64) if data else b""
    stream.writelines([struct.pack("<II", len(compressed), len(data)), compressed])
