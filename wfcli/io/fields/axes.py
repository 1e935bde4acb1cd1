"""Finds the coordinates among named columns, by a table of the names that tools write."""

import re
from collections.abc import Sequence

from wfcli.errors import UsageError
from wfcli.io.crs import (
    GEOGRAPHIC_MODEL,
    LINEAR_UNIT_KEY,
    MODEL_TYPE_KEY,
    VERTICAL_UNIT_KEY,
    Crs,
)
from wfcli.io.errors import FormatError
from wfcli.io.fields.names import AXES, normalise_name

# Names are normalised: lower case, without punctuation or a unit in brackets. Earlier ones take precedence.
_PROJECTED_PAIRS = [
    ("x", "y"),
    ("easting", "northing"),
    ("eastings", "northings"),
    ("east", "north"),
    ("e", "n"),
    ("xeasting", "ynorthing"),  # Metashape
    ("xeast", "ynorth"),
    ("rechtswert", "hochwert"),  # German
    ("rechts", "hoch"),
    ("ostwert", "nordwert"),
    ("ost", "nord"),
    ("est", "nord"),  # French, Italian
    ("este", "norte"),  # Spanish, Portuguese
    ("leste", "norte"),
    ("øst", "nord"),  # Danish, Norwegian
]
_GEOGRAPHIC_PAIRS = [
    ("longitude", "latitude"),
    ("lon", "lat"),
    ("long", "lat"),
    ("lng", "lat"),
    ("xlongitude", "ylatitude"),  # Metashape
    ("longitud", "latitud"),
    ("länge", "breite"),
]
_HEIGHTS = [
    *("z", "elevation", "elev", "el", "height", "altitude", "alt", "h", "ht", "hgt", "rl", "level", "up"),
    *("reducedlevel", "orthometricheight", "orthoheight", "orthohgt", "zaltitude", "zelevation", "zheight"),
    *("ellipsoidalheight", "ellipsoidheight", "ellipsheight", "ellheight", "hae", "msl"),
    *("höhe", "hoehe", "hohe", "cota", "quota", "altura", "altitud", "elevación", "elevacion", "høyde"),
]
# A qualifier or a unit around such a name, as in `Grid Easting`, `pose.position.x` and `lat_deg`.
_PREFIX = re.compile(
    r"^(grid|local|utm|map|gps|wgs84|global|world|field|cartesian|vertex|centroid|location|pointsmxyz"
    r"|(field)?(pose)*pos(ition)?|points?|coord(inate)?s?|[pt](?=[xyz]$))(?=.)"
)
_SUFFIX = re.compile(r"(?<=.)(coord(inate)?|pos(ition)?|met(er|re)s|mm|cm|m|usft|ft|deg(rees)?|dd|utm)$")
# ParaView numbers the components: `Points:0`.
_COMPONENT_NAME = re.compile(r"(?:points(?:mxyz)?|pos(?:ition)?|coords?|xyz)([012])")
_EPSG_UNIT_CODES = {
    **dict.fromkeys(("m", "metre", "metres", "meter", "meters"), 9001),
    **dict.fromkeys(("ft", "feet", "foot", "ift"), 9002),
    **dict.fromkeys(("usft", "ftus", "sft"), 9003),
    "mm": 1025,
    "cm": 1033,
}
_DEGREE_UNITS = ("deg", "degree", "degrees", "°")
_IDENTIFIER_NAME = re.compile(
    r"|(point|pt|pnt|punkt|p)?(id|index|idx|no|nr|num|number|nummer|name)?|unnamed0|[fo]id|objectid|row"
)
_MEASUREMENT_NAME = re.compile(
    r"(gps|offset)?time(stamp)?|t|stamp|intensity|i|reflect(ance|ivity)|red|green|blue|alpha|[rgb]|rgba?"
    r"|n[xyz]|normal[xyz]|ring|class(ification)?|label|synthetic|confidence|returnnumber|numberofreturns"
    r"|scanangle(rank)?|userdata|pointsourceid|range|distance|azimuth|theta|phi"
)


def _strip_qualifiers(key: str) -> str:
    if match := _COMPONENT_NAME.fullmatch(key):
        return AXES[int(match[1])]
    return _SUFFIX.sub("", _PREFIX.sub("", key))


def _index_names(names: Sequence[str]) -> list[dict[str, int]]:
    """Return the first index of each name: as it is spelled, normalised, and then without qualifiers."""
    keys = [normalise_name(name) for name in names]
    spellings = (names, keys, [_strip_qualifiers(key) for key in keys])
    return [{key: index for index, key in reversed(list(enumerate(group)))} for group in spellings]


