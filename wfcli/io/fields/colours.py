"""Colours as separate channels, vectors, packed words or a Gaussian splat's coefficients."""

import re

import numpy as np

from wfcli.io.fields.names import (
    Attributes,
    find_vector_fields,
    is_numeric,
    make_unique_name,
    normalise_name,
    stack_fields,
)

COLOUR = ("red", "green", "blue")

_SPELLINGS = [
    COLOUR,
    ("r", "g", "b"),
    ("diffusered", "diffusegreen", "diffuseblue"),
    ("colorred", "colorgreen", "colorblue"),
    ("rf", "gf", "bf"),
]
_VECTOR_NAMES = ("rgb", "rgba", "colors", "colours", "color", "colour")
_CHANNEL_SHIFTS = {"red": 16, "green": 8, "blue": 0, "alpha": 24}
_SPLAT_FIELD = re.compile(r"f_dc_\d+|f_rest_\d+|opacity|scale_\d|rot_\d")
_SPLAT_COLOUR = ("f_dc_0", "f_dc_1", "f_dc_2")
# The spherical harmonic of degree 0.
_SH_C0 = 0.5 / np.sqrt(np.pi)


def find_colour_fields(attributes: Attributes) -> list[str]:
    """Return the names of three channels, of one vector or packed field, or an empty list."""
    if names := find_vector_fields(attributes, _SPELLINGS, _VECTOR_NAMES, widths=(3, 4)):
        return names
    return [name for name, values in attributes.items() if is_packed_colour(name, values)][:1]


def is_packed_colour(name: str, values: np.ndarray) -> bool:
    if normalise_name(name) not in ("rgb", "rgba") or values.ndim != 1 or not is_numeric(values):
        return False
    if values.dtype.kind != "f":
        return True
    # A float that is no packed colour has its exponent where the alpha byte would be.
    return bool(np.isin(convert_to_packed_words(values[:4096]) >> 24, (0, 0x7F, 0xFF)).all())


def convert_to_packed_words(values: np.ndarray) -> np.ndarray:
    """Return 0xAARRGGBB words, from integers or from floats that have those bits, as in PCL and ROS."""
    with np.errstate(all="ignore"):
        if values.dtype.kind != "f" or ((values == np.rint(values)) & (values >= 0) & (values < 2**32)).all():
            return values.astype(np.uint32)
        return values.astype(np.float32).view(np.uint32)


def split_colour_channels(attributes: Attributes, names: list[str]) -> Attributes:
    """Return `red`, `green`, `blue` and any `alpha` from the fields that `find_colour_fields` returned."""
    values = attributes[names[0]]
    if len(names) == 3:
        channels = {channel: attributes[name] for channel, name in zip(COLOUR, names, strict=True)}
    elif values.ndim == 2:
        channels = dict(zip(_CHANNEL_SHIFTS, values.T, strict=False))
    else:
        words = convert_to_packed_words(values)
        channels = {name: (words >> shift).astype(np.uint8) for name, shift in _CHANNEL_SHIFTS.items()}
        if normalise_name(names[0]) == "rgb":
            del channels["alpha"]
    # Some writers declare 8-bit channels as signed.
    return {name: v.view(np.uint8) if v.dtype == np.int8 else v for name, v in channels.items()}


def convert_colours_to_uint16(colours: np.ndarray, omitted: list[str]) -> np.ndarray:
    """The maximum decides the input's depth, because many files store 0 to 255 in 16-bit fields."""
    values = np.nan_to_num(colours.astype(np.float32))
    maximum = values.max(initial=0)
    if maximum > 65535 or values.min(initial=0) < 0:
        omitted.append("colour values outside 0-65535")
    if colours.dtype.kind == "f" and maximum <= 1:
        values *= 65535
    elif maximum <= 255:
        values *= 256
    return np.rint(values).clip(0, 65535).astype(np.uint16)


def convert_colours_to_uint8(attributes: Attributes, omitted: list[str]) -> Attributes:
    """Reduce `red`, `green` and `blue` to 8 bits, and append to `omitted` if that loses information."""
    if find_colour_fields(attributes) != list(COLOUR):
        return attributes
    if all(attributes[name].dtype == np.uint8 for name in COLOUR):
        return attributes
    colours = convert_colours_to_uint16(stack_fields(attributes, COLOUR), omitted)
    high_bytes = (colours >> 8).astype(np.uint8)
    low_bytes = colours.astype(np.uint8)
    if low_bytes.any() and (low_bytes != high_bytes).any():
        omitted.append("colour depth beyond 8 bits")
    return attributes | dict(zip(COLOUR, high_bytes.T, strict=True))


def convert_colours_losslessly(attributes: Attributes) -> Attributes:
    """Reduce colours to 8 bits, which readers expect. If that rounds them, `raw_red` and so on keep them."""
    losses: list[str] = []
    converted = convert_colours_to_uint8(attributes, losses)
    if not losses:
        return converted
    return converted | {make_unique_name(f"raw_{name}", attributes): attributes[name] for name in COLOUR}


def get_byte_colours(attributes: Attributes) -> np.ndarray | None:
    """Return N x 3 uint8 colours from any representation, or None if there is none."""
    attributes = add_splat_colours(attributes)
    names = find_colour_fields(attributes)
    if not names:
        return None
    return stack_fields(convert_colours_to_uint8(split_colour_channels(attributes, names), []), COLOUR)


def add_splat_colours(attributes: Attributes) -> Attributes:
    """Add `red`, `green` and `blue` from a Gaussian splat's base colour, unless there is a colour."""
    if not attributes.keys() >= set(_SPLAT_COLOUR) or find_colour_fields(attributes):
        return attributes
    base_colours = np.nan_to_num(0.5 + _SH_C0 * stack_fields(attributes, _SPLAT_COLOUR))
    colours = np.rint(255 * base_colours.clip(0, 1)).astype(np.uint8)
    return attributes | dict(zip(COLOUR, colours.T, strict=True))


def convert_splat_attributes(attributes: Attributes) -> Attributes | None:
    """Return a Gaussian splat's attributes as those of a coloured cloud, or None if it is no splat."""
    if not attributes.keys() >= {*_SPLAT_COLOUR, "opacity", "scale_0", "rot_0"}:
        return None
    coloured = add_splat_colours(attributes)
    return {name: values for name, values in coloured.items() if not _SPLAT_FIELD.fullmatch(name)}
