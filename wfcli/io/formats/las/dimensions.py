"""Converts between LAS records and plain arrays: bit fields, scaled values and extra bytes."""

from typing import NamedTuple

import laspy
import numpy as np

from wfcli.io import fields, metadata
from wfcli.io.errors import FormatError
from wfcli.io.fields import Attributes
from wfcli.io.formats.las import extra_bytes, vlrs
from wfcli.io.formats.las.extra_bytes import Scaling
from wfcli.io.precision import is_exactly_representable

AXES = ("X", "Y", "Z")
SCAN_ANGLE = "scan_angle"
# In point formats 6 to 10. The attribute is in degrees, like `scan_angle_rank` in the older formats.
_DEGREES_PER_SCAN_ANGLE_STEP = np.float32(0.006)


class BitField(NamedTuple):
    # The field of the record that contains it.
    byte_name: str
    shift: int
    maximum: int


def _list_bit_fields(point_format: laspy.PointFormat) -> dict[str, BitField]:
    dtype = point_format.dtype()
    names_by_offset = {dtype.fields[name][1]: name for name in dtype.names}
    bit_fields = {}
    bit_offset = 0
    for dimension in point_format.dimensions:
        if dimension.kind == laspy.DimensionKind.BitField:
            byte_offset, shift = divmod(bit_offset, 8)
            bit_fields[dimension.name] = BitField(
                names_by_offset[byte_offset], shift, 2**dimension.num_bits - 1
            )
        bit_offset += dimension.num_bits
    return bit_fields


