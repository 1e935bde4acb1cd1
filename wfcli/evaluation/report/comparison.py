"""The result of an evaluation, with one report for each method, and the files that it writes."""

import csv
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wfcli.errors import WfError
from wfcli.evaluation.report.comparison_figure import CaseFigure
from wfcli.evaluation.report.latex import format_latex_table
from wfcli.evaluation.report.scores import Report, Row
from wfcli.evaluation.report.tables import format_summaries, get_table_columns
from wfcli.formatting import format_count
from wfcli.io.atomic_write import remove_on_commit, write_atomically, write_transaction
from wfcli.io.formats.text.cells import escape_formula

SCORES_NAME = "scores.json"
FIGURE_NAMES = ("cases.png", "cases.pdf")
REPORT_NAMES = (SCORES_NAME, "table.tex", "table.csv", "categories.csv", "samples.csv", *FIGURE_NAMES)


@dataclass(frozen=True)
class Comparison:
    reports: Sequence[Report]  # empty if only the inputs were saved
    metadata: Row  # what all reports share
    figure: CaseFigure | None = None

    @property
    def errors(self) -> list[WfError]:
        """The error of each prediction that could not be scored."""
        return [error for report in self.reports for _, error in report.failures]

    def summarise(self) -> Row:
        """Return the content of scores.json: one method's summary, or several under `methods`."""
        summaries = [report.summarise() for report in self.reports]
        return summaries[0] if len(summaries) == 1 else self.metadata | {"methods": summaries}

    def format_text(self) -> str:
        if not self.reports:
            return f"Wrote the inputs of {format_count(self.metadata['count'], 'case')}."
        return format_summaries([report.summarise() for report in self.reports])

    def write(self, directory: Path) -> None:
        """Write all files of the report, or none."""
        summaries = [report.summarise() for report in self.reports]
        with write_transaction():
            _write_text(directory / SCORES_NAME, json.dumps(self.summarise(), indent=1) + "\n")
            _write_text(directory / "table.tex", format_latex_table(summaries))
            _write_table_csv(directory / "table.csv", summaries)
            self._write_detail_csvs(directory, summaries)
            figure_paths = [directory / name for name in FIGURE_NAMES]
            if self.figure and self.figure.rows:
                self.figure.write(figure_paths)
            else:
                for path in figure_paths:
                    remove_on_commit(path)

    def _write_detail_csvs(self, directory: Path, summaries: Sequence[Row]) -> None:
        metric_keys = list(dict.fromkeys(key for report in self.reports for key in report.get_metric_keys()))
        category_rows = []
        sample_rows = []
        for summary in summaries:
            method = {"method": summary["method"]}
            category_rows += [
                method | {"category": name} | row for name, row in summary["categories"].items()
            ]
            category_rows.append(summary | {"category": "mean"})
            sample_rows += [method | row for row in summary["samples"]]
        method_keys = ["method"] if len(summaries) > 1 else []
        _write_csv(
            directory / "categories.csv", [*method_keys, "category", "count", *metric_keys], category_rows
        )
        label_keys = [key for key in ("name", "category", "predicted") if key in sample_rows[0]]
        _write_csv(directory / "samples.csv", [*method_keys, *label_keys, *metric_keys], sample_rows)


def _write_table_csv(path: Path, summaries: Sequence[Row]) -> None:
    columns = get_table_columns(summaries)
    rows = [
        {"method": summary["method"], "count": summary["count"], "failed": len(summary["failures"])}
        | {column.csv_key: column.get_value(summary) for column in columns}
        | summary["provenance"]
        for summary in summaries
    ]
    _write_csv(path, list(rows[0]), rows)


def _write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def _escape_cell(cell: Any) -> Any:
    return escape_formula(cell) if isinstance(cell, str) else cell


def _write_csv(path: Path, keys: Sequence[str], rows: Iterable[Row]) -> None:
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(keys)
        writer.writerows([_escape_cell(row.get(key)) for key in keys] for row in rows)
