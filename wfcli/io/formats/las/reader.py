"""Reads LAS and LAZ, after checking the file's size against its header."""

import io
import struct
from pathlib import Path
from typing import BinaryIO

import laspy
import numpy as np
from laspy.vlrs.vlrlist import VLRList

from wfcli.io import metadata, records
from wfcli.io.cloud import Cloud, Source
from wfcli.io.crs import Crs
from wfcli.io.errors import FormatError, make_truncation_error, wrap_parser_errors
from wfcli.io.fields.intensity import WORD_RANGE
from wfcli.io.formats.las import vlrs
from wfcli.io.formats.las.dimensions import AXES, Dimensions
from wfcli.io.formats.las.extra_bytes import Scaling
from wfcli.io.formats.las.laz import decompress_points
from wfcli.io.formats.options import ReadOptions

LEGACY_COUNTS_OFFSET = 107
_MIN_HEADER_BYTES = 227
# The header's size, the offset of the points and the number of VLRs.
_SIZES = struct.Struct("<HII")
_SIZES_OFFSET = 94


def read(path: Path, options: ReadOptions) -> Cloud:
    with path.open("rb") as stream:
        header = _read_header(stream)
        dimensions = Dimensions(header)
        stream.seek(header.offset_to_point_data)
        if header.are_points_compressed:
            rows = decompress_points(stream, header, options.max_points).view(dimensions.dtype)
        else:
            rows = _read_uncompressed_points(stream, header, dimensions.dtype, options.max_points)

    # A rewrite is compressed anew, and invalidates a COPC or LAX index.
    for key in {vlrs.get_key(vlr) for vlr in vlrs.list_records(header)}:
        if key[0] in (vlrs.LASZIP[0], "copc") or key == vlrs.LAX_INDEX:
            vlrs.replace_record(header, key)

    points = np.empty((len(rows), 3))
    unpacked = dimensions.allocate_unpacked(len(rows))
    scalings = [Scaling(*pair) for pair in zip(header.scales, header.offsets, strict=True)]
    for block in records.iterate_blocks(len(rows)):
        for axis, name in enumerate(AXES):
            points[block, axis] = scalings[axis].decode(rows[name][block])
        dimensions.unpack_block(rows, unpacked, block)
    stored = {name: rows[name] for name in dimensions.scalings}
    if (np.abs(header.offsets / header.scales) > 2.0**48).any():  # Finer than float64 resolves.
        stored |= {name: rows[name] for name in AXES}

    header_fields = records.parse_source_metadata(vlrs.parse_metadata(header))
    header_fields["crs"] = vlrs.parse_crs(header)
    source = Source(
        "las",
        layout=header,
        format_specific_content=_describe_other_records(header),
        intensity_range=WORD_RANGE,
        no_data=dimensions.no_data,
        **header_fields,
    )
    return Cloud(points, dimensions.build_attributes(rows, unpacked), source, stored)


def read_crs(path: Path) -> Crs | None:
    with path.open("rb") as stream:
        return vlrs.parse_crs(_read_header(stream))


def read_metadata(path: Path) -> metadata.Metadata:
    with path.open("rb") as stream:
        return vlrs.parse_metadata(_read_header(stream))


def _describe_other_records(header: laspy.LasHeader) -> tuple[str, ...]:
    converted_keys = (vlrs.EXTRA_BYTES, vlrs.METADATA, vlrs.LIBLAS_WKT)
    users = [v.user_id for v in vlrs.list_records(header) if vlrs.get_key(v) not in converted_keys]
    return tuple(
        f"the VLRs of {user or 'an unnamed user'}" for user in dict.fromkeys(users) if user != vlrs.WKT[0]
    )


def _read_uncompressed_points(
    stream: BinaryIO, header: laspy.LasHeader, dtype: np.dtype, max_points: int
) -> np.ndarray:
    point_bytes = records.count_remaining_bytes(stream)
    if header.evlrs:
        point_bytes = max(0, _get_evlr_extent(header)[0] - header.offset_to_point_data)
    if point_bytes // dtype.itemsize < header.point_count:
        raise make_truncation_error(header.point_count, point_bytes // dtype.itemsize)
    rows = records.read_points(stream, dtype, header.point_count, max_points)
    if point_bytes - rows.nbytes >= dtype.itemsize:
        records.check_end_of_data(stream, header.point_count, point_bytes - rows.nbytes)
    return rows


def _get_evlr_extent(header: laspy.LasHeader) -> tuple[int, int]:
    """Return the offset and the number of extended VLRs. In LAS 1.3, the waveforms are the only one."""
    if header.version.minor == 3 and header.global_encoding.waveform_data_packets_internal:
        offset = header.start_of_waveform_data_packet_record
        return offset, int(offset > 0)
    return header.start_of_first_evlr, header.number_of_evlrs


def _read_header(stream: BinaryIO) -> laspy.LasHeader:
    """The VLRs are read here, as bytes, because laspy rewrites those that it parses."""
    file_bytes = records.count_remaining_bytes(stream)
    start = bytearray(stream.read(0xFFFF))
    if start[:4] != b"LASF":
        raise FormatError("not a LAS or LAZ file: it does not start with 'LASF'")
    if file_bytes < _MIN_HEADER_BYTES:
        raise FormatError("truncated inside its header")
    header_bytes, points_offset, vlr_count = _SIZES.unpack_from(start, _SIZES_OFFSET)
    if not _MIN_HEADER_BYTES <= header_bytes <= points_offset <= file_bytes:
        raise FormatError("truncated or damaged: the file ends before its points begin")
    _SIZES.pack_into(start, _SIZES_OFFSET, header_bytes, header_bytes, 0)
    with wrap_parser_errors("a LAS file"):
        header = laspy.LasHeader.read_from(io.BytesIO(start))
    if header.version.major != 1 or header.version.minor > 5:
        raise FormatError(f"LAS version {header.version} is unknown")
    magnitudes = np.abs([*header.scales, *header.offsets])
    if not ((magnitudes < 1e100).all() and (magnitudes[:3] > 1e-100).all()):
        raise FormatError("damaged: its scales or offsets are zero or not finite")
    if not header.point_count:  # Some writers of LAS 1.4 fill only the legacy count.
        (header.point_count,) = struct.unpack_from("<I", start, LEGACY_COUNTS_OFFSET)

    header.offset_to_point_data = points_offset
    stream.seek(header_bytes)
    header.vlrs.extend(_read_vlrs(stream, vlrs.VLR_HEADER, vlr_count, points_offset))
    header.extra_vlr_bytes = stream.read(points_offset - stream.tell())
    evlr_offset, evlr_count = _get_evlr_extent(header)
    stream.seek(min(evlr_offset, file_bytes))
    header.evlrs = VLRList(_read_vlrs(stream, vlrs.EVLR_HEADER, evlr_count, file_bytes))
    return header


def _read_vlrs(stream: BinaryIO, record_header: struct.Struct, count: int, end: int) -> list[laspy.VLR]:
    def read_bytes(length: int) -> bytes:
        if stream.tell() + length > end:
            raise FormatError(f"truncated or damaged: its {count:,} variable-length records do not fit")
        return stream.read(length)

    result = []
    for _ in range(count):
        user, record_id, length, description = record_header.unpack(read_bytes(record_header.size))
        user_id = user.split(b"\0")[0].decode("ascii", "ignore")
        result.append(laspy.VLR(user_id, record_id, description.split(b"\0")[0], read_bytes(length)))
    return result
