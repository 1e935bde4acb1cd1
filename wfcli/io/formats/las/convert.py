"""Builds a LAS 1.4 header for a cloud from another format, and maps its attributes to standard fields."""

import logging
from pathlib import Path

import laspy
import numpy as np

from wfcli.io import fields, records
from wfcli.io.cloud import Cloud
from wfcli.io.fields import Attributes
from wfcli.io.fields.intensity import UNIT_RANGE, WORD_RANGE, is_within_range, rescale_intensity
from wfcli.io.formats.las.dimensions import SCAN_ANGLE, Dimensions, make_range_error
from wfcli.io.formats.las.scales import choose_scales_and_offsets
from wfcli.io.precision import is_exactly_representable

log = logging.getLogger(__name__)

_SECONDS_PER_WEEK = 604_800
_SYNONYMS = {SCAN_ANGLE: ("scan_angle_rank",), "nir": ("infrared",)}


def build_header(
    cloud: Cloud, path: Path, omitted: list[str]
) -> tuple[laspy.LasHeader, Attributes, Attributes]:
    """Return the header, the values of its standard fields, and the attributes that need extra bytes."""
    others = records.select_numeric(records.get_output_attributes(cloud, "las"), omitted)
    others = fields.split_vector_fields(others)
    has_colour = fields.find_colour_fields(others) == list(fields.COLOUR)
    point_format = 6
    if has_colour:
        point_format = 8 if fields.find_fields(others, "nir") else 7
    header = laspy.LasHeader(version="1.4", point_format=point_format)
    header.global_encoding.wkt = True  # Required for formats 6 to 10.
    header.scales, header.offsets = choose_scales_and_offsets(cloud, path)

    standard: Attributes = dict.fromkeys(("return_number", "number_of_returns"), np.ones(len(cloud), "u1"))
    if has_colour:
        colours = np.column_stack([others.pop(name) for name in fields.COLOUR])
        standard |= zip(fields.COLOUR, fields.convert_colours_to_uint16(colours, omitted).T, strict=True)
    if "intensity" in others:
        standard["intensity"] = _convert_intensity(cloud, others, path)
    dimensions = Dimensions(header)
    for name in dimensions.standard_names:
        if (
            name not in ("intensity", *fields.COLOUR)
            and (values := _pop_field(others, name, dimensions, path)) is not None
        ):
            standard[name] = values
    if "gps_time" in standard and not is_within_range(standard["gps_time"], (0, _SECONDS_PER_WEEK)):
        header.global_encoding.gps_time_type = laspy.header.GpsTimeType.STANDARD
    return header, standard, others


def _pop_field(attributes: Attributes, name: str, dimensions: Dimensions, path: Path) -> np.ndarray | None:
    """Remove and return the attribute that belongs in the standard field `name`, if there is one."""
    for synonym in (name, *_SYNONYMS.get(name, ())):
        for match in fields.find_fields(attributes, synonym):
            if dimensions.can_store(name, attributes[match]):
                return attributes.pop(match)
            if name == "classification":  # Other tools would take every point for unclassified.
                raise make_range_error(match, attributes[match])
            log.warning(
                "%s: %s does not fit LAS's field of that name, and is stored as extra bytes", path, match
            )
    return None


def _convert_intensity(cloud: Cloud, attributes: Attributes, path: Path) -> np.ndarray:
    """Return intensity as integers up to 65,535. Unless it is recoverable, it stays as `raw_intensity`."""
    original = attributes.pop("intensity")
    source_range = records.get_intensity_range(cloud, original)
    is_word_scale = source_range is None or (
        source_range != UNIT_RANGE and is_within_range(np.array(source_range), WORD_RANGE)
    )
    if is_word_scale and is_exactly_representable(np.uint16, original):
        return original
    if source_range is None:
        values = original.astype(np.float64)
        change = "rounded and clipped to"
    else:
        values = rescale_intensity(original, source_range, WORD_RANGE)
        change = f"scaled from {source_range[0]:g}-{source_range[1]:g} to"
    remark = ""
    if source_range != UNIT_RANGE:
        name = fields.make_unique_name("raw_intensity", attributes)
        attributes[name] = original
        remark = f"; {name} keeps the values"
    log.info("%s: intensity is %s LAS's 0-65535%s", path, change, remark)
    return np.rint(np.nan_to_num(values).clip(*WORD_RANGE)).astype(np.uint16)
