"""The prediction interface. No other module of the completion pipeline depends on the model's type."""

from collections.abc import Iterator, Sequence
from itertools import batched

import torch
from torch import Tensor, nn

from wfcli import ops
from wfcli.completion.inference.field_predictor import FieldPredictor
from wfcli.completion.inference.passes import ROW_COUNT
from wfcli.completion.inference.point_predictor import PointPredictor
from wfcli.completion.inference.preprocessing import prepare_scan
from wfcli.completion.prediction import Prediction, apply_known_up
from wfcli.devices import use_mixed_precision
from wfcli.geometry.evidence import Array, Evidence
from wfcli.models.base import FieldModel, Model, PointModel

# By device type: how many scans share the calls of a network.
SCANS_AT_ONCE = ROW_COUNT
# A narrower layer costs nothing to round, and may be applied in float32.
MIN_CONVERTED_WIDTH = 32


def convert_for_inference(model: Model) -> None:
    """Store a field model's large matrices in the form that its device multiplies fastest.

    Mixed precision would otherwise round each one again on every call. The model can no longer be trained.
    """
    if not isinstance(model, FieldModel):
        return
    with use_mixed_precision(model.device):
        is_mixed_precision = torch.is_autocast_enabled(model.device.type)
    for layer in model.modules():
        if not isinstance(layer, nn.Linear) or min(layer.weight.shape) < MIN_CONVERTED_WIDTH:
            continue
        if is_mixed_precision:
            layer.bfloat16()
        else:
            layer.weight.data = layer.weight.data.T.contiguous().T


def _create_predictor(model: Model, seed: int) -> FieldPredictor | PointPredictor:
    if isinstance(model, FieldModel):
        return FieldPredictor(model)
    assert isinstance(model, PointModel)
    return PointPredictor(model, seed)


@torch.no_grad()
def predict_objects(
    objects: Sequence[tuple[Array, Evidence]],
    model: Model,
    *,
    seed: int = 0,
    as_is: bool = False,
    passes: int | None = None,
) -> Iterator[Prediction]:
    """Yield a prediction for each object's (N, 3) points and evidence, independent of the other objects.

    The evidence is an input of the network; `constrain_prediction` enforces it. `passes` is the number
    of passes that are averaged; None chooses it for each object, and 1 also disables the mirror search
    and the pass with an estimated up direction. `as_is` takes the points to be in the model's frame
    already, and implies one pass.
    """
    predictor = _create_predictor(model, seed)
    for group in batched(objects, SCANS_AT_ONCE[model.device.type]):
        scans = []
        for points, evidence in group:
            model_evidence = evidence if predictor.uses_evidence else Evidence()
            scans.append(prepare_scan(points, model.sizes.scan, model_evidence, seed, as_is))
        predictions = predictor.predict(scans, 1 if as_is else passes)
        for prediction, (_, evidence) in zip(predictions, group, strict=True):
            yield apply_known_up(prediction, evidence)


def predict(
    points: Array,
    model: Model,
    evidence: Evidence | None = None,
    *,
    seed: int = 0,
    as_is: bool = False,
    passes: int | None = None,
) -> Prediction:
    """Return the prediction for one object. See `predict_objects`."""
    objects = [(points, evidence or Evidence())]
    return next(predict_objects(objects, model, seed=seed, as_is=as_is, passes=passes))


@torch.no_grad()
def predict_in_frame(model: Model, scans: Tensor, count: int, seed: int) -> Tensor:
    """Return the model's own (B, count, 3) output for (B, N, 3) `scans` in its frame, with nothing merged.

    The result has fewer than `count` points if the model cannot produce more.
    """
    clouds = _create_predictor(model, seed).predict_in_frame(scans, count)
    return torch.stack(
        [cloud[ops.fps(cloud[None], count)[0]] if len(cloud) > count else cloud for cloud in clouds]
    )


def predict_raw(model: Model, frame: str, scans: Sequence[Array], count: int, seed: int) -> Tensor:
    """Return `predict_in_frame` of preprocessed `scans`, in float64 and in their own coordinates.

    This is what the papers' benchmarks score. `frame` is the checkpoint's: "scan" or "dataset".
    """
    prepared = [prepare_scan(scan, model.sizes.scan, seed=seed, as_is=frame != "scan") for scan in scans]
    inputs = torch.cat([scan.batch.points for scan in prepared]).to(model.device)
    clouds = predict_in_frame(model, inputs, count, seed).cpu().split(1)
    outputs = [scan.frame.to_input(cloud) for scan, cloud in zip(prepared, clouds, strict=True)]
    return torch.cat(outputs).to(model.device)
