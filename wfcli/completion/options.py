"""The options of a completion. Importing this is cheap, so that wrong usage is rejected at once."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal

from wfcli.errors import UsageError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

type Vector = tuple[float, float, float]

MAX_NEW_POINTS = 10_000_000
MAX_SEED = 2**32 - 1
MAX_PASSES = 8
DEFAULT_MIN_POINTS = 30
INPUT_KEYWORDS = ("camera", "depth_scale", "color", "mask", "boxes", "calib", "frame")  # of `load_input`
UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "in": 0.0254}
AXES: dict[str, Vector] = {
    "x": (1.0, 0.0, 0.0),
    "y": (0.0, 1.0, 0.0),
    "z": (0.0, 0.0, 1.0),
    "-x": (-1.0, 0.0, 0.0),
    "-y": (0.0, -1.0, 0.0),
    "-z": (0.0, 0.0, -1.0),
}


@dataclass(frozen=True, kw_only=True)
class CompletionOptions:
    """The fields are the options of `wf complete`."""

    points: int | None = None
    underside: bool = False
    as_is: bool = False
    seed: int = 0
    passes: int | None = None  # None chooses for each object
    faces: int | None = None  # the maximum for all meshes of a file together
    viewpoint: Vector | Literal["none"] | None = None  # None detects it
    up: Vector | None = None  # of unit length
    has_boxes: bool = False
    has_mask: bool = False
    by: str | None = None
    only: Collection[object] = ()
    skip: Collection[object] = ()
    scene: bool | None = None  # None detects it
    units: str | None = None
    min_points: int = DEFAULT_MIN_POINTS

    def __post_init__(self) -> None:
        _check_integer("seed", self.seed, 0, MAX_SEED)
        _check_integer("min_points", self.min_points, 2, MAX_NEW_POINTS)
        if self.points is not None:
            _check_integer("points", self.points, 0, MAX_NEW_POINTS)
        if self.faces is not None:
            _check_integer("faces", self.faces, 4, 2**31 - 1)
        if self.passes is not None:
            _check_integer("passes", self.passes, 1, MAX_PASSES)
        if self.units is not None and self.units not in UNITS:
            raise UsageError(f"`units={self.units!r}`: expected one of {', '.join(UNITS)}")
        label_sources = [self.has_boxes, self.has_mask, self.by is not None]
        if sum(label_sources) + (self.scene is not None) > 1:
            raise UsageError("choose one of `boxes`, `mask`, `by`, `scene=True` and `scene=False`")
        if self.as_is and (any(label_sources) or self.scene):
            raise UsageError("`as_is` is for one object in the model's frame; omit it for a scene")
        if (self.only or self.skip) and not any(label_sources):
            raise UsageError("`only` and `skip` select labelled objects; give `by`, `mask` or `boxes`")


def parse_options(keywords: Mapping[str, Any]) -> CompletionOptions:
    """Return the options among the `keywords` of `complete_objects`, and check those of the input too."""
    _check_input_options(keywords)
    values = {
        field.name: keywords[field.name] for field in fields(CompletionOptions) if field.name in keywords
    }
    values["viewpoint"] = parse_viewpoint(keywords["viewpoint"])
    values["up"] = parse_up(keywords["up"])
    for name in ("only", "skip"):
        is_collection = isinstance(values[name], Collection) and not isinstance(values[name], str)
        values[name] = list(values[name]) if is_collection else [values[name]]
    if isinstance(values["seed"], Integral):  # torch rejects numpy's integers.
        values["seed"] = int(values["seed"])
    return CompletionOptions(
        **values, has_boxes=keywords["boxes"] is not None, has_mask=keywords["mask"] is not None
    )


def _check_input_options(keywords: Mapping[str, Any]) -> None:
    """Raise UsageError if an option that describes an input is given without that input."""
    names = {name for name in INPUT_KEYWORDS if keywords[name] is not None}
    depth_scale = keywords["depth_scale"]
    if "camera" not in names and names & {"depth_scale", "color"}:
        raise UsageError("`depth_scale` and `color` describe a depth image; give `camera` as well")
    if depth_scale is not None and not (isinstance(depth_scale, Real) and 0 < float(depth_scale) < math.inf):
        raise UsageError(f"`depth_scale={depth_scale!r}`: expected a positive number of units per metre")
    if "boxes" not in names and ("calib" in names or ("frame" in names and "camera" not in names)):
        raise UsageError("`calib` and `frame` describe a file of labels; give `boxes` as well")


def parse_viewpoint(value: "str | ArrayLike | None") -> Vector | Literal["none"] | None:
    """Return a position from "X,Y,Z" or three numbers. "none" and None are returned unchanged."""
    if value is None:
        return None
    if isinstance(value, str) and value.strip().lower() == "none":
        return "none"
    return _parse_vector("viewpoint", value, "three finite numbers X,Y,Z, or none")


def parse_up(value: "str | ArrayLike | None") -> Vector | None:
    """Return a unit vector from "X,Y,Z", three numbers, or an axis such as "z" or "-y"."""
    if value is None:
        return None
    if isinstance(value, str) and (axis := AXES.get(value.strip().lower().removeprefix("+"))):
        return axis
    x, y, z = _parse_vector("up", value, "three finite numbers X,Y,Z, or an axis such as z or -y")
    length = math.hypot(x, y, z)
    if not length:
        raise UsageError("`up` has length 0; expected a direction")
    return x / length, y / length, z / length


def _parse_vector(keyword: str, value: Any, expected: str) -> Vector:
    error = UsageError(f"`{keyword}` is {' '.join(str(value).split())[:60]!r}; expected {expected}")
    try:
        x, y, z = map(float, value.split(",") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        raise error from None
    if not all(map(math.isfinite, (x, y, z))):
        raise error
    return x, y, z


def _check_integer(keyword: str, value: Any, minimum: int, maximum: int) -> None:
    if not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
        raise UsageError(f"`{keyword}={value!r}`: expected an integer from {minimum} to {maximum:,}")
