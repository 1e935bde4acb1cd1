"""Summaries as text: the table of scores, its legend, and the published tables."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table
from rich.text import Text

from wfcli.evaluation.report.columns import Column
from wfcli.evaluation.report.scores import Row
from wfcli.formatting import escape_control_characters, format_count

MAX_CATEGORY_COLUMNS = 10
HASH_DIGITS = 12
# Wider than any table, so that rich never wraps or truncates a cell.
_CONSOLE_WIDTH = 100_000


@dataclass(frozen=True)
class TableColumn:
    """A metric's mean over all cases, or over one category."""

    metric: Column
    category: str | None = None

    @property
    def title(self) -> str:
        return self.category or self.metric.title

    @property
    def csv_key(self) -> str:
        return f"{self.metric.key}/{self.category}" if self.category else self.metric.key

    def get_value(self, summary: Row) -> float | None:
        row = summary["categories"].get(self.category, {}) if self.category else summary
        return row.get(self.metric.key)


def get_table_columns(summaries: Sequence[Row]) -> list[TableColumn]:
    """Return each metric's mean, then the ranking metric of each category if there are few."""
    metrics = [Column(**column) for column in summaries[0]["columns"]]
    columns = [TableColumn(metric) for metric in metrics]
    categories = sorted({name for summary in summaries for name in summary["categories"]})
    ranking_metrics = [metric for metric in metrics if metric.key == summaries[0]["ranked_by"]]
    if ranking_metrics and 1 < len(categories) <= MAX_CATEGORY_COLUMNS:
        columns += [TableColumn(ranking_metrics[0], category) for category in categories]
    return columns


def format_score(value: float | None, multiplier: int) -> str:
    return "-" if value is None else f"{value * multiplier:.3f}"


def format_failures(summary: Row) -> str:
    failed_count = len(summary["failures"])
    cases = format_count(summary["count"] + failed_count, "case")
    return f"{summary['method']} failed on {failed_count:,} of {cases}; its means cover only the others."


def format_provenance(summary: Row) -> str:
    provenance = summary["provenance"]
    digest = provenance["sha256"] and f"SHA-256 {provenance['sha256'][:HASH_DIGITS]}"
    parts = [provenance["path"], digest, f"seed {provenance['seed']}", f"wf {provenance['version']}"]
    return f"{summary['method']}: {', '.join(filter(None, parts))}."


def _format_title(title: str, multiplier: int) -> str:
    return title if multiplier == 1 else f"{title} x{multiplier:,}"


def _mark_failures(label: str, summary: Row) -> str:
    return f"{label}*" if summary["failures"] else label


def _format_grid(rows: Sequence[Sequence[str]]) -> str:
    table = Table.grid(padding=(0, 0, 0, 3))
    for index in range(len(rows[0])):
        table.add_column(justify="right" if index else "left")
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    buffer = io.StringIO()
    Console(file=buffer, width=_CONSOLE_WIDTH, color_system=None, force_jupyter=False).print(table)
    return buffer.getvalue().rstrip("\n")


def _format_category_table(summary: Row) -> str:
    metrics = [Column(**column) for column in summary["columns"]]
    categories = {} if list(summary["categories"]) == ["all"] else summary["categories"]
    label = summary["method"] if "dataset" in summary else ""
    rows = [[label, "scans", *(metric.title for metric in metrics)]]
    for name, row in [*categories.items(), (_mark_failures("mean", summary), summary)]:
        scores = [format_score(row[metric.key], metric.multiplier) for metric in metrics]
        rows.append([name, str(row["count"]), *scores])
    return _format_grid(rows)


def _format_method_table(summaries: Sequence[Row]) -> str:
    columns = get_table_columns(summaries)
    rows = [["", "scans", *(column.title for column in columns)]]
    for summary in summaries:
        scores = [format_score(column.get_value(summary), column.metric.multiplier) for column in columns]
        rows.append([_mark_failures(summary["method"], summary), str(summary["count"]), *scores])
    return _format_grid(rows)


def _format_published_table(summaries: Sequence[Row], table: Row) -> str:
    metric = next(Column(**column) for column in summaries[0]["columns"] if column["key"] == table["metric"])
    published_headings = list(next(iter(table["rows"].values())))
    available = {"mean", *(name for summary in summaries for name in summary["categories"])}
    headings = [heading for heading in published_headings if heading in available]
    if headings != published_headings:  # A mean over some classes is not comparable with one over all.
        headings.remove("mean")
    if not headings:
        return ""
    multiplier = table["multiplier"]
    columns = [TableColumn(metric, None if heading == "mean" else heading) for heading in headings]
    rows = [["", *headings]]
    for summary in summaries:
        scores = [format_score(column.get_value(summary), multiplier) for column in columns]
        rows.append([f"{_mark_failures(summary['method'], summary)} (measured here)", *scores])
    # As many decimals as the papers print.
    decimals = 2 if published_headings != ["mean"] else 1 if multiplier == 100 else 3
    for name, row in table["rows"].items():
        scores = [f"{row[heading]:.{decimals}f}" if heading in row else "-" for heading in headings]
        rows.append([f"{name} (published)", *scores])
    title = f"{_format_title(metric.title, multiplier)}, beside {table['source']} (not reproduced)"
    return f"{title}\n{_format_grid(rows)}\n{table['note']}".rstrip()


def _get_notes(summary: Row) -> list[str]:
    if "emd_points" not in summary:
        return summary["notes"]
    is_constant = all(row["emd_points"] == summary["emd_points"] for row in summary["samples"])
    points = format_count(summary["emd_points"], "point")
    return [f"EMD matched {points}." if is_constant else f"EMD matched at least {points}.", *summary["notes"]]


def _format_legend(summaries: Sequence[Row]) -> str:
    first = summaries[0]
    lines = [
        f"{_format_title(column['title'], column['multiplier'])}: {column['definition']}."
        for column in first["columns"]
    ]
    last_column = get_table_columns(summaries)[-1]
    if len(summaries) > 1 and last_column.category:
        lines.append(f"Each category's column is its {last_column.metric.title}.")
    if len(first["categories"]) > 1:
        lines.append(f"mean: of the {first['mean_of']}.")
    notes = [_get_notes(summary) for summary in summaries]
    shared_notes = [note for note in notes[0] if all(note in method_notes for method_notes in notes)]
    lines += shared_notes
    for summary, method_notes in zip(summaries, notes, strict=True):
        lines += [f"{summary['method']}: {note}" for note in method_notes if note not in shared_notes]
    lines += [f"* {format_failures(summary)}" for summary in summaries if summary["failures"]]
    if "dataset" in first:
        lines += map(format_provenance, summaries)
    return "\n".join(map(escape_control_characters, lines))


def format_summaries(summaries: Sequence[Row]) -> str:
    """Return a table with a row for each category if there is one summary, and else for each method."""
    table = _format_category_table(summaries[0]) if len(summaries) == 1 else _format_method_table(summaries)
    published = [_format_published_table(summaries, each) for each in summaries[0].get("published", [])]
    return "\n\n".join(filter(None, [table, _format_legend(summaries), *published]))
