"""The descriptors of extra bytes, as section 4.3 of the LAS 1.4 specification defines them."""

from dataclasses import dataclass

import laspy
import numpy as np

from wfcli.io.errors import FormatError
from wfcli.io.formats.las import vlrs

DESCRIPTOR = np.dtype(
    [
        ("reserved", "V2"),
        ("data_type", "u1"),
        ("options", "u1"),
        ("name", "S32"),
        ("unused", "V4"),
        ("no_data", "V24"),
        ("minimum", "V24"),
        ("maximum", "V24"),
        ("scale", "<f8", 3),
        ("offset", "<f8", 3),
        ("description", "V32"),
    ]
)
MAX_DESCRIPTORS = vlrs.MAX_VLR_BYTES // DESCRIPTOR.itemsize
# Data types 1 to 10. Types 11 to 30 are pairs and triples of them, and type 0 is `options` opaque bytes.
_TYPE_CODES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
# The bits of `options`.
_HAS_NO_DATA = 0b00001
HAS_LIMITS = 0b00110
_HAS_SCALE = 0b01000
_HAS_OFFSET = 0b10000


@dataclass(frozen=True)
class Scaling:
    scale: np.ndarray
    offset: np.ndarray

    def decode(self, stored: np.ndarray) -> np.ndarray:
        return stored * self.scale + self.offset

    def encode(self, values: np.ndarray, dtype: np.dtype, stored: np.ndarray | None) -> np.ndarray:
        """Where a value is unchanged, return its `stored` form."""
        steps = values - self.offset
        steps /= self.scale
        if dtype.kind != "f":
            np.rint(steps, out=steps)
        encoded = steps.astype(dtype)
        return encoded if stored is None else np.where(self.decode(stored) == values, stored, encoded)


def read_descriptors(header: laspy.LasHeader) -> np.ndarray:
    """Return the descriptors of all extra-bytes records. laspy reads only the first VLR, and no EVLR."""
    data = b"".join(vlr.record_data for vlr in vlrs.list_records(header, vlrs.EXTRA_BYTES))
    return np.frombuffer(data, DESCRIPTOR, len(data) // DESCRIPTOR.itemsize)


def make_descriptor(name: str, dtype: np.dtype) -> np.ndarray:
    """Describe a scalar field, or up to 255 opaque bytes."""
    descriptor = np.zeros(1, DESCRIPTOR)
    descriptor["name"] = name.encode()
    if dtype.shape:
        descriptor["options"] = dtype.itemsize
    else:
        descriptor["data_type"] = _TYPE_CODES.index(dtype.str[1:]) + 1
    return descriptor


def parse_type(descriptor: np.void) -> np.dtype:
    data_type = int(descriptor["data_type"])
    if data_type == 0:
        return np.dtype((np.uint8, (int(descriptor["options"]),)))
    extra_count, index = divmod(data_type - 1, len(_TYPE_CODES))
    if extra_count > 2:
        raise FormatError(f"damaged: an extra-bytes field has the undefined data type {data_type}")
    return np.dtype((f"<{_TYPE_CODES[index]}", (extra_count + 1,) if extra_count else ()))


def _select_components(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return values[: dtype.shape[0]] if dtype.shape else np.asarray(values[0])


def parse_scaling(descriptor: np.void) -> Scaling | None:
    options = descriptor["options"] if descriptor["data_type"] else 0
    if not options & (_HAS_SCALE | _HAS_OFFSET):
        return None
    dtype = parse_type(descriptor)
    scale = _select_components(descriptor["scale"] if options & _HAS_SCALE else np.ones(3), dtype)
    offset = _select_components(descriptor["offset"] if options & _HAS_OFFSET else np.zeros(3), dtype)
    is_valid = (np.abs([scale, offset]) < 1e100).all() and scale.all()
    return Scaling(scale, offset) if is_valid else None


def parse_no_data(descriptor: np.void) -> np.ndarray | None:
    """Return the stored value that means "missing". The descriptor has it widened to 8 bytes."""
    if not descriptor["data_type"] or not descriptor["options"] & _HAS_NO_DATA:
        return None
    dtype = parse_type(descriptor)
    values = np.frombuffer(descriptor["no_data"].tobytes(), f"<{dtype.base.kind}8")
    with np.errstate(all="ignore"):
        return _select_components(values, dtype).astype(dtype.base)
