import gzip
import json

import laspy
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tests import miniatures
from tests.evaluation.helpers import read_csv, run_eval
from tests.evaluation.metrics.test_distances import compute_reference_metrics
from wfcli import io
from wfcli.errors import FileError, UsageError
from wfcli.evaluation.options import EvaluationOptions
from wfcli.evaluation.protocols.files import score_files

POINTS = np.array([[0.0, 0, 0], [50, 0, 0], [0, 50, 0]])
METRE = 1
FOOT = 0.3048
SURVEY_FOOT = 1200 / 3937


def write_survey(path, unit, z_unit=None, z_offset=0):
    wkt = f'COMPD_CS["c",PROJCS["p",UNIT["u",{unit}]],VERT_CS["v",UNIT["u",{z_unit or unit}]]]'
    las = laspy.create(point_format=6, file_version="1.4")
    las.header.vlrs.append(laspy.VLR("LASF_Projection", 2112, "", wkt.encode()))
    las.xyz = POINTS + np.array([0, 0, z_offset])
    path.parent.mkdir(exist_ok=True)
    las.write(path)
    return path


def compute_cd_l1(prediction, truth, scan=None):
    return score_files(prediction, truth, scan, EvaluationOptions(metrics="cd_l1")).summarise()["cd_l1"]


@pytest.mark.parametrize("units", [(METRE, FOOT), (FOOT, SURVEY_FOOT)])
def test_any_file_in_another_unit_is_rejected(tmp_path, units):
    first = write_survey(tmp_path / "a.laz", units[0])
    second = write_survey(tmp_path / "b.las", units[1])
    for paths in ((first, second), (first, first, second)):
        with pytest.raises(FileError, match=r"b\.las: its CRS has a unit of 0\.3048.*a\.laz"):
            compute_cd_l1(*paths)


def test_a_mean_over_pairs_in_different_units_is_rejected(tmp_path):
    for directory in ("ours", "true"):
        write_survey(tmp_path / directory / "a.las", METRE)
        write_survey(tmp_path / directory / "b.las", FOOT)
    with pytest.raises(FileError, match="its CRS has a unit"):
        compute_cd_l1(tmp_path / "ours", tmp_path / "true")


def test_rounded_units_and_a_different_vertical_unit_are_scored(tmp_path):
    rounded = write_survey(tmp_path / "a.las", 0.304801, z_offset=2)
    assert compute_cd_l1(rounded, write_survey(tmp_path / "b.las", SURVEY_FOOT)) == pytest.approx(2)
    in_feet = write_survey(tmp_path / "c.las", METRE, FOOT, z_offset=10)
    assert compute_cd_l1(in_feet, write_survey(tmp_path / "d.las", METRE, z_offset=1)) == pytest.approx(2.048)


def test_a_file_with_no_crs_shares_the_others_unless_that_has_two_units(tmp_path):
    io.write(POINTS, plain := tmp_path / "a.ply")
    assert compute_cd_l1(plain, write_survey(tmp_path / "b.las", FOOT, z_offset=3)) == pytest.approx(3)
    with pytest.raises(FileError, match=r"a\.ply: does not state its units"):
        compute_cd_l1(plain, write_survey(tmp_path / "c.las", METRE, FOOT))


def test_two_files_give_unmultiplied_scores_under_top_level_keys(tmp_path, capsys):
    prediction = miniatures.create_shape("a")
    scan = miniatures.create_view("b")
    clouds = {"out.ply": prediction, "truth.npy": prediction + 0.02, "scan.pcd": scan}
    paths = [miniatures.write_cloud(tmp_path / name, cloud) for name, cloud in clouds.items()]
    status, output, errors = run_eval(capsys, *paths[:2], "--input", paths[2], "--threshold", 0.03, "--json")
    expected = compute_reference_metrics(prediction, clouds["truth.npy"], 0.03)
    diagonal = np.linalg.norm(np.ptp(prediction, axis=0))
    expected["dcd"] = compute_reference_metrics(prediction / diagonal, clouds["truth.npy"] / diagonal)["dcd"]
    expected |= {"threshold": 0.03, "fidelity": (cdist(scan, prediction).min(1) ** 2).mean()}
    assert {key: json.loads(output)[key] for key in expected} == pytest.approx(expected, rel=0.005)
    assert (status, errors) == (0, [])


@pytest.mark.parametrize("scale", [1e-3, 1, 1000])
def test_default_threshold_is_one_percent_of_the_diagonal_in_any_unit(tmp_path, scale):
    ground_truth = scale * miniatures.create_shape("a").astype(float)
    prediction = ground_truth + scale * np.random.default_rng(0).normal(0, 0.005, ground_truth.shape)
    np.save(tmp_path / "a.npy", prediction)
    np.save(tmp_path / "b.npy", ground_truth)
    comparison = score_files(
        tmp_path / "a.npy", tmp_path / "b.npy", None, EvaluationOptions(metrics="fscore")
    )
    threshold = 0.01 * np.linalg.norm(np.ptp(ground_truth, axis=0))
    expected = compute_reference_metrics(prediction, ground_truth, threshold)["fscore"]
    summary = comparison.summarise()
    assert 0.2 < expected < 0.95
    assert (summary["fscore"], summary["threshold"]) == pytest.approx((expected, threshold))
    assert comparison.format_text().split()[:5] == ["scans", "F-score", "mean", "1", f"{expected:.3f}"]


