"""A coordinate reference system (CRS) from WKT or GeoTIFF keys, and its units according to pyproj."""

import math
import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wfcli.errors import WfError

if TYPE_CHECKING:
    import pyproj

# GeoTIFF key identifiers.
MODEL_TYPE_KEY = 1024
GEOGRAPHIC_CRS_KEY = 2048
PROJECTED_CRS_KEY = 3072
LINEAR_UNIT_KEY = 3076
VERTICAL_CRS_KEY = 4096
VERTICAL_UNIT_KEY = 4099
GEOGRAPHIC_MODEL = 2

_METRES_PER_FOOT = 0.3048
# The international foot and the US survey foot differ by two parts in a million.
_SAME_UNIT_TOLERANCE = 1e-5
_UNKNOWN_GEOGRAPHIC_WKT = (
    'GEOGCS["unknown",DATUM["unknown",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433]]'
)
# In degrees, a scan 10 m wide and 0.1 m high is 1,000 times higher than it is wide.
_MIN_ASPECT_RATIO_IN_DEGREES = 500


class Unit(NamedTuple):
    name: str
    metres: float


@dataclass(frozen=True)
class _Description:
    """What the WKT or the GeoTIFF keys state. None means that they do not state it."""

    name: str | None = None
    in_degrees: bool | None = None
    horizontal: Unit | None = None
    vertical: Unit | None = None


@dataclass(frozen=True)
class Crs:
    wkt: str = ""
    geo_keys: dict[int, int] = field(default_factory=dict)
    # Which description takes precedence. The other supplies what it does not state.
    prefer_wkt: bool = True
    is_from_side_file: bool = False

    @cached_property
    def _description(self) -> _Description:
        parsed = _parse_crs(self.wkt)
        first = _describe_crs(parsed) if parsed else _describe_incomplete_wkt(self.wkt)
        second = _describe_geo_keys(self.geo_keys)
        if not self.prefer_wkt:
            first, second = second, first
        return _Description(
            first.name or second.name,
            second.in_degrees if first.in_degrees is None else first.in_degrees,
            first.horizontal or second.horizontal,
            first.vertical or second.vertical,
        )

    @property
    def name(self) -> str:
        return self._description.name or "unknown"

    @property
    def in_degrees(self) -> bool:
        return bool(self._description.in_degrees)

    @property
    def unit_name(self) -> str | None:
        """The unit of x and y, if the CRS states it."""
        if self.in_degrees:
            return "degree"
        unit = self._description.horizontal
        return unit.name if unit else None

    @property
    def metres_per_unit(self) -> float | None:
        """The length of a unit of x and y, if the CRS states it."""
        unit = self._description.horizontal
        return unit.metres if unit and not self.in_degrees else None

    def get_axis_scale(self) -> np.ndarray:
        """Return the factors for x, y and z that convert z to the unit of x and y."""
        if self.in_degrees:
            raise WfError(
                "the coordinates are in degrees; reproject them to metres or feet first, "
                "for example with PDAL's filters.reprojection"
            )
        scale = np.ones(3)
        vertical = self._description.vertical
        if vertical and self.metres_per_unit:
            ratio = vertical.metres / self.metres_per_unit
            if abs(ratio - 1) >= _SAME_UNIT_TOLERANCE:
                scale[2] = ratio
        return scale

    @property
    def has_custom_projection(self) -> bool:
        """Whether only GeoTIFF parameters define the projection, so that `to_wkt` keeps just the units."""
        return PROJECTED_CRS_KEY in self.geo_keys and not self.wkt and not self._get_epsg_wkt()

    def to_wkt(self) -> str:
        """Return WKT with the same units, or "" if nothing is known about the CRS."""
        epsg_wkt = self._get_epsg_wkt()
        wkt = (self.wkt or epsg_wkt) if self.prefer_wkt else (epsg_wkt or self.wkt)
        horizontal = self._description.horizontal
        parsed = _parse_crs(wkt)
        if parsed and horizontal and not self.in_degrees and not _has_horizontal_unit(parsed, horizontal):
            wkt = ""  # The keys take precedence, and contradict it.
        if not wkt and self.in_degrees:
            wkt = _UNKNOWN_GEOGRAPHIC_WKT
        elif not wkt and horizontal:
            wkt = f'LOCAL_CS["unknown",LOCAL_DATUM["unknown",32767],{_format_unit(horizontal)}]'
        vertical = self._description.vertical
        parsed = _parse_crs(wkt)
        if not parsed or not vertical or _describe_crs(parsed).vertical:
            return wkt
        vertical_crs = _parse_epsg_code(self.geo_keys.get(VERTICAL_CRS_KEY))
        if vertical_crs and _is_same_unit(_describe_crs(vertical_crs).vertical, vertical):
            vertical_wkt = vertical_crs.to_wkt("WKT1_GDAL")
        else:
            vertical_wkt = f'VERT_CS["unknown",VERT_DATUM["unknown",2005],{_format_unit(vertical)}]'
        return f'COMPD_CS["{parsed.name.replace(chr(34), "")}",{wkt},{vertical_wkt}]'

    def _get_epsg_wkt(self) -> str:
        """Return the WKT of the keys' horizontal EPSG code, unless a unit key contradicts that code."""
        crs = _parse_epsg_code(
            self.geo_keys.get(GEOGRAPHIC_CRS_KEY if self.in_degrees else PROJECTED_CRS_KEY)
        )
        if not crs:
            return ""
        if not self.in_degrees and not _has_horizontal_unit(crs, self._description.horizontal):
            return ""
        import pyproj

        try:
            return crs.to_wkt("WKT1_GDAL")
        except pyproj.exceptions.CRSError:  # WKT 1 cannot express every CRS.
            return crs.to_wkt()


