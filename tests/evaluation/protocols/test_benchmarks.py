import h5py
import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from tests import miniatures
from tests.evaluation.helpers import compute_cd_l2, compute_summary, mirror_scan
from wfcli import io
from wfcli.completion.predict import predict, predict_raw
from wfcli.data.datasets.registry import BENCHMARKS
from wfcli.errors import UsageError, WfError
from wfcli.evaluation.options import EvaluationOptions
from wfcli.evaluation.protocols.benchmarks import BenchmarkProtocol
from wfcli.evaluation.report.published import PUBLISHED
from wfcli.evaluation.report.tables import format_summaries
from wfcli.models.checkpoint import load_model


def list_cases(name, root, **options):
    return list(BenchmarkProtocol(BENCHMARKS[name], EvaluationOptions(name, root, **options)).iterate_cases())


def test_completion3d_is_scored_on_validation_in_true_units_by_class(tmp_path, leap):
    summary = compute_summary(
        "completion3d", miniatures.write_completion3d(tmp_path), leap, save=tmp_path / "out"
    )
    expected = [
        compute_cd_l2(io.read(tmp_path / f"out/{name}val.h5").points, miniatures.create_shape(f"{name}val"))
        for name in miniatures.SHAPES
    ]
    assert [row["cd_l2"] for row in summary["samples"]] == pytest.approx(expected, rel=1e-5)
    assert summary["cd_l2"] == pytest.approx((np.mean(expected[:3]) + np.mean(expected[3:])) / 2, rel=1e-5)
    assert summary["cd_l2_shrunk"] == pytest.approx(0.7225 * summary["cd_l2"])
    assert summary["threshold"] == 0.01
    assert "emd" not in summary
    text = format_summaries([summary])
    assert f"{summary['cd_l2'] * 1e4:.3f}" in text.splitlines()[3]
    assert "CD-L2 x10,000, beside WalkFormer, Table 1" in text
    for note in [
        "CD-L2 x10,000: the sum",
        "WalkFormer (published)",
        "has 5 shapes",
        "frame of pcn",
        "has 128",
    ]:
        assert note in text
    assert "6.59" not in text  # The published mean of eight classes is not comparable with a mean of two.


def test_split_without_ground_truth_needs_save_or_fidelity(tmp_path, leap):
    root = miniatures.write_completion3d(tmp_path)
    with pytest.raises(UsageError, match="no ground truth, add `save`"):
        compute_summary("completion3d", root, leap, split="test")
    with pytest.raises(UsageError, match="no ground truth, choose from fidelity"):
        compute_summary("completion3d", root, leap, split="test", metrics="cd_l2")
    with pytest.raises(UsageError, match="is inside the input"):
        compute_summary("completion3d", root, leap, split="test", save=root / "test" / "partial")
    assert compute_summary("completion3d", root, leap, split="test", save=tmp_path / "out")["fidelity"] > 0
    with h5py.File(tmp_path / "out" / "all" / "0038.h5") as file:
        assert file["data"].shape == (128, 3)


@pytest.mark.parametrize(
    ("name", "frame"), [("leap", "dataset"), ("leap", "scan"), ("walkformer", "dataset")]
)
def test_scores_are_reproducible_and_independent_of_batch_size_and_other_classes(tmp_path, pcn, name, frame):
    settings = {"points": 256} if name == "walkformer" else {}
    model = miniatures.write_checkpoint(tmp_path / "model", name, frame, **settings)
    options = {"points": 2048, "metrics": "cd_l1,dcd"}
    first, repeated, single = (
        compute_summary("pcn", pcn, model, batch_size=n, **options) for n in (16, 16, 1)
    )
    chairs = compute_summary("pcn", pcn, model, categories=["chair"], **options)
    assert first == repeated
    assert list(chairs["categories"]) == ["chair"]
    for category, other in [("car", single), ("chair", single), ("chair", chairs)]:
        assert other["categories"][category] == pytest.approx(first["categories"][category], rel=1e-5)


def test_walkformer_reaches_the_point_count_with_distinct_passes(tmp_path):
    model = load_model(miniatures.write_checkpoint(tmp_path / "model", "walkformer"))
    passes = predict_raw(model, "dataset", [miniatures.create_view("a").astype(float)], 8 * 64, 0)
    assert len(passes.view(8, 64, 3).unique(dim=0)) == 8


def test_completing_as_is_gives_the_model_the_input_that_is_scored(leap):
    model = load_model(leap)
    scan = miniatures.create_view("chair").astype(float)
    model_inputs = []
    model.register_forward_pre_hook(lambda module, inputs: model_inputs.append(inputs[0]))
    predict(scan, model, as_is=True)
    predict_raw(model, "dataset", [scan], 128, 0)
    of_completion, of_benchmark = model_inputs
    torch.testing.assert_close(of_completion, of_benchmark)