@pytest.mark.parametrize(
    "arguments",
    [
        "a.ply",
        "a.ply b.ply --model surface",
        "a.ply b.ply --predictions c",
        "a.ply b.ply --threshold nan",
        "--figure-rows 1000",
    ],
)
def test_wrong_usage_is_one_line_without_keywords(capsys, arguments):
    status, output, (error,) = run_eval(capsys, *arguments.split())
    assert (status, output) == (2, "")
    assert "`" not in error


def test_directories_are_matched_by_name_and_reported_in_files(tmp_path):
    names = ["=1+1", f"{miniatures.CAR}/a", f"{miniatures.CAR}/b", "lamp/é,c", "lamp/d"]
    predictions = tmp_path / "predictions"
    truth = tmp_path / "truth"
    for index, name in enumerate(names):
        miniatures.write_cloud(predictions / f"{name}.xyz", miniatures.create_shape(name) + index / 100)
        miniatures.write_cloud(truth / f"{name}.ply", miniatures.create_shape(name))
    score_files(predictions, truth, None, EvaluationOptions(metrics="cd_l1", report=tmp_path, figure_rows=1))
    summary = json.loads((tmp_path / "scores.json").read_text())
    scores = {row["name"]: float(row["cd_l1"]) for row in read_csv(tmp_path / "samples.csv")}
    assert scores.keys() == {"'=1+1", *names[1:]}
    assert summary["categories"]["lamp"]["cd_l1"] == pytest.approx((scores[names[3]] + scores[names[4]]) / 2)
    assert (tmp_path / "categories.csv").read_text().splitlines()[-1] == f"mean,5,{summary['cd_l1']}"
    assert (tmp_path / "cases.png").exists()

    (predictions / "lamp" / "d.xyz").unlink()
    with pytest.raises(FileError, match="predictions: has no cloud named lamp/d"):
        compute_cd_l1(predictions, truth)
    with pytest.raises(UsageError, match="only files or only directories"):
        compute_cd_l1(predictions, tmp_path / "scores.json")
    with pytest.raises(UsageError, match="without `scan`"):
        score_files(predictions, truth, None, EvaluationOptions(metrics="fidelity"))


def test_corrupt_prediction_in_a_directory_fails_alone(tmp_path, capsys):
    for path in ("out/a.las", "out/b.las", "truth/a.las", "truth/b.las"):
        write_survey(tmp_path / path, METRE)
    (tmp_path / "out/a.las").write_bytes(b"LASF")
    status, output, (error,) = run_eval(capsys, tmp_path / "out", tmp_path / "truth", "--json")
    summary = json.loads(output)
    assert (status, summary["count"], summary["failures"][0]["name"]) == (1, 1, "a")
    assert "a.las: " in error
    assert run_eval(capsys, tmp_path / "out/a.las", tmp_path / "truth/a.las") == (1, "", [error])


def test_columns_apply_only_to_text_and_bin_files(tmp_path, capsys):
    points = miniatures.create_shape("a")
    table = np.column_stack([np.arange(len(points)), points[:, [1, 0, 2]]])
    np.savetxt(tmp_path / "survey.csv", table, delimiter=",")
    np.column_stack([points, points]).tofile(tmp_path / "sweep.bin")
    ply_path = miniatures.write_cloud(tmp_path / "a.ply", points)
    for name, columns in [("survey.csv", "id,y,x,z"), ("sweep.bin", "6")]:
        for paths in [(tmp_path / name, ply_path), (ply_path, tmp_path / name)]:
            _, output, _ = run_eval(capsys, *paths, "--columns", columns, "--metrics", "cd_l1", "--json")
            assert json.loads(output)["cd_l1"] == pytest.approx(0, abs=1e-9)
    status, _, (error,) = run_eval(capsys, ply_path, ply_path, "--columns", "y,x,z")
    assert status == 2 and "--columns applies to no input" in error


def test_gzipped_text_is_matched_by_its_name(tmp_path):
    path = miniatures.write_cloud(tmp_path / "truth" / "a.xyz", POINTS)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "a.txt.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert compute_cd_l1(tmp_path / "out", tmp_path / "truth") == 0


def test_dcd_does_not_depend_on_the_unit(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.random((200, 3))
    truth /= np.linalg.norm(np.ptp(truth, axis=0))
    prediction = truth + rng.normal(0, 0.01, truth.shape)
    expected = compute_reference_metrics(prediction, truth, 0.01)["dcd"]
    for scale in (0.01, 1000):
        paths = [tmp_path / name for name in ("a.npy", "b.npy")]
        np.save(paths[0], scale * prediction)
        np.save(paths[1], scale * truth)
        actual = score_files(*paths, None, EvaluationOptions(metrics="dcd")).summarise()["dcd"]
        assert actual == pytest.approx(expected, 1e-5)
