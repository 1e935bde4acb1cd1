"""The papers' benchmarks, which score a model's raw output at a fixed point count."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, product
from pathlib import Path

import numpy as np
import torch

from wfcli import io
from wfcli.completion.predict import predict_raw
from wfcli.data.batches import sample_farthest
from wfcli.data.datasets.interface import Benchmark
from wfcli.data.datasets.samples import Points, Sample
from wfcli.data.partials import crop_clouds
from wfcli.errors import UsageError
from wfcli.evaluation.cases import Y_UP, Case
from wfcli.evaluation.metrics.completion import downsample_cloud
from wfcli.evaluation.metrics.distances import (
    PAIR_METRICS,
    THRESHOLD,
    compute_fidelity,
    stack_clouds,
)
from wfcli.evaluation.options import EvaluationOptions, Progress
from wfcli.evaluation.protocol import CompletionProtocol, DatasetSplit
from wfcli.evaluation.report.columns import Column, get_columns, parse_metrics
from wfcli.evaluation.report.published import PUBLISHED
from wfcli.evaluation.report.scores import Report, Row
from wfcli.models.checkpoint import Checkpoint

# ShapeNet-55's test removes these fractions of a cloud, from each corner of a cube.
CROP_FRACTIONS = {"simple": 0.25, "moderate": 0.5, "hard": 0.75}
CROP_VIEWPOINTS = list(product((1.0, -1.0), repeat=3))
CROP_POINTS = 2048


def _iterate_crops(sample: Sample, ground_truth: Points, device: torch.device) -> Iterator[Case]:
    clouds = stack_clouds([ground_truth] * len(CROP_VIEWPOINTS), device)
    for level, fraction in CROP_FRACTIONS.items():
        removed_count = round(fraction * len(ground_truth))
        removed_counts = torch.full((len(clouds), 1), removed_count, device=device)
        cropped = crop_clouds(clouds, clouds.new_tensor(CROP_VIEWPOINTS), removed_counts)
        scans = sample_farthest(cropped, min(CROP_POINTS, len(ground_truth) - removed_count)).cpu().numpy()
        for index, scan in enumerate(scans):
            name = f"{sample.name}/{level}-{index}"
            yield Case(name, sample.category, scan, ground_truth, up=Y_UP, level=level)


class BenchmarkProtocol(CompletionProtocol):
    def __init__(self, benchmark: Benchmark, options: EvaluationOptions) -> None:
        super().__init__(options)
        self.benchmark = benchmark
        self.point_count = options.points or benchmark.points[0]
        if self.point_count not in benchmark.points:
            valid_counts = " or ".join(map(str, benchmark.points))
            raise UsageError(f"`points={self.point_count}`: {benchmark.name} has {valid_counts}")
        options.reject_keywords(["evidence"], benchmark.name)
        self.split = DatasetSplit(benchmark, options)
        self.samples: list[Sample] = self.split.items
        self.is_cropped = not self.samples[0].partials
        self.threshold = options.threshold or THRESHOLD
        self.input_paths = [self.split.root]
        self.sample_names = [sample.name for sample in self.samples]
        self.case_count = sum(map(self._count_cases, self.samples))
        self.batch_size = options.batch_size
        self.mean_of = "samples" if benchmark.scores_all_views else "categories"
        self.notes: list[str] = self.split.notes
        self.metrics = [] if options.is_export_only else self._select_metrics()
        self.columns = self._create_columns()
        per_case_metrics = [key for key in self.metrics if key in (*PAIR_METRICS, "fidelity")]
        ranking_candidates = [key for key in (*benchmark.metrics, *self.metrics) if key in per_case_metrics]
        self.ranking_metric = next(iter(ranking_candidates), None)
        tables = PUBLISHED.get((benchmark.name, self.split.name, self.point_count), [])
        self.metadata = {
            "dataset": benchmark.name,
            "split": self.split.name,
            "threshold": self.threshold,
            "published": [table.to_json() for table in tables if table.metric in self.metrics],
        }

    def _select_metrics(self) -> list[str]:
        options = self.options
        options.reject_keywords(["references"], self.benchmark.name)
        if self.samples[0].complete:
            # EMD takes about a hundred times as long as the other metrics together.
            defaults = [key for key in PAIR_METRICS if key != "emd"]
            return parse_metrics(options.metrics, defaults, [*PAIR_METRICS, "fidelity"], self.benchmark.name)
        subject = f"the {self.split.name} split of {self.benchmark.name}, which has no ground truth"
        if not (options.metrics or options.save):
            raise UsageError(f"for {subject}, add `save` to keep the predictions, or `metrics='fidelity'`")
        return parse_metrics(options.metrics, ["fidelity"], ["fidelity"], subject)

    def _create_columns(self) -> list[Column]:
        columns = []
        for column in get_columns(self.metrics, self.threshold):
            if column.key == "cd_l2" and self.is_cropped:
                column = replace(column, multiplier=1000)
                for level, fraction in CROP_FRACTIONS.items():
                    definition = f"CD-L2 with {fraction:.0%} of the cloud removed"
                    columns.append(Column(f"cd_l2_{level}", f"CD-{level[0].upper()}", 1000, definition))
            columns.append(column)
            if column.key == "cd_l2" and (scale := self.benchmark.legacy_scale):
                definition = f"CD-L2 x {scale}^2, as the PMP-Net family's code would print it"
                columns.append(Column("cd_l2_shrunk", "CD-L2 shrunk", column.multiplier, definition))
        return columns

    def _count_cases(self, sample: Sample) -> int:
        if self.is_cropped:
            return len(CROP_FRACTIONS) * len(CROP_VIEWPOINTS)
        return len(sample.partials) if self.benchmark.scores_all_views else 1

    def iterate_cases(self) -> Iterator[Case]:
        for sample in self.samples:
            ground_truth = sample.complete.read() if sample.complete else None
            if ground_truth is not None and len(ground_truth) > self.point_count:
                rng = np.random.default_rng(0)
                ground_truth = ground_truth[rng.choice(len(ground_truth), self.point_count, replace=False)]
            if ground_truth is not None and self.is_cropped:
                yield from _iterate_crops(sample, ground_truth, self.device)
            views = sample.partials[: self._count_cases(sample)]
            for index, view in enumerate(views):
                name = f"{sample.name}/{index:02}" if len(views) > 1 else sample.name
                yield Case(name, sample.category, view.read(), ground_truth, view, up=Y_UP)

    def check_checkpoint(self, checkpoint: Checkpoint, path: Path) -> list[str]:
        trained_on = checkpoint.provenance.get("dataset")
        if checkpoint.frame == "dataset" and trained_on != (self.benchmark.frame_of or self.benchmark.name):
            return [f"The model was trained in the frame of {trained_on}, whose axes and scale may differ."]
        return []

    def run_model(self, checkpoint: Checkpoint, cases: Sequence[Case]) -> list[io.Cloud]:
        scans = [case.scan for case in cases if case.scan is not None]
        clouds = predict_raw(checkpoint.model, checkpoint.frame, scans, self.point_count, self.options.seed)
        return [io.Cloud(points) for points in clouds.cpu().numpy()]

    def prepare_prediction(self, case: Case, points: Points) -> Points:
        return downsample_cloud(points, self.point_count)

    def write_prediction(self, case: Case, cloud: io.Cloud, directory: Path) -> None:
        points = case.to_file_frame(cloud.points).astype(np.float32)
        self._write_cloud(case, io.Cloud(points), directory, self.benchmark.prediction_suffix)

    def score(self, cases: Sequence[Case], predictions: Sequence[Points]) -> list[Row]:
        rows = self._score_pairs(cases, predictions)
        for row, case, prediction in zip(rows, cases, predictions, strict=True):
            if "cd_l2" in row and case.level:
                row[f"cd_l2_{case.level}"] = row["cd_l2"]
            if "cd_l2" in row and self.benchmark.legacy_scale:
                row["cd_l2_shrunk"] = row["cd_l2"] * self.benchmark.legacy_scale**2
            if "fidelity" in self.metrics and case.scan is not None:
                row["fidelity"] = compute_fidelity(case.scan, prediction, self.device)
        return rows

    def _score_pairs(self, cases: Sequence[Case], predictions: Sequence[Points]) -> list[Row]:
        ground_truths = [case.ground_truth for case in cases if case.ground_truth is not None]
        if not ground_truths:
            return [{} for _ in cases]
        rows: list[Row] = []
        pairs = zip(predictions, ground_truths, strict=True)
        # Only clouds with equal point counts can be stacked.
        for _, group in groupby(pairs, lambda pair: tuple(map(len, pair))):
            group_predictions, group_ground_truths = zip(*group, strict=True)
            rows += self.score_clouds(group_predictions, group_ground_truths, self.metrics, self.threshold)
        return rows

    def record_prediction(self, report: Report, case: Case, points: Points) -> None:
        report.metadata["points"] = min(len(points), report.metadata.get("points", len(points)))

    def finish(self, report: Report, progress: Progress) -> None:
        if (actual_count := report.metadata["points"]) != self.point_count:
            report.notes.append(
                f"A prediction has {actual_count:,} points, and the benchmark specifies {self.point_count:,}."
            )
