"""What users can rely on from the shipped models, through the Python API."""

import logging
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import wfcli
from tests.completion.spheres import sample_sphere
from wfcli.data.datasets.shapes import HELD_OUT_SERIES, get_procedural_shape
from wfcli.errors import UsageError
from wfcli.evaluation.cases import scan_shape
from wfcli.evaluation.metrics.completion import score_completion
from wfcli.models.checkpoint import Checkpoint, load_model, serialise_checkpoint

MODELS = ["surface", "walkformer", "sanet"]
# A pass of WalkFormer is slow, and the tests below hold for any number of passes.
PASSES = {"surface": None, "walkformer": 1, "sanet": None}
ROTATION = Rotation.from_euler("xyz", (90, 25, -130), degrees=True).as_matrix()
MAP_OFFSET = np.array([6.5e8, 4.9e9, 3e5])


@cache
def scan_sofa():
    return scan_shape(get_procedural_shape(HELD_OUT_SERIES, 0, 52), seed=0)


def predict_new_points(scan, model="surface", **options):
    return wfcli.complete(scan, model, only_new=True, **{"passes": PASSES[model], **options}).points


@cache
def complete_sofa(model):
    return predict_new_points(scan_sofa().scan, model)


def compute_sofa_cd(new_points):
    case = scan_sofa()
    return score_completion(case.scan, np.vstack([case.scan, new_points]), case.ground_truth).cd


def compute_diagonal(points):
    return np.linalg.norm(np.ptp(points, axis=0))


@pytest.mark.parametrize("model", MODELS)
def test_a_completion_is_nearer_to_the_ground_truth_than_the_scan(model):
    assert compute_sofa_cd(complete_sofa(model)) < 0.7 * compute_sofa_cd(np.empty((0, 3)))


@pytest.mark.parametrize("model", MODELS)
def test_the_result_does_not_depend_on_the_order_of_the_points(model):
    scan = scan_sofa().scan
    actual = predict_new_points(scan[scan[:, 1].argsort()], model)
    np.testing.assert_array_equal(actual, complete_sofa(model))


@pytest.mark.parametrize("model", MODELS)
def test_a_rotated_scan_in_millimetres_at_map_coordinates_gives_the_same_surface(model):
    moved = predict_new_points(scan_sofa().scan @ ROTATION * 1000 + MAP_OFFSET, model)
    actual = compute_sofa_cd((moved - MAP_OFFSET) / 1000 @ ROTATION.T)
    assert actual == pytest.approx(compute_sofa_cd(complete_sofa(model)), rel=0.03)


