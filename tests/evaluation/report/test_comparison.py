import json

import numpy as np
import pytest
from PIL import Image

from tests import miniatures
from tests.evaluation.helpers import compute_summary, mirror_scan, read_csv
from wfcli.evaluation.cases import Y_UP, Case
from wfcli.evaluation.report import comparison_figure
from wfcli.evaluation.report.columns import COLUMNS
from wfcli.evaluation.report.comparison_figure import CaseFigure, ScoredCloud, render_row
from wfcli.evaluation.report.latex import format_latex_table
from wfcli.evaluation.report.tables import format_summaries

SPECIAL_LABEL = "=[b]$x_1^{$ & 50% \\input\n点"


@pytest.fixture(scope="module")
def report(tmp_path_factory, pcn):
    directory = tmp_path_factory.mktemp("report")
    functions = {"mirror": mirror_scan, SPECIAL_LABEL: lambda scan: scan[:20]}
    compute_summary("pcn", pcn, functions=functions, metrics="cd_l1,fscore", report=directory, figure_rows=2)
    return directory


def read_summaries(directory):
    return json.loads((directory / "scores.json").read_text())["methods"]


def test_csv_table_has_a_row_for_each_method_with_unmultiplied_scores(report):
    mirror, _ = read_summaries(report)
    rows = read_csv(report / "table.csv")
    assert [row["method"] for row in rows] == ["mirror", f"'{SPECIAL_LABEL}"]
    assert float(rows[0]["cd_l1"]) == mirror["cd_l1"]
    assert float(rows[0]["cd_l1/chair"]) == mirror["categories"]["chair"]["cd_l1"]
    assert (rows[0]["seed"], rows[0]["failed"]) == ("0", "0")
    assert [row["method"] for row in read_csv(report / "samples.csv")].count("mirror") == 5
    assert [row["category"] for row in read_csv(report / "categories.csv")] == ["car", "chair", "mean"] * 2


def test_latex_table_escapes_labels_and_marks_the_best_in_each_direction(report):
    mirror, _ = read_summaries(report)
    lines = (report / "table.tex").read_text(encoding="utf-8").splitlines()
    assert all(line.startswith("%") for line in lines[: lines.index(r"\begin{tabular}{lrrrr}")])
    first, second = (line.split(" & ") for line in lines[lines.index(r"\midrule") + 1 :][:2])
    assert first[1:3] == [rf"\textbf{{{1000 * mirror['cd_l1']:.3f}}}", rf"\textbf{{{mirror['fscore']:.3f}}}"]
    assert second[0] == r"={[}b]\$x\_1\textasciicircum{}\{\$ \& 50\% \textbackslash{}input\textbackslash{}n点"
    assert "textbf" not in "".join(second[1:3])


def test_method_with_a_failure_is_never_marked_best(report):
    summaries = read_summaries(report)
    summaries[0]["failures"] = [{"name": "a", "error": "corrupt"}]
    text = format_latex_table(summaries)
    assert "textbf" not in text
    assert "mirror$^*$ &" in text


def test_text_table_prints_labels_literally_on_one_line(report):
    lines = format_summaries(read_summaries(report)).splitlines()
    assert lines[0].split() == ["scans", "CD-L1", "F-score", "car", "chair"]
    assert lines[2].startswith(SPECIAL_LABEL.replace("\n", "\\n"))


def test_figure_has_input_methods_and_ground_truth_as_png_and_pdf(report):
    with Image.open(report / "cases.png") as image:
        assert (image.width // comparison_figure.PANEL_PIXELS, image.height // 420) == (4, 2)
        assert np.asarray(image.convert("L")).std() > 5
    content = (report / "cases.pdf").read_bytes()
    assert content.startswith(b"%PDF") and b"/Type3" not in content


def test_row_uses_one_camera_and_colours_points_by_error():
    ground_truth = miniatures.create_shape("a", 3000).astype(float)
    case = Case("a", "all", ground_truth[ground_truth[:, 0] > 0], ground_truth, up=Y_UP)
    figure = CaseFigure(["exact", "shrunk", "failed"], COLUMNS["cd_l1"], 1)
    figure.add(case, [ScoredCloud(ground_truth * scale, {"cd_l1": 0}) for scale in (1, 0.2)] + [None])
    scan, exact, shrunk, failed, complete = (
        image and np.asarray(image) for image in render_row(figure.rows[0])
    )
    scan_mask, exact_mask, shrunk_mask, complete_mask = (
        (image < 255).any(2) for image in (scan, exact, shrunk, complete)
    )
    assert failed is None
    np.testing.assert_array_equal(exact_mask, complete_mask)
    assert complete_mask[scan_mask].mean() > 0.99
    assert shrunk_mask.sum() < 0.1 * complete_mask.sum()
    assert (exact[exact_mask].mean(0).argmax(), shrunk[shrunk_mask].mean(0).argmax()) == (2, 0)


@pytest.mark.parametrize(
    ("metric", "max_rows", "expected"),
    [("cd_l1", 4, "0 1 18 19"), ("fscore", 3, "19 1 0"), ("cd_l1", 1, "19")],
)
@pytest.mark.parametrize("seed", range(3))
def test_figure_keeps_the_best_and_the_worst_cases(metric, max_rows, expected, seed):
    figure = CaseFigure(["a"], COLUMNS[metric], max_rows)
    for score in np.random.default_rng(seed).permutation(20):
        figure.add(Case(str(score), "all", np.eye(3), None), [ScoredCloud(np.eye(3), {metric: score})])
    assert [row.name for row in figure.rows] == expected.split()


def test_report_without_a_figure_removes_the_previous_one(tmp_path, pcn):
    (tmp_path / "cases.pdf").touch()
    compute_summary("pcn", pcn, functions={"f": np.copy}, report=tmp_path, figure_rows=0)
    assert not list(tmp_path.glob("cases.*"))
