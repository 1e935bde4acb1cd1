"""The table of methods as a LaTeX tabular that needs the booktabs package."""

import math
from collections.abc import Sequence

from wfcli.evaluation.report.columns import HIGHER_IS_BETTER, Column
from wfcli.evaluation.report.scores import Row
from wfcli.evaluation.report.tables import (
    TableColumn,
    format_failures,
    format_provenance,
    format_score,
    get_table_columns,
)
from wfcli.formatting import escape_control_characters

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, the previous \\ would take these as its arguments.
        "[": "{[}",
        "*": "{*}",
    }
)


def escape_latex(text: str) -> str:
    printable = escape_control_characters(text).encode("utf-8", "backslashreplace").decode()
    return printable.translate(_ESCAPES)


def _format_metric_title(metric: Column) -> str:
    scale = "" if metric.multiplier == 1 else rf" $\times 10^{{{math.log10(metric.multiplier):.0f}}}$"
    arrow = r"$\uparrow$" if metric.key in HIGHER_IS_BETTER else r"$\downarrow$"
    return f"{escape_latex(metric.title)}{scale} {arrow}"


def _format_column(column: TableColumn, summaries: Sequence[Row]) -> list[str]:
    """Return the column's cells, with the best in bold. A method with failures does not compete."""
    cells = [format_score(column.get_value(summary), column.metric.multiplier) for summary in summaries]
    scores = {
        index: float(cells[index])
        for index, summary in enumerate(summaries)
        if not summary["failures"] and column.get_value(summary) is not None
    }
    if len(set(scores.values())) < 2:
        return cells
    best = max(scores.values()) if column.metric.key in HIGHER_IS_BETTER else min(scores.values())
    return [rf"\textbf{{{cell}}}" if scores.get(index) == best else cell for index, cell in enumerate(cells)]


def _format_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_header(columns: Sequence[TableColumn]) -> list[str]:
    titles = [
        escape_latex(each.title) if each.category else _format_metric_title(each.metric) for each in columns
    ]
    lines = [_format_row(["Method", *titles])]
    if category_count := sum(column.category is not None for column in columns):
        first_index = len(columns) - category_count + 1
        group = rf"\multicolumn{{{category_count}}}{{c}}{{{_format_metric_title(columns[-1].metric)}}}"
        rule = rf"\cmidrule(l){{{first_index + 1}-{len(columns) + 1}}}"
        lines = [_format_row([*[""] * first_index, group]), rule, *lines]
    return lines


def format_latex_table(summaries: Sequence[Row]) -> str:
    columns = get_table_columns(summaries)
    labels = [escape_latex(each["method"]) + ("$^*$" if each["failures"] else "") for each in summaries]
    rows = zip(labels, *(_format_column(column, summaries) for column in columns), strict=True)
    footnotes = [escape_latex(format_failures(summary)) for summary in summaries if summary["failures"]]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% {escape_control_characters(format_provenance(summary))}" for summary in summaries),
        rf"\begin{{tabular}}{{l{'r' * len(columns)}}}",
        r"\toprule",
        *_format_header(columns),
        r"\midrule",
        *map(_format_row, rows),
        r"\bottomrule",
        *(rf"\multicolumn{{{len(columns) + 1}}}{{l}}{{$^*${footnote}}} \\" for footnote in footnotes),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
