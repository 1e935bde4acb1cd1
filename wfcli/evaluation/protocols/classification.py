"""Scores a model's global code by the accuracy of an SVM on it, as SA-Net's Table 7 does."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wfcli.data.datasets.labelled_sets import LabelledShape
from wfcli.data.labelled import sample_labelled_points
from wfcli.devices import use_mixed_precision
from wfcli.evaluation.options import EvaluationOptions, Progress
from wfcli.evaluation.report.columns import get_columns
from wfcli.evaluation.report.scores import Report
from wfcli.formatting import format_count
from wfcli.models.sanet.classifier import SANetCls

type Matrix = NDArray[np.float32]
type Labels = NDArray[np.str_]

MAX_COMPONENTS = 512
# Partial whitening. Without it, a few high-variance components would dominate every distance.
WHITENING_EXPONENT = 0.5
FOLD_COUNT = 3


class Svm(NamedTuple):
    gamma: float
    C: float
    balanced: bool  # whether all categories have equal weight, whatever their sizes


CANDIDATES = [Svm(*parameters) for parameters in product((0.25, 0.5), (3, 10), (False, True))]


@torch.no_grad()
def compute_codes(
    model: SANetCls,
    shapes: Sequence[LabelledShape],
    options: EvaluationOptions,
    progress: Callable[[float], None],
) -> Matrix:
    codes = []
    for start in range(0, len(shapes), options.batch_size):
        batch = shapes[start : start + options.batch_size]
        pairs = sample_labelled_points(batch, model.sizes.scan, [options.seed] * len(batch), model.device)
        with use_mixed_precision(model.device):
            codes.append(model.compute_codes(pairs.scan))
        progress((start + len(batch)) / len(shapes))
    return torch.cat(codes).cpu().numpy()


def compute_squared_distances(train_codes: Matrix, test_codes: Matrix) -> tuple[Matrix, Matrix]:
    """Return the train-to-train and test-to-train matrices, after a PCA fitted on `train_codes` only."""
    from sklearn.decomposition import PCA
    from sklearn.metrics.pairwise import euclidean_distances

    component_count = min(MAX_COMPONENTS, len(train_codes) - 1, train_codes.shape[1])
    pca = PCA(component_count, svd_solver="covariance_eigh").fit(train_codes)
    variances = np.maximum(pca.explained_variance_, 1e-8 * pca.explained_variance_[0] + 1e-30)
    scale = variances ** (-WHITENING_EXPONENT / 2) / np.sqrt((variances ** (1 - WHITENING_EXPONENT)).sum())
    train_features = pca.transform(train_codes) * scale
    test_features = pca.transform(test_codes) * scale
    return (
        euclidean_distances(train_features, squared=True),
        euclidean_distances(test_features, train_features, squared=True),
    )


def predict_categories(squared_distances: tuple[Matrix, Matrix], train_labels: Labels, svm: Svm) -> Labels:
    from sklearn.svm import SVC

    train_kernel, test_kernel = (np.exp(-svm.gamma * matrix) for matrix in squared_distances)
    class_weight = "balanced" if svm.balanced else None
    classifier = SVC(C=svm.C, kernel="precomputed", class_weight=class_weight, break_ties=True)
    return np.asarray(classifier.fit(train_kernel, train_labels).predict(test_kernel))


def select_svm(codes: Matrix, labels: Labels, progress: Callable[[float], None]) -> tuple[Svm, float]:
    """Cross-validate, and return the candidate with the best sum of both accuracies, and its accuracy."""
    is_correct = {svm: np.zeros(len(labels), bool) for svm in CANDIDATES}
    folds = labels.argsort(kind="stable").argsort() % FOLD_COUNT
    for fold in range(FOLD_COUNT):
        held_out = folds == fold
        distances = compute_squared_distances(codes[~held_out], codes[held_out])
        for svm in CANDIDATES:
            is_correct[svm][held_out] = (
                predict_categories(distances, labels[~held_out], svm) == labels[held_out]
            )
        progress((fold + 1) / FOLD_COUNT)

    def sum_accuracies(svm: Svm) -> float:
        class_accuracies = [is_correct[svm][labels == label].mean() for label in np.unique(labels)]
        return float(is_correct[svm].mean() + np.mean(class_accuracies))

    best_svm = max(CANDIDATES, key=sum_accuracies)
    return best_svm, float(is_correct[best_svm].mean())


def score_classifier(
    model: SANetCls,
    train_shapes: list[LabelledShape],
    test_shapes: list[LabelledShape],
    options: EvaluationOptions,
    progress: Progress,
) -> Report:
    """Score `test_shapes` with an SVM that is selected and fitted on `train_shapes` only."""
    codes = compute_codes(
        model, train_shapes + test_shapes, options, lambda done: progress(0.6 * done, "encoding")
    )
    train_codes, test_codes = np.split(codes, [len(train_shapes)])
    train_labels = np.array([shape.category for shape in train_shapes])
    svm, accuracy = select_svm(train_codes, train_labels, lambda done: progress(0.6 + 0.35 * done, "SVM"))
    predicted = predict_categories(compute_squared_distances(train_codes, test_codes), train_labels, svm)

    metadata = {"svm": svm._asdict() | {"kernel": "rbf", "cross_validated_accuracy": accuracy}}
    report = Report(metadata, get_columns(["accuracy", "class_accuracy"]), None)
    for shape, category in zip(test_shapes, predicted.tolist(), strict=True):
        scores = {"accuracy": float(category == shape.category), "predicted": category}
        report.add(shape.name, shape.category, scores)
    report.overall["class_accuracy"] = report.average_categories("accuracy")
    weighting = " and balanced categories" if svm.balanced else ""
    report.notes.append(
        f"The SVM has an RBF kernel with gamma {svm.gamma}, C {svm.C}{weighting}, chosen by "
        f"{FOLD_COUNT}-fold cross-validation on {format_count(len(train_shapes), 'training shape')}, "
        f"where its accuracy was {accuracy:.1%}."
    )
    return report
