"""Scores a model that labels parts, as PointNet++ and SA-Net's Table 6 do."""

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from wfcli import io, ops
from wfcli.data.datasets.labelled_sets import PARTS, LabelledShape
from wfcli.data.labelled import normalise_to_unit_sphere, sample_labelled_points
from wfcli.evaluation.cases import Y_UP
from wfcli.evaluation.options import EvaluationOptions, Progress
from wfcli.evaluation.outputs import PARTS_FIGURE_NAME, CloudWriter
from wfcli.evaluation.report.columns import get_columns
from wfcli.evaluation.report.scores import Report
from wfcli.io.errors import wrap_file_errors
from wfcli.models.base import Model
from wfcli.viz.panels import Panel, PanelRenderer
from wfcli.viz.renderer import PointLayer, write_png

type Labels = NDArray[np.int64]

# No category has more than six parts.
PART_COLOURS = np.array(
    [(86, 148, 214), (255, 150, 56), (74, 178, 112), (214, 78, 84), (158, 112, 200), (226, 206, 72)], np.uint8
)


def compute_shape_iou(predicted: Labels, expected: Labels, parts: range) -> float:
    """Return the mean IoU over `parts`. A part that is absent from both label arrays scores 1."""
    predicted_mask = predicted[:, None] == np.array(parts)
    expected_mask = expected[:, None] == np.array(parts)
    intersection = (predicted_mask & expected_mask).sum(0)
    union = (predicted_mask | expected_mask).sum(0)
    return float(np.where(union, intersection / np.maximum(union, 1), 1).mean())


@torch.no_grad()
def predict_parts(model: Model, shape: LabelledShape, seed: int) -> Labels:
    """Return a part of the shape's category for each point: that of the nearest input point of the model."""
    parts = PARTS[shape.category]
    pairs = sample_labelled_points([shape], model.sizes.scan, [seed], model.device)
    labels = parts[0] + model(pairs.scan, pairs.normals)[0, :, parts.start : parts.stop].argmax(1)
    points = torch.from_numpy(normalise_to_unit_sphere(shape.surface.points)).to(model.device)
    return labels[ops.nearest_indices(points[None], pairs.scan, 1)[0, :, 0]].cpu().numpy()


def _get_colours(shape: LabelledShape, labels: Labels) -> NDArray[np.uint8]:
    return PART_COLOURS[labels - PARTS[shape.category][0]]


def _render_parts(shape: LabelledShape, predicted: Labels, expected: Labels) -> Image.Image:
    points = shape.surface.points
    panels = [
        Panel(f"{shape.category}: {caption}", [PointLayer(points, _get_colours(shape, labels))])
        for caption, labels in [("predicted", predicted), ("true", expected)]
    ]
    return PanelRenderer(points, points, up=Y_UP).render_grid([panels])


def _create_labelled_cloud(shape: LabelledShape, predicted: Labels, expected: Labels) -> io.Cloud:
    attributes = dict(zip(("red", "green", "blue"), _get_colours(shape, predicted).T, strict=True))
    attributes |= {"part": predicted.astype(np.uint8), "true_part": expected.astype(np.uint8)}
    return io.Cloud(shape.surface.points, attributes)


def score_segmenter(
    model: Model,
    shapes: list[LabelledShape],
    options: EvaluationOptions,
    writer: CloudWriter,
    progress: Progress,
) -> Report:
    report = Report({}, get_columns(["piou", "mpiou"]), None)
    images: dict[str, np.ndarray] = {}
    for done_count, shape in enumerate(shapes, 1):
        predicted = predict_parts(model, shape, options.seed)
        expected = shape.surface.parts
        assert expected is not None
        iou = compute_shape_iou(predicted, expected, PARTS[shape.category])
        report.add(shape.name, shape.category, {"piou": iou})
        if options.save:
            cloud = _create_labelled_cloud(shape, predicted, expected)
            writer.write(cloud, options.save, f"{shape.name}.ply", shape.surface.points)
        if options.report and shape.category not in images:
            images[shape.category] = np.asarray(_render_parts(shape, predicted, expected))
        progress(done_count / len(shapes), shape.name)
    if options.report:
        with wrap_file_errors(options.report):
            options.report.mkdir(exist_ok=True)
        write_png(Image.fromarray(np.vstack(list(images.values()))), options.report / PARTS_FIGURE_NAME)
    report.overall["mpiou"] = report.average_categories("piou")
    return report
