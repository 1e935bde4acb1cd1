"""JSON records, --dry-run and the standard streams."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import wfcli
from tests.cli.files import list_files, read_tree, write_clouds
from wfcli.cli.batch.reporting import format_json


def test_each_record_has_its_own_warnings_and_names_passed_over_files(run_command):
    write_clouds("in/a.xyz", "in/c.xyz")
    Path("in/b.xyz").write_text("1 2 3\nnan nan nan\n4 5 6\n")
    Path("in/photo.jpg").touch()
    result = run_command("sample in -o out --seed 7 --json")
    passed_over, *records = result.records
    assert passed_over == {"input": str(Path("in/photo.jpg")), "output": None, "passed_over": "extension"}
    assert [len(record["warnings"]) for record in records] == [0, 1, 0]
    assert f"wf: {records[1]['warnings'][0]}\n" in result.stderr
    assert "photo.jpg" in result.stderr
    for record in records:
        assert (record["seed"], record["version"]) == (7, wfcli.__version__)
        assert 0 < record["duration_seconds"] < 60


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("none.ply -o out.ply", 1, "No such file"),
        ("a.ply -o out.ply -n 99", 1, "99"),
        ("a.ply -o b.ply", 2, "exists"),
    ],
)
def test_single_failure_prints_its_record(run_command, arguments, status, cause):
    write_clouds("a.ply", "b.ply")
    result = run_command(f"sample {arguments} --json")
    (record,) = result.records
    assert (result.status, record["input"], record["output"]) == (status, arguments.split()[0], None)
    assert cause in record["error"]
    assert result.stderr == f"wf: error: {record['error']}\n"


def test_json_has_no_non_finite_numbers():
    assert format_json({"NaN": [float("nan"), -float("inf"), 0.5]}) == '{"NaN": [null, null, 0.5]}'


def test_dry_run_predicts_the_run_and_writes_nothing(run_command):
    write_clouds("in/changed.ply", "in/current.ply")
    assert run_command("sample in -o out").status == 0
    write_clouds("in/changed.ply", "in/deep/new.ply", "in/foreign.ply", "out/foreign.ply", point_count=9)
    before = read_tree()
    command = "sample in -o out --skip-existing --json"
    planned = run_command(f"{command} --dry-run")
    assert read_tree() == before
    assert not Path("out/deep").exists()
    actual = run_command(command)

    def get_outcomes(result):
        return {
            each["input"]: (each["output"], "error" in each, "skipped" in each) for each in result.records
        }

    assert planned.status == actual.status == 1
    assert get_outcomes(planned) == get_outcomes(actual)
    assert [Path(path).name for each in planned.records for path in each.get("replaces", ())] == [
        "changed.ply"
    ]


@pytest.mark.skipif(os.name != "posix", reason="Windows forbids control characters in names")
def test_control_characters_in_names_are_escaped(run_command):
    Path("in").mkdir()
    Path("in/a\x1b[2J\n.csv").write_text("x,y,z,\x1b]0;title\x07\n1,2,3,4\n")
    Path("in/b\x1b[2J.ply").write_text("damaged")
    Path("in/c\x1b[2J.jpg").touch()
    for command in ("sample in -o out --format pts", "sample in -o out --dry-run", "info in"):
        result = run_command(command)
        assert r"a\x1b[2J\n." in result.stdout
        assert (result.stdout + result.stderr).replace("\n", "").isprintable()


def test_standard_input_to_a_file(run_command, monkeypatch):
    def run_with_stdin(content, arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return run_command(f"sample - {arguments} --json")

    assert run_with_stdin(b"1 2 3\n4 5 6\n", "-o out.npy --format xyz").records[0]["input"] == "-"
    assert run_with_stdin(b"1 2 3\n4 5 6\n", "-o out.npy --format xyz").status == 0
    assert run_with_stdin(b"7 8 9\n", "-o out.npy --format xyz").status == 2
    assert np.load("out.npy").tolist() == [[1, 2, 3], [4, 5, 6]]
    assert run_with_stdin(b"", "-o new.npy --format xyz").stderr.startswith("wf: error: standard input: ")
    assert list_files(".") == ["out.npy"]


def test_pipeline_keeps_reports_out_of_the_data(tmp_path):
    command = [sys.executable, "-m", "wfcli", "sample", "-", "-o", "-", "--json"]
    result = subprocess.run(
        [*command, "--input-format", "xyz", "--format", "npy"],
        input=b"1 2 3\n4 5 6\n",
        capture_output=True,
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    stream = io.BytesIO(result.stdout)
    assert np.load(stream).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert stream.read() == b""
    assert json.loads(result.stderr)["output"] == "-"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in/a.ply -o -", "--format"),
        ("- -o out.ply", "--format"),
        ("in -o - --format ply", "one file"),
        ("in/*.ply -o - --format ply", "one file"),
        ("- in/a.ply -o out --format ply", "one file"),
        ("in -o out --preview -", "only -o"),
        ("in/a.ply -o out.ply --input-format xyz", "standard input"),
    ],
)
def test_misused_stream_is_refused(run_command, arguments, cause):
    write_clouds("in/a.ply", "in/b.ply")
    result = run_command(f"sample {arguments}")
    assert (result.status, result.stdout) == (2, "")
    assert cause in result.stderr
    assert [path.name for path in Path().iterdir()] == ["in"]
