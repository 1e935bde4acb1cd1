"""The one path from scans to completions, for the command line, Python and evaluation.

Each scan is split into objects, which share the model's batches. Each prediction is tested against its
scan, constrained by the evidence, and then turned into new points and a mesh.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from wfcli.completion.inputs import ScanInput
from wfcli.completion.merge import sample_missing_points
from wfcli.completion.options import CompletionOptions
from wfcli.completion.predict import predict_objects
from wfcli.completion.prediction import (
    Agreement,
    Prediction,
    add_base_plane,
    constrain_prediction,
    measure_agreement,
)
from wfcli.completion.results import CompletedFile, InstanceResult
from wfcli.completion.scene.evidence.boxes import add_mirror_images
from wfcli.completion.scene.evidence.neighbours import OccupiedRegions
from wfcli.completion.scene.instances import Instance, SkipReason
from wfcli.completion.scene.scan import Scan, prepare_input
from wfcli.completion.scene.segmentation import Segmentation, is_scene_scan, segment_scan
from wfcli.completion.selection import has_open_underside, refine_up, select_patches
from wfcli.errors import UsageError, WfError
from wfcli.formatting import format_count
from wfcli.geometry.evidence import Array
from wfcli.io import Cloud, Mesh
from wfcli.io.labels import Box
from wfcli.models.base import Model

log = logging.getLogger(__name__)

MIN_RELIABLE_POINTS = 20
MIN_TESTED_POINTS = 1000  # a smaller file is no room or site, and any completion of it has a low score
# Limits of `Agreement.score`. A file without a support is presumed to be an object, unless the prediction
# misses much of it, as that of a room or a site does.
MIN_CLUSTER_SCORE = 0.4
MIN_FILE_SCORE = 0.2
MIN_PARTIAL_FIT_SCORE = 0.55
MIN_SCAN_FRACTION = 0.85


class _Plan(NamedTuple):
    input: ScanInput
    scan: Scan
    segmentation: Segmentation
    options: CompletionOptions

    @property
    def passes(self) -> int | None:
        """Objects of a scene have enough evidence for one pass."""
        return self.options.passes or (None if self.segmentation.kind == "object" else 1)


def complete_files(
    inputs: Sequence[ScanInput | tuple[Cloud, Sequence[Box] | None]], model: Model, options: CompletionOptions
) -> Iterator[CompletedFile]:
    """Yield the completion of each input. A tuple holds the first fields of a `ScanInput`."""
    plans = [
        _plan_file(item if isinstance(item, ScanInput) else ScanInput(*item), options) for item in inputs
    ]
    for passes, group in groupby(plans, lambda plan: plan.passes):
        group_plans = list(group)
        objects = [
            add_mirror_images(instance.select_points(plan.scan.points), instance.evidence)
            for plan in group_plans
            for instance in plan.segmentation.instances
            if not instance.skip_reason
        ]
        predictions = predict_objects(objects, model, seed=options.seed, as_is=options.as_is, passes=passes)
        for plan in group_plans:
            results = _complete_instances(plan, predictions)
            completed = CompletedFile(plan.input.cloud, plan.scan, plan.segmentation, results)
            if plan.segmentation.kind == "object" and not completed.completed_results:
                # What the model cannot explain as one object may be a scene with objects in it.
                (as_scene,) = complete_files([plan.input], model, replace(options, scene=True))
                completed = as_scene if as_scene.completed_results else completed
            yield completed


def _plan_file(scan_input: ScanInput, options: CompletionOptions) -> _Plan:
    scan = prepare_input(scan_input, options)
    has_labels = options.has_boxes or options.has_mask or options.by is not None
    if scan_input.surface and scan_input.needs_mesh and options.scene is None and not has_labels:
        options = replace(options, scene=False)  # All faces of a mesh that is to be closed must be kept.
        if not options.as_is and is_scene_scan(scan):
            log.warning(
                "this mesh looks like a scene, but is closed as one object to keep all its faces; "
                "`scene=True` closes each object in it"
            )
    return _Plan(scan_input, scan, segment_scan(scan, options), options)


def _complete_instances(plan: _Plan, predictions: Iterator[Prediction]) -> list[InstanceResult]:
    scan_input, scan, segmentation, options = plan
    results = [InstanceResult(instance) for instance in segmentation.instances]
    positions = [index for index, instance in enumerate(segmentation.instances) if not instance.skip_reason]
    candidates = [segmentation.instances[index] for index in positions]
    tested: Iterable[tuple[InstanceResult, Prediction]]
    tested = _test_predictions(plan, candidates, predictions)
    counts = [options.points] * len(candidates)
    if (
        options.points and segmentation.kind != "object"
    ):  # Otherwise each prediction is freed in turn: a survey may have thousands.
        tested = list(tested)
        counts = _divide_count(options.points, [result.instance for result, _ in tested], scan.points)
    for index, count, (result, prediction) in zip(positions, counts, tested, strict=True):
        if not result.instance.skip_reason:
            result = _sample_result(result, prediction, scan, replace(options, points=count))
            if scan_input.needs_mesh:
                result = replace(result, mesh=_build_instance_mesh(plan, result.instance, prediction))
        results[index] = result
    if options.faces is not None and (meshes := [result.mesh for result in results if result.mesh]):
        from wfcli.completion.mesh.api import limit_face_count

        simplified = iter(limit_face_count(meshes, options.faces))
        results = [replace(result, mesh=next(simplified)) if result.mesh else result for result in results]
    return results


def _build_instance_mesh(plan: _Plan, instance: Instance, prediction: Prediction) -> Mesh | None:
    """Return the closed mesh. In a scene, an object that cannot be closed gets a warning and no mesh."""
    from wfcli.completion.mesh.api import build_mesh

    if prediction.grid is None:
        raise UsageError("this model predicts points, and a mesh needs a solid; use `model='surface'`")
    scan = plan.scan
    cloud = plan.input.cloud
    is_whole_file = plan.segmentation.kind == "object"
    source = plan.input.surface
    if source is not None and scan.face_indices is not None:
        source = replace(source, vertices=source.vertices * scan.axis_scale)
        if not is_whole_file:
            source = source.select_faces(np.unique(scan.face_indices[instance.indices]))
    rows = scan.get_file_rows(instance.indices)
    colors, confidence = (
        None if values is None else values[rows] for values in (cloud.colours, cloud.confidence)
    )
    points = instance.select_points(scan.points)
    try:
        return build_mesh(
            prediction,
            points,
            colors=colors,
            confidence=confidence,
            evidence=instance.evidence,
            source=source,
        )
    except WfError as error:
        if is_whole_file:
            raise
        log.warning("object %s has no mesh: %s", instance.id, error)
        return None


def _test_predictions(
    plan: _Plan, instances: list[Instance], predictions: Iterator[Prediction]
) -> Iterator[tuple[InstanceResult, Prediction]]:
    """Yield each instance's constrained prediction. An instance that it does not explain is skipped."""
    regions = OccupiedRegions(instances, plan.scan.points) if len(instances) > 1 else None
    for index, (instance, prediction) in enumerate(zip(instances, predictions, strict=False)):
        agreement = measure_agreement(prediction)
        if prediction.grid is not None and not _is_explained(plan, agreement):
            instance = replace(instance, skip_reason=SkipReason.UNEXPLAINED)
        else:
            evidence = regions.add_neighbours(index) if regions else instance.evidence
            instance = replace(instance, evidence=add_base_plane(evidence, prediction.base_plane))
            # The copy caches filtered images, and is freed with the prediction.
            image = instance.evidence.depth_image and replace(instance.evidence.depth_image)
            prediction = constrain_prediction(prediction, replace(instance.evidence, depth_image=image))
            if regions:
                regions.record_completion(index, prediction.get_surface_points())
        yield InstanceResult(instance, agreement=agreement), prediction