UNKNOWN_GEOGRAPHIC_CRS = Crs(geo_keys={MODEL_TYPE_KEY: GEOGRAPHIC_MODEL})


def has_degree_proportions(points: np.ndarray) -> bool:
    """Whether x and y are valid angles whose extent is negligible beside their size and the extent of z."""
    sample = points[:: len(points) // 2000 + 1]
    sample = sample[np.isfinite(sample).all(axis=1) & sample.any(axis=1)]
    if len(sample) < 3 or np.abs(sample[:, :2]).max() > 360:
        return False
    extents = np.ptp(sample, axis=0)
    width = extents[:2].max()
    is_off_centre = np.abs(sample[0, :2]).max() > 10 * width
    return bool(extents[:2].all() and is_off_centre and extents[2] > _MIN_ASPECT_RATIO_IN_DEGREES * width)


def _format_unit(unit: Unit) -> str:
    return f'UNIT["{unit.name}",{unit.metres!r}]'


def _is_same_unit(first: Unit | None, second: Unit | None) -> bool:
    return bool(first and second and math.isclose(first.metres, second.metres, rel_tol=_SAME_UNIT_TOLERANCE))


def _has_horizontal_unit(crs: "pyproj.CRS", unit: Unit | None) -> bool:
    actual = _describe_crs(crs).horizontal
    return actual is None or _is_same_unit(actual, unit)


def _parse_crs(text: str) -> "pyproj.CRS | None":
    """Parse WKT, an authority code or a PROJ string. Return None if it is invalid."""
    if not text:
        return None
    import pyproj

    try:
        return pyproj.CRS(text)
    except (pyproj.exceptions.CRSError, ValueError):
        return None


def _parse_epsg_code(code: int | None) -> "pyproj.CRS | None":
    return _parse_crs(f"EPSG:{code}") if code else None


@cache
def _load_epsg_units() -> dict[int, Unit]:
    from pyproj.database import get_units_map

    units = get_units_map("EPSG", "linear", allow_deprecated=True).values()
    return {int(unit.code): Unit(unit.name, unit.conv_factor) for unit in units}


def _describe_crs(crs: "pyproj.CRS | None") -> _Description:
    if crs is None:
        return _Description()
    horizontal = None
    vertical = None
    for axis in crs.axis_info:
        unit = Unit(axis.unit_name, axis.unit_conversion_factor)
        if unit.metres == 1 and re.search(r"f(oo|ee)t", unit.name, re.IGNORECASE):
            unit = Unit(unit.name, _METRES_PER_FOOT)  # Some writers name the unit and leave its size at 1.
        if not unit.metres > 0:
            continue
        if axis.direction in ("up", "down"):
            vertical = unit
        elif not crs.is_geographic:
            horizontal = unit
    in_degrees = crs.is_geographic if horizontal or crs.is_geographic else None
    return _Description(crs.name, in_degrees, horizontal, vertical)


def _describe_incomplete_wkt(wkt: str) -> _Description:
    """Return the units of WKT that PROJ rejects, as some LAS writers omit the datum or the projection."""
    units: list[Unit | None] = []
    for part in re.split(r"\bVERT\w*\[", wkt, maxsplit=1):
        matches = re.findall(r'UNIT\["([^"]*)",\s*(\d*\.?\d+)\s*[,\]]', part)
        units.append(Unit(matches[-1][0], float(matches[-1][1])) if matches else None)
    if "GEOG" in wkt and "PROJ" not in wkt:
        return _Description(in_degrees=True)
    horizontal, vertical = [unit if unit and unit.metres else None for unit in (*units, None)][:2]
    return _Description(None, False if horizontal else None, horizontal, vertical)


def _describe_geo_keys(keys: dict[int, int]) -> _Description:
    if not keys:
        return _Description()
    has_projection = PROJECTED_CRS_KEY in keys or LINEAR_UNIT_KEY in keys
    if MODEL_TYPE_KEY in keys:
        in_degrees = keys[MODEL_TYPE_KEY] == GEOGRAPHIC_MODEL
    else:
        in_degrees = GEOGRAPHIC_CRS_KEY in keys and not has_projection
    horizontal = _describe_crs(
        _parse_epsg_code(keys.get(GEOGRAPHIC_CRS_KEY if in_degrees else PROJECTED_CRS_KEY))
    )
    vertical = _describe_crs(_parse_epsg_code(keys.get(VERTICAL_CRS_KEY)))
    units = _load_epsg_units() if keys.keys() & {LINEAR_UNIT_KEY, VERTICAL_UNIT_KEY} else {}
    return _Description(
        horizontal.name,
        in_degrees or bool(horizontal.in_degrees),
        units.get(keys.get(LINEAR_UNIT_KEY, 0)) or horizontal.horizontal,
        units.get(keys.get(VERTICAL_UNIT_KEY, 0)) or vertical.vertical,
    )
