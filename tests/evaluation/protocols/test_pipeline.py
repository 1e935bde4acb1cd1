import json
import runpy
import shutil
from unittest import mock

import numpy as np
import pytest
import trimesh

from tests import miniatures
from tests.evaluation.helpers import compute_summary, mirror_scan, run_eval
from wfcli import io
from wfcli.errors import FileError, UsageError
from wfcli.evaluation.protocols import pipeline


@pytest.mark.parametrize("is_paired", [True, False])
def test_directory_scores_are_independent_of_units(tmp_path, leap, scan_frame_leap, is_paired):
    summaries = []
    for scale in (1, 1024):
        root = tmp_path / str(scale)
        miniatures.write_cloud(root / "complete" / "a.npy", miniatures.create_shape("a") * scale)
        if is_paired:
            miniatures.write_cloud(root / "partial" / "a.npy", miniatures.create_view("a") * scale)
        summaries.append(
            compute_summary("folder", root, scan_frame_leap, split="all", metrics="cd_l2,fscore")
        )
    assert summaries[0]["scan_cd"] > 0.5
    assert summaries[0]["threshold"] == 0.01
    for key in ("scan_cd", "cd", "fill", "cd_l2", "fscore"):
        assert summaries[0][key] == pytest.approx(summaries[1][key], rel=1e-3)
    with pytest.raises(UsageError, match="would misplace"):
        compute_summary("folder", root, leap, split="all")


def test_default_model_improves_held_out_shapes_and_is_reported_by_category(capsys):
    status, output, _ = run_eval(capsys, "--category", "bed")
    header, bed, mean = (line.split() for line in output.splitlines()[:3])
    assert (status, header[0], bed[0], mean[0]) == (0, "surface", "bed", "mean")
    assert bed[1:] == mean[1:]
    assert float(mean[3]) < float(mean[2])


def test_split_all_scores_every_mesh(tmp_path):
    for size in (1, 2):
        trimesh.creation.box((1, size, 3)).export(tmp_path / f"{size}.obj")
    names = {
        split: [
            row["name"]
            for row in compute_summary("meshes", tmp_path, split=split, functions={"f": np.copy})["samples"]
        ]
        for split in (None, "all")
    }
    assert len(names[None]) == 1
    assert sorted(names["all"]) == ["1.obj", "2.obj"]


def test_name_in_a_mesh_pack_cannot_lead_outside_the_output_directory(tmp_path):
    box = trimesh.creation.box()
    (tmp_path / "pack").mkdir()
    arrays = {"vertices": np.tile(box.vertices, (2, 1)), "faces": np.tile(box.faces, (2, 1))}
    np.savez(tmp_path / "pack/meshes.npz", vertex_offsets=[0, 8, 16], face_offsets=[0, 12, 24], **arrays)
    (tmp_path / "pack/meshes.csv").write_text("name,category,split\na,box,train\n../../b,box,val\n")
    with pytest.raises(FileError, match="leads outside"):
        compute_summary("meshes", tmp_path / "pack", save_inputs=tmp_path / "inputs")
    assert not list(tmp_path.rglob("*.ply"))


@pytest.mark.parametrize(
    ("evidence", "viewpoint", "up"),
    [(None, (0, 0, 0), (0, -1, 0)), ("up", None, (0, -1, 0)), ("none", None, None)],
)
def test_objects_pass_the_selected_evidence_to_the_pipeline(
    tmp_path, scan_frame_leap, evidence, viewpoint, up
):
    root = miniatures.write_objects(tmp_path)
    with mock.patch.object(pipeline, "complete_files", wraps=pipeline.complete_files) as complete_files:
        compute_summary("objects", root, scan_frame_leap, categories=["table"], evidence=evidence)
    options = complete_files.call_args.args[2]
    assert (options.viewpoint, options.up, options.underside) == (viewpoint, up, True)


def test_objects_report_millimetres_and_accept_only_the_new_points(tmp_path):
    root = miniatures.write_objects(tmp_path)
    ground_truth = io.read(root / "complete" / "table-a.ply").points
    functions = {"new": lambda scan: ground_truth[ground_truth[:, 2] >= 1], "scan": np.copy}
    perfect, unchanged = compute_summary("objects", root, categories=["table"], functions=functions)[
        "methods"
    ]
    assert (perfect["mm"], perfect["f10"], perfect["fill"]) == (0, 1, 1)
    scan = ground_truth[ground_truth[:, 2] < 1]
    distances = np.linalg.norm(ground_truth[:, None] - scan, axis=2).min(1)
    recall = (distances < 0.01).mean()
    assert unchanged["mm"] == pytest.approx(500 * distances.mean())
    assert unchanged["f10"] == pytest.approx(2 * recall / (1 + recall))


@pytest.mark.parametrize(("dataset", "name"), [("objects", "ycbv-mug-f8"), ("redwood", "05117")])
def test_real_scan_scores_agree_with_the_independent_script(
    tmp_path, test_data, monkeypatch, capsys, dataset, name
):
    script_path = test_data.parent / f"score_{dataset}.py"
    if not script_path.exists():
        pytest.skip("the data has no scoring script beside it")
    for kind in ("partial", "complete"):
        (tmp_path / "data" / kind).mkdir(parents=True)
        shutil.copy(test_data / dataset / kind / f"{name}.ply", tmp_path / "data" / kind)
    _, output, _ = run_eval(
        capsys, "--dataset", dataset, "--data", tmp_path / "data", "--save", tmp_path / "out", "--json"
    )
    actual = json.loads(output)
    monkeypatch.syspath_prepend(test_data.parent)
    script = runpy.run_path(str(script_path))
    directories = ("data/partial", "out", "data/complete")
    expected = script["score"](*(script["read"](tmp_path / each / f"{name}.ply") for each in directories))
    assert {key: actual[key] for key in expected} == pytest.approx(expected, rel=0.005, abs=0.004)
    assert actual["cd"] < actual["scan_cd"]


@pytest.mark.parametrize("options", [{"points": 2048}, {"evidence": "up"}, {"references": "pcn"}])
def test_inapplicable_option_is_rejected_by_keyword(options):
    with pytest.raises(UsageError, match=f"`{next(iter(options))}` does not apply to synthetic"):
        compute_summary("synthetic", None, functions={"f": mirror_scan}, **options)
