import hashlib
from pathlib import Path

import laspy
import numpy as np
import pyproj
import trimesh

import wfcli
from tests.cli.files import write_clouds


def test_survey_file_reports_bounds_units_and_attributes(run_command):
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales = [0.001] * 3
    header.offsets = [2e6, 6e5, 0]
    header.add_crs(pyproj.CRS.from_epsg(2263))
    survey = laspy.LasData(header)
    survey.xyz = np.array([[2_000_000.125, 600_001, 5], [2_000_003, 600_000.5, 7]])
    survey.write("a.laz")
    (record,) = run_command("info a.laz --json").records
    assert record["points"] == 2
    assert record["bounds"] == {"min": [2_000_000.125, 600_000.5, 5], "max": [2_000_003, 600_001, 7]}
    assert record["units"] == "US survey foot"
    assert record["attributes"]["intensity"] == "uint16"
    assert record["provenance"] is None
    assert "2000000.1250 to 2000003.0000" in run_command("info a.laz").stdout


def test_result_reports_marks_and_provenance(run_command):
    cloud = wfcli.Cloud(np.eye(3)).with_new_points(np.ones((2, 3)), [0, 1], confidence=[0.25, 0.75])
    wfcli.write(cloud, "marked.ply")
    assert run_command("sample marked.ply -o out.laz --seed 3").status == 0
    (record,) = run_command("info out.laz --json").records
    assert (record["points"], record["synthetic_points"], record["confidence"]) == (5, 2, 0.5)
    assert (
        record["provenance"]["source"]["sha256"]
        == hashlib.sha256(Path("marked.ply").read_bytes()).hexdigest()
    )
    text = run_command("info out.laz").stdout
    assert "2, mean confidence 0.50" in text
    assert "marked.ply" in text
    assert "seed=3" in text


def test_bad_file_does_not_stop_the_others(run_command):
    write_clouds("in/c.xyz")
    Path("in/a.ply").write_text("damaged")
    trimesh.creation.box().export("in/b.stl")
    result = run_command("info in --json")
    damaged, mesh, cloud = result.records
    assert result.status == 1
    assert "a.ply: " in damaged["error"]
    assert (mesh["faces"], cloud["faces"], cloud["points"]) == (12, None, 60)


def test_a_completion_in_a_format_without_marks_does_not_claim_zero(run_command):
    trimesh.creation.box().export("box.stl")
    assert run_command("sample box.stl -o out.stl").status == 0
    assert run_command("info out.stl --json").records[0]["synthetic_points"] == 0
    sidecar = Path(".out.stl.wf.json")
    sidecar.write_text(sidecar.read_text().replace('"sample"', '"complete"'))
    assert run_command("info out.stl --json").records[0]["synthetic_points"] is None
    assert "synthetic:  not recorded" in run_command("info out.stl").stdout
    assert run_command("view out.stl -o page.html").status == 0


def test_a_depth_image_points_to_the_command_that_reads_it(run_command):
    Path("depth.png").write_bytes(b"pixels")
    assert "needs `wf complete --camera`" in run_command("info depth.png").stderr