def _is_explained(plan: _Plan, agreement: Agreement) -> bool:
    """Whether a predicted solid is plausible. A label or `scene=False` declares the scan to be an object."""
    kind = plan.segmentation.kind
    if kind == "scene":
        return agreement.score >= MIN_CLUSTER_SCORE
    options = plan.options
    if (
        kind != "object"
        or options.scene is False
        or options.as_is
        or len(plan.scan.points) < MIN_TESTED_POINTS
    ):
        return True
    fits_scan = agreement.scan_fraction >= MIN_SCAN_FRACTION
    return agreement.score >= (MIN_FILE_SCORE if fits_scan else MIN_PARTIAL_FIT_SCORE)


def _divide_count(total: int, instances: list[Instance], points: Array) -> list[int | None]:
    """Divide `total` new points among the completed instances, in proportion to their squared sizes."""
    if all(instance.skip_reason for instance in instances):
        count = format_count(total, "point")
        raise WfError(f"has no object to add {count} to; `scene=False` takes the whole file as one")
    sizes = np.cumsum(
        [0 if item.skip_reason else item.select_points(points).var(0).sum() for item in instances]
    )
    return np.diff(np.rint(total * (sizes / sizes[-1])), prepend=0).astype(int).tolist()


def _sample_result(
    result: InstanceResult, prediction: Prediction, scan: Scan, options: CompletionOptions
) -> InstanceResult:
    instance = result.instance
    count = options.points
    distinct_count = len(prediction.pool)
    if distinct_count == 1 and count is None:
        log.warning("a single point has no size, so nothing was added")
        count = 0
    elif distinct_count < min(MIN_RELIABLE_POINTS, options.min_points):
        log.warning("with only %s, the completion is a guess", format_count(distinct_count, "distinct point"))
    patches = select_patches(prediction, options.underside)
    new = sample_missing_points(instance.select_points(scan.points), prediction, patches, count, options.seed)
    up = instance.evidence.up
    if up is None and (frame_up := refine_up(prediction)) is not None:
        up = (prediction.frame.axes[0] @ frame_up.double()).numpy()
    return replace(
        result,
        new=replace(new, nearest=scan.get_file_rows(instance.indices[new.nearest])),
        up=up,
        has_open_underside=not options.underside and has_open_underside(prediction),
    )
