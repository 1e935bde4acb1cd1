import laspy
import numpy as np
import pytest
import torch
import trimesh

from tests import miniatures
from tests.data.datasets.helpers import create_loader, get_names, list_samples
from wfcli.data.datasets.samples import Source, list_clouds_by_name
from wfcli.data.datasets.shapes import load_shapes
from wfcli.data.loaders import CachedSplit
from wfcli.data.random_generator import ALL_ROWS
from wfcli.errors import FileError


def test_directory_accepts_any_format_count_and_offset_and_drops_outliers(tmp_path):
    offset = np.array([500_000, 4_000_000, 90.0])
    for name, suffix in [("a", ".xyz"), ("b", ".npy"), ("c", ".h5")]:
        miniatures.write_cloud(tmp_path / "complete" / f"{name}.npy", miniatures.create_shape(name) + offset)
        miniatures.write_cloud(
            tmp_path / "partial" / f"{name}{suffix}",
            np.vstack([miniatures.create_view(name), [50, 0, 0]]) + offset,
        )
    assert len(list_samples("folder", tmp_path, "train")) == 2
    assert len(list_samples("folder", tmp_path, "val")) == 1
    pairs = next(
        create_loader(list_samples("folder", tmp_path, "all"), tmp_path, "scan", raw=True).iterate_batches(
            0, ALL_ROWS
        )
    )
    assert torch.cdist(pairs.scan.double(), pairs.truth.double()).amin(2).max() < 1e-5
    assert pairs.scan.square().sum(-1).mean().sqrt() == pytest.approx(1 / 3, rel=0.11)
    miniatures.write_cloud(tmp_path / "partial" / "b.npy", miniatures.create_view("b"))
    with pytest.raises(FileError, match=r"b\.npy: lies far outside"):
        CachedSplit(list_samples("folder", tmp_path, "all"), tmp_path, True)
    miniatures.write_cloud(tmp_path / "partial" / "b.ply", miniatures.create_view("b"))
    with pytest.raises(FileError, match="same name"):
        list_samples("folder", tmp_path, "all")


def test_split_directories_define_the_splits(tmp_path):
    for path in ["train/a", "train/b", "train/c", "test/d"]:
        miniatures.write_cloud(tmp_path / f"{path}.npy", miniatures.create_shape(path))
    train, val, test = (
        get_names(list_samples("folder", tmp_path, split)) for split in ("train", "val", "test")
    )
    assert (train | val, len(val), train & val, test) == ({"a", "b", "c"}, 1, set(), {"d"})


@pytest.mark.parametrize("suffix", [".obj", ".ply"])
def test_mesh_file_is_read_as_surface_samples(tmp_path, suffix):
    trimesh.creation.box().export(tmp_path / f"box{suffix}")
    points = Source(tmp_path / f"box{suffix}").read()
    assert np.abs(points).max(1) == pytest.approx(0.5)
    assert np.abs(points).min(1).mean() == pytest.approx(1 / 6, abs=0.01)


def test_mesh_directory_skips_archive_metadata_and_follows_symlinks(tmp_path):
    for directory in ("set/__MACOSX", "elsewhere"):
        (tmp_path / directory).mkdir(parents=True)
    for name in ("set/a.obj", "elsewhere/b.obj"):
        trimesh.creation.box().export(tmp_path / name)
    for name in ("set/._a.obj", "set/__MACOSX/a.obj"):
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    (tmp_path / "set/linked").symlink_to(tmp_path / "elsewhere")
    shapes = load_shapes(tmp_path / "set")
    assert {shape.name for shape in (*shapes.train, *shapes.held_out)} == {"a.obj", "linked--b.obj"}

    (tmp_path / "elsewhere/line.obj").write_text("v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n")
    with pytest.raises(FileError, match=r"linked.line\.obj: the mesh has no surface"):
        load_shapes(tmp_path / "set")


def test_text_file_of_prose_is_skipped(tmp_path):
    np.savetxt(tmp_path / "a.txt", np.eye(3))
    (tmp_path / "README.txt").write_text("Scanned on Monday\n")
    assert list(list_clouds_by_name(tmp_path)) == ["a"]


def test_cloud_in_degrees_is_rejected_by_name(tmp_path):
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('GEOGCS["x",UNIT["degree",0.01745]]'))
    survey = laspy.LasData(header)
    survey.xyz = np.eye(3)
    survey.write(tmp_path / "a.las")
    with pytest.raises(FileError, match=r"a\.las: the coordinates are in degrees"):
        Source(tmp_path / "a.las").read()