def find_horizontal_axes(names: Sequence[str]) -> list[int]:
    """Return the indices of x and y, or an empty list. Projected coordinates are preferred to degrees."""
    tables = _index_names(names)
    for pairs in (_PROJECTED_PAIRS, _GEOGRAPHIC_PAIRS):
        for indices in tables:
            for x_name, y_name in pairs:
                if x_name in indices and y_name in indices:
                    return [indices[x_name], indices[y_name]]
    return []


def find_named_axes(names: Sequence[str]) -> list[int]:
    """Return the indices of x, y and z, or an empty list if `names` does not identify all three."""
    horizontal = find_horizontal_axes(names)
    if not horizontal:
        return []
    tables = _index_names(names)
    for height in _HEIGHTS:
        for indices in tables:
            if height in indices:
                return [*horizontal, indices[height]]
    return []


def _parse_unit(name: str) -> str:
    match = re.search(r"[(\[]([^(\[]*)[)\]]\s*$|_([a-z]+)$", name.lower())
    return re.sub(r"[\s._]", "", match[1] or match[2] or "") if match else ""


def has_geographic_names(axis_names: Sequence[str]) -> bool:
    keys = [normalise_name(name) for name in axis_names[:2]]
    if tuple(keys) in _GEOGRAPHIC_PAIRS or tuple(map(_strip_qualifiers, keys)) in _GEOGRAPHIC_PAIRS:
        return True
    return _parse_unit(axis_names[0]) in _DEGREE_UNITS


def build_crs_from_names(axis_names: Sequence[str]) -> Crs | None:
    """Return a CRS if the names say that x and y are degrees, or that z has another unit than they do."""
    if has_geographic_names(axis_names):
        return Crs(geo_keys={MODEL_TYPE_KEY: GEOGRAPHIC_MODEL})
    horizontal = _EPSG_UNIT_CODES.get(_parse_unit(axis_names[0]))
    vertical = _EPSG_UNIT_CODES.get(_parse_unit(axis_names[2]))
    if horizontal and vertical and horizontal != vertical:
        return Crs(geo_keys={LINEAR_UNIT_KEY: horizontal, VERTICAL_UNIT_KEY: vertical})
    return None


def is_identifier_name(name: str) -> bool:
    """Whether `name` is that of a point number or point name, or is empty."""
    return bool(_IDENTIFIER_NAME.fullmatch(normalise_name(name)))


def is_measurement_name(name: str) -> bool:
    """Whether `name` is that of a well-known numeric attribute, which is neither a coordinate nor a code."""
    return bool(_MEASUREMENT_NAME.fullmatch(normalise_name(name)))


def select_named_fields(field_names: Sequence[str], requested: Sequence[str]) -> list[str]:
    """Return the three fields that `requested` names, or an empty list if it is not such a selection."""
    if len(requested) != 3:
        return []
    exact, normalised, _ = _index_names(field_names)
    indices = [exact.get(name, normalised.get(normalise_name(name))) for name in requested]
    selected = [field_names[index] for index in indices if index is not None]
    return selected if len(set(selected)) == 3 else []


def require_named_fields(field_names: Sequence[str], requested: Sequence[str]) -> list[str] | None:
    """Apply `columns` to a format whose fields always have names. Return None if nothing is requested."""
    if not requested:
        return None
    if selected := select_named_fields(field_names, requested):
        return selected
    raise FormatError(f"`columns` must name its x, y and z fields, among {', '.join(field_names)[:200]}")


def apply_requested_names(
    header: Sequence[str], requested: Sequence[str], width: int
) -> tuple[list[str], list[int]]:
    """Apply `columns` to a table. Return a name for each column ("" if unknown) and the indices of x, y, z.

    Three names from `header` select x, y and z. Otherwise the names apply to the columns in order.
    """
    names = [*header, *[""] * (width - len(header))]
    if selected := select_named_fields(header, requested):
        return names, [names.index(name) for name in selected]
    if len(requested) > width:
        raise FormatError(f"`columns` has {len(requested)} names, but the rows have {width} values")
    axes = find_named_axes(requested)
    if not axes:
        raise UsageError(f"`columns` is {','.join(requested)}; it must include x, y and z, as in id,y,x,z")
    names[: len(requested)] = ["" if name == "_" else name for name in requested]
    return names, axes
