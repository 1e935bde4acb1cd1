"""An output keeps the input's digits, decimal mark, CRS and grid, or the loss is reported."""

import laspy
import numpy as np
import pyproj
import pytest

from wfcli import WfError, io
from wfcli.batch.inspection import inspect_file
from wfcli.io.crs import Crs
from wfcli.io.mesh import MESH_SUFFIXES, join_meshes


def create_completed_cloud(rng, northing):
    """Return millimetre coordinates, one row at the origin, and one synthetic point."""
    points = np.round(rng.uniform(0, 4, (200, 3)) + np.array([499_999, northing, 100]), 3)
    return io.Cloud(np.vstack([points, np.zeros(3)])).with_new_points(points[:1] + np.pi / 10, [0])


@pytest.mark.parametrize("northing", [1_000_000, 4_200_000])
def test_las_keeps_measured_digits_with_a_scale_for_each_axis(tmp_path, rng, northing):
    cloud = create_completed_cloud(rng, northing)
    io.write(cloud, tmp_path / "a.las")
    actual = laspy.read(tmp_path / "a.las")
    assert actual.header.scales[2] < actual.header.scales[1] == 0.001
    np.testing.assert_allclose(actual.xyz[:-1], cloud.points[:-1], rtol=0, atol=1e-8)
    assert not actual.xyz[-2].any()


def test_las_rejects_a_scale_that_moves_measured_points(tmp_path, rng):
    with pytest.raises(WfError, match=r"a\.laz: y spans .* up to 0\.005; write \.ply"):
        io.write(create_completed_cloud(rng, 5_000_000), tmp_path / "a.laz")
    assert not list(tmp_path.iterdir())


def test_las_reports_a_small_rounding_error(tmp_path, rng, get_log_text):
    io.write(np.round(rng.uniform(0, 100, (50, 3)), 8), tmp_path / "a.las")
    assert "moves measured points by up to 5e-08" in get_log_text()


def test_decimal_comma_is_kept_beside_text_columns(tmp_path):
    expected = "Nr;X;Y;Z;Code\n1;32512345,754;5412347,632;311,956;007\n2;32512345,6;5412347,3;311,9;a.b\n"
    (tmp_path / "a.csv").write_text(expected)
    io.write(io.read(tmp_path / "a.csv"), tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text() == expected


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
def test_mesh_keeps_its_crs(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    mesh = io.Mesh(np.eye(3), [[0, 1, 2]], crs=Crs(pyproj.CRS(2227).to_wkt()))
    io.write_mesh(join_meshes({"part": mesh}), path)
    assert (tmp_path / "a.prj").exists() == (suffix != ".ply")
    assert pyproj.CRS(io.read_mesh(path).crs.wkt).to_epsg() == 2227
    assert io.read(path).crs.unit_name == "US survey foot"
    io.write_mesh(io.Mesh(mesh.vertices, mesh.faces), path)
    assert io.read_mesh(path).crs is None


def test_lost_grid_is_reported_after_adding_points(tmp_path, get_log_text):
    header = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 2\nHEIGHT 2\nPOINTS 4\nDATA ascii\n"
    (tmp_path / "a.pcd").write_text(header + "0 0 1\n1 0 1\n0 1 1\n1 1 1\n")
    io.write(io.read(tmp_path / "a.pcd").with_new_points([[0, 0, 2]], [0]), tmp_path / "b.pcd")
    assert "the pixel grid" in get_log_text()


@pytest.mark.parametrize(("name", "expected"), [("a.e57", "metre"), ("a.ply", None)])
def test_units_without_a_crs_come_from_the_format(tmp_path, survey_cloud, name, expected):
    io.write(survey_cloud, tmp_path / name)
    assert inspect_file(tmp_path / name).summarise()["units"] == expected
