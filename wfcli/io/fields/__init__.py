"""The meaning of per-point attributes, under the names that formats and tools give them."""

from wfcli.io.fields.colours import (
    COLOUR,
    add_splat_colours,
    convert_colours_to_uint8,
    convert_colours_to_uint16,
    convert_splat_attributes,
    find_colour_fields,
    get_byte_colours,
    is_packed_colour,
)
from wfcli.io.fields.common_names import convert_to_common_names, find_appearance_fields
from wfcli.io.fields.intensity import find_intensity_field
from wfcli.io.fields.marks import (
    CONFIDENCE,
    MARK,
    OBJECT_ID,
    find_confidence_field,
    find_mark_field,
    find_object_id_field,
)
from wfcli.io.fields.names import (
    AXES,
    NORMAL,
    SCAN_INDEX,
    Attributes,
    deduplicate_names,
    find_fields,
    find_normal_fields,
    is_numeric,
    make_unique_name,
    normalise_name,
    split_vector_fields,
    stack_fields,
)

__all__ = [
    "AXES",
    "COLOUR",
    "CONFIDENCE",
    "MARK",
    "NORMAL",
    "OBJECT_ID",
    "SCAN_INDEX",
    "Attributes",
    "add_splat_colours",
    "convert_colours_to_uint8",
    "convert_colours_to_uint16",
    "convert_splat_attributes",
    "convert_to_common_names",
    "deduplicate_names",
    "find_appearance_fields",
    "find_colour_fields",
    "find_confidence_field",
    "find_fields",
    "find_intensity_field",
    "find_mark_field",
    "find_normal_fields",
    "find_object_id_field",
    "get_byte_colours",
    "is_numeric",
    "is_packed_colour",
    "make_unique_name",
    "normalise_name",
    "split_vector_fields",
    "stack_fields",
]
