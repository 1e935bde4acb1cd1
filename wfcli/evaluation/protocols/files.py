"""Scores any tool's predictions against ground truth: two files, or two directories with matching names."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from wfcli.data.datasets.samples import Points, Source, describe_contents, list_clouds_by_name, uses_columns
from wfcli.data.datasets.shapenet import CLASS_NAMES, get_class_name
from wfcli.errors import FileError, UsageError
from wfcli.evaluation.cases import Case
from wfcli.evaluation.methods import FileMethod, create_labels
from wfcli.evaluation.metrics.distances import PAIR_METRICS
from wfcli.evaluation.options import EvaluationOptions, Progress, ignore_progress
from wfcli.evaluation.protocol import RELATIVE_THRESHOLD_TEXT, CompletionProtocol
from wfcli.evaluation.report.columns import get_columns, parse_metrics
from wfcli.evaluation.report.comparison import Comparison
from wfcli.evaluation.report.scores import Row
from wfcli.evaluation.scoring import score_methods
from wfcli.io.errors import wrap_file_errors
from wfcli.io.registry import read_crs

# Writers round a unit's length, but the international and US survey feet differ by only 2e-6.
UNIT_TOLERANCE = 1.5e-6


def _match_files(paths: list[Path]) -> dict[str, list[Path]]:
    """Return one file from each of `paths`, by name. A missing name is an error: it biases the mean."""
    for path in paths:
        with wrap_file_errors(path):
            path.stat()
    if not any(path.is_dir() for path in paths):
        return {paths[0].stem: paths}
    if files := [path for path in paths if not path.is_dir()]:
        raise UsageError(f"{files[0]}: is a file; give only files or only directories")
    listings = [list_clouds_by_name(path) for path in paths]
    names = dict.fromkeys([*listings[0], *listings[1]])
    if not names:
        raise FileError(paths[0], f"expected point clouds; found {describe_contents(paths[0])}")
    for directory, listing in zip(paths, listings, strict=True):
        if missing := [name for name in names if name not in listing]:
            others = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
            raise FileError(
                directory, f"has no cloud named {missing[0]}{others}; each directory needs every name"
            )
    return {name: [listing[name] for listing in listings] for name in names}


def _check_units(paths: list[Path]) -> None:
    """Reject files in different units. Scaling would not do: such CRSs seldom share an origin."""
    crs_by_path = {}
    paths_without_unit = []
    for path in paths:
        with suppress(FileError):  # A corrupt file is reported when its case is read.
            crs = read_crs(path)
            if crs and crs.metres_per_unit:
                crs_by_path[path] = crs
            else:
                paths_without_unit.append(path)
    units = [(path, crs.metres_per_unit or 1) for path, crs in crs_by_path.items()]
    for path, metres in units[1:]:
        first_path, first_metres = units[0]
        if not math.isclose(metres, first_metres, rel_tol=UNIT_TOLERANCE):
            raise FileError(
                path,
                f"its CRS has a unit of {metres:.8g} m, but that of {first_path} is {first_metres:.8g} m; "
                "reproject one, for example with PDAL's filters.reprojection",
            )
    for path, crs in crs_by_path.items():
        if paths_without_unit and not crs.in_degrees and crs.get_axis_scale()[2] != 1:
            raise FileError(
                paths_without_unit[0],
                f"does not state its units, and {path} has z in a different unit from x and y; "
                "compare files that all have a CRS",
            )


class FileProtocol(CompletionProtocol):
    def __init__(self, prediction: Path, truth: Path, scan: Path | None, options: EvaluationOptions) -> None:
        super().__init__(options)
        supported = [*PAIR_METRICS, "fidelity"] if scan else PAIR_METRICS
        subject = "files" if scan else "files without `scan`"
        self.metrics = parse_metrics(options.metrics, supported, supported, subject)
        self.input_paths = [prediction, truth, scan]
        self.files = _match_files([path for path in self.input_paths if path])
        all_paths = [path for paths in self.files.values() for path in paths]
        if options.columns and not any(uses_columns(path, options.columns) for path in all_paths):
            raise UsageError("`columns` applies to no input: names are for text and .bin, a width for .bin")
        _check_units(all_paths)
        self.sample_names = list(self.files)
        self.case_count = len(self.files)
        self.metadata = {"prediction": str(prediction), "truth": str(truth), "threshold": options.threshold}
        self.columns = get_columns(self.metrics, options.threshold or RELATIVE_THRESHOLD_TEXT)
        self.ranking_metric = self.metrics[0]
        if any(name.partition("/")[0] in CLASS_NAMES for name in self.files):
            self.notes = ["These files are scored pair by pair, not by the protocol of a benchmark dataset."]

    def iterate_cases(self) -> Iterator[Case]:
        for name, (_, *paths) in self.files.items():
            ground_truth, *scans = (Source(path, columns=self.options.columns).read() for path in paths)
            yield Case(name, get_class_name(name), scans[0] if scans else None, ground_truth)

    def score(self, cases: Sequence[Case], predictions: Sequence[Points]) -> list[Row]:
        pairs = zip(cases, predictions, strict=True)
        return [self.score_pair(case, points, self.metrics) for case, points in pairs]


def score_files(
    prediction: Path,
    truth: Path,
    scan: Path | None,
    options: EvaluationOptions,
    progress: Progress = ignore_progress,
) -> Comparison:
    """Score `prediction` against `truth`, and write `options.report`. `scan` is needed only for fidelity."""
    protocol = FileProtocol(prediction, truth, scan, options)
    files = {name: paths[0] for name, paths in protocol.files.items()}
    method = FileMethod(create_labels([prediction])[0], prediction, files)
    comparison = score_methods(protocol, [method], progress if len(files) > 1 else ignore_progress)
    if options.report:
        comparison.write(options.report)
    return comparison
