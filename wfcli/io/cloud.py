"""A point cloud, with everything that is needed to write its file back unchanged."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wfcli.errors import UsageError
from wfcli.formatting import format_count
from wfcli.io import fields
from wfcli.io.crs import UNKNOWN_GEOGRAPHIC_CRS, Crs, has_degree_proportions
from wfcli.io.fields import Attributes
from wfcli.io.fields.coordinates import (
    as_points,
    convert_to_float64,
    detach_tensor,
    is_masked_array,
    is_point_image,
)
from wfcli.io.fields.intensity import IntensityRange
from wfcli.io.fields.marks import NO_OBJECT

log = logging.getLogger(__name__)

# The ASPRS classes of low and high noise.
NOISE_CLASSES = (7, 18)
# Fewer rows at exactly 0, 0, 0 may be a real point, such as a corner of a CAD model.
MIN_NO_RETURN_COUNT = 4


@dataclass(frozen=True)
class Source:
    """A description of the file that a cloud was read from."""

    format: str = ""
    axes: tuple[str, ...] = fields.AXES
    columns: tuple[str, ...] = ()
    coordinate_type: np.dtype = field(default_factory=lambda: np.dtype(np.float64))
    crs: Crs | None = None
    # Private to the format's module.
    layout: Any = None
    # Descriptions of the content that no other format can store, for the warning of a conversion.
    format_specific_content: tuple[str, ...] = ()
    # One position, or one for each value of the attribute `scan_index`.
    scanner_positions: tuple[tuple[float, ...], ...] = ()
    # The full scale of intensity, if the format defines one.
    intensity_range: IntensityRange | None = None
    # For each attribute that declares one, the value that means "missing".
    no_data: Attributes = field(default_factory=dict)
    # Whether the file had a pixel grid. Unlike `Cloud.grid`, it remains when points are added.
    is_organised: bool = False


@dataclass(frozen=True)
class Grid:
    """The image that an organised cloud was measured on."""

    height: int
    width: int
    indices: np.ndarray  # (N,): row * width + column of each point


@dataclass(eq=False, repr=False)
class Cloud:
    """`points` is N x 3 float64. `attributes` has N rows under each name, as the file named and typed it."""

    points: np.ndarray
    attributes: Attributes = field(default_factory=dict)
    source: Source = field(default_factory=Source)
    # Per-point values besides the attributes: the raw integers of scaled LAS fields, which float64
    # cannot always reproduce, and the object ids of a completion, which only LAS stores.
    stored: Attributes = field(default_factory=dict)
    # Whether every point of the file still has its index, so that faces may refer to it.
    in_file_order: bool = True
    # The sensor's position in the coordinates of `points`: (3,), or (N, 3) for several scans.
    viewpoints: np.ndarray | None = None
    grid: Grid | None = None

    def __post_init__(self) -> None:
        self.points = as_points(self.points)
        self.attributes = {name: np.asarray(values) for name, values in self.attributes.items()}
        for name, values in self.attributes.items():
            if values.shape[:1] != (len(self),):
                point_count = format_count(len(self), "point")
                raise UsageError(f"attribute {name!r} has shape {values.shape}, for {point_count}")

    def __len__(self) -> int:
        return len(self.points)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """`np.asarray(cloud)` is `points`."""
        return np.asarray(self.points, dtype, copy=copy)

    def __repr__(self) -> str:
        names = ", ".join(self.attributes) or "none"
        return f"Cloud({format_count(len(self), 'point')}, attributes: {names})"

    @property
    def normals(self) -> np.ndarray | None:
        """N x 3, or None. Normals that are all zero are a placeholder, and count as none."""
        names = fields.find_normal_fields(self.attributes)
        if not names:
            return None
        normals = fields.stack_fields(self.attributes, names).astype(np.float64)
        return normals if np.nan_to_num(normals).any() else None

    @property
    def colours(self) -> np.ndarray | None:
        """N x 3 uint8, or None."""
        return fields.get_byte_colours(self.attributes)

    @property
    def synthetic(self) -> np.ndarray | None:
        """The mask of the points that a completion added, or None if the cloud has no marks."""
        name = fields.find_mark_field(self.attributes)
        return self.attributes[name] != 0 if name else None

    @property
    def confidence(self) -> np.ndarray | None:
        """From 0 to 1, or None. It is 1 on measured points, and NaN where it was not recorded."""
        name = fields.find_confidence_field(self.attributes)
        return self.attributes[name].astype(np.float32, copy=False) if name else None

    @property
    def object_ids(self) -> np.ndarray | None:
        """The object that each synthetic point completes, and -1 on measured points; or None."""
        name = fields.find_object_id_field(self.attributes)
        return self.attributes[name] if name else self.stored.get(fields.OBJECT_ID)

    @property
    def crs(self) -> Crs | None:
        """The file's CRS. Without one, a geographic CRS if the coordinates can only be degrees."""
        if self.source.crs is None and has_degree_proportions(self.points):
            return UNKNOWN_GEOGRAPHIC_CRS
        return self.source.crs

    def get_axis_scale(self) -> np.ndarray:
        """Return the factors that bring x, y and z to one unit. Raise WfError for coordinates in degrees."""
        crs = self.crs
        return crs.get_axis_scale() if crs else np.ones(3)

    def get_isotropic_points(self) -> np.ndarray:
        """Return `points` times `get_axis_scale()`, without a copy if all factors are 1."""
        scale = self.get_axis_scale()
        return self.points if (scale == 1).all() else self.points * scale

    def find_excluded_rows(self) -> np.ndarray | None:
        """Return the mask of the rows that belong to no object, or None if there are none.

        They are missing returns stored as 0, 0, 0, and points that are withheld or classified as noise.
        """
        excluded = np.zeros(len(self), bool)
        candidates = np.flatnonzero(self.points[:, 0] == 0)
        zero_rows = candidates[~self.points[candidates].any(axis=1)]
        if len(zero_rows) >= MIN_NO_RETURN_COUNT:
            excluded[zero_rows] = True
        scalar_names = fields.names.list_scalar_fields(self.attributes)
        for name in fields.find_fields(scalar_names, "withheld"):
            excluded |= self.attributes[name] == 1
        for name in fields.find_fields(scalar_names, "classification"):
            is_noise = np.isin(self.attributes[name], NOISE_CLASSES)
            # Without LAS's other fields, a class that covers most of the cloud is in another scheme.
            if fields.find_fields(scalar_names, "return_number") or 2 * is_noise.sum() < len(self):
                excluded |= is_noise
        return excluded if excluded.any() else None

    def take(self, rows: ArrayLike | slice) -> "Cloud":
        """Return the selected points with their attributes. `rows` is indices, a mask or a slice."""
        index = rows if isinstance(rows, slice) else np.asarray(rows)
        if isinstance(index, np.ndarray) and index.size == 0:
            index = index.astype(np.intp)
        points = self.points[index]
        is_unchanged = len(points) == len(self) and np.array_equal(points, self.points)
        viewpoints = self.viewpoints
        if viewpoints is not None and np.ndim(viewpoints) == 2:
            viewpoints = viewpoints[index]
        return Cloud(
            points,
            {name: values[index] for name, values in self.attributes.items()},
            self.source,
            {name: values[index] for name, values in self.stored.items()},
            self.in_file_order and is_unchanged,
            viewpoints,
            replace(self.grid, indices=self.grid.indices[index]) if self.grid else None,
        )

    def with_new_points(
        self,
        points: ArrayLike,
        nearest: ArrayLike,
        normals: ArrayLike | None = None,
        confidence: ArrayLike | None = None,
        object_ids: ArrayLike | None = None,
    ) -> "Cloud":
        """Return these points, unchanged, followed by `points`, which are marked as synthetic.

        New point i takes colour and intensity from point `nearest[i]`, and its normal too unless `normals`
        is given. Its other attributes are their no-data value, or zero.
        """
        points = as_points(points, "new points")
        nearest = np.asarray(nearest, dtype=np.intp)
        if nearest.shape != (len(points),):
            raise UsageError(
                f"nearest has shape {nearest.shape}, for {format_count(len(points), 'new point')}"
            )

        old = self._add_mark_fields(with_confidence=confidence is not None)
        new = self._build_new_attributes(old, nearest)
        if name := fields.find_confidence_field(old):
            new[name] = np.full(len(points), np.nan if confidence is None else confidence, np.float32)
        if normals is not None and self.normals is not None:
            names = fields.find_normal_fields(old)
            components = np.split(as_points(normals, "normals"), len(names), axis=1)
            for name, component in zip(names, components, strict=True):
                new[name][:] = component.reshape(new[name].shape)

        stored = {name: np.concatenate([v, _make_zeros(len(points), v)]) for name, v in self.stored.items()}
        new_ids = np.full(len(points), NO_OBJECT if object_ids is None else object_ids, np.int32)
        if name := fields.find_object_id_field(old):
            new[name] = new_ids
        elif object_ids is not None or fields.OBJECT_ID in stored:
            old_ids = self.stored.get(fields.OBJECT_ID, np.full(len(self), NO_OBJECT, np.int32))
            stored[fields.OBJECT_ID] = np.concatenate([old_ids, new_ids])

        source = self.source
        if not source.scanner_positions and np.shape(self.viewpoints) == (3,):  # type: ignore[arg-type]
            source = replace(source, scanner_positions=(tuple(np.asarray(self.viewpoints).tolist()),))
        attributes = {name: np.concatenate([old[name], new[name]]) for name in old}
        return Cloud(np.concatenate([self.points, points]), attributes, source, stored, self.in_file_order)

    def _add_mark_fields(self, with_confidence: bool) -> Attributes:
        """Return the attributes with a mark field and, if requested, a confidence field."""
        attributes = fields.convert_splat_attributes(self.attributes)
        if attributes is None:
            attributes = dict(self.attributes)
        else:
            log.warning("the input is a Gaussian splat; the result is a plain coloured cloud")
        # CloudCompare loads the PLY properties that are named scalar_*.
        prefix = "scalar_" if self.source.format == "ply" else ""
        mark = fields.find_mark_field(attributes)
        if mark is None:
            mark = fields.make_unique_name(prefix + fields.MARK, attributes)
            attributes[mark] = np.zeros(len(self), np.uint8)
        if with_confidence and not fields.find_confidence_field(attributes):
            name = fields.make_unique_name(prefix + fields.CONFIDENCE, attributes)
            attributes[name] = np.where(attributes[mark], np.float32(np.nan), np.float32(1))
        return attributes

    def _build_new_attributes(self, old: Attributes, nearest: np.ndarray) -> Attributes:
        inherited = {*fields.find_appearance_fields(old), *fields.find_normal_fields(old)}
        new = {}
        for name, values in old.items():
            new[name] = values[nearest] if name in inherited else _make_zeros(len(nearest), values)
            if name in self.source.no_data and name not in inherited:
                new[name][:] = self.source.no_data[name]
        new[str(fields.find_mark_field(old))][:] = 1
        for name in fields.find_fields(old, "return_number", "number_of_returns"):
            new[name][:] = 1  # Return 0 of 0 is invalid in LAS.
        if fields.SCAN_INDEX in old and (self.source.format == "e57" or self.source.scanner_positions):
            new[fields.SCAN_INDEX][:] = old[fields.SCAN_INDEX].max(initial=0) + 1
        return new


