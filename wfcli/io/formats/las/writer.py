"""Writes LAS and LAZ through laspy, which computes the counts and bounds."""

import logging
import os
import struct
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import BinaryIO

import laspy
import numpy as np

from wfcli import __version__
from wfcli.io import fields, metadata, records
from wfcli.io.atomic_write import remove_on_commit, write_atomically
from wfcli.io.cloud import Cloud
from wfcli.io.fields import Attributes
from wfcli.io.fields.names import make_identifiers
from wfcli.io.formats.las import extra_bytes, vlrs
from wfcli.io.formats.las.convert import build_header
from wfcli.io.formats.las.dimensions import AXES, Dimensions
from wfcli.io.formats.las.extra_bytes import Scaling
from wfcli.io.formats.las.reader import LEGACY_COUNTS_OFFSET
from wfcli.io.formats.options import WriteOptions

log = logging.getLogger(__name__)

_INT32 = np.iinfo(np.int32)
_LAZ_CHUNK_POINTS = 50_000
_MINOR_VERSION_OFFSET = 25
_WAVEFORM_POINTER_OFFSET = 227
# A descriptor has 32 bytes for the name, some of which a number may need.
_MAX_NAME_LENGTH = 27


def write(cloud: Cloud, path: Path, options: WriteOptions) -> list[str]:
    """Return descriptions of what the file could not store."""
    omitted: list[str] = []
    record = dict(options.metadata)
    wkt = record.pop(metadata.CRS, "")
    if cloud.source.format == "las":
        header = _update_header(cloud, path)
        dimension_names = set(Dimensions(header).names)
        attributes = {name: values for name, values in cloud.attributes.items() if name in dimension_names}
        others = {name: values for name, values in cloud.attributes.items() if name not in dimension_names}
        others = fields.split_vector_fields(records.select_numeric(others, omitted))
    else:
        header, attributes, others = build_header(cloud, path, omitted)
        if wkt:
            vlrs.replace_record(header, vlrs.WKT, f"{wkt}\0".encode(), "OGC WKT coordinate system")
    if fields.OBJECT_ID in cloud.stored:
        name = fields.make_unique_name(fields.OBJECT_ID, attributes | others)
        others[name] = cloud.stored[fields.OBJECT_ID]
    attributes |= _add_extra_dimensions(header, others, record, omitted)
    header.generating_software = f"wf {__version__}"

    # laspy has no 1.0, and rejects colour in 1.1, which files do have. Up to 1.2 the headers are identical.
    source_minor = header.version.minor
    min_minor = 2 + (header.point_format.id > 3) + (header.point_format.id > 5)
    if source_minor < min_minor:
        header.version = laspy.header.Version(1, min_minor)

    compress = path.suffix.lower() == ".laz"
    # LAZ chunks are compressed in parallel. Without compression, small batches stay in the CPU cache.
    batch_size = _LAZ_CHUNK_POINTS * 4 * (os.cpu_count() or 1) if compress else 4 * records.BLOCK_ROWS
    with write_atomically(path) as temporary_path, temporary_path.open("w+b") as stream:
        with laspy.LasWriter(stream, header, compress, closefd=False, encoding_errors="ignore") as writer:
            for batch in _iterate_record_batches(cloud, attributes, header, batch_size):
                writer.write_points(laspy.PackedPointRecord(batch, header.point_format))
            if header.evlrs and header.version.minor >= 4:
                writer.write_evlrs(header.evlrs)
        _write_waveform_pointer(stream, writer.header)
        _write_legacy_counts(stream, writer.header)
        if source_minor < min_minor == 2:
            stream.seek(_MINOR_VERSION_OFFSET)
            stream.write(bytes([source_minor]))
    index_path = path.with_suffix(".lax")
    if path.exists() and index_path.is_file():  # LAStools' spatial index of the replaced file.
        remove_on_commit(index_path)
    return omitted


def _update_header(cloud: Cloud, path: Path) -> laspy.LasHeader:
    """Return a copy of the source's header that is true of `cloud`."""
    header = deepcopy(cloud.source.layout)
    header.system_identifier = "MODIFICATION"
    _fit_scales_and_offsets(header, cloud.points, path)
    if len(cloud) != header.point_count:  # The minima and maxima of extra bytes may have changed.
        for vlr in vlrs.list_records(header, vlrs.EXTRA_BYTES):
            data = bytearray(vlr.record_data)
            descriptors = np.frombuffer(
                data, extra_bytes.DESCRIPTOR, len(data) // extra_bytes.DESCRIPTOR.itemsize
            )
            descriptors["options"][descriptors["data_type"] != 0] &= ~np.uint8(extra_bytes.HAS_LIMITS)
            vlr.record_data = bytes(data)
    return header


