"""Batches of `wf complete`."""

import hashlib
import os
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
import torch
from PIL import Image

import wfcli
from tests import miniatures
from tests.cli.files import list_files, read_tree
from tests.completion.scene.streets import CARS, scan_street
from wfcli.batch import pipeline
from wfcli.batch.inspection import inspect_file
from wfcli.cli.batch import runner

EXAMPLE = Path(__file__).parents[3] / "examples/scan.ply"


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.safetensors"
    miniatures.write_checkpoint(path, frame="scan")
    return path


@pytest.fixture
def run_complete(run_command, tiny_model):
    """Runs `wf complete --json` with an untrained model."""
    return lambda arguments: run_command(f"complete --json --model '{tiny_model}' {arguments}")


def write_scans(*names):
    points = wfcli.read(EXAMPLE).points
    for start, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        wfcli.write(points[start::20], name)


def get_processed_inputs(result):
    return [Path(record["input"]).as_posix() for record in result.records if "new_points" in record]


def test_bad_file_fails_alone_and_a_rerun_processes_only_it(run_complete):
    write_scans("in/a.ply", "in/deep/a.pcd")
    Path("in/broken.ply").write_text("ply\n")
    Path("in/notes.txt").write_text("Scanned on Monday.\n")
    result = run_complete("in -o out")
    assert result.status == 1
    assert get_processed_inputs(result) == ["in/a.ply", "in/deep/a.pcd"]
    assert result.stderr.endswith(f"2 done, 1 passed over (not clouds), 1 failed: {Path('in/broken.ply')}\n")
    assert list_files("out") == ["a.ply", "deep/a.pcd"]

    assert run_complete("in/deep/a.pcd -o alone.pcd").status == 0
    assert Path("alone.pcd").read_bytes() == Path("out/deep/a.pcd").read_bytes()

    wfcli.write(np.eye(3), "in/broken.ply")
    result = run_complete("in -o out --skip-existing")
    assert (result.status, get_processed_inputs(result)) == (0, ["in/broken.ply"])


def test_warning_is_attributed_to_its_own_file_in_a_group(run_complete, monkeypatch):
    monkeypatch.setattr("wfcli.completion.predict.SCANS_AT_ONCE", {"cpu": 16, "cuda": 16})
    write_scans("in/a.ply", "in/c.ply")
    wfcli.write(np.eye(3), "in/b.ply")
    warnings = [" ".join(record["warnings"]) for record in run_complete("in -o out").records]
    assert [f"{Path('in/b.ply')}: with only 3" in text for text in warnings] == [False, True, False]
    assert not any("only 3" in text for text in warnings[::2])


@pytest.mark.parametrize(("max_bytes", "worker_count"), [(2**30, 3), (1, 1)])
def test_workers_write_the_bytes_of_one_thread(run_complete, monkeypatch, max_bytes, worker_count):
    write_scans("in/a.ply", "in/b.ply", "in/c.ply")
    worker_counts = []

    def run_jobs(jobs, stages, *arguments):
        worker_counts.append(stages.computation.worker_count)
        pipeline.run_jobs(jobs, stages, *arguments)

    monkeypatch.setattr(runner, "run_jobs", run_jobs)
    monkeypatch.setattr(runner, "MAX_CONCURRENT_BYTES", max_bytes)
    original_thread_count = torch.get_num_threads()
    try:
        for thread_count in (1, 3):
            torch.set_num_threads(thread_count)
            assert run_complete(f"in -o out{thread_count} --device cpu").status == 0
    finally:
        torch.set_num_threads(original_thread_count)
    assert worker_counts == [1, worker_count]
    if worker_count > 1:
        assert [path.read_bytes() for path in sorted(Path("out1").iterdir())] == [
            path.read_bytes() for path in sorted(Path("out3").iterdir())
        ]


