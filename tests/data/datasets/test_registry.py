import numpy as np
import pytest
from scipy.spatial import KDTree

from tests import miniatures
from tests.data.datasets.helpers import get_names, list_samples
from wfcli.data.datasets.kitti_cars import read_tracks
from wfcli.data.datasets.registry import BENCHMARKS
from wfcli.data.datasets.samples import Source
from wfcli.errors import FileError, UsageError


def test_completion3d_is_found_below_data_and_through_the_environment(tmp_path, monkeypatch):
    miniatures.write_completion3d(tmp_path)
    miniatures.write_pcn(tmp_path / "ShapeNetCompletion")
    monkeypatch.setenv("WF_DATA", str(tmp_path))
    sample = list_samples("completion3d", None, "val")[3]
    assert (sample.name, sample.category) == (f"{miniatures.CHAIR}/d4val", "chair")
    np.testing.assert_array_equal(sample.complete.read(), miniatures.create_shape(sample.name))
    assert [(s.name, s.complete) for s in list_samples("completion3d", tmp_path, "test")][1] == (
        "all/0038",
        None,
    )
    assert len(list_samples("pcn", None, "test")) == 5


@pytest.mark.parametrize("pack", ["common", "hybrid", "ply"])
def test_each_pcn_pack_is_read_even_under_a_directory_named_complete(tmp_path, pack):
    root = miniatures.write_pcn(tmp_path / "complete" / "partial", pack)
    (root / "train" / "complete" / miniatures.CAR / "._a1train.pcd").write_text("remaining by an archiver")
    for split, views in [("train", 8), ("val", 1), ("test", 1)]:
        samples = list_samples("pcn", root, split)
        assert [sample.name for sample in samples] == [name + split for name in miniatures.SHAPES]
        assert len(samples[1].partials) == views
        np.testing.assert_array_equal(
            samples[1].partials[-1].read(), miniatures.create_view(samples[1].name, views - 1)
        )


def test_layout_error_names_actual_contents_expected_layout_and_download(tmp_path):
    (tmp_path / "notes").mkdir()
    for name in BENCHMARKS:
        with pytest.raises(FileError, match=r"found notes/; expected .+; get .+github"):
            BENCHMARKS[name].find_root(tmp_path)
        with pytest.raises(UsageError, match=r"WF_DATA.*github"):
            BENCHMARKS[name].find_root(None)
    (tmp_path / "train.lmdb").touch()
    with pytest.raises(FileError, match=r"LMDB pack.*download the ShapeNetCompletion"):
        list_samples("pcn", tmp_path, "train")
    (miniatures.write_pcn(tmp_path) / "val" / "complete" / f"{miniatures.CAR}/a1val.pcd").unlink()
    with pytest.raises(FileError, match=r"a1val.00.pcd: has no complete cloud"):
        list_samples("pcn", tmp_path, "val")


@pytest.mark.parametrize("name", ["shapenet55", "shapenet34"])
def test_shapenet_is_normalised_and_validates_on_part_of_train(tmp_path, name):
    train, val, test = (
        list_samples(name, miniatures.write_shapenet55(tmp_path), split) for split in ("train", "val", "test")
    )
    assert (len(train), len(val), len(test), len(get_names(train + val + test))) == (3, 2, 3, 8)
    points = test[0].complete.read()
    assert (*points.mean(0), np.linalg.norm(points, axis=1).max()) == pytest.approx((0, 0, 0, 1))
    if name == "shapenet34":
        assert not get_names(list_samples(name, tmp_path, "novel")) & get_names(test)


@pytest.mark.parametrize("pack", ["combined", "by resolution"])
def test_mvp_pairs_each_of_26_views_with_its_shape(tmp_path, pack):
    samples = list_samples("mvp", miniatures.write_mvp(tmp_path, pack), "test")
    assert [sample.category for sample in samples] == ["car", "car", "skateboard"]
    for sample in samples:
        assert len(sample.partials) == 26
        assert KDTree(sample.complete.read()).query(sample.partials[25].read())[0].max() == 0
    assert (len(list_samples("mvp", tmp_path, "train")), len(list_samples("mvp", tmp_path, "val"))) == (3, 1)
    with pytest.raises(FileError, match=r"gt_8192pts\.h5 is missing"):
        list_samples("mvp", tmp_path, "test", 8192)


def test_kitti_cars_are_read_in_the_box_frame_and_grouped_by_tracklet(tmp_path):
    expected = miniatures.write_kitti(tmp_path)
    for sample in list_samples("kitti", tmp_path, "test"):
        (car,) = sample.partials
        np.testing.assert_allclose(car.read(), expected[sample.name], atol=1e-6)
        np.testing.assert_allclose(car.to_file_frame(car.read()), Source(car.path).read(), atol=1e-9)
    assert read_tracks(tmp_path)[1] == [("frame_9_car_1", "frame_10_car_0")]
    car.box_path.write_text("1 2 3")
    with pytest.raises(FileError, match=r"bboxes.*8 rows"):
        car.read()