def attach_grid(cloud: Cloud, height: int, width: int) -> None:
    """Make `cloud` organised. A pixel at 0, 0, 0 has no return, and becomes NaN like the others."""
    cloud.points = np.where(cloud.points.any(axis=1, keepdims=True), cloud.points, np.nan)
    cloud.grid = Grid(height, width, np.arange(len(cloud)))
    cloud.source = replace(cloud.source, is_organised=True)


def as_cloud(value: Cloud | ArrayLike) -> Cloud:
    """Accept a Cloud, an N x 3 array or an H x W x 3 image. Drop masked rows and pixels without a return."""
    if isinstance(value, Cloud):
        return replace(value)  # Validates again, since the caller may have replaced arrays.
    value = detach_tensor(value)
    array = convert_to_float64(value, "points")
    is_float32 = getattr(value, "dtype", None) is not None and np.asarray(value).dtype == np.float32
    source = Source(coordinate_type=np.dtype(np.float32 if is_float32 else np.float64))
    if array.shape[2:] == (3,) and is_point_image(array):
        cloud = Cloud(array.reshape(-1, 3), source=source)
        attach_grid(cloud, *array.shape[:2])
        return cloud.take(np.isfinite(cloud.points).all(axis=1))
    cloud = Cloud(array, source=source)
    if is_masked_array(value):
        return cloud.take(~np.ma.getmaskarray(value).any(axis=1))
    return cloud


def _make_zeros(count: int, template: np.ndarray) -> np.ndarray:
    return np.full((count, *template.shape[1:]), "" if template.dtype.kind in "OSUT" else 0, template.dtype)