def test_shipped_field_model_is_scored_at_the_benchmarks_point_count():
    scan = miniatures.create_shape("egg", 3000).astype(float) + 7
    (prediction,) = predict_raw(load_model("surface"), "scan", [scan], 2048, 0).numpy()
    assert prediction.shape == (2048, 3)
    assert np.median(KDTree(scan).query(prediction)[0]) < 0.02


def test_pcn_at_2048_points_downsamples_both_clouds_and_lists_sa_net(tmp_path):
    root = miniatures.write_pcn(tmp_path, count=2100)
    assert len(np.unique(list_cases("pcn", root, points=2048)[0].ground_truth, axis=0)) == 2048
    functions = {"dense": lambda scan: miniatures.create_shape("any", 3000)}
    summary = compute_summary("pcn", root, points=2048, functions=functions)
    assert summary["points"] == 2048
    assert summary["published"][0]["rows"]["SA-Net"]["mean"] == 7.74
    with pytest.raises(UsageError, match="16384 or 2048"):
        compute_summary("pcn", root, points=999, functions=functions)


def test_shapenet55_is_cropped_from_eight_corners_at_three_levels(tmp_path, leap):
    root = miniatures.write_shapenet55(tmp_path)
    cases = list_cases("shapenet55", root, categories=["car"])
    assert [len(case.scan) for case in cases] == [192] * 8 + [128] * 8 + [64] * 8
    ground_truth = cases[-1].ground_truth
    farthest = ground_truth[KDTree(ground_truth).query([-1, -1, -1], 256)[1][-64:]]
    np.testing.assert_array_equal(np.unique(cases[-1].scan, axis=0), np.unique(farthest, axis=0))
    summary = compute_summary("shapenet55", root, leap)
    levels = [summary[f"cd_l2_{level}"] for level in ("simple", "moderate", "hard")]
    assert summary["count"] == 72
    assert sorted(levels) == levels
    assert np.mean(levels) == pytest.approx(summary["cd_l2"])
    assert "CD-L2 x1,000" in format_summaries([summary])


def test_mvp_averages_over_every_view(tmp_path):
    summary = compute_summary("mvp", miniatures.write_mvp(tmp_path, "combined"), functions={"f": mirror_scan})
    assert summary["count"] == 78
    assert summary["cd_l2"] == pytest.approx(np.mean([row["cd_l2"] for row in summary["samples"]]))


def test_kitti_has_fidelity_mmd_over_all_splits_and_consistency_by_tracklet(tmp_path, pcn, leap):
    root = tmp_path / "kitti"
    scans = miniatures.write_kitti(root)
    summary = compute_summary("kitti", root, leap, references=pcn, save=tmp_path / "out")
    splits = ("train", "val", "test")
    cars = [miniatures.create_shape(name + split) for name in miniatures.SHAPES[:3] for split in splits]
    predictions = {}
    for sample, row in zip(BENCHMARKS["kitti"].list_split(root, "test"), summary["samples"], strict=True):
        cloud = sample.partials[0].to_dataset_frame(io.read(tmp_path / "out" / f"{sample.name}.ply").points)
        predictions[sample.name.removeprefix("frame_")] = cloud
        assert row["mmd"] == pytest.approx(min(compute_cd_l2(cloud, car) for car in cars), rel=1e-3)
        distances = KDTree(cloud).query(scans[sample.name])[0]
        assert row["fidelity"] == pytest.approx((distances**2).mean(), rel=1e-3, abs=1e-9)
    tracks = [[("9_car_0", "10_car_1"), ("10_car_1", "11_car_0")], [("9_car_1", "10_car_0")]]
    means = [np.mean([compute_cd_l2(predictions[a], predictions[b]) for a, b in track]) for track in tracks]
    assert summary["consistency"] == pytest.approx(np.mean(means), rel=1e-3)
    assert "PoinTr (published)" in format_summaries([summary])
    assert "MMD needs PCN's cars" in format_summaries([compute_summary("kitti", root, leap)])
    with pytest.raises(WfError, match="`references`"):
        compute_summary("kitti", root, leap, metrics="mmd")


def test_published_class_scores_agree_with_their_means():
    """Detects transcription errors. The papers' own means are off by up to 2%."""
    for table in (table for tables in PUBLISHED.values() for table in tables):
        for mean, *classes in (row.values() for row in table.to_json()["rows"].values()):
            assert len(classes) in (0, 8)
            assert not classes or np.mean(classes) == pytest.approx(mean, rel=0.021)
