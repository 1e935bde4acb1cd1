"""Renames fields to the spellings that every writer knows, for a change of format."""

from wfcli.io.fields.colours import find_colour_fields, split_colour_channels
from wfcli.io.fields.intensity import find_intensity_field
from wfcli.io.fields.marks import CONFIDENCE, MARK, find_confidence_field, find_mark_field
from wfcli.io.fields.names import (
    AXES,
    NORMAL,
    Attributes,
    find_normal_fields,
    make_unique_name,
    normalise_name,
    stack_fields,
)

_APPEARANCE_NAMES = ("intensity", "reflectance", "reflectivity", "alpha", "a", "nir")


def find_appearance_fields(attributes: Attributes) -> set[str]:
    """Return the fields that a viewer colours a point with."""
    names = {name for name in attributes if normalise_name(name) in _APPEARANCE_NAMES}
    return names | set(find_colour_fields(attributes))


def convert_to_common_names(attributes: Attributes) -> Attributes:
    """Rename colour, normals, intensity, marks and confidence, and keep the order of the fields."""
    replacements: dict[str, Attributes] = {}
    if names := find_colour_fields(attributes):
        replacements |= {name: {} for name in names}
        replacements[names[0]] = split_colour_channels(attributes, names)
    if names := find_normal_fields(attributes):
        replacements |= {name: {} for name in names}
        replacements[names[0]] = dict(zip(NORMAL, stack_fields(attributes, names).T, strict=True))
    if name := find_intensity_field(attributes):
        replacements[name] = {"intensity": attributes[name]}
    if name := find_mark_field(attributes):
        replacements[name] = {MARK: attributes[name]}
    if name := find_confidence_field(attributes):
        replacements[name] = {make_unique_name(CONFIDENCE, attributes.keys() - {name}): attributes[name]}

    used_names = {*AXES, *(name for group in replacements.values() for name in group)}
    result: Attributes = {}
    for name, values in attributes.items():
        if name in replacements:
            result |= replacements[name]
        else:
            unique_name = make_unique_name(name, used_names)
            used_names.add(unique_name)
            result[unique_name] = values
    return result
