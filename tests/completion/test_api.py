import inspect

import numpy as np
import pytest
import trimesh

import wfcli
from wfcli.completion import pipeline
from wfcli.completion.api import open_model
from wfcli.completion.inputs import load_input
from wfcli.completion.options import CompletionOptions, parse_up, parse_viewpoint
from wfcli.completion.prediction import Agreement
from wfcli.errors import UsageError
from wfcli.io import Mesh


@pytest.fixture(scope="module")
def scan():
    return wfcli.read("examples/scan.ply").points[::10]


@pytest.mark.parametrize(
    ("function", "different_names"),
    [(wfcli.complete, {"only_new", "mesh", "faces"}), (wfcli.reconstruct, {"points", "mesh"})],
)
def test_functions_share_their_explicit_keywords(function, different_names):
    expected = inspect.signature(wfcli.complete_objects).parameters
    actual = inspect.signature(function).parameters
    assert {parameter.name for parameter in set(actual.values()) ^ set(expected.values())} == different_names


@pytest.mark.parametrize(
    "keywords",
    [
        {"points": 2.5},
        {"points": "9"},
        {"seed": -1},
        {"seed": None},
        {"passes": 0},
        {"faces": 100},
        {"units": "yd"},
        {"min_points": 1},
        {"viewpoint": [1, 2]},
        {"viewpoint": "1,2,nan"},
        {"up": (0, 0, 0)},
        {"up": "w"},
        {"only": [1]},
        {"calib": "calib.txt"},
        {"depth_scale": 1000},
        {"boxes": np.ones((2, 5))},
        {"mask": np.ones(7)},
    ],
)
def test_error_names_the_keyword_and_no_flag(keywords):
    (name,) = keywords
    with pytest.raises(ValueError, match=f"`{name}") as error:
        wfcli.complete_objects(np.eye(3), **keywords)
    assert isinstance(error.value, wfcli.WfError)
    assert "--" not in str(error.value)


def test_directions_are_parsed_from_text_and_arrays():
    assert parse_up("-Y") == parse_up("0, -2, 0") == parse_up(np.array([0, -0.1, 0])) == (0, -1, 0)
    assert [parse_viewpoint(value) for value in ("None", "-1,2,3e1", None)] == ["none", (-1, 2, 30), None]


def test_group_is_selected_by_a_numpy_value():
    survey = wfcli.Cloud(np.eye(3), {"id": np.array([4, 5, 5], np.uint16)})
    result = wfcli.complete_objects(survey, by="id", skip=survey.attributes["id"][0], seed=np.int64(1))
    assert [entry["left_alone"] for entry in result.objects()] == ["skipped", "too few points"]


def test_result_is_independent_of_missing_returns_and_other_files(scan):
    expected = wfcli.complete(scan, only_new=True, passes=1, device="cpu").points
    inputs = [(wfcli.Cloud(np.eye(3)), []), (wfcli.Cloud(np.vstack([np.zeros((4000, 3)), scan])), None)]
    _, actual = pipeline.complete_files(inputs, open_model("surface", "cpu"), CompletionOptions(passes=1))
    assert len(expected) > 300
    assert np.array_equal(actual.new.points, expected)
    assert actual.new.nearest.min() >= 4000


def test_unexplained_scan_is_left_alone_unless_it_is_declared_an_object(scan, monkeypatch):
    monkeypatch.setattr(pipeline, "measure_agreement", lambda _: Agreement(0.3, 0.3, True))
    result = wfcli.complete_objects(scan, passes=1)
    assert len(result.cloud()) == len(scan)
    assert [entry["left_alone"] for entry in result.objects()] == ["unexplained"]
    assert len(wfcli.complete(scan, passes=1, scene=False)) > len(scan)


def test_reported_box_ignores_a_distant_outlier(scan):
    points = scan + np.array([5e5, 5e6, 100])
    (expected,) = wfcli.complete_objects(points, passes=1, points=0, up="z").objects()
    (actual,) = wfcli.complete_objects(np.r_[points, [[0, 0, 0]]], passes=1, points=0, up="z").objects()
    for key in ("centre", "extent", "axes"):
        np.testing.assert_allclose(actual[key], expected[key], rtol=0, atol=1e-6)


@pytest.mark.parametrize(("scene", "expected_count"), [(None, 1), (False, 0)])
def test_mesh_of_a_scene_is_one_object_with_a_warning(caplog, scene, expected_count):
    sphere = trimesh.creation.icosphere(2)
    pair = trimesh.util.concatenate(sphere, sphere.copy().apply_translation([12, 0, 0]))
    scan_input = load_input(Mesh(np.array(pair.vertices), np.array(pair.faces)), needs_mesh=True)
    plan = pipeline._plan_file(scan_input, CompletionOptions(scene=scene))
    assert plan.segmentation.kind == "object"
    assert caplog.text.count("`scene=True`") == expected_count


@pytest.mark.parametrize("depth", [np.ones((48, 64), np.uint16), np.ones((48, 64, 1)), "depth.png"])
def test_depth_image_without_a_camera_names_the_keyword(depth):
    with pytest.raises(UsageError, match="a depth image needs `camera`"):
        wfcli.complete_objects(depth)
