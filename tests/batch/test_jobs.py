import os
from pathlib import Path

import numpy as np
import pytest

from wfcli.batch.inputs import list_inputs
from wfcli.batch.jobs import find_companion_file, parse_shard, plan_jobs
from wfcli.errors import FileError
from wfcli.io import CLOUD_SUFFIXES, get_format_suffix


@pytest.fixture
def create_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def create_files(*names, content="1 2 3\n"):
        for path in map(Path, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)

    return create_files


def plan_outputs(*inputs, suffix=None, output_directory="out"):
    files = list_inputs(list(map(Path, inputs)), CLOUD_SUFFIXES, [Path(output_directory)]).files
    jobs = plan_jobs(files, Path(output_directory), lambda path: suffix or get_format_suffix(path), {})
    return [job.output.relative_to(output_directory).as_posix() for job in jobs]


def test_the_tree_is_mirrored(create_files):
    create_files("a/scans/x.ply", "a/scans/deep/y.PCD", "b/scans/x.ply", "z.copc.laz", "a/scans/out/x.ply")
    Path("a/scans/deep/loop").symlink_to("..")
    assert plan_outputs("a/scans", output_directory="a/scans/out") == ["deep/y.PCD", "x.ply"]
    assert plan_outputs("b/scans", "z.copc.laz", "./z.copc.laz") == ["scans/x.ply", "z.laz"]
    assert plan_outputs("a/scans/x.ply", "b/scans/x.ply") == ["a/scans/x.ply", "b/scans/x.ply"]


def test_format_change_keeps_names_distinct(create_files):
    create_files("in/a.pcd", "in/a.ply", "in/a.bin", "in/b.pcd.bin", "in/c.xyz.gz")
    assert plan_outputs("in", suffix=".bin") == ["a.bin", "a_pcd.bin", "a_ply.bin", "b.pcd.bin", "c.bin"]


@pytest.mark.parametrize("seed", range(20))
def test_output_names_never_collide(create_files, seed):
    rng = np.random.default_rng(seed)
    choices = (["p", "q", "q/p"], ["a", "A", "a_ply", "a_2", "a_ply_2"], [".ply", ".PLY", ".pcd", ".pcd.bin"])
    names = {"{}/{}{}".format(*map(rng.choice, choices)) for _ in range(25)}
    create_files(*names)
    output_names = plan_outputs("p", "q", "q/p", min(names), suffix=[None, ".ply", ".bin"][seed % 3])
    assert len({name.lower() for name in output_names}) == len(output_names) == len(names)


def test_directory_listing_takes_only_clouds(create_files):
    create_files("in/cloud.txt", content="Survey of 3 May\nx;y;z\n1,5;2,5;3,5\n4;5;6\n")
    create_files("in/damaged.txt", content="1 2 3\n4 5 6\n7 8")
    create_files("in/notes.txt", content="Scanned on 3 May, 4 June and 5 July by the 2 of us.\n")
    create_files("in/label.txt", content="Car 0.00 0 1.95 354 185 549 294 1.4 1.7 4.0 -2.0 1.6 10.0 0.5\n")
    create_files("in/calib.txt", content="P0: 1 0 0 0 0 1 0 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\n")
    create_files("in/empty.txt", "in/photo.jpg", "in/._cloud.ply", content="")
    listing = list_inputs([Path("in")], CLOUD_SUFFIXES)
    assert ([path.name for path in listing.files], len(listing.passed_over)) == (
        ["cloud.txt", "damaged.txt"],
        6,
    )
    assert Path("in/notes.txt") in list_inputs([Path("in"), Path("in/notes.txt")], CLOUD_SUFFIXES).files


@pytest.mark.parametrize("shard_count", [1, 2, 3, 8])
@pytest.mark.parametrize("first_index", [0, 1])
def test_shards_partition_the_files_evenly(shard_count, first_index):
    paths = [Path(f"day{number % 4}/{number:06}.bin") for number in range(1600)]
    shards = [parse_shard(f"{first_index + index}/{shard_count}") for index in range(shard_count)]
    membership = np.array([[path in shard for shard in shards] for path in paths])
    assert (membership.sum(axis=1) == 1).all()
    assert membership.sum(axis=0) == pytest.approx([1600 / shard_count] * shard_count, rel=0.2)


@pytest.mark.skipif(os.name != "posix", reason="//missing is a network path on Windows")
def test_paths_that_differ_only_in_their_anchor_get_different_outputs(create_files):
    # As two drive letters do on Windows.
    assert plan_outputs("/missing/a.ply", "//missing/a.ply") == ["missing/a.ply", "missing/a_2.ply"]


def test_frames_pair_with_their_own_file_or_their_sequences(create_files):
    create_files("labels/000007.txt", "labels/0001.txt", "labels/b/000007.txt")
    actual = [
        find_companion_file(Path(name), Path("labels"))
        for name in ("a/000007.bin", "b/000007.pcd.bin", "0001/3.bin")
    ]
    assert actual == [Path("labels/000007.txt"), Path("labels/b/000007.txt"), Path("labels/0001.txt")]
    with pytest.raises(FileError, match=r"no 9\.txt"):
        find_companion_file(Path("a/9.bin"), Path("labels"))


def test_a_frames_directory_holds_companions_named_after_their_option(create_files):
    create_files("frames/1/depth.png", "frames/1/mask.png", "frames/2/depth.png", "frames/mask.png")

    def find_mask(source, directory):
        return find_companion_file(Path(source), Path(directory), (".png",), "mask")

    assert find_mask("frames/1/depth.png", "frames") == Path("frames/1/mask.png")
    assert find_mask("frames/1/depth.png", "frames/1") == Path("frames/1/mask.png")
    for directory in ("frames", "frames/2"):
        with pytest.raises(FileError, match=r"no other depth\.png or 2.mask\.png"):
            find_mask("frames/2/depth.png", directory)
