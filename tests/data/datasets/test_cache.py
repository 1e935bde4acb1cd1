import shutil

import numpy as np
import pytest
from scipy.spatial import KDTree

from tests import miniatures
from tests.data.datasets.helpers import create_loader, list_samples
from wfcli.data.datasets.cache import load_cached_clouds
from wfcli.data.datasets.samples import Source
from wfcli.data.loaders import CachedSplit
from wfcli.data.random_generator import ALL_ROWS
from wfcli.errors import FileError


def test_real_completion3d_and_pcn_files_are_cached(tmp_path, test_data):
    for kind in ("gt", "partial"):
        (tmp_path / "val" / kind / miniatures.CAR).mkdir(parents=True)
        shutil.copy(
            test_data / "samples/completion3d" / f"{kind}.h5",
            tmp_path / "val" / kind / miniatures.CAR / "a.h5",
        )
    split = CachedSplit(list_samples("completion3d", tmp_path, "val"), tmp_path, False)
    assert len(split.partials[0]) == len(np.unique(split.samples[0].partials[0].read(), axis=0)) < 2048
    assert np.median(KDTree(split.completes[0]).query(split.partials[0])[0]) < 0.02
    demos = load_cached_clouds(
        [Source(path) for path in (test_data / "samples/pcn").iterdir()], "scans", tmp_path
    )
    assert len(demos.bounds) == 4
    assert np.diff(demos.ends).min() > 700


def test_cache_is_reused_until_a_file_changes_and_rebuilt_if_corrupt(tmp_path, monkeypatch):
    monkeypatch.setenv("WF_DATA_CACHE", str(tmp_path / "cache"))
    sources = [
        Source(miniatures.write_cloud(tmp_path / f"{name}.npy", miniatures.create_shape(name)))
        for name in "ab"
    ]
    first = load_cached_clouds(sources, "shapes", "label")[1].copy()
    np.testing.assert_array_equal(np.unique(first, axis=0), np.unique(miniatures.create_shape("b"), axis=0))
    with monkeypatch.context() as patch:
        patch.delattr(Source, "read")
        np.testing.assert_array_equal(load_cached_clouds(sources, "shapes", "label")[1], first)
    next((tmp_path / "cache").glob("*.f32")).write_bytes(b"short")
    np.testing.assert_array_equal(load_cached_clouds(sources, "shapes", "label")[1], first)
    miniatures.write_cloud(sources[1].path, miniatures.create_shape("b", 7))
    assert len(load_cached_clouds(sources, "shapes", "label")[1]) == 7
    assert len(list((tmp_path / "cache").glob("*.f32"))) == 1


def test_empty_cloud_is_named_and_leaves_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WF_DATA_CACHE", str(tmp_path / "cache"))
    with pytest.raises(FileError, match=r"empty\.ply: .*no points"):
        load_cached_clouds(
            [Source(miniatures.write_cloud(tmp_path / "empty.ply", np.empty((0, 3))))], "shapes", 0
        )
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] in ([], [".lock"])


def test_large_file_sorted_by_height_is_sampled_uniformly(tmp_path):
    tower = miniatures.create_shape("tower", 100_000)
    tower = tower[np.argsort(tower[:, 1])]
    for kind in ("partial", "complete"):
        miniatures.write_cloud(tmp_path / kind / "tower.npy", tower)
    pairs = next(
        create_loader(list_samples("folder", tmp_path, "all"), tmp_path).iterate_batches(0, ALL_ROWS)
    )
    for cloud in (pairs.scan, pairs.truth):
        assert np.ptp(cloud[0, :, 1].numpy()) > 0.85 * np.ptp(tower[:, 1])
