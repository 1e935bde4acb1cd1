"""PDAL and PCL read what wf writes. Each test is skipped unless its program is on PATH."""

import shutil
import subprocess

import numpy as np
import pytest

from wfcli import io
from wfcli.io import Cloud
from wfcli.io.cloud import Source
from wfcli.io.crs import Crs


def read_with_pdal(path):
    if not shutil.which("pdal"):
        pytest.skip("PDAL is not on PATH")
    table = path.with_suffix(".pdal.txt")
    subprocess.run(["pdal", "translate", path, table, "--writers.text.precision=9"], check=True)
    return np.genfromtxt(table, delimiter=",", names=True, case_sensitive="lower")


@pytest.mark.parametrize("suffix", [".las", ".laz", ".ply", ".pcd", ".csv", ".pts"])
def test_pdal_reads_what_we_write(survey_cloud, tmp_path, suffix):
    cloud = survey_cloud.with_new_points(survey_cloud.points[:5] + 0.25, range(5), confidence=0.5)
    io.write(cloud, tmp_path / f"out{suffix}")
    table = read_with_pdal(tmp_path / f"out{suffix}")
    np.testing.assert_allclose(np.c_[table["x"], table["y"], table["z"]], cloud.points, 0, 1e-6)
    if suffix != ".pts":  # PDAL shifts a PTS intensity, and the marks are in the side file.
        assert np.array_equal(table["intensity"], cloud.attributes["intensity"])
        assert np.array_equal(table["label"], cloud.attributes["label"])
        assert table["scalar_synthetic" if suffix == ".ply" else "synthetic"].tolist() == [0] * 50 + [1] * 5
    if suffix != ".pcd":  # PDAL does not unpack a PCD's colour.
        assert np.array_equal(table["red"], cloud.attributes["red"] * (256.0 if "la" in suffix else 1))


@pytest.mark.parametrize(
    "name", ["laspy_append-bug.laz", "pdal_extrabytes.las", "pcl_colored_cloud.pcd", "pcl_bunny.pcd"]
)
def test_pdal_reads_input_points_unchanged(test_data, tmp_path, name):
    original = shutil.copy(test_data / "formats" / name, tmp_path / name)
    cloud = io.read(original)
    io.write(cloud.with_new_points(cloud.points[:2] + 0.01, [0, 1]), tmp_path / f"out-{name}")
    after = read_with_pdal(tmp_path / f"out-{name}")
    assert after["synthetic"][-2:].all()
    np.testing.assert_allclose(after["x"][:-2], cloud.points[:, 0], 0, 1e-8)
    if ".la" in name:
        assert np.array_equal(after[:-2], read_with_pdal(original))


def make_annotated_cloud(points):
    """Return a completion with unusual field names, a CRS and a viewpoint."""
    attributes = {name: np.arange(len(points), dtype="f4") for name in ("Illuminance_(PCV)", "温", "2nd")}
    attributes |= dict.fromkeys(("red", "green", "blue"), np.full(len(points), 200, "u1"))
    source = Source(crs=Crs("", {3072: 32610}), coordinate_type=np.dtype("f4"))
    cloud = Cloud(points, attributes, source, viewpoints=np.array([1.0, 2, 3]))
    return cloud.with_new_points(points[:5] + 0.25, range(5), confidence=0.5, object_ids=[1] * 5)


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".laz", ".e57"])
def test_pdal_reads_unusual_names_and_header_records(tmp_path, rng, suffix):
    cloud = make_annotated_cloud(rng.normal(size=(50, 3)))
    io.write(cloud, tmp_path / f"a{suffix}", {"options": "a b " * 500})
    table = read_with_pdal(tmp_path / f"a{suffix}")
    np.testing.assert_allclose(np.c_[table["x"], table["y"], table["z"]], cloud.points, 0, 1e-6)
    if suffix != ".e57":  # PDAL ignores extension fields.
        assert table["illuminance_pcv"][49] == 49


def convert_with_pcl(program, *arguments):
    if not shutil.which(program):
        pytest.skip("PCL's tools are not on PATH")
    subprocess.run([program, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("encoding", ["0", "1"])
def test_pcl_reads_every_point_of_its_own_files_after_a_completion(tmp_path, rng, encoding):
    cloud = make_annotated_cloud(rng.normal(size=(50, 3)))
    io.write(cloud, tmp_path / "a.pcd", {"options": "a b " * 500})
    convert_with_pcl("pcl_pcd2ply", "-format", encoding, tmp_path / "a.pcd", tmp_path / "b.ply")
    exported = io.read(tmp_path / "b.ply")
    np.testing.assert_allclose(exported.points, cloud.points, 0, 1e-5)
    assert exported.colours.tolist() == [[200] * 3] * 55
    completed = exported.with_new_points(exported.points[:7] + 1, range(7), confidence=0.5)
    io.write(completed, tmp_path / "c.ply", {"options": "a b " * 500})
    convert_with_pcl("pcl_ply2pcd", tmp_path / "c.ply", tmp_path / "d.pcd")
    actual = io.read(tmp_path / "d.pcd")
    np.testing.assert_allclose(actual.points, completed.points, 0, 1e-5)
    assert actual.synthetic.sum() == 12
