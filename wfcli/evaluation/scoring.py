"""The evaluation loop: every method is scored on the same cases, by one protocol."""

import math
from collections.abc import Sequence
from itertools import batched

import numpy as np

from wfcli import io
from wfcli.errors import WfError
from wfcli.evaluation.cases import Case
from wfcli.evaluation.methods import FileMethod, Method, get_method_directory
from wfcli.evaluation.options import Progress
from wfcli.evaluation.outputs import prepare_directories
from wfcli.evaluation.protocol import CompletionProtocol
from wfcli.evaluation.report.comparison import Comparison
from wfcli.evaluation.report.comparison_figure import CaseFigure, ScoredCloud
from wfcli.evaluation.report.scores import Report

# The search kernels square coordinates in float32.
MAX_COORDINATE = 1e15


def _is_in_range(points: np.ndarray) -> bool:
    return bool(points.min() >= -MAX_COORDINATE and points.max() <= MAX_COORDINATE)


def _predict_and_validate(
    protocol: CompletionProtocol, method: Method, cases: Sequence[Case]
) -> list[io.Cloud | WfError]:
    predictions = method.predict(protocol, cases)
    for index, prediction in enumerate(predictions):
        if isinstance(prediction, io.Cloud) and not _is_in_range(prediction.points):
            predictions[index] = method.create_error(
                cases[index], f"is not finite, or exceeds {MAX_COORDINATE:g}"
            )
    return predictions


def _score_batch(
    protocol: CompletionProtocol, method: Method, cases: Sequence[Case], report: Report, method_count: int
) -> dict[str, ScoredCloud]:
    """Add each case's scores or failure to `report`. Return the scored predictions by case name."""
    directory = get_method_directory(protocol.options.save, method, method_count)
    valid_cases = []
    clouds = []
    for case, prediction in zip(cases, _predict_and_validate(protocol, method, cases), strict=True):
        if isinstance(prediction, WfError):
            report.failures.append((case.name, prediction))
            continue
        if directory and not isinstance(method, FileMethod):
            protocol.write_prediction(case, prediction, directory)
        valid_cases.append(case)
        clouds.append(protocol.prepare_prediction(case, prediction.points))
    scored = {}
    for case, points, scores in zip(valid_cases, clouds, protocol.score(valid_cases, clouds), strict=True):
        if not all(value is None or math.isfinite(value) for value in scores.values()):
            error = method.create_error(case, "is too far from its ground truth to be scored")
            report.failures.append((case.name, error))
            continue
        report.add(case.name, case.category, scores)
        protocol.record_prediction(report, case, points)
        scored[case.name] = ScoredCloud(points, scores)
    return scored


def _create_report(protocol: CompletionProtocol, method: Method) -> Report:
    notes = [*protocol.notes, *method.check_protocol(protocol)]
    metadata = protocol.metadata | method.describe(protocol.options.seed)
    return Report(metadata, protocol.columns, protocol.ranking_metric, protocol.mean_of, notes=notes)


def score_methods(protocol: CompletionProtocol, methods: Sequence[Method], progress: Progress) -> Comparison:
    """Score `methods`. A prediction that is missing or invalid fails without stopping the others."""
    options = protocol.options
    reports = [_create_report(protocol, method) for method in methods]
    prepare_directories(options, protocol.metadata, *protocol.input_paths)
    ranking_column = next((each for each in protocol.columns if each.key == protocol.ranking_metric), None)
    figure = None
    if options.report and options.figure_rows and ranking_column:
        figure = CaseFigure([method.label for method in methods], ranking_column, options.figure_rows)
    done_count = 0
    for cases in batched(protocol.iterate_cases(), protocol.batch_size):
        results = [
            _score_batch(protocol, method, cases, report, len(methods))
            for method, report in zip(methods, reports, strict=True)
        ]
        for case in cases:
            if options.save_inputs:
                protocol.write_inputs(case, options.save_inputs)
            if figure:
                figure.add(case, [scored.get(case.name) for scored in results])
        done_count += len(cases)
        progress(done_count / protocol.case_count, cases[-1].name)
    for report in reports:
        if report.samples:
            protocol.finish(report, progress)
    if reports and not any(report.samples for report in reports):
        raise reports[0].failures[0][1]
    return Comparison(reports, protocol.metadata | {"count": done_count}, figure)
