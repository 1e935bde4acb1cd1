"""The overwrite rule for saved clouds and reports."""

import shutil

import numpy as np
import pytest

import wfcli
from tests import miniatures
from tests.evaluation.helpers import compute_summary, mirror_scan, run_eval
from wfcli.errors import UsageError

CASE_FILE = f"{miniatures.CAR}/a1test.ply"


def score_function(root, function=np.copy, **options):
    return compute_summary("pcn", root, functions={"f": function}, metrics="cd_l1", figure_rows=0, **options)


@pytest.mark.parametrize(
    ("keyword", "name"),
    [
        ("save", CASE_FILE),
        ("save_inputs", f"complete/{CASE_FILE}"),
        ("report", "table.csv"),
        ("report", "scores.json"),
        ("report", "cases.png"),
    ],
)
def test_a_users_file_is_replaced_only_with_overwrite(tmp_path, pcn, keyword, name):
    path = tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"[1]")
    with pytest.raises(UsageError, match=f"{path.name}: exists.*`overwrite`"):
        score_function(pcn, **{keyword: tmp_path})
    assert path.read_bytes() == b"[1]"
    score_function(pcn, **{keyword: tmp_path}, overwrite=True)
    assert not path.exists() or path.read_bytes() != b"[1]"


def test_a_rerun_replaces_its_outputs_even_if_the_dataset_has_moved(tmp_path, pcn):
    outputs = {keyword: tmp_path / keyword for keyword in ("save", "save_inputs", "report")}
    score_function(pcn, **outputs)
    point_count = len(wfcli.read(tmp_path / "save" / CASE_FILE))
    score_function(shutil.copytree(pcn, tmp_path / "moved"), mirror_scan, **outputs)
    assert len(wfcli.read(tmp_path / "save" / CASE_FILE)) == 2 * point_count


def test_outputs_of_another_input_are_kept(tmp_path, capsys):
    for name in ("first", "second"):
        miniatures.write_cloud(tmp_path / name / "test/a.npy", miniatures.create_shape(name))
    export = ["--dataset", "folder", "--save-inputs", tmp_path / "out", "--data"]
    assert run_eval(capsys, *export, tmp_path / "first")[0] == 0
    status, _, errors = run_eval(capsys, *export, tmp_path / "second")
    assert status == 2 and "another input" in errors[0] and "--overwrite" in errors[0]
    assert run_eval(capsys, *export, tmp_path / "second", "--overwrite")[0] == 0

    report = ["--metrics", "cd_l1", "--figure-rows", 0, "--report", tmp_path / "report"]
    first, second = (tmp_path / name / "test/a.npy" for name in ("first", "second"))
    assert [run_eval(capsys, first, truth, *report)[0] for truth in (first, first, second)] == [0, 0, 2]
