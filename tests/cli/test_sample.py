import json
import os
from pathlib import Path

import laspy
import numpy as np
import pytest
import trimesh
from PIL import Image

from tests.cli.files import list_files, read_tree, write_clouds
from wfcli import io


@pytest.fixture(autouse=True)
def write_inputs(run_command):
    points = np.random.default_rng(0).random((500, 3)).round(3) + np.array([5e5, 5e6, 0])
    io.write(io.Cloud(points, {"intensity": np.arange(500), "label": np.ones(500, "u1")}), "scan.laz")
    trimesh.creation.box().export("box.obj")


def test_thinning_keeps_records_draws_a_preview_and_imports_no_torch(wf):
    arguments = ["sample", "scan.laz", "-o", "few.LAS", "-n", 20, "--preview", "few.png", "--json"]
    result = wf(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    report = json.loads(result.stdout)
    assert [report[key] for key in ("method", "input_points", "points")] == ["fps", 500, 20]
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "numba" in imported
    assert "torch" not in imported
    thinned = laspy.read("few.LAS")
    assert thinned.points.array.tobytes() == laspy.read("scan.laz").points.array[thinned.intensity].tobytes()
    with Image.open("few.png") as image:
        assert image.format == "PNG"


def test_conversion_names_omitted_attributes_in_one_line(run_command):
    result = run_command("sample scan.laz -o scan.pts")
    assert result.stdout == "scan.pts: 500 points\n"
    assert len([line for line in result.stderr.splitlines() if "label" in line]) == 1
    assert np.loadtxt("scan.pts", skiprows=1)[:, :3] == pytest.approx(
        laspy.read("scan.laz").xyz, abs=1e-8, rel=0
    )


def test_mesh_is_sampled_or_converted(run_command):
    assert run_command("sample box.obj -o box.npy -n 100 --preview box.png").status == 0
    assert np.abs(np.load("box.npy")).max(1) == pytest.approx(np.full(100, 0.5))
    assert run_command("sample box.obj -o box.ply").status == 0
    assert trimesh.load_mesh("box.ply").volume == pytest.approx(1)


@pytest.mark.parametrize(("options", "expected_count"), [("", 3), ("-n 2", 2)])
def test_obj_without_faces_is_a_cloud(run_command, options, expected_count):
    Path("points.obj").write_text("v 1 0 0\nv 0 1 0\nv 0 0 1\n")
    assert run_command(f"sample points.obj -o out.ply {options}").status == 0
    assert len(io.read("out.ply")) == expected_count


def test_batch_takes_clouds_and_meshes_together(run_command):
    write_clouds("in/a.ply", "in/a.pcd")
    trimesh.creation.box().export("in/box.stl")
    Path("notes.txt").write_text("Scanned on Monday.\n")
    result = run_command("sample in notes.txt missing.ply -o out -n 50 --format npy --preview out --json")
    assert result.status == 1
    assert [record.get("method") for record in result.records] == ["fps", "fps", "surface", None, None]
    stems = ("a_pcd", "a_ply", "box")
    assert list_files("out") == [f"in/{stem}.npy{suffix}" for stem in stems for suffix in ("", ".png")]
    assert np.abs(np.load("out/in/box.npy")).max(1).tolist() == [0.5] * 50


def test_columns_are_named_or_counted(run_command):
    Path("in").mkdir()
    Path("in/survey.csv").write_text("1,20,10,5\n2,21,11,6\n")
    Path("scan.laz").rename("in/scan.laz")
    assert run_command("sample in -o out --format ply --columns id,y,x,z").status == 0
    assert io.read("out/survey.ply").points.tolist() == [[10, 20, 5], [11, 21, 6]]
    assert run_command("sample in/scan.laz -o one.ply --columns id,y,x,z").status == 2
    np.arange(12, dtype="<f4").tofile("wide.bin")
    assert run_command("sample wide.bin -o wide.ply --columns 6").status == 0
    assert io.read("wide.ply").points.tolist() == [[0, 1, 2], [6, 7, 8]]


def test_preview_of_a_completed_file_shows_its_synthetic_points(run_command):
    measured, synthetic = np.random.default_rng(0).random((2, 300, 3))
    io.write(io.Cloud(measured).with_new_points(synthetic + 2, np.zeros(300)), "completed.ply")
    assert run_command("sample completed.ply -o out.ply --preview out.png").status == 0
    with Image.open("out.png") as image:
        red, _, blue = np.asarray(image, int)[-380:].transpose(2, 0, 1)
    assert (red > blue + 20).sum() > 5000
    assert (blue > red + 10).sum() > 5000


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("missing.ply -o out.ply", 1, "missing.ply: No such file"),
        ("scan.laz -o out.ply -n 501", 1, "scan.laz: has 500 points"),
        ("scan.laz -o out.bin --preview out.png", 1, "out.bin: .bin stores float32"),
        ("scan.laz -o out.ply --preview no/out.png", 1, "does not exist"),
        ("scan.laz -o scan.laz -n 5", 2, "--overwrite"),
        ("scan.laz -o out.stl", 2, "`wf complete` makes a mesh"),
        ("scan.laz -o out.ply --method scan", 2, "needs a mesh"),
        ("scan.laz box.obj -o out.ply", 2, "name a directory"),
        ("scan.laz box.obj -o .", 2, "--overwrite"),
        ("scan.laz box.obj -o scan.laz/out", 1, "not a writable directory"),
        ("scan.laz box.obj -o out --format doc", 2, "--format doc"),
        ("scan.laz box.obj -o out --shard 3/2", 2, "--shard 3/2"),
        ("scan.laz box.obj -o out --shard 1/2 --preview out.html", 2, "wf view"),
        ("empty -o out", 1, "empty: found no file"),
    ],
)
def test_failure_prints_one_line_and_changes_nothing(run_command, arguments, status, cause):
    Path("empty").mkdir()
    before = read_tree()
    result = run_command(f"sample {arguments}")
    assert (result.status, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert cause in result.stderr
    assert read_tree() == before