def test_skip_existing_notices_new_weights_and_new_labels(run_complete):
    def is_processed():
        result = run_complete("in -o out --model run --boxes labels --skip-existing")
        assert result.status == 0
        return bool(get_processed_inputs(result))

    for directory in ("in", "labels", "run"):
        Path(directory).mkdir()
    points, block_ids = scan_street(CARS[:1])
    wfcli.write(points[block_ids == 1], "in/a.ply")
    np.savetxt("labels/a.txt", CARS[0].get_corners())
    checkpoint = Path("run/model.safetensors")
    miniatures.write_checkpoint(checkpoint, frame="scan")
    assert [is_processed(), is_processed()] == [True, False]
    miniatures.write_checkpoint(checkpoint, frame="scan", outputs=64)
    assert [is_processed(), is_processed()] == [True, False]
    np.savetxt("labels/a.txt", CARS[0].get_corners() + 0.01)
    assert [is_processed(), is_processed()] == [True, False]


def test_record_holds_the_model_and_each_objects_points(run_complete, tiny_model):
    points, block_ids = scan_street(CARS)
    wfcli.write(wfcli.Cloud(points, {"instance": block_ids}).take(block_ids > 0), "in.ply")
    (record,) = run_complete("in.ply -o out.ply --by instance --preview out.html").records
    assert record["model_sha256"] == hashlib.sha256(tiny_model.read_bytes()).hexdigest()
    output = inspect_file(Path("out.ply"))
    assert output.record.model_sha256 == record["model_sha256"]
    assert output.result.quality == pytest.approx(
        min(each["quality"] for each in record["objects"]), abs=1e-3
    )
    counts = np.unique(output.get_object_ids(), return_counts=True)[1]
    assert counts.tolist() == [record["input_points"], *(each["new_points"] for each in record["objects"])]
    assert '"quality": "' in Path("out.html").read_text("utf-8")


def test_frames_pair_with_labels_and_calibration(run_complete):
    for directory in ("velodyne", "labels", "calib"):
        Path(directory).mkdir()
    frame = np.pad(scan_street()[0], ((0, 0), (0, 1))).astype("<f4")
    calibration = "R0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0"
    for number, car in enumerate(CARS):
        frame.tofile(f"velodyne/{number}.bin")
        x, y, z = car.centre
        box = (car.height, car.width, car.length, -y, car.height / 2 - z, x, -car.heading - np.pi / 2)
        Path(f"labels/{number}.txt").write_text("Car 0 0 0 0 0 9 9 " + " ".join(map(str, box)))
        Path(f"calib/{number}.txt").write_text(calibration)
    frame.tofile("velodyne/2.bin")
    result = run_complete(
        "velodyne -o out --boxes labels --calib calib --preview images --model surface --passes 1"
    )
    records = {Path(record["input"]).stem: record for record in result.records}
    assert result.status == 1
    assert "no 2.txt" in records["2"]["error"]
    for number, car in enumerate(CARS):
        measured, added = np.split(np.fromfile(f"out/{number}.bin", "<f4").reshape(-1, 4), [len(frame)])
        assert measured.tobytes() == frame.tobytes()
        assert records[str(number)]["objects"][0]["new_points"] == len(added) > 300
        assert car.compute_distance(added[:, :3]).max() < 0.3
    red, _, blue = np.asarray(Image.open("images/0.bin.png").convert("RGB"), dtype=int).transpose(2, 0, 1)
    assert (red > blue + 60).sum() > 1000


def test_survey_in_feet_takes_its_unit_from_the_crs(run_complete):
    points, block_ids = scan_street()
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales = [0.001] * 3
    header.offsets = [2_000_000, 600_000, 0]
    header.add_crs(pyproj.CRS.from_epsg(2222))  # International feet.
    header.add_extra_dim(laspy.ExtraBytesParams("instance", "u2"))
    survey = laspy.LasData(header)
    survey.xyz = points / 0.3048 + header.offsets
    survey.instance = block_ids
    survey.write("in.laz")
    (record,) = run_complete("in.laz -o out.laz --points 0").records
    assert (record["kind"], record["completed"]) == ("scene", 2)
    assert run_complete("in.laz -o out.laz --by instance --only 2,9 --model surface --passes 1").status == 0
    output = laspy.read("out.laz")
    assert set(output.instance[len(points) :]) == {2}
    assert CARS[1].compute_distance((output.xyz[len(points) :] - header.offsets) * 0.3048).max() < 0.3


