import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image

import wfcli
from tests import miniatures
from wfcli.errors import UsageError
from wfcli.evaluation.api import evaluate
from wfcli.evaluation.options import EvaluationOptions
from wfcli.models.checkpoint import load_checkpoint
from wfcli.training.loop import train
from wfcli.training.plan import plan_run


def write_complete_clouds(root, scale=1):
    for name in "abc":
        miniatures.write_cloud(root / f"{name}.ply", scale * miniatures.create_shape(name, 50 + ord(name)))
    return root


def write_meshes(root):
    for index in range(20):
        directory = root / ["boxes", "slabs"][index % 2]
        directory.mkdir(parents=True, exist_ok=True)
        trimesh.creation.box([1, 1 + index, 2]).export(directory / f"{index}.stl")
    return root


DATASET_WRITERS = {
    "completion3d": lambda root: miniatures.write_completion3d(root).parents[1],
    "pcn": miniatures.write_pcn,
    "shapenet55": miniatures.write_shapenet55,
    "shapenet34": miniatures.write_shapenet55,
    "mvp": lambda root: miniatures.write_mvp(root, "by resolution"),
    "folder": write_complete_clouds,
}


def plan_tiny_run(tmp_path, dataset, data, model="leap", settings=None, epochs=2, **options):
    settings = miniatures.BRIEF | miniatures.TINY[model] | (settings or {})
    options |= {"model": model, "dataset": dataset, "data": data, "settings": settings, "epochs": epochs}
    return plan_run(tmp_path / "run", device="cpu", **options)


@pytest.mark.parametrize("model", ["leap", "walkformer"])
@pytest.mark.parametrize("dataset", DATASET_WRITERS)
def test_point_models_train_on_every_dataset(tmp_path, dataset, model):
    run = plan_tiny_run(tmp_path, dataset, DATASET_WRITERS[dataset](tmp_path / "data"), model)
    status = train(run)
    assert status.skipped_steps == 0
    assert status.steps == -(-2 * len(run.loader.train.samples) // 4)
    assert not set(run.loader.train.samples) & set(run.loader.held_out.samples)
    assert load_checkpoint(run.directory).frame == ("scan" if dataset == "folder" else "dataset")


def test_the_cache_is_shared_by_equivalent_paths(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "wfcli")
    monkeypatch.chdir(tmp_path)
    root = miniatures.write_pcn(tmp_path / "pcn")
    for index, data in enumerate([root.relative_to(tmp_path), root, root / ".." / "pcn"]):
        caplog.clear()
        plan_run(
            tmp_path / str(index), model="leap", dataset="pcn", data=data, settings=miniatures.TINY["leap"]
        )
        assert ("reading" in caplog.text) == (index == 0)


def test_leap_learns_without_the_test_split_and_completes_a_scan(tmp_path):
    data = miniatures.write_pcn(tmp_path / "data")
    shutil.move(data / "test", tmp_path / "aside")
    run = plan_tiny_run(tmp_path, "pcn", data, settings={"pictured": 1}, epochs=60, frame="scan")
    train(run)
    assert np.asarray(Image.open(run.directory / "validation.png")).std() > 5
    shutil.move(tmp_path / "aside", data / "test")
    untrained = miniatures.write_checkpoint(tmp_path / "untrained", frame="scan")
    after, before = evaluate(EvaluationOptions("pcn", data, models=[run.directory, untrained])).summarise()[
        "methods"
    ]
    assert after["cd_l2"] < 0.5 * before["cd_l2"]
    scan = miniatures.create_view("new") * 100 + 3000
    assert len(wfcli.complete(scan, run.directory, points=50)) == len(scan) + 50


def test_leap_takes_the_benchmarks_count_and_a_category_restricts_both_splits(tmp_path):
    settings = {key: value for key, value in miniatures.TINY["leap"].items() if key != "outputs"}
    data = miniatures.write_pcn(tmp_path / "data")
    run = plan_run(
        tmp_path / "run", model="leap", dataset="pcn", data=data, categories=["chair"], settings=settings
    )
    assert (run.model.config.outputs, run.training.mirror, run.training.epoch_pairs) == (16384, 0.5, 2)
    assert {sample.category for sample in run.loader.held_out.samples} == {"chair"}
    with pytest.raises(UsageError, match="choose from car, chair"):
        plan_tiny_run(tmp_path, "pcn", data, categories=["boat"])


def test_meshes_take_a_category_and_the_dataset_frame(tmp_path):
    data = write_meshes(tmp_path / "data")
    category = plan_tiny_run(tmp_path, "meshes", data).loader.shapes.held_out[0].category
    run = plan_tiny_run(tmp_path, "meshes", data, "surface", categories=[category], frame="dataset")
    assert {shape.category for shape in run.loader.shapes.train} == {category}
    pairs = run.loader.get_validation_batch(2, 0)
    assert (pairs.truth.amax(1) - pairs.truth.amin(1)).norm(dim=1).tolist() == pytest.approx([1, 1], abs=0.05)
    assert pairs.up.tolist() == [[0, 1, 0]] * 2


def test_the_kitti_recipe_fine_tunes_on_sparse_cars_in_the_parents_frame(tmp_path):
    parent = miniatures.write_checkpoint(tmp_path / "parent", "walkformer")
    data = miniatures.write_pcn(tmp_path / "data")
    run = plan_run(
        tmp_path / "run", init=parent, recipe="kitti", data=data, epochs=1, settings=miniatures.BRIEF
    )
    assert {sample.category for sample in run.loader.train.samples} == {"car"}
    assert run.loader.config.fewest_points and run.loader.config.scale_jitter
    assert (train(run).skipped_steps, run.options.frame, run.training.learning_rate) == (0, "dataset", 1e-4)


def test_one_shape_of_a_few_points_is_enough(tmp_path, caplog):
    miniatures.write_cloud(tmp_path / "data" / "only.xyz", miniatures.create_shape("only", 10))
    assert train(plan_tiny_run(tmp_path, "folder", tmp_path / "data")).skipped_steps == 0
    assert "same shape" in caplog.text


@pytest.mark.parametrize(
    ("dataset", "options", "cause"),
    [
        ("pcn", {"model": "surface"}, "trains on occupancy"),
        ("kitti", {}, "no complete shapes.*recipe"),
        ("redwood", {}, "reserved for testing"),
        ("pcn", {"recipe": "kitti"}, "give `init`"),
        ("folder", {"frame": "dataset"}, "use `frame=.scan"),
        ("folder", {"frame": "world"}, "choose scan or dataset"),
        ("folder", {"settings": {"mirror": 0.5}}, "does not apply"),
        ("other", {}, "choose from synthetic"),
    ],
)
def test_an_unsuitable_dataset_is_rejected_with_its_cause(tmp_path, dataset, options, cause):
    with pytest.raises(UsageError, match=cause):
        plan_tiny_run(tmp_path, dataset, write_complete_clouds(tmp_path / "data", 1000), **options)
    assert not (tmp_path / "run").exists()
