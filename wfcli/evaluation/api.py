"""Scores methods on a dataset, by the protocol that fits the dataset."""

from wfcli.data.datasets.interface import Benchmark
from wfcli.data.datasets.registry import LABELLED_DATASETS, get_dataset
from wfcli.errors import UsageError
from wfcli.evaluation.methods import ModelMethod, load_methods
from wfcli.evaluation.options import EvaluationOptions, Progress, ignore_progress
from wfcli.evaluation.protocols.benchmarks import BenchmarkProtocol
from wfcli.evaluation.protocols.kitti import TrackedCarProtocol
from wfcli.evaluation.protocols.labelled import score_labelled
from wfcli.evaluation.protocols.pipeline import create_pipeline_protocol
from wfcli.evaluation.report.comparison import Comparison
from wfcli.evaluation.scoring import score_methods

__all__ = ["EvaluationOptions", "evaluate"]


def evaluate(options: EvaluationOptions, progress: Progress = ignore_progress) -> Comparison:
    """Score every method of `options` on the same cases, and write the files that `options` names."""
    methods = load_methods(options)
    model_methods = [method for method in methods if isinstance(method, ModelMethod)]
    models = [method.checkpoint.model for method in model_methods]
    labelling_models = [model for model in models if model.output in LABELLED_DATASETS]
    if labelling_models:
        model = labelling_models[0]
        dataset = get_dataset(options.dataset, model.name, model.output)
        if len(methods) != sum(other.output == model.output for other in models):
            raise UsageError(f"{model.name} can be compared only with other {model.name} models")
        comparison = score_labelled(dataset, model_methods, options, progress)
    else:
        dataset = get_dataset(options.dataset, models[0].name if models else "a method")
        if isinstance(dataset, Benchmark):
            protocol_type = TrackedCarProtocol if dataset.read_tracks else BenchmarkProtocol
            comparison = score_methods(protocol_type(dataset, options), methods, progress)
        else:
            comparison = score_methods(create_pipeline_protocol(dataset, options), methods, progress)
    if options.report:
        comparison.write(options.report)
    return comparison
