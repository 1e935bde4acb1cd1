"""Scores the models that do not complete scans, on datasets of labelled shapes."""

import importlib.util
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from wfcli.data.datasets.interface import Dataset
from wfcli.data.datasets.labelled_sets import LabelledShape
from wfcli.data.datasets.samples import filter_by_category
from wfcli.errors import UsageError
from wfcli.evaluation.methods import ModelMethod, get_method_directory
from wfcli.evaluation.options import EvaluationOptions, Progress
from wfcli.evaluation.outputs import CloudWriter, prepare_directories
from wfcli.evaluation.protocol import DatasetSplit
from wfcli.evaluation.protocols.classification import FOLD_COUNT, score_classifier
from wfcli.evaluation.protocols.segmentation import score_segmenter
from wfcli.evaluation.report.comparison import Comparison
from wfcli.evaluation.report.published import PUBLISHED_LABELLED
from wfcli.models.base import Model
from wfcli.models.sanet.classifier import SANetCls


def _check_options(options: EvaluationOptions, model: Model) -> None:
    options.reject_keywords(
        ["metrics", "points", "references", "evidence", "columns", "save_inputs"], model.name
    )
    if not isinstance(model, SANetCls):
        return
    options.reject_keywords(["save"], model.name)
    if options.split not in (None, "test", "val"):
        raise UsageError(f"`split={options.split!r}`: choose test or val; the SVM is fitted on train")
    if not importlib.util.find_spec("sklearn"):
        raise UsageError(f"scoring {model.name} needs a package: pip install scikit-learn")


def _list_svm_training_shapes(dataset: Dataset[LabelledShape], split: DatasetSplit) -> list[LabelledShape]:
    names = ["train", "val"] if split.name == "test" else ["train"]
    shapes = [shape for name in names for shape in dataset.list_split(split.root, name)]
    shapes = filter_by_category(shapes, split.categories)
    counts = Counter(shape.category for shape in shapes)
    if sum(count >= FOLD_COUNT for count in counts.values()) < 2:
        raise UsageError(
            f"{dataset.name}: an SVM needs two categories with at least {FOLD_COUNT} shapes each"
        )
    return shapes


def score_labelled(
    dataset: Dataset[LabelledShape],
    methods: Sequence[ModelMethod],
    options: EvaluationOptions,
    progress: Progress,
) -> Comparison:
    """Score `methods`, which are all classifiers or all segmenters."""
    first_model = methods[0].checkpoint.model
    _check_options(options, first_model)
    split = DatasetSplit(dataset, options)
    training_shapes = _list_svm_training_shapes(dataset, split) if isinstance(first_model, SANetCls) else []
    is_comparable = split.name == "test" and not split.categories
    tables = PUBLISHED_LABELLED.get((dataset.name, first_model.output), []) if is_comparable else []
    metadata = {
        "dataset": dataset.name,
        "split": split.name,
        "published": [each.to_json() for each in tables],
    }
    prepare_directories(options, metadata, split.root)
    writer = CloudWriter(options, split.root)
    reports = []
    for index, method in enumerate(methods):

        def report_progress(fraction: float, description: str, index: int = index) -> None:
            progress((index + fraction) / len(methods), description)

        model = method.checkpoint.model
        if isinstance(model, SANetCls):
            report = score_classifier(model, training_shapes, split.items, options, report_progress)
        else:
            method_options = replace(
                options,
                save=get_method_directory(options.save, method, len(methods)),
                report=get_method_directory(options.report, method, len(methods)),
            )
            report = score_segmenter(model, split.items, method_options, writer, report_progress)
        report.metadata |= metadata | method.describe(options.seed)
        report.notes += split.notes
        reports.append(report)
    return Comparison(reports, metadata | {"count": len(split.items)})
