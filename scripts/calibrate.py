"""Scores the inference settings of a field model, and fits its confidence, on held-out meshes.

    python scripts/calibrate.py DATA --cases 400 --workers 8 --vary logit_offset=0.1,0.7 --vary growth=0.008

DATA is a directory for `wf train --dataset meshes`. Each case is a virtual scan with random evidence.
The script prints how each variation of `FieldSettings` changes the fill, and the values of
CONFIDENCE_WEIGHTS and CONFIDENCE_BIAS for wfcli/completion/field.py. It needs scikit-learn.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from wfcli.completion.inference.field_predictor import FieldPredictor, FieldSettings
from wfcli.completion.inference.preprocessing import prepare_scan
from wfcli.completion.merge import sample_missing_points
from wfcli.completion.prediction import measure_agreement
from wfcli.completion.selection import select_patches
from wfcli.data.batches import draw_pairs, select_shapes
from wfcli.data.datasets.shapes import Shape, load_shapes
from wfcli.devices import choose_device
from wfcli.evaluation.metrics.completion import score_completion
from wfcli.geometry.evidence import Evidence
from wfcli.models.base import FieldModel
from wfcli.models.checkpoint import load_model
from wfcli.ops import cpu
from wfcli.pairs import PairSizes

PAIR_SIZES = PairSizes(scan=3072, truth=8192, queries=8, block_size=6, has_evidence=True)
TOLERANCE = 0.02  # of the diagonal
SAMPLES_PER_CASE = 200
BIN_COUNT = 5


class CaseResult(NamedTuple):
    fills: list[float]  # for each of the settings
    score: float  # the agreement score with the first settings, as are the other fields
    features: np.ndarray  # (SAMPLES_PER_CASE, 2), of the new surface
    confidence: np.ndarray
    is_correct: np.ndarray


@cache
def load_inputs(data: Path, model_name: str, device_name: str) -> tuple[list[Shape], FieldModel]:
    torch.set_num_threads(1)
    model = load_model(model_name, choose_device(device_name))
    assert isinstance(model, FieldModel)
    return list(load_shapes(data).held_out), model


def draw_case(shapes: list[Shape], index: int) -> tuple[np.ndarray, Evidence, np.ndarray]:
    """Return a scan, its evidence and its ground truth, whose diagonal is 1."""
    pairs = draw_pairs(select_shapes(shapes, 0, 1, 0, index), PAIR_SIZES, (0, index), torch.device("cpu"))
    assert pairs.evidence is not None
    ground_truth = pairs.truth[0].double().numpy()
    principal_axes = np.linalg.eigh(np.cov(ground_truth.T))[1]
    diagonal = np.linalg.norm(np.ptp(ground_truth @ principal_axes, axis=0))
    directions = pairs.evidence.directions[0].double().numpy()
    up = pairs.evidence.up[0].double().numpy()
    evidence = Evidence(normals=directions if directions.any() else None, up=up if up.any() else None)
    return pairs.scan[0].double().numpy() / diagonal, evidence, ground_truth / diagonal


@torch.no_grad()
def score_case(arguments: argparse.Namespace, settings: list[FieldSettings], index: int) -> CaseResult | None:
    shapes, model = load_inputs(arguments.data, arguments.model, arguments.device)
    scan, evidence, ground_truth = draw_case(shapes, index)
    prepared = prepare_scan(scan, model.sizes.scan, evidence)
    predictions = [FieldPredictor(model, each).predict([prepared], None)[0] for each in settings]
    fills = []
    for prediction in predictions:
        new = sample_missing_points(scan, prediction, select_patches(prediction, underside=True), None, 0)
        fills.append(score_completion(scan, np.vstack([scan, new.points]), ground_truth).fill)

    prediction = predictions[0]
    assert prediction.grid is not None
    surface = prediction.get_surface_points()
    new_rows = np.flatnonzero(cpu.knn(surface, scan, 1)[0][:, 0] > TOLERANCE**2)
    if len(new_rows) < SAMPLES_PER_CASE:
        return None  # Almost nothing is missing.
    rows = np.random.default_rng(index).choice(new_rows, SAMPLES_PER_CASE, replace=False)
    patches = prediction.patches[torch.from_numpy(rows)]
    features = prediction.grid.compute_confidence_features(patches.centres, patches.normals)
    is_correct = cpu.knn(surface[rows], ground_truth, 1)[0][:, 0] < TOLERANCE**2
    score = measure_agreement(prediction).score
    return CaseResult(fills, score, features.numpy(), patches.confidence.numpy(), is_correct)


def print_report(names: list[str], results: list[CaseResult]) -> None:
    from scipy.stats import sem, spearmanr
    from sklearn.linear_model import LogisticRegression

    fills = np.array([result.fills for result in results])
    correlation = spearmanr([result.score for result in results], fills[:, 0]).statistic
    print(
        f"{len(results)} cases: fill {fills[:, 0].mean():.3f}; Spearman of score and fill {correlation:.2f}"
    )
    for name, differences in zip(names, (fills[:, 1:] - fills[:, :1]).T, strict=True):
        print(f"{name}: fill {differences.mean():+.4f}, standard error {sem(differences):.4f}")

    confidence = np.concatenate([result.confidence for result in results])
    is_correct = np.concatenate([result.is_correct for result in results])
    for rows in np.array_split(confidence.argsort(), BIN_COUNT):
        print(f"confidence {confidence[rows].mean():.2f}: correct {is_correct[rows].mean():.2f}")
    regression = LogisticRegression().fit(np.vstack([result.features for result in results]), is_correct)
    print(f"CONFIDENCE_WEIGHTS = ({regression.coef_[0, 0]:.2f}, {regression.coef_[0, 1]:.2f})")
    print(f"CONFIDENCE_BIAS = {regression.intercept_[0]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="surface")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cases", type=int, default=400)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--vary", action="append", default=[], metavar="FIELD=VALUE,...")
    arguments = parser.parse_args()

    variations = {}
    for text in arguments.vary:
        name, values = text.split("=")
        for value in values.split(","):
            variations[f"{name}={value}"] = replace(FieldSettings(), **{name: float(value)})
    score = partial(score_case, arguments, [FieldSettings(), *variations.values()])
    with ProcessPoolExecutor(arguments.workers, get_context("spawn")) as executor:
        results = [result for result in executor.map(score, range(arguments.cases)) if result]
    print_report(list(variations), results)


if __name__ == "__main__":
    main()
