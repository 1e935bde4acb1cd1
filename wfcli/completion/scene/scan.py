"""A file's measured points in one unit, with all that the file and the options say about them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wfcli.completion.inputs import ScanInput
from wfcli.completion.options import UNITS, CompletionOptions
from wfcli.completion.scene.evidence.sensor import Sensor, find_sensor
from wfcli.completion.scene.graph import Indices
from wfcli.errors import WfError
from wfcli.formatting import format_count
from wfcli.geometry.evidence import Array
from wfcli.io import Cloud, fields
from wfcli.io.depth.masks import Mask
from wfcli.io.labels import Box
from wfcli.io.records import is_all_finite
from wfcli.ops.checks import MAX_POINTS

log = logging.getLogger(__name__)

LAS_GROUND_CLASS = 2
MIN_GROUND_CLASS_FRACTION = 0.05
MAX_ELEVATION = 1e5  # a larger z is geocentric, and not vertical
MAX_OBJECT_DIAGONAL = 25.0  # in metres
MAX_AS_IS_DISTANCE = 10  # from the origin of a model's frame, in which objects have about unit size


@dataclass(frozen=True)
class Scan:
    points: Array  # the file's times `axis_scale`, without excluded rows; for a mesh, samples of its faces
    axis_scale: Array
    sensor: Sensor
    row_indices: Indices | None = None  # each point's row in the file, if that is not its index
    face_indices: Indices | None = None  # for a mesh
    boxes: Sequence[Box] | None = None
    mask: Mask | None = None
    label_field: str | None = None  # the attribute that `by` names
    labels: np.ndarray | None = None  # of each point, from that attribute or from `mask`
    up: Array | None = None
    up_source: str = ""
    metres_per_unit: float | None = None
    is_survey: bool = False  # whether the file's classes or its size in metres make it a scene

    def get_file_rows(self, indices: Indices) -> Indices:
        """Return the rows of the file that `points[indices]` come from."""
        return indices if self.row_indices is None else self.row_indices[indices]


def prepare_input(scan_input: ScanInput, options: CompletionOptions) -> Scan:
    """Return the points to complete, or raise WfError if `scan_input` has none or too many."""
    cloud = scan_input.cloud
    _check_points(cloud, options)
    crs = cloud.crs
    axis_scale = crs.get_axis_scale() if crs else np.ones(3)
    label_field = None if options.by is None else _find_label_field(cloud, options.by)
    labels = scan_input.mask.values if scan_input.mask else cloud.attributes.get(label_field or "")

    # Only the normals are copied: all attributes would double a large file's memory.
    normal_names = fields.find_normal_fields(cloud.attributes)
    normals = {name: cloud.attributes[name] for name in normal_names}
    points = cloud.get_isotropic_points() if crs else cloud.points
    measured = Cloud(points, normals, viewpoints=cloud.viewpoints, grid=cloud.grid)
    row_indices = None
    face_indices = None
    sensor = None
    if scan_input.surface is not None:
        from wfcli.completion.mesh.api import sample_scan_surface

        samples = sample_scan_surface(scan_input.surface, options.seed)
        measured = Cloud(samples.points * axis_scale)
        sensor = Sensor(normals=samples.normals, source="mesh faces")
        row_indices = samples.vertex_indices
        face_indices = samples.face_indices
    elif (row_indices := _find_included_rows(cloud)) is not None:
        measured = measured.take(row_indices)
    if labels is not None and row_indices is not None:
        labels = labels[row_indices]

    scan = Scan(
        points=measured.points,
        axis_scale=axis_scale,
        sensor=sensor if sensor and options.viewpoint is None else find_sensor(measured, options, axis_scale),
        row_indices=row_indices,
        face_indices=face_indices,
        boxes=scan_input.boxes,
        mask=scan_input.mask,
        label_field=label_field,
        labels=labels,
        metres_per_unit=_find_unit(
            scan_input.metres_per_unit or (crs.metres_per_unit if crs else None), options
        ),
    )
    has_ground_class = _has_ground_class(cloud)
    if options.up is not None:
        scan = replace(scan, up=np.array(options.up), up_source="option")
    elif (crs or has_ground_class) and abs(cloud.points[0, 2]) < MAX_ELEVATION:
        scan = replace(scan, up=np.array([0.0, 0.0, 1.0]), up_source="file")
    return replace(scan, is_survey=has_ground_class or _is_larger_than_object(scan))


def _check_points(cloud: Cloud, options: CompletionOptions) -> None:
    if not len(cloud):
        raise WfError("there are no points to complete")
    if len(cloud) > MAX_POINTS:
        raise WfError(f"has {len(cloud):,} points, and the limit is {MAX_POINTS:,}; split it into tiles")
    if not is_all_finite(cloud.points):
        raise WfError("some coordinates are not finite; drop those points first")
    sample = cloud.points[:: len(cloud) // 4096 + 1]
    if options.as_is and (distance := np.median(np.abs(sample).max(1))) > MAX_AS_IS_DISTANCE:
        raise WfError(f"lies {distance:.3g} from the origin, so it is in no model's frame; omit `as_is`")


def _find_included_rows(cloud: Cloud) -> Indices | None:
    if (is_excluded := cloud.find_excluded_rows()) is None:
        return None
    if is_excluded.all():
        raise WfError(
            "every point is withheld, classified as noise or at 0, 0, 0; there is nothing to complete"
        )
    excluded_count = format_count(int(is_excluded.sum()), "point")
    log.info("ignored %s withheld, classified as noise or at 0, 0, 0", excluded_count)
    return np.flatnonzero(~is_excluded)


def _find_label_field(cloud: Cloud, name: str) -> str:
    scalar_names = [field for field, values in cloud.attributes.items() if values.ndim == 1]
    matches = [name] if name in scalar_names else fields.find_fields(scalar_names, name)
    if not matches:
        available = ", ".join(scalar_names) or "only coordinates"
        raise WfError(f"has no field {name!r} to group by; it has {available}")
    return matches[0]


def _find_unit(file_unit: float | None, options: CompletionOptions) -> float | None:
    """Return metres per unit, from the file or else from `options.units`."""
    option_unit = UNITS[options.units] if options.units else None
    if file_unit and option_unit and not np.isclose(file_unit, option_unit, rtol=1e-4):
        log.warning("the file has a unit of %g m, which overrides `units` %s", file_unit, options.units)
    return file_unit or option_unit


def _has_ground_class(cloud: Cloud) -> bool:
    classes = cloud.attributes.get("classification") if cloud.source.format == "las" else None
    return classes is not None and bool(MIN_GROUND_CLASS_FRACTION < (classes == LAS_GROUND_CLASS).mean() < 1)


def _is_larger_than_object(scan: Scan) -> bool:
    if scan.metres_per_unit is None:
        return False
    lower, upper = np.quantile(scan.points[:: len(scan.points) // 4096 + 1], [0.02, 0.98], axis=0)
    return bool(np.linalg.norm(upper - lower) * scan.metres_per_unit > MAX_OBJECT_DIAGONAL)
