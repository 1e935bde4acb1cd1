"""Several methods under one protocol."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import wfcli
from tests import miniatures
from tests.evaluation.helpers import compute_summary, mirror_scan, run_eval
from wfcli.errors import FileError, UsageError
from wfcli.evaluation.methods import create_labels

FIRST_CASE = f"{miniatures.CAR}/a1test"


def write_kitti(root):
    miniatures.write_kitti(root)
    return root


DATASET_WRITERS = {
    "pcn": miniatures.write_pcn,
    "completion3d": miniatures.write_completion3d,
    "shapenet55": miniatures.write_shapenet55,
    "kitti": write_kitti,
    "objects": miniatures.write_objects,
    "folder": lambda root: miniatures.write_cloud(root / "test/a.npy", miniatures.create_shape("a")).parents[
        1
    ],
}


def get_scores(summary):
    keys = [column["key"] for column in summary["columns"]]
    return {key: summary[key] for key in keys if summary[key] is not None}


def run_other_tool(input_directory, output_directory):
    for path in input_directory.rglob("*.ply"):
        output_path = output_directory / path.relative_to(input_directory).with_suffix(".npy")
        miniatures.write_cloud(output_path, mirror_scan(wfcli.read(path).points))
    return output_directory


@pytest.mark.parametrize("dataset", DATASET_WRITERS)
def test_saved_predictions_score_the_same_as_their_model(tmp_path, pcn, scan_frame_leap, dataset):
    root = DATASET_WRITERS[dataset](tmp_path / "data")
    options = {"references": pcn} if dataset == "kitti" else {}
    of_model = compute_summary(dataset, root, scan_frame_leap, save=tmp_path / "out", **options)
    of_files = compute_summary(dataset, root, predictions=[tmp_path / "out"], **options)
    assert get_scores(of_files) == pytest.approx(get_scores(of_model), rel=1e-3)
    assert of_files["count"] == of_model["count"]


@pytest.mark.parametrize("dataset", ["pcn", "shapenet55"])
def test_saved_inputs_are_the_scored_cases(tmp_path, capsys, dataset):
    root = DATASET_WRITERS[dataset](tmp_path / "data")
    status, output, _ = run_eval(
        capsys, "--dataset", dataset, "--data", root, "--save-inputs", tmp_path / "in"
    )
    directory = run_other_tool(tmp_path / "in" / "partial", tmp_path / "tool")
    summary = compute_summary(dataset, root, predictions=[directory], functions={"f": mirror_scan})
    assert (status, output) == (0, f"Wrote the inputs of {summary['count']} cases.\n")
    of_files, of_function = summary["methods"]
    assert get_scores(of_files) == pytest.approx(get_scores(of_function), rel=1e-5)
    _, output, _ = run_eval(capsys, directory, tmp_path / "in" / "complete", "--metrics", "cd_l2", "--json")
    expected = {row["name"]: row["cd_l2"] for row in of_files["samples"]}
    assert {row["name"]: row["cd_l2"] for row in json.loads(output)["samples"]} == pytest.approx(
        expected, rel=1e-5
    )


def test_predictions_may_mirror_the_partial_directory(pcn):
    summary = compute_summary("pcn", pcn, predictions=[pcn / "test" / "partial"], functions={"f": np.copy})
    assert get_scores(summary["methods"][0]) == get_scores(summary["methods"][1])


def test_each_model_gets_its_scores_provenance_and_output_directory(
    tmp_path, pcn, leap, scan_frame_leap, capsys
):
    common = ["--dataset", "pcn", "--data", pcn, "--seed", 7, "--json"]
    _, output, _ = run_eval(capsys, *common, "--model", leap, "--model", scan_frame_leap, "--save", tmp_path)
    summaries = json.loads(output)["methods"]
    assert [summary["method"] for summary in summaries] == ["leap", "any"]
    assert summaries[0]["cd_l1"] != summaries[1]["cd_l1"]
    for path, summary in zip([leap, scan_frame_leap], summaries, strict=True):
        assert summary == json.loads(run_eval(capsys, *common, "--model", path)[1])
        digest = hashlib.sha256(Path(path).read_bytes()).hexdigest()
        assert summary["provenance"] == {
            "path": path,
            "sha256": digest,
            "seed": 7,
            "version": wfcli.__version__,
        }
        assert (tmp_path / summary["method"] / f"{FIRST_CASE}.ply").exists()


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:200]), "a1test.pcd: "),
        (lambda path: miniatures.write_cloud(path, np.empty((0, 3))), "a1test.pcd: "),
        (Path.unlink, f"has no cloud named {FIRST_CASE}"),
    ],
)
def test_corrupt_prediction_fails_alone(tmp_path, pcn, leap, capsys, corrupt, cause):
    directory = shutil.copytree(pcn / "test" / "complete", tmp_path / "tool")
    corrupt(directory / f"{FIRST_CASE}.pcd")
    status, output, errors = run_eval(
        capsys, "--dataset", "pcn", "--data", pcn, "--model", leap, "--predictions", directory
    )
    assert status == 1
    assert len(errors) == 1 and cause in errors[0]
    rows = [line.split() for line in output.splitlines()[1:3]]
    assert [row[:2] for row in rows] == [["leap", "5"], ["tool*", "4"]]
    assert rows[1][2] == "0.000"
    assert "tool failed on 1 of 5 cases" in output


@pytest.mark.parametrize("points", [np.full((4, 3), np.nan), np.zeros((4, 2)), np.full((4, 3), 1e200)])
@pytest.mark.parametrize("dataset", ["pcn", "objects"])
def test_invalid_function_output_fails_only_that_method(tmp_path, pcn, dataset, points):
    root = pcn if dataset == "pcn" else miniatures.write_objects(tmp_path)
    invalid, valid = compute_summary(dataset, root, functions={"a": lambda scan: points, "b": np.copy})[
        "methods"
    ]
    assert (invalid["count"], get_scores(invalid), valid["failures"]) == (0, {}, [])
    assert len(invalid["failures"]) == valid["count"] > 0


def test_wrong_directories_and_repeated_methods_are_rejected_before_any_output(tmp_path, pcn, leap):
    directory = miniatures.write_cloud(tmp_path / "tool" / "other.npy", np.eye(3)).parent
    with pytest.raises(FileError, match=f"such as {FIRST_CASE}; found other.npy"):
        compute_summary("pcn", pcn, leap, predictions=[directory], report=tmp_path / "report")
    with pytest.raises(FileError, match="absent: is not a directory"):
        compute_summary("pcn", pcn, predictions=[tmp_path / "absent"])
    with pytest.raises(UsageError, match="given twice"):
        compute_summary("pcn", pcn, leap, leap, report=tmp_path / "report")
    assert not (tmp_path / "report").exists()
    shutil.copytree(pcn / "test" / "complete", directory, dirs_exist_ok=True)
    with pytest.raises(UsageError, match=r"`save` .*is inside the input"):
        compute_summary("pcn", pcn, leap, predictions=[directory], save=directory)


def test_labels_are_the_shortest_distinct_tails():
    paths = [
        "runs/a/pcn/model.safetensors",
        "runs/b/pcn/model.safetensors",
        "w/surface.safetensors",
        "tool.v2",
    ]
    assert create_labels([Path(path) for path in paths]) == ["a-pcn", "b-pcn", "surface", "tool.v2"]
