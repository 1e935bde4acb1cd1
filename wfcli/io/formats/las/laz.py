"""Decompresses LAZ, after checking its chunk table against the header."""

import io
import struct
from typing import BinaryIO

import laspy
import lazrs
import numpy as np

from wfcli.io.errors import FormatError, make_excess_data_error, make_truncation_error, wrap_parser_errors
from wfcli.io.formats.las import vlrs
from wfcli.io.limits import check_point_count
from wfcli.io.records import count_remaining_bytes

type _Chunks = list[tuple[int, int]]

# Even identical points compress less than this.
_MAX_POINTS_PER_BYTE = 2000
# The compressors in the LASzip VLR. The first, which has no chunks, is 1.
_POINTWISE_CHUNKED = 2
_LAYERED_CHUNKED = 3
# A decoder leaves fewer bytes of a chunk unread.
_UNREAD_BYTES_LIMIT = 4


def decompress_points(stream: BinaryIO, header: laspy.LasHeader, max_points: int) -> np.ndarray:
    """Return the bytes of all records. `stream` is at the start of the point data."""
    count = header.point_count
    settings = vlrs.get_payload(header, vlrs.LASZIP)
    max_count = count_remaining_bytes(stream) * _MAX_POINTS_PER_BYTE
    if count > max_count:
        raise make_truncation_error(count, max_count)
    check_point_count(count, max_points, header.point_format.size)
    with wrap_parser_errors("a complete LAZ file"):
        laz = lazrs.LazVlr(settings)
        if laz.item_size() != header.point_format.size:
            raise FormatError("damaged: the header and the compressor disagree on the size of a point")
        compressor = int.from_bytes(settings[:2], "little")
        has_chunks = compressor >= _POINTWISE_CHUNKED and (count or count_remaining_bytes(stream) > 16)
        chunks = _read_chunk_table(stream, laz, count) if has_chunks else []
        records = np.empty(count * laz.item_size(), np.uint8)
        if count and chunks:
            compressed = stream.read(sum(size for _, size in chunks))
            last_count, last_size = chunks[-1]
            if _has_more_points(compressed[-last_size:], last_count, settings, compressor, laz.item_size()):
                raise make_excess_data_error(count, "some")
            lazrs.decompress_points_with_chunk_table(compressed, settings, records, chunks)
        elif count:
            lazrs.LasZipDecompressor(stream, settings).decompress_many(records)
    return records


def _has_more_points(chunk: bytes, count: int, settings: bytes, compressor: int, record_bytes: int) -> bool:
    """Whether `chunk` has more than `count` points."""
    if compressor == _LAYERED_CHUNKED:  # The first record is followed by the chunk's count.
        return int.from_bytes(chunk[record_bytes : record_bytes + 4], "little") > count > 0
    shortened = chunk[:-_UNREAD_BYTES_LIMIT]
    if len(shortened) <= record_bytes + _UNREAD_BYTES_LIMIT:
        return False
    records = np.empty(count * record_bytes, np.uint8)
    try:
        lazrs.decompress_points_with_chunk_table(shortened, settings, records, [(count, len(shortened))])
    except lazrs.LazrsError:
        return False  # The points need every byte.
    return True


def _read_chunk_table(stream: BinaryIO, laz: lazrs.LazVlr, count: int) -> _Chunks:
    """Return the points and bytes of each chunk, and leave `stream` at the first chunk.

    lazrs allocates whatever a table declares, and a failed allocation terminates the process.
    """
    start = stream.tell()
    available_bytes = count_remaining_bytes(stream)
    (table_offset,) = struct.unpack("<q", stream.read(8))
    if table_offset == -1:  # A writer that could not seek has put the offset at the end.
        stream.seek(-8, io.SEEK_END)
        (table_offset,) = struct.unpack("<q", stream.read(8))
    if not start + 8 <= table_offset <= start + available_bytes - 8:
        raise FormatError("truncated: the chunk table that ends a LAZ file is missing")
    stream.seek(table_offset)
    if struct.unpack("<4xI", stream.read(8))[0] > available_bytes:
        raise FormatError("damaged: its chunk table declares more chunks than the file has bytes")
    stream.seek(table_offset)
    chunks = lazrs.read_chunk_table_only(stream, laz)
    if not laz.uses_variable_size_chunks():
        chunk_size = laz.chunk_size()
        chunks = [
            (min(chunk_size, count - index * chunk_size), size) for index, (_, size) in enumerate(chunks)
        ]
        if any(point_count <= 0 and size > laz.item_size() for point_count, size in chunks):
            raise make_excess_data_error(count, "some")
    chunks = [(point_count, size) for point_count, size in chunks if point_count > 0 or size]
    actual_count = sum(point_count for point_count, _ in chunks)
    if actual_count < count:
        raise make_truncation_error(count, actual_count)
    if actual_count > count:
        raise make_excess_data_error(count, f"{actual_count - count:,}")
    if sum(size for _, size in chunks) > table_offset - start:
        raise FormatError("damaged: the chunks in its chunk table are larger than the point data")
    stream.seek(start + 8)
    return chunks
