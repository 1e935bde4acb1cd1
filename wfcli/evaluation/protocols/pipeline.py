"""The protocols that complete each case as `wf complete` does, and score the scan with its new points."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from wfcli import io
from wfcli.completion.options import CompletionOptions, parse_up, parse_viewpoint
from wfcli.completion.pipeline import complete_files
from wfcli.data.datasets.interface import Dataset, MeshDataset
from wfcli.data.datasets.real_scans import EVIDENCE_FIELDS, RealScanDataset
from wfcli.data.datasets.samples import Points, Sample, Source
from wfcli.errors import UsageError
from wfcli.evaluation.cases import Case, scan_cloud, scan_shape
from wfcli.evaluation.metrics.completion import (
    compute_cd,
    compute_nearest_distances,
    downsample_cloud,
    score_completion,
)
from wfcli.evaluation.metrics.distances import PAIR_METRICS
from wfcli.evaluation.options import EvaluationOptions
from wfcli.evaluation.protocol import RELATIVE_THRESHOLD_TEXT, CompletionProtocol, DatasetSplit
from wfcli.evaluation.report.columns import get_columns, parse_metrics, parse_names
from wfcli.evaluation.report.scores import Row
from wfcli.geometry.evidence import Evidence
from wfcli.models.checkpoint import Checkpoint

METRIC_FSCORE_THRESHOLD = 0.01  # metres
# A predicted point within this fraction of the diagonal of a scanned point is a copy of that point.
COPY_TOLERANCE = 1e-4
WORSE_THAN_SCAN_RATIO = 1.02


class PipelineProtocol(CompletionProtocol):
    default_metrics: tuple[str, ...] = ("scan_cd", "cd", "fill", "roughness")
    inapplicable_options: tuple[str, ...] = ("points", "references", "evidence")
    ranking_metric = "cd"
    has_underside = True
    unit_note: str | None = None

    def __init__(self, dataset: Dataset[Any], options: EvaluationOptions) -> None:
        super().__init__(options)
        options.reject_keywords(self.inapplicable_options, dataset.name)
        self.dataset = dataset
        supported = [*self.default_metrics, *PAIR_METRICS, "fidelity"]
        metrics = parse_metrics(options.metrics, [], supported, dataset.name)
        self.pair_metrics = [key for key in metrics if key not in self.default_metrics]
        threshold_text = options.threshold or RELATIVE_THRESHOLD_TEXT
        self.columns = get_columns([*self.default_metrics, *self.pair_metrics], threshold_text)
        split = DatasetSplit(dataset, options)
        self.items = split.items
        self.input_paths = [split.root]
        self.sample_names = [item.name for item in self.items]
        self.case_count = sum(map(self._count_cases, self.items))
        self.notes = [*split.notes, *filter(None, [self.unit_note])]
        self.metadata = {"dataset": dataset.name, "split": split.name, "threshold": options.threshold}

    def _count_cases(self, item: Any) -> int:
        return 1

    def check_checkpoint(self, checkpoint: Checkpoint, path: Path) -> list[str]:
        trained_on = checkpoint.provenance.get("dataset")
        if checkpoint.frame == "dataset" and trained_on != self.dataset.name:
            raise UsageError(
                f"{path}: was trained in the frame of {trained_on}, so it would misplace the scans of "
                f"{self.dataset.name}; use a model trained in the scan frame"
            )
        return []

    def run_model(self, checkpoint: Checkpoint, cases: Sequence[Case]) -> list[io.Cloud]:
        return [self._complete_case(checkpoint, case) for case in cases]

    def _complete_case(self, checkpoint: Checkpoint, case: Case) -> io.Cloud:
        assert case.scan is not None
        options = CompletionOptions(
            underside=self.has_underside,
            as_is=checkpoint.frame == "dataset",
            seed=self.options.seed,
            scene=False,
            viewpoint=parse_viewpoint(case.evidence.viewpoint),
            up=parse_up(case.evidence.up),
        )
        return next(complete_files([(io.Cloud(case.scan), None)], checkpoint.model, options)).cloud()

    def score(self, cases: Sequence[Case], predictions: Sequence[Points]) -> list[Row]:
        return [self._score_case(case, points) for case, points in zip(cases, predictions, strict=True)]

    def _score_case(self, case: Case, prediction: Points) -> Row:
        assert case.scan is not None and case.ground_truth is not None
        scan = case.scan / case.unit
        ground_truth = downsample_cloud(case.ground_truth / case.unit)
        row = asdict(score_completion(scan, prediction / case.unit, ground_truth))
        if math.isnan(row["roughness"]):
            row["roughness"] = None
        row["scan_cd"] = compute_cd(scan, ground_truth)
        return row | self.score_pair(case, prediction, self.pair_metrics)


class MeshProtocol(PipelineProtocol):
    def iterate_cases(self) -> Iterator[Case]:
        return (scan_shape(shape, self.options.seed) for shape in self.items)


class DirectoryProtocol(PipelineProtocol):
    """Scores every view of every sample. A sample without views gets a generated one."""

    unit_note: str | None = "Distances are fractions of the diagonal of each ground truth's bounding box."

    def _count_cases(self, item: Sample) -> int:
        return len(item.partials) or 1

    def iterate_cases(self) -> Iterator[Case]:
        for sample in self.items:
            ground_truth = self._read_source(sample.complete)
            for view in sample.partials or [None]:
                if view:
                    scan = self._read_source(view)
                else:
                    scan = scan_cloud(sample.name, ground_truth, self.options.seed)
                name = f"{sample.name}/{view.path.stem}" if len(sample.partials) > 1 else sample.name
                yield self._configure_case(Case(name, sample.category, scan, ground_truth, view), sample)

    def _read_source(self, source: Source) -> Points:
        return replace(source, columns=self.options.columns).read()

    def _configure_case(self, case: Case, sample: Any) -> Case:
        return replace(case, unit=case.diagonal)


class RealScanProtocol(DirectoryProtocol):
    """Real scans of about unit size. Models get the dataset's viewpoint and up vector."""

    inapplicable_options = ("points", "references")
    unit_note: str | None = None

    def __init__(self, dataset: RealScanDataset, options: EvaluationOptions) -> None:
        super().__init__(dataset, options)
        self.has_underside = dataset.has_underside
        names = parse_names("evidence", options.evidence or "all", [*EVIDENCE_FIELDS, "none"], dataset.name)
        self.metadata["evidence"] = [
            name
            for name in EVIDENCE_FIELDS
            if name in names and any(getattr(scan.evidence, name) is not None for scan in self.items)
        ]
        if self.metadata["evidence"]:
            fields = " and ".join(self.metadata["evidence"])
            self.notes = [*self.notes, f"Models are given each scan's {fields}, where objects.csv has it."]

    def _configure_case(self, case: Case, sample: Any) -> Case:
        evidence = Evidence(**{name: getattr(sample.evidence, name) for name in self.metadata["evidence"]})
        return replace(case, up=sample.evidence.up, evidence=evidence)


