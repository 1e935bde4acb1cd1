"""Decides what the objects of a scan are: all of it, its boxes, its groups, or what is on its supports."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from wfcli.completion.options import CompletionOptions
from wfcli.completion.scene.detection import Layout, detect_scene
from wfcli.completion.scene.evidence.boxes import select_box_instance
from wfcli.completion.scene.evidence.free_space import SensorView
from wfcli.completion.scene.evidence.sensor import Sensor, render_missing_image, triangulate_sensor
from wfcli.completion.scene.graph import group_indices
from wfcli.completion.scene.instances import Instance, SkipReason
from wfcli.completion.scene.scan import Scan
from wfcli.errors import WfError
from wfcli.geometry.evidence import Array

if TYPE_CHECKING:
    from wfcli.completion.scene.analysis import Scene

log = logging.getLogger(__name__)

MAX_GROUP_COUNT = 65_536
MAX_FRACTIONAL_VALUES = 20
# Without a label, it takes more points to tell an object from a fragment.
UNLABELLED_POINT_FACTOR = 3


@dataclass(frozen=True)
class Segmentation:
    kind: str  # object, scene, boxes or groups
    instances: list[Instance]
    up: Array | None = None  # if it is known without the model


def segment_scan(scan: Scan, options: CompletionOptions) -> Segmentation:
    """Return the objects of `scan`. Each has its evidence, or else the reason why it is not completed."""
    segmentation = _find_instances(scan, options)
    has_no_viewpoint = (
        segmentation.kind == "scene" and scan.sensor.viewpoint is None and not options.viewpoint
    )
    if has_no_viewpoint and (sensor := triangulate_sensor(scan.points, is_scene=True)):
        return segment_scan(replace(scan, sensor=sensor), replace(options, scene=True))
    instances = segmentation.instances
    if segmentation.kind != "object":
        instances = _apply_selection(instances, options)
        min_points = options.min_points * (UNLABELLED_POINT_FACTOR if segmentation.kind == "scene" else 1)
        instances = [_check_point_count(item, scan.points, min_points) for item in instances]
    view = SensorView(scan.points, scan.sensor)
    has_background = segmentation.kind != "object"
    instances = [
        item if item.skip_reason else view.add_evidence(_add_known_up(item, scan), has_background)
        for item in instances
    ]
    return replace(segmentation, instances=instances)


def is_scene_scan(scan: Scan) -> bool:
    """Whether `segment_scan` takes `scan` for a scene under default options."""
    sensor = render_missing_image(scan.points, scan.sensor)
    return detect_scene(scan.points, sensor, scan.up, scan.is_survey) is not None


def _find_instances(scan: Scan, options: CompletionOptions) -> Segmentation:
    if scan.boxes is not None:
        instances = [select_box_instance(box, scan.points, scan.axis_scale) for box in scan.boxes]
        if not instances:
            log.warning("`boxes` has no box for this scan; check the file, and `frame` for tracking labels")
        elif not any(len(instance.indices) for instance in instances):
            log.warning("no box contains a point; check that the labels and the calibration are this file's")
        return Segmentation("boxes", instances, instances[0].evidence.up if instances else None)

    groups = _find_groups(scan, options) if scan.labels is not None else None
    layout = None
    sensor = scan.sensor
    if options.scene is not False and not options.as_is:
        sensor = render_missing_image(scan.points, sensor)
        layout = detect_scene(scan.points, sensor, scan.up, bool(options.scene) or scan.is_survey)
    scene = _build_scene(scan, sensor, layout) if layout else None
    up = layout.up if layout and scene else scan.up
    if groups is not None:
        return Segmentation("groups", [_refine_group(group, scene, options) for group in groups], up)
    if scene:
        return Segmentation("scene", scene.find_instances(scan.metres_per_unit), up)
    if layout:
        return Segmentation("scene", [Instance(*item) for item in enumerate(layout.groups or [])], up)
    return Segmentation("object", [Instance(0, np.arange(len(scan.points)))], up)


def _build_scene(scan: Scan, sensor: Sensor, layout: Layout) -> "Scene | None":
    if layout.graph is None or layout.up is None:
        return None
    from wfcli.completion.scene.analysis import Scene  # One object does not need its imports.

    return Scene.build(scan.points, sensor, layout.graph, layout.up, scan.labels if scan.mask else None)


def _find_groups(scan: Scan, options: CompletionOptions) -> list[Instance]:
    """Return one instance for each label. NaN, and 0 in a mask, belong to none."""
    labels = scan.labels
    assert labels is not None
    is_labelled = np.isfinite(labels) if labels.dtype.kind == "f" else np.ones(len(labels), bool)
    if scan.mask is not None:
        is_labelled &= labels != 0
    indices = np.flatnonzero(is_labelled)
    values = np.unique(labels[indices])
    is_fractional = labels.dtype.kind == "f" and (values % 1 > 0).sum() > MAX_FRACTIONAL_VALUES
    if is_fractional or len(values) > MAX_GROUP_COUNT:
        raise WfError(
            f"{options.by or 'the mask'} has {len(values):,} distinct values, so it is a measurement, "
            f"not a label; expected at most {MAX_GROUP_COUNT:,} ids or classes"
        )
    instances = []
    for value, group in zip(values, group_indices(labels[indices]), strict=True):
        if scan.mask is not None:
            instance_id, label = scan.mask.decode_value(int(value))
            instances.append(Instance(instance_id, indices[group], label))
        else:
            instances.append(Instance(_convert_group_id(value), indices[group]))
    return instances


def _convert_group_id(value: np.generic) -> int | float | str:
    if isinstance(value, np.floating):
        return int(value) if value % 1 == 0 else float(str(value))
    return value.item() if isinstance(value, np.generic) else value


def _refine_group(group: Instance, scene: "Scene | None", options: CompletionOptions) -> Instance:
    if scene is None or len(group.indices) < options.min_points:
        return group
    reason = scene.find_background_reason(group, options.has_mask)
    if reason and not _has_any_key(group, _normalise_keys(options.only)):
        return replace(group, skip_reason=reason)
    return group if reason == SkipReason.GROUND else scene.refine_instance(group)


def _apply_selection(instances: list[Instance], options: CompletionOptions) -> list[Instance]:
    """Skip the instances that `only` and `skip` exclude, and warn of values that match none."""
    existing_keys = _normalise_keys([key for item in instances for key in (item.id, item.label)])
    for value in (*options.only, *options.skip):
        is_mask_background = options.has_mask and _normalise_keys([value]) == {0}
        if not _normalise_keys([value]) <= existing_keys and not is_mask_background:
            log.warning("no object has the id or class %r given in `only` or `skip`", str(value))
    only = _normalise_keys(options.only)
    skip = _normalise_keys(options.skip)
    return [
        replace(item, skip_reason=SkipReason.SKIPPED)
        if _has_any_key(item, skip) or (only and not _has_any_key(item, only))
        else item
        for item in instances
    ]


def _normalise_keys(values: Sequence[object] | Collection[object]) -> set[float | str]:
    """Return ids and classes in one spelling: 7, "7" and "7.0" are equal, as are Car and car."""
    keys: set[float | str] = set()
    for text in (str(value) for value in values if value is not None):
        try:
            keys.add(float(text))
        except ValueError:
            keys.add(text.strip().lower())
    return keys


def _has_any_key(instance: Instance, keys: set[float | str]) -> bool:
    return not keys.isdisjoint(_normalise_keys([instance.id, instance.label]))


def _check_point_count(instance: Instance, points: Array, min_points: int) -> Instance:
    """Skip `instance` if it has too few distinct points. The first rows nearly always decide that."""
    trials = (instance.indices[: 4 * min_points], instance.indices)
    if instance.skip_reason or any(
        len(indices) >= min_points and len(np.unique(points[indices], axis=0)) >= min_points
        for indices in trials
    ):
        return instance
    return replace(instance, skip_reason=SkipReason.TOO_FEW_POINTS)


def _add_known_up(instance: Instance, scan: Scan) -> Instance:
    if scan.up is None or instance.evidence.up is not None:
        return instance
    sources = instance.evidence.sources | {"up": scan.up_source}
    return replace(instance, evidence=replace(instance.evidence, up=scan.up, sources=sources))
