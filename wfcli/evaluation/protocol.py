"""What a completion protocol defines: the cases, how a model predicts, and the scores."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from wfcli import io
from wfcli.data.datasets.interface import Dataset
from wfcli.data.datasets.samples import Points, filter_by_category, resolve_categories
from wfcli.devices import choose_device
from wfcli.errors import FileError
from wfcli.evaluation.cases import Case
from wfcli.evaluation.metrics.distances import THRESHOLD, compute_fidelity, compute_pair_metrics, stack_clouds
from wfcli.evaluation.options import EvaluationOptions, Progress
from wfcli.evaluation.outputs import CloudWriter
from wfcli.evaluation.report.columns import Column
from wfcli.evaluation.report.scores import Report, Row
from wfcli.formatting import format_count
from wfcli.models.checkpoint import Checkpoint

RELATIVE_THRESHOLD_TEXT = f"{THRESHOLD:.0%} of the ground truth's diagonal"


class DatasetSplit:
    """The items of a dataset that `options` selects."""

    def __init__(self, dataset: Dataset[Any], options: EvaluationOptions) -> None:
        self.root = dataset.find_root(options.data)
        self.name = options.split or dataset.get_default_split(self.root)
        items = dataset.list_split(self.root, self.name, options.points)
        if not items:
            cause = f"has no shapes in the {self.name} split; choose another, such as `split='all'`"
            raise FileError(self.root or dataset.name, cause)
        self.categories = resolve_categories(options.categories, items)
        self.items = filter_by_category(items, self.categories)
        self.notes = []
        published_count = dataset.splits[self.name]
        if published_count not in (None, len(items)):
            shapes = format_count(len(items), "shape")
            self.notes.append(f"This copy of the {self.name} split has {shapes}, not {published_count:,}.")
        if self.name == "train":
            self.notes.append("These are training shapes, so the scores do not measure generalisation.")


class CompletionProtocol(ABC):
    input_paths: Sequence[Path | None]  # which no output may be inside
    sample_names: Sequence[str]  # a case's name is a sample's name, or that followed by /VIEW
    case_count: int
    metadata: Row
    columns: list[Column]
    ranking_metric: str | None  # orders the cases in the figure
    notes: Sequence[str] = ()
    mean_of = "samples"
    batch_size = 1

    def __init__(self, options: EvaluationOptions) -> None:
        self.options = options
        self.device = choose_device(options.device)

    @abstractmethod
    def iterate_cases(self) -> Iterator[Case]:
        """Yield the cases, reading each when it is needed."""

    @abstractmethod
    def score(self, cases: Sequence[Case], predictions: Sequence[Points]) -> list[Row]:
        """Return the scores of each prediction, as `prepare_prediction` returned it."""

    def check_checkpoint(self, checkpoint: Checkpoint, path: Path) -> list[str]:
        """Raise `UsageError` if the model cannot be scored. Return any notes on its scores."""
        return []

    def run_model(self, checkpoint: Checkpoint, cases: Sequence[Case]) -> list[io.Cloud]:
        raise NotImplementedError(f"{type(self).__name__} scores only files")

    def prepare_prediction(self, case: Case, points: Points) -> Points:
        """Return the points that are scored, whichever method predicted `points`."""
        return points

    def write_prediction(self, case: Case, cloud: io.Cloud, directory: Path) -> None:
        self._write_cloud(case, cloud, directory)

    def write_inputs(self, case: Case, directory: Path) -> None:
        """Write `partial/NAME.ply` and `complete/NAME.ply`, in the coordinates of the dataset's files."""
        for subdirectory, points in [("partial", case.scan), ("complete", case.ground_truth)]:
            if points is not None:
                self._write_cloud(case, io.Cloud(case.to_file_frame(points)), directory / subdirectory)

    def _write_cloud(self, case: Case, cloud: io.Cloud, directory: Path, suffix: str = ".ply") -> None:
        assert case.scan is not None
        self._cloud_writer.write(cloud, directory, case.name + suffix, case.scan)

    @cached_property
    def _cloud_writer(self) -> CloudWriter:
        return CloudWriter(self.options, self.input_paths[0])

    def record_prediction(self, report: Report, case: Case, points: Points) -> None:  # noqa: B027
        """Keep what `finish` needs of a prediction that was added to `report`."""

    def finish(self, report: Report, progress: Progress) -> None:
        """Add what depends on all cases to `report`."""
        thresholds = [row["threshold"] for row in report.samples if "threshold" in row]
        if thresholds and math.isclose(min(thresholds), max(thresholds)):
            report.metadata["threshold"] = thresholds[0]

    def score_clouds(
        self,
        predictions: Sequence[Points],
        ground_truths: Sequence[Points],
        metrics: Sequence[str],
        threshold: float,
        size: float = 1.0,
    ) -> list[Row]:
        """Return `metrics` for one batch. Within each list, the clouds have equal point counts."""
        prediction_batch = stack_clouds(predictions, self.device)
        return compute_pair_metrics(
            prediction_batch, stack_clouds(ground_truths, self.device), metrics, threshold, size
        )

    def score_pair(self, case: Case, prediction: Points, metrics: Sequence[str]) -> Row:
        """Return `metrics` in `case.unit`. DCD and the default threshold are relative to the case's size."""
        assert case.ground_truth is not None

        def rescale(points: Points) -> Points:
            return points if case.unit == 1 else points / case.unit

        size = case.diagonal / case.unit
        threshold = self.options.threshold or THRESHOLD * size
        prediction = rescale(prediction)
        (scores,) = self.score_clouds([prediction], [rescale(case.ground_truth)], metrics, threshold, size)
        if "fidelity" in metrics and case.scan is not None:
            scores["fidelity"] = compute_fidelity(rescale(case.scan), prediction, self.device)
        return scores | {"threshold": threshold}