class MetricScanProtocol(RealScanProtocol):
    """Real scans in metres, with the metrics of robotics papers. A prediction may omit the scan."""

    default_metrics = (*PipelineProtocol.default_metrics, "mm", "f10")
    unit_note = "Distances other than CD mm and F@10mm are fractions of each object's diagonal."

    def _configure_case(self, case: Case, sample: Any) -> Case:
        assert case.ground_truth is not None
        # The box along the principal axes, so that the unit does not depend on the pose.
        centred = case.ground_truth - case.ground_truth.mean(0)
        axes = np.linalg.eigh(centred.T @ centred)[1]
        diagonal = float(np.linalg.norm(np.ptp(centred @ axes, axis=0))) or 1.0
        return replace(super()._configure_case(case, sample), unit=diagonal)

    def prepare_prediction(self, case: Case, points: Points) -> Points:
        assert case.scan is not None
        is_new = compute_nearest_distances(points, case.scan) > COPY_TOLERANCE * case.unit
        return downsample_cloud(np.vstack([case.scan, points[is_new]]))

    def _score_case(self, case: Case, prediction: Points) -> Row:
        assert case.ground_truth is not None
        row = super()._score_case(case, prediction)
        metrics = ["cd_l1", "fscore"]
        (in_metres,) = self.score_clouds([prediction], [case.ground_truth], metrics, METRIC_FSCORE_THRESHOLD)
        return row | {
            "mm": 1000 * in_metres["cd_l1"],
            "f10": in_metres["fscore"],
            "worse_than_scan": float(row["cd"] > WORSE_THAN_SCAN_RATIO * row["scan_cd"]),
        }


def create_pipeline_protocol(dataset: Dataset[Any], options: EvaluationOptions) -> PipelineProtocol:
    if isinstance(dataset, MeshDataset):
        return MeshProtocol(dataset, options)
    if isinstance(dataset, RealScanDataset):
        protocol_type = MetricScanProtocol if dataset.is_metric else RealScanProtocol
        return protocol_type(dataset, options)
    return DirectoryProtocol(dataset, options)