def _add_extra_dimensions(
    header: laspy.LasHeader, attributes: Attributes, record: metadata.Metadata, omitted: list[str]
) -> Attributes:
    """Append a field for each attribute, store `record`, and return the attributes by their field names."""
    before = Dimensions(header)
    descriptors = [extra_bytes.read_descriptors(header)[: before.descriptor_count]]
    # A field after undescribed bytes would be read at the wrong offset, so they are described as opaque.
    if before.undescribed_bytes > 255:
        capacity = 0
    else:
        if before.undescribed_bytes:
            name = before.extra_names[-1]
            descriptors.append(extra_bytes.make_descriptor(name, before.dtype[name]))
        capacity = max(0, extra_bytes.MAX_DESCRIPTORS - sum(map(len, descriptors)))
    names = list(attributes)[:capacity]
    omitted += list(attributes)[capacity:]

    original_names = vlrs.parse_metadata(header).get(metadata.FIELD_NAMES, {})
    reserved_names = {*before.names, *(before.dtype.names or ()), *original_names}
    for name, stored_name in zip(
        names, make_identifiers(names, _MAX_NAME_LENGTH, reserved_names), strict=True
    ):
        dtype = attributes[name].dtype
        descriptors.append(extra_bytes.make_descriptor(stored_name, dtype))
        header.point_format.add_extra_dimension(laspy.ExtraBytesParams(f"extra {stored_name}", dtype))
        if stored_name != name and name not in reserved_names:
            original_names[stored_name] = name
    if names:
        payload = b"".join(descriptor.tobytes() for descriptor in descriptors)
        vlrs.replace_record(header, vlrs.EXTRA_BYTES, payload, "Extra Bytes Record")
    text = metadata.encode_record(record | {metadata.FIELD_NAMES: original_names})
    vlrs.replace_record(header, vlrs.METADATA, text.encode(), "wf metadata as JSON")
    new_names = Dimensions(header).extra_names[len(before.extra_names) :]
    return {new_name: attributes[name] for new_name, name in zip(new_names, names, strict=True)}


def _iterate_record_batches(
    cloud: Cloud, attributes: Attributes, header: laspy.LasHeader, batch_size: int
) -> Iterator[np.ndarray]:
    """Yield the records in batches, which all share one buffer."""
    dimensions = Dimensions(header)
    buffer = np.empty(min(batch_size, len(cloud)), dimensions.dtype)
    # Copying whole records is several times faster than copying their fields.
    shared_records, shared_names = dimensions.find_shared_records(attributes)
    names = [name for name in dimensions.names if name not in shared_names]
    for batch in records.iterate_blocks(len(cloud), batch_size):
        for block in records.iterate_blocks(batch.stop - batch.start):
            rows = slice(batch.start + block.start, batch.start + block.stop)
            if shared_records is not None:
                buffer[block].view(np.uint8)[:] = shared_records[rows].view(np.uint8)
            for axis, name in enumerate(AXES):
                stored = cloud.stored[name][rows] if name in cloud.stored else None
                scaling = Scaling(header.scales[axis], header.offsets[axis])
                buffer[name][block] = scaling.encode(cloud.points[rows, axis], _INT32.dtype, stored)
            dimensions.pack_block(buffer[block], attributes, cloud.stored, rows, names)
        yield buffer[: batch.stop - batch.start].view(header.point_format.dtype())


def _fit_scales_and_offsets(header: laspy.LasHeader, points: np.ndarray, path: Path) -> None:
    """Where points overflow int32, move the offset by whole steps and, only if needed, coarsen the scale."""
    if not len(points):
        return
    for axis, limits in enumerate(np.transpose(records.compute_bounds(points))):
        steps = np.rint((limits - header.offsets[axis]) / header.scales[axis])
        if steps.min() >= _INT32.min and steps.max() <= _INT32.max:
            continue
        header.offsets[axis] += np.rint(steps.mean()) * header.scales[axis]
        factor = 10.0 ** max(0, np.ceil(np.log10((np.ptp(steps) + 4) / 2**32)))
        header.scales[axis] *= factor
        change = "offset has moved by whole steps, so that all points fit"
        if factor > 1:
            change = (
                f"scale is {factor:g} times coarser, so that all points fit, which moves them by up to "
                f"{header.scales[axis] / 2:.2g}; .ply keeps every digit"
            )
        log.warning("%s: the %s %s", path, "xyz"[axis], change)


def _write_waveform_pointer(stream: BinaryIO, header: laspy.LasHeader) -> None:
    """Waveforms follow the points, so they move. laspy keeps the old offset, and in 1.3 omits them."""
    offset = header.start_of_first_evlr
    for vlr in header.evlrs or ():
        if header.version.minor == 3:
            offset = stream.seek(0, os.SEEK_END)
            size = len(vlr.record_data)
            stream.write(vlrs.EVLR_HEADER.pack(vlr.user_id.encode(), vlr.record_id, size, vlr.description))
            stream.write(vlr.record_data)
        if header.version.minor == 3 or vlrs.get_key(vlr) == vlrs.WAVEFORMS:
            stream.seek(_WAVEFORM_POINTER_OFFSET)
            stream.write(struct.pack("<Q", offset))
        offset += vlrs.EVLR_HEADER.size + len(vlr.record_data)


def _write_legacy_counts(stream: BinaryIO, header: laspy.LasHeader) -> None:
    """LAS 1.4 with point formats 0 to 5 repeats the counts for older readers. laspy writes zeros."""
    if header.version.minor == 4 and header.point_format.id <= 5 and header.point_count < 2**32:
        stream.seek(LEGACY_COUNTS_OFFSET)
        stream.write(struct.pack("<6I", header.point_count, *header.number_of_points_by_return[:5]))