def test_scene_detection_can_be_overridden(run_complete):
    write_scans("scan.ply")
    wfcli.write(scan_street()[0], "street.ply")
    assert run_complete("scan.ply -o a.ply --scene --min-points 9999").records[0]["kind"] == "scene"
    assert run_complete("street.ply -o b.ply --object --points 9").records[0]["kind"] == "object"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("a.ply b.ply -o out --model other", 1, "no such checkpoint"),
        ("a.ply -o out.ply --scene --object", 2, "choose one"),
        ("a.ply -o out.ply --by id --scene", 2, "choose one"),
        ("a.ply -o out.ply --only 3", 2, "--by"),
        ("a.ply -o out.ply --calib b.ply", 2, "--boxes"),
        ("a.ply -o out.ply --units yards", 2, "--units"),
        ("a.ply -o out.ply --by id", 1, "a.ply: has no field 'id'"),
        ("a.ply -o out.ply --boxes none.txt", 1, "none.txt: No such file"),
        ("a.ply -o b.ply --boxes b.ply --overwrite", 2, "holds labels"),
        ("a.ply -o out.ply --mesh b.ply", 2, "b.ply: exists"),
        ("a.ply -o out.ply --mesh out.ply", 2, "same file"),
        ("a.ply -o out.ply --scene --min-points 9999 --points 5", 1, "a.ply: has no object"),
        ("a.ply -o out.ply --scene --min-points 9999 --mesh out.stl", 1, "a.ply: has no object"),
    ],
)
def test_wrong_usage_prints_one_line_and_changes_nothing(run_command, arguments, status, cause):
    write_scans("a.ply", "b.ply")
    before = read_tree()
    result = run_command(f"complete {arguments}")
    assert (result.status, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert cause in result.stderr
    assert read_tree() == before
    assert not Path("out").exists()


def write_frame_directories(*names):
    """Pixels at a depth of about 1 m. Each mask has one object, whose id is its frame's position."""
    for object_id, name in enumerate(names, 1):
        Path(name).mkdir(parents=True)
        rows, columns = np.indices((24, 32))
        Image.fromarray((1000 + rows * columns).astype(np.uint16)).save(f"{name}/depth.png")
        Image.fromarray((object_id * (columns > 15)).astype(np.uint8)).save(f"{name}/mask.png")
        Path(name, "camera.json").write_text('{"fx": 30, "fy": 30, "cx": 16, "cy": 12}')


def test_each_frame_may_have_a_directory(run_complete):
    write_frame_directories("frames/a", "frames/b")
    result = run_complete("frames -o out --camera frames --mask frames --passes 1")
    assert result.status == 0
    assert get_processed_inputs(result) == ["frames/a/depth.png", "frames/b/depth.png"]
    assert [record["objects"][0]["id"] for record in result.records if record["output"]] == [1, 2]
    assert [record.get("passed_over") for record in result.records].count("companion") == 4


@pytest.mark.parametrize("option", ["--mask", "--color"])
def test_the_input_is_never_its_own_companion(run_complete, option):
    write_frame_directories("frame")
    Path("frame/mask.png").unlink()
    command = f"frame/depth.png -o out.ply --camera frame {option}"
    assert f"{os.sep}{option[2:]}." in run_complete(f"{command} frame").stderr
    assert "is the input itself" in run_complete(f"{command} frame/../frame/depth.png").stderr
    assert not Path("out.ply").exists()