@pytest.mark.parametrize("fault", ["distant outliers", "25% outliers", "dense spot"])
def test_faults_of_the_scan_change_little(fault):
    scan = scan_sofa().scan
    rng = np.random.default_rng(0)
    extra = {
        "distant outliers": rng.normal(size=(12, 3)) * 40,
        "25% outliers": rng.uniform(scan.min(0), scan.max(0), (len(scan) // 3, 3)),
        "dense spot": scan[0] + rng.normal(0, 0.003, (10 * len(scan), 3)),
    }[fault]
    actual = compute_sofa_cd(predict_new_points(np.vstack([extra, scan])))
    assert actual < 1.2 * compute_sofa_cd(complete_sofa("surface"))


# As fractions of the line's length.
MAX_DISTANCE_FROM_LINE = {"surface": 0.1, "walkformer": 0.1, "sanet": 0.15}
DEGENERATE_SCANS = {
    "flat": np.random.default_rng(0).random((3000, 3)) * (1, 1, 0),
    "collinear": np.outer(np.linspace(0, 1, 500), (1, 2, 3)),
    "three points": np.eye(3),
    "ten points": np.random.default_rng(0).random((10, 3)),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", DEGENERATE_SCANS)
def test_a_degenerate_scan_gives_finite_points_near_it(name, model, caplog):
    scan = DEGENERATE_SCANS[name]
    with caplog.at_level(logging.WARNING):
        result = wfcli.complete(scan, model, passes=PASSES[model]).points
    np.testing.assert_array_equal(result[: len(scan)], scan)
    max_fraction = MAX_DISTANCE_FROM_LINE[model] if name == "collinear" else 1
    assert KDTree(scan).query(result)[0].max() < max_fraction * compute_diagonal(scan)
    assert ("is a guess" in caplog.text) == (len(scan) <= 10)


def test_a_flat_scan_stays_a_sheet_and_its_hole_is_filled():
    plate = np.random.default_rng(1).normal(size=(9000, 3)) * (0, 0, 0.002)
    plate[:, :2] = np.random.default_rng(2).random((9000, 2)) - 0.5
    hole = np.array([0.1, 0.1, 0])
    new = predict_new_points(plate[np.linalg.norm(plate - hole, axis=1) > 0.05] @ ROTATION) @ ROTATION.T
    assert np.abs(new[:, 2]).max() < 0.03
    assert np.linalg.norm(new - hole, axis=1).min() < 0.03


def test_a_dome_gains_nothing_outside_its_sphere():
    points = sample_sphere(20_000, 1)
    new = predict_new_points(points[points[:, 2] > 0], underside=True)
    assert len(new) > 1000
    assert np.linalg.norm(new, axis=1).max() < 1.1
    assert np.linalg.norm(new[:, :2].mean(0)) < 0.25


def test_a_single_point_gains_only_a_requested_count(caplog):
    assert len(predict_new_points([[1.0, 2, 3]], passes=1)) == 0
    assert "single point" in caplog.text
    assert np.isfinite(predict_new_points([[1.0, 2, 3]], passes=1, points=5)).sum() == 15


def test_concurrent_calls_are_independent_and_do_not_use_the_global_generator():
    expected = complete_sofa("walkformer")
    state = torch.random.get_rng_state()
    with ThreadPoolExecutor(2) as executor:
        for actual in executor.map(predict_new_points, [scan_sofa().scan] * 2, ["walkformer"] * 2):
            np.testing.assert_array_equal(actual, expected)
    assert torch.equal(torch.random.get_rng_state(), state)


def test_a_checkpoint_in_the_frame_of_a_dataset_needs_as_is(tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(serialise_checkpoint(Checkpoint(load_model("surface"), "dataset")))
    with pytest.raises(UsageError, match="`as_is`"):
        wfcli.complete(scan_sofa().scan, path)
    assert len(wfcli.complete(scan_sofa().scan, path, only_new=True, as_is=True, points=9)) == 9


def compute_off_surface_fraction(scan):
    return np.mean(KDTree(scan).query(wfcli.complete(scan).points)[0] > 0.03 * compute_diagonal(scan))


@pytest.mark.parametrize("name", ["sofa", "sparse sofa", "sphere"])
def test_a_complete_object_gains_almost_nothing(name):
    sofa = np.random.default_rng(0).permutation(scan_sofa().ground_truth)
    scans = {"sofa": sofa, "sparse sofa": sofa[:2048], "sphere": sample_sphere(20_000)}
    assert compute_off_surface_fraction(scans[name]) <= 0.01


@pytest.mark.parametrize("name", ["01184", "05117", "06145", "06188", "07136", "09868"])
def test_a_complete_real_scan_gains_almost_nothing(name, test_data):
    scan = wfcli.read(test_data / "redwood" / "complete" / f"{name}.ply").points
    assert compute_off_surface_fraction(scan) <= 0.01


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["complete_scan.py", str(tmp_path)])
    runpy.run_path("examples/complete_scan.py")
    assert "new points" in capsys.readouterr().out
    assert trimesh.load_mesh(tmp_path / "completed.stl").is_volume


def test_a_real_scan_with_an_open_base_gains_no_pedestal(test_data):
    bunny = wfcli.read(test_data / "e57/bunnyInt32.e57").points
    result = wfcli.complete_objects(bunny @ ROTATION.T, underside=True)
    heights = (result.cloud(only_new=True).points @ ROTATION)[:, 1]
    assert len(heights) > 1000
    assert heights.min() > bunny[:, 1].min() - 0.002
    assert result.objects()[0]["evidence"]["support"]["source"] == "open base"