class Dimensions:
    """The record layout of one file.

    laspy fails on an extra field that is named like a standard one, so it is only told the number of
    extra bytes, and they are named here.
    """

    def __init__(self, header: laspy.LasHeader) -> None:
        standard = laspy.PointFormat(header.point_format.id)
        standard_type = standard.dtype()
        self.bit_fields = _list_bit_fields(standard)
        self.byte_names = list(dict.fromkeys(bit_field.byte_name for bit_field in self.bit_fields.values()))
        self.standard_names = [name for name in standard.dimension_names if name not in AXES]
        self.has_scaled_angle = SCAN_ANGLE in self.standard_names
        self.scalings: dict[str, Scaling] = {}
        self.no_data: Attributes = {}
        self.undescribed_bytes = header.point_format.size - standard.size
        self.descriptor_count = 0

        layout = {name: standard_type[name] for name in standard_type.names}
        used_names = {*layout, *self.standard_names}
        original_names = vlrs.parse_metadata(header).get(metadata.FIELD_NAMES, {})
        for descriptor in extra_bytes.read_descriptors(header):
            dtype = extra_bytes.parse_type(descriptor)
            if not 0 < dtype.itemsize <= self.undescribed_bytes:
                break
            self.undescribed_bytes -= dtype.itemsize
            self.descriptor_count += 1
            stored_name = descriptor["name"].split(b"\0")[0].decode(errors="replace") or "extra"
            name = fields.make_unique_name(str(original_names.get(stored_name) or stored_name), used_names)
            used_names.add(name)
            layout[name] = dtype
            if scaling := extra_bytes.parse_scaling(descriptor):
                self.scalings[name] = scaling
            if (no_data := extra_bytes.parse_no_data(descriptor)) is not None:
                self.no_data[name] = scaling.decode(no_data) if scaling else no_data
        if self.undescribed_bytes:
            name = fields.make_unique_name("extra_bytes", used_names)
            layout[name] = np.dtype((np.uint8, (self.undescribed_bytes,)))
        self.dtype = np.dtype(list(layout.items()))
        self.extra_names = list(layout)[len(standard_type) :]
        self.names = self.standard_names + self.extra_names

    def unpack_block(self, records: np.ndarray, unpacked: Attributes, rows: slice) -> None:
        """Decode the bit fields and the scan angle of `records[rows]` into `unpacked`."""
        block = records[rows]
        packed_bytes = {name: np.ascontiguousarray(block[name]) for name in self.byte_names}
        for name, (byte_name, shift, maximum) in self.bit_fields.items():
            values = packed_bytes[byte_name] >> shift if shift else packed_bytes[byte_name]
            np.bitwise_and(values, maximum, out=unpacked[name][rows])
        if self.has_scaled_angle:
            np.multiply(block[SCAN_ANGLE], _DEGREES_PER_SCAN_ANGLE_STEP, out=unpacked[SCAN_ANGLE][rows])

    def allocate_unpacked(self, count: int) -> Attributes:
        """Return the arrays that `unpack_block` fills."""
        unpacked = {name: np.empty(count, np.uint8) for name in self.bit_fields}
        if self.has_scaled_angle:
            return unpacked | {SCAN_ANGLE: np.empty(count, np.float32)}
        return unpacked

    def build_attributes(self, records: np.ndarray, unpacked: Attributes) -> Attributes:
        decoded = unpacked | {name: scaling.decode(records[name]) for name, scaling in self.scalings.items()}
        return {name: decoded[name] if name in decoded else records[name] for name in self.names}

    def can_store(self, name: str, values: np.ndarray) -> bool:
        """Whether the unscaled field `name` represents `values`."""
        if not fields.is_numeric(values):
            return False
        if name == SCAN_ANGLE and self.has_scaled_angle:
            return bool((np.abs(values) <= 2**15 * _DEGREES_PER_SCAN_ANGLE_STEP).all())
        if name in self.bit_fields:
            is_byte = values.dtype == np.uint8 or is_exactly_representable(np.uint8, values)
            return is_byte and values.max(initial=0) <= self.bit_fields[name].maximum
        dtype = self.dtype[name].base
        return dtype.kind == "f" or values.dtype == dtype or is_exactly_representable(dtype, values)

    def find_shared_records(self, attributes: Attributes) -> tuple[np.ndarray | None, list[str]]:
        """Return the records that some `attributes` are still views of, as after reading, and their names."""
        intensity = attributes.get("intensity", np.empty(0))
        owner = intensity.base
        if not isinstance(owner, np.ndarray) or owner.nbytes != len(intensity) * self.dtype.itemsize:
            return None, []
        records = owner.ravel().view(self.dtype)
        names = [
            name
            for name in attributes.keys() & set(self.dtype.names or ())
            if attributes[name].__array_interface__ == records[name].__array_interface__
        ]
        return records, names

    def pack_block(
        self, records: np.ndarray, attributes: Attributes, stored: Attributes, rows: slice, names: list[str]
    ) -> None:
        """Fill the fields `names` of `records`, which include every bit field, from `attributes[rows]`."""
        packed_bytes = {name: np.zeros(len(records), np.uint8) for name in self.byte_names}
        for name in names:
            if name not in attributes:
                if name not in self.bit_fields:
                    records[name] = 0
                continue
            values = attributes[name][rows]
            if name in self.scalings:
                records[name] = self._encode_scaled(
                    name, values, stored[name][rows] if name in stored else None
                )
            elif name in self.bit_fields and values.dtype == np.uint8 and not np.count_nonzero(values):
                continue  # Most flags are never set.
            elif not self.can_store(name, values):
                raise make_range_error(name, attributes[name])
            elif name in self.bit_fields:
                byte_name, shift, _ = self.bit_fields[name]
                packed_bytes[byte_name] |= values.astype(np.uint8, copy=False) * np.uint8(1 << shift)
            elif name == SCAN_ANGLE and self.has_scaled_angle:
                records[name] = np.rint(values / _DEGREES_PER_SCAN_ANGLE_STEP).clip(-(2**15), 2**15 - 1)
            else:
                records[name] = values
        for name, values in packed_bytes.items():
            records[name] = values

    def _encode_scaled(self, name: str, values: np.ndarray, stored: np.ndarray | None) -> np.ndarray:
        scaling = self.scalings[name]
        dtype = self.dtype[name].base
        if dtype.kind != "f":
            ends = [
                scaling.decode(np.array(limit, np.float64))
                for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max)
            ]
            clipped = values.clip(np.minimum(*ends), np.maximum(*ends))
            # A new point's zero may be outside the field's range, and becomes the nearest limit.
            if ((clipped != values) & (values != 0)).any():
                raise make_range_error(name, values)
            values = clipped
        with np.errstate(invalid="ignore"):
            return scaling.encode(values, dtype, stored)


def make_range_error(name: str, values: np.ndarray) -> FormatError:
    description = f"from {values.min():g} to {values.max():g}" if fields.is_numeric(values) else "of text"
    return FormatError(
        f"{name} has values {description}, which do not fit its field in this LAS point format"
    )
