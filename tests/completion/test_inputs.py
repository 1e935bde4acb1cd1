"""Inputs that callers really pass: surveys with rejected points, and torch tensors."""

from pathlib import Path

import laspy
import numpy as np
import pytest
import torch

import wfcli
from wfcli.completion.inputs import load_input

SCAN = wfcli.read(Path(__file__).parents[2] / "examples" / "scan.ply").points[::8]


def create_survey(path, points, **fields):
    header = laspy.LasHeader(point_format=6)
    header.scales = [1e-4] * 3
    header.offsets = [0] * 3
    file = laspy.LasData(header)
    file.xyz = points
    for name, values in fields.items():
        file[name] = values
    file.write(path)
    return wfcli.read(path)


@pytest.mark.parametrize(
    ("field", "value", "options"),
    [("withheld", 1, {}), ("classification", 7, {}), ("classification", 18, {"by": "user_data"})],
)
def test_rejected_points_are_kept_and_do_not_affect_the_result(tmp_path, field, value, options):
    count = len(SCAN)
    clean = create_survey(tmp_path / "a.las", SCAN, intensity=[9] * count)
    expected = wfcli.complete(clean, only_new=True, passes=1, **options)
    fields = {field: [value] * count + [0] * count, "intensity": [1] * count + [9] * count}
    survey = create_survey(tmp_path / "b.las", np.vstack([SCAN + np.array([1.2, 0, 0]), SCAN]), **fields)
    actual = wfcli.complete(survey, passes=1, **options)
    assert len(expected) > 100
    np.testing.assert_array_equal(actual.points, np.vstack([survey.points, expected.points]))
    assert set(actual.attributes["intensity"][2 * count :]) == {9}


def test_batch_or_path_is_refused_with_its_remedy():
    for count in (1, 2):
        with pytest.raises(wfcli.WfError, match="is a batch"):
            wfcli.complete(torch.tensor(np.stack(count * [SCAN])))
    with pytest.raises(wfcli.WfError, match=r"wfcli\.read"):
        wfcli.complete("scan.pcd")


@pytest.mark.parametrize(("name", "expected"), [("000010", True), ("000003", False), ("0001", False)])
def test_labels_named_for_another_frame_get_a_warning(tmp_path, caplog, name, expected):
    (tmp_path / f"{name}.txt").write_text("0 0 0 1 1 1 0\n")
    load_input(SCAN, boxes=tmp_path / f"{name}.txt", frame=3)
    assert ("named for frame 10, but the input is frame 3" in caplog.text) == expected


def test_a_survey_of_only_noise_is_refused(tmp_path):
    with pytest.raises(wfcli.WfError, match="every point is withheld"):
        wfcli.complete(create_survey(tmp_path / "a.las", SCAN, classification=[7] * len(SCAN)))


def test_map_coordinates_are_refused_with_as_is():
    with pytest.raises(wfcli.WfError, match="`as_is`"):
        wfcli.complete(SCAN + 500_000, as_is=True)


@pytest.mark.parametrize(
    ("scan", "cause"),
    [(np.empty((0, 3)), "no points"), (np.zeros((3, 900)), r"\(3, 900\)"), ([[0, 0, np.nan]], "not finite")],
)
def test_the_error_for_an_unusable_array_names_the_cause(scan, cause):
    with pytest.raises(wfcli.WfError, match=cause):
        wfcli.complete(scan)


def test_a_tensor_of_any_dtype_is_accepted():
    tensor = torch.tensor(SCAN).bfloat16().requires_grad_()
    np.testing.assert_array_equal(wfcli.Cloud(tensor).points, tensor.detach().double().numpy())
    assert len(wfcli.sample(tensor, 10)) == 10


@pytest.mark.parametrize(("model", "passes"), [("surface", 2), ("walkformer", 1), ("sanet", 1)])
def test_the_default_dtype_does_not_affect_the_result(model, passes):
    expected = wfcli.complete(SCAN, model, passes=passes)
    torch.set_default_dtype(torch.float64)
    try:
        actual = wfcli.complete(SCAN, model, passes=passes)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_allclose(actual.points, expected.points, atol=1e-5)
