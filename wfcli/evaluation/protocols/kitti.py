"""KITTI has no ground truth, so each car is compared with CAD cars and with itself in the next frame."""

import logging
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from wfcli import ops
from wfcli.data.datasets.cache import Clouds, load_cached_clouds
from wfcli.data.datasets.interface import Benchmark
from wfcli.data.datasets.registry import BENCHMARKS
from wfcli.data.datasets.samples import Points, filter_by_category
from wfcli.errors import FileError, WfError
from wfcli.evaluation.cases import Case
from wfcli.evaluation.metrics.mmd import compute_mmd
from wfcli.evaluation.options import EvaluationOptions, Progress
from wfcli.evaluation.protocols.benchmarks import BenchmarkProtocol
from wfcli.evaluation.report.columns import parse_metrics
from wfcli.evaluation.report.scores import Report
from wfcli.formatting import format_count

log = logging.getLogger(__name__)

PCN_CAR_COUNT = 5927
_MISSING_REFERENCES = "MMD needs PCN's cars: give `references`, or put PCN in $WF_DATA"
_MISSING_TRACKS = "needs tracklets/*.txt that name cars in consecutive frames"


def _load_reference_cars(root: Path) -> Clouds:
    splits = ("train", "val", "test")
    samples = [sample for split in splits for sample in BENCHMARKS["pcn"].list_split(root, split)]
    sources = [car.complete for car in filter_by_category(samples, {"car"}) if car.complete]
    if not sources:
        raise FileError(root, "has no cars (02958343) for MMD to search")
    cars = load_cached_clouds(sources, "shapes", (root.resolve(), "cars"))
    counts = np.diff(cars.ends)
    if (differs := counts != counts[0]).any():
        index = differs.argmax()
        cause = f"has {format_count(counts[index], 'point')}; other cars have {counts[0]:,}"
        raise FileError(sources[index].path, cause)
    return cars


class TrackedCarProtocol(BenchmarkProtocol):
    references: Clouds
    tracks: list[list[tuple[str, str]]]

    def __init__(self, benchmark: Benchmark, options: EvaluationOptions) -> None:
        super().__init__(benchmark, options)
        # By method label and case name.
        self.predictions: dict[str, dict[str, Tensor]] = defaultdict(dict)

    def _select_metrics(self) -> list[str]:
        """Also load what the metrics need. A default metric whose data is missing is dropped."""
        supported = self.benchmark.metrics
        subject = f"{self.benchmark.name}, which has no ground truth"
        metrics = parse_metrics(self.options.metrics, supported, supported, subject)
        if "mmd" in metrics and not self._load_references():
            metrics.remove("mmd")
        if "consistency" in metrics and not self._load_tracks():
            metrics.remove("consistency")
        return metrics

    def _load_references(self) -> bool:
        try:
            root = BENCHMARKS["pcn"].find_root(self.options.references)
        except WfError as error:
            if self.options.references:
                raise
            if self.options.metrics:
                raise WfError(_MISSING_REFERENCES) from error
            log.warning(_MISSING_REFERENCES)
            self.notes.append("MMD needs PCN's cars, which were not found.")
            return False
        self.references = _load_reference_cars(root)
        return True

    def _load_tracks(self) -> bool:
        assert self.benchmark.read_tracks and self.split.root
        self.tracks = self.benchmark.read_tracks(self.split.root)
        if any(self.tracks):
            return True
        if self.options.metrics:
            raise FileError(self.split.root, f"consistency {_MISSING_TRACKS}")
        self.notes.append(f"Consistency {_MISSING_TRACKS}.")
        return False

    def record_prediction(self, report: Report, case: Case, points: Points) -> None:
        super().record_prediction(report, case, points)
        cloud = torch.tensor(points, dtype=torch.float32, device=self.device)
        self.predictions[report.metadata["method"]][case.name] = cloud

    def finish(self, report: Report, progress: Progress) -> None:
        super().finish(report, progress)
        clouds = self.predictions.pop(report.metadata["method"])
        if "mmd" in self.metrics:
            self._add_mmd(report, clouds, progress)
        if "consistency" in self.metrics:
            report.overall["consistency"] = self._compute_consistency(clouds)

    def _add_mmd(self, report: Report, clouds: dict[str, Tensor], progress: Progress) -> None:
        count = len(self.references.bounds)
        references = torch.tensor(self.references.points, device=self.device).view(count, -1, 3)
        predictions = [clouds[row["name"]] for row in report.samples]
        distances = compute_mmd(predictions, references, lambda done: progress(1, f"MMD {done:.0%}"))
        for row, distance in zip(report.samples, distances, strict=True):
            row["mmd"] = distance
        report.metadata["references"] = count
        if count != PCN_CAR_COUNT:
            report.notes.append(f"MMD searched {format_count(count, 'car')}; PCN has {PCN_CAR_COUNT:,}.")

    def _compute_consistency(self, clouds: dict[str, Tensor]) -> float | None:
        track_means = []
        for track in self.tracks:
            distances = [
                ops.chamfer_l2(clouds[name][None], clouds[next_name][None]).item()
                for name, next_name in track
                if name in clouds and next_name in clouds
            ]
            if distances:
                track_means.append(fmean(distances))
        return fmean(track_means) if track_means else None
