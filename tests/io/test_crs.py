"""Units and degrees, and their round trip through every format."""

import laspy
import numpy as np
import pyproj
import pytest

from wfcli import io
from wfcli.errors import WfError
from wfcli.io import Cloud
from wfcli.io.cloud import Source
from wfcli.io.crs import Crs
from wfcli.io.registry import read_crs

FOOT = 0.3048
SURVEY_FOOT = 1200 / 3937
UTM = pyproj.CRS(32610).to_wkt("WKT1_GDAL")


@pytest.mark.parametrize(
    ("crs", "metres_per_unit", "z_scale"),
    [
        (Crs(UTM), 1, 1),
        (Crs(UTM, {4099: 9002}), 1, FOOT),
        (Crs(UTM, {3076: 9002, 4099: 9001}, prefer_wkt=False), FOOT, 1 / FOOT),
        (Crs("", {3072: 32610, 4096: 8228}), 1, FOOT),
        (Crs("", {3072: 2263, 4096: 5703}), SURVEY_FOOT, 1 / SURVEY_FOOT),
        (Crs("", {3072: 32767, 3076: 9003, 4099: 9001}), SURVEY_FOOT, 1 / SURVEY_FOOT),
        (Crs(pyproj.CRS("EPSG:2992+5703").to_wkt()), FOOT, 1 / FOOT),
        (Crs(pyproj.CRS(2263).to_wkt("WKT1_ESRI")), SURVEY_FOOT, 1),
        (Crs(pyproj.CRS(4978).to_wkt()), 1, 1),
        (Crs('COMPD_CS["c",PROJCS["p",UNIT["metre",1]],VERT_CS["v",UNIT["foot",0.3048]]]'), 1, FOOT),
    ],
)
def test_units_are_read_and_kept_as_wkt(crs, metres_per_unit, z_scale):
    for actual in (crs, Crs(crs.to_wkt())):
        assert actual.metres_per_unit == pytest.approx(metres_per_unit)
        assert actual.get_axis_scale() == pytest.approx([1, 1, z_scale])


@pytest.mark.parametrize("crs", [Crs('GEOGCS["g"]'), Crs(pyproj.CRS(4979).to_wkt()), Crs("", {2048: 4326})])
def test_geographic_crs_has_no_axis_scale(crs):
    with pytest.raises(WfError, match="degrees"):
        crs.get_axis_scale()


@pytest.mark.parametrize("suffix", io.CLOUD_SUFFIXES)
def test_degrees_stay_degrees_through_conversions(tmp_path, suffix):
    (tmp_path / "a.csv").write_text(
        "Name,Latitude,Longitude,Ellipsoidal height\nA,47.25,8.5,400\nB,47.5,8.75,400\n"
    )
    io.write(io.read(tmp_path / "a.csv"), tmp_path / f"b{suffix}")
    io.write(io.read(tmp_path / f"b{suffix}"), tmp_path / "c.ply")
    cloud = io.read(tmp_path / "c.ply")
    assert cloud.points[0].tolist() == [8.5, 47.25, 400]
    with pytest.raises(WfError, match="degrees"):
        cloud.get_axis_scale()


def test_degrees_are_recognised_from_the_values(rng):
    unit_cube = rng.uniform(0, 1, (100, 3))
    with pytest.raises(WfError, match="degrees"):
        Cloud(unit_cube * [1e-4, 1e-4, 5] + [8.5, 47.3, 400]).get_axis_scale()
    pole = unit_cube * [0.05, 0.05, 12] + [8.5, 47.3, 400]
    assert Cloud(pole).crs is None


@pytest.mark.parametrize("suffix", [suffix for suffix in io.CLOUD_SUFFIXES if suffix != ".bin"])
def test_prj_file_is_read_and_written(tmp_path, survey_cloud, suffix):
    io.write(survey_cloud, tmp_path / "in.xyz")
    (tmp_path / "in.prj").write_text(UTM)
    io.write(io.read(tmp_path / "in.xyz"), tmp_path / f"out{suffix}")
    assert (tmp_path / "out.prj").read_text() == UTM
    assert read_crs(tmp_path / f"out{suffix}").name == "WGS 84 / UTM zone 10N"
    io.write(np.eye(3), tmp_path / f"out{suffix}")
    assert not (tmp_path / "out.prj").exists()


def test_prj_file_of_another_file_is_not_changed(tmp_path):
    (tmp_path / "site.shp").touch()
    (tmp_path / "site.prj").write_text(UTM)
    io.write(Cloud(np.eye(3), source=Source(crs=Crs("", {3072: 2263}))), tmp_path / "site.csv")
    assert io.read(tmp_path / "site.csv").crs.unit_name == "US survey foot"
    io.write(np.eye(3), tmp_path / "site.csv")
    assert io.read(tmp_path / "site.csv").crs is None
    assert (tmp_path / "site.prj").read_text() == UTM


def test_geo_keys_reach_a_new_las_file_as_wkt(tmp_path, survey_cloud):
    survey_cloud.source = Source(crs=Crs("", {1024: 1, 3072: 32610, 4096: 8228}))
    io.write(survey_cloud, tmp_path / "a.pcd")
    io.write(io.read(tmp_path / "a.pcd"), tmp_path / "a.las")
    crs = laspy.read(tmp_path / "a.las").header.parse_crs()
    assert [part.to_epsg() for part in crs.sub_crs_list] == [32610, 8228]


def test_degrees_keep_their_digits(tmp_path):
    (tmp_path / "a.csv").write_text("lon,lat,alt\n8.512345678,47.312345678,400.1\n8.512445679,47.3124,950\n")
    cloud = io.read(tmp_path / "a.csv")
    for suffix in (".ply", ".pcd", ".las", ".e57"):
        io.write(cloud, tmp_path / f"b{suffix}")
        np.testing.assert_allclose(io.read(tmp_path / f"b{suffix}").points, cloud.points, 0, 1e-11)
    with pytest.raises(WfError, match="float32"):
        io.write(cloud, tmp_path / "b.bin")
