"""The scores of one method: for each case, for each category and overall."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from wfcli.errors import WfError
from wfcli.evaluation.report.columns import Column

type Row = dict[str, Any]

_NON_METRIC_KEYS = ("name", "category", "emd_points", "predicted", "threshold")


def _average_rows(rows: Sequence[Row], keys: Iterable[str]) -> Row:
    """Return the mean of each key over the rows that have it, or None if no row has it."""
    columns = {key: [row[key] for row in rows if row.get(key) is not None] for key in keys}
    return {key: fmean(values) if values else None for key, values in columns.items()}


@dataclass
class Report:
    metadata: Row
    columns: list[Column]
    ranking_metric: str | None
    mean_of: str = "samples"  # or "categories", which gives each category the same weight
    samples: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    overall: Row = field(default_factory=dict)  # metrics that are not defined for one case
    failures: list[tuple[str, WfError]] = field(default_factory=list)  # with the case's name

    def add(self, name: str, category: str, scores: Row) -> None:
        self.samples.append({"name": name, "category": category, **scores})

    def get_metric_keys(self) -> list[str]:
        row_keys = (key for row in self.samples for key in row if key not in _NON_METRIC_KEYS)
        return list(dict.fromkeys([*(column.key for column in self.columns), *row_keys]))

    def average_categories(self, key: str) -> float:
        return fmean(row[key] for row in self.summarise()["categories"].values())

    def summarise(self) -> Row:
        """Return the report as JSON values."""
        keys = self.get_metric_keys()
        rows_by_category = defaultdict(list)
        for row in self.samples:
            rows_by_category[row["category"]].append(row)
        categories = {
            name: {"count": len(rows), **_average_rows(rows, keys)}
            for name, rows in sorted(rows_by_category.items())
        }
        if len(categories) == 1:
            next(iter(categories.values())).update(self.overall)
        averaged_rows = list(categories.values()) if self.mean_of == "categories" else self.samples
        metadata = dict(self.metadata)
        if emd_counts := [row["emd_points"] for row in self.samples if "emd_points" in row]:
            metadata["emd_points"] = min(emd_counts)
        return {
            **metadata,
            "count": len(self.samples),
            **_average_rows(averaged_rows, keys),
            **self.overall,
            "mean_of": self.mean_of,
            "ranked_by": self.ranking_metric,
            "columns": [asdict(column) for column in self.columns],
            "notes": self.notes,
            "failures": [{"name": name, "error": str(error)} for name, error in self.failures],
            "categories": categories,
            "samples": self.samples,
        }
