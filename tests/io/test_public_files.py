"""Files from other tools, against reference readers."""

import csv

import laspy
import numpy as np
import pytest

from wfcli import io
from wfcli.errors import FileError, WfError
from wfcli.io import fields


@pytest.fixture(scope="module")
def directory(test_data):
    return test_data / "formats"


@pytest.fixture(scope="module")
def expected(directory):
    with (directory / "expected.csv").open(encoding="utf-8") as table:
        return list(csv.DictReader(table))


def list_readable_files(expected, *suffixes):
    return [row["file"] for row in expected if row["points"] and row["file"].lower().endswith(suffixes)]


def test_counts_and_bounds_match_reference_readers(directory, expected):
    assert len(expected) >= 52
    for row in expected:
        if "MUST BE REFUSED" in row["note"]:
            with pytest.raises(FileError, match="truncated"):
                io.read(directory / row["file"])
            continue
        points = io.read(directory / row["file"]).points
        assert len(points) == int(row["finite_points"]), row["file"]
        if len(points):
            bounds = [float(row[f"{end}_{axis}"]) for end in ("min", "max") for axis in "xyz"]
            actual = [*points.min(0), *points.max(0)]
            np.testing.assert_allclose(
                actual, bounds, 1e-14, 1e-6 * row["file"].endswith("glb"), err_msg=row["file"]
            )


def test_triangle_counts_and_areas_match_reference_readers(directory, expected):
    rows = [row for row in expected if row["attributes"] == "vertices faces"]
    assert rows
    for row in rows:
        count, _, _, area = row["note"].split(";")[0].split()
        mesh = io.read_mesh(directory / row["file"])
        a, b, c = mesh.vertices[mesh.faces.T]
        assert len(mesh.faces) == int(count)
        assert np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2 == pytest.approx(float(area), 1e-6)


def test_input_points_are_unchanged_by_new_points(directory, expected, tmp_path):
    for name in list_readable_files(expected, *io.CLOUD_SUFFIXES):
        cloud = io.read(directory / name)
        target = tmp_path / name.replace(".copc", "")
        count = min(3, len(cloud)) * ("splat" not in name)
        io.write(cloud.with_new_points(cloud.points[:count] + 0.01, range(count)) if count else cloud, target)
        actual = io.read(target)
        assert len(actual) == len(cloud) + count
        assert np.array_equal(actual.points[: len(cloud)], cloud.points), name
        for field, values in cloud.attributes.items():
            assert actual.attributes[field].dtype == values.dtype, (name, field)
            assert np.array_equal(actual.attributes[field][: len(cloud)], values), (name, field)
        if count:
            assert actual.attributes[fields.find_mark_field(actual.attributes)][len(cloud) :].all(), name


def test_las_records_and_vlrs_are_bit_identical(directory, expected, tmp_path):
    def list_vlrs(las):
        records = [*las.header.vlrs, *(las.header.evlrs or ())]
        return [
            (v.user_id, v.record_id, v.record_data_bytes()) for v in records if v.user_id not in dropped_users
        ]

    dropped_users = ("copc", "laszip encoded")
    for name in list_readable_files(expected, ".las", ".laz"):
        io.write(io.read(directory / name), tmp_path / "out.laz")
        before = laspy.read(directory / name)
        after = laspy.read(tmp_path / "out.laz")
        assert after.points.array.tobytes() == before.points.array.tobytes(), name
        assert list_vlrs(after) == list_vlrs(before), name
        assert not after.header.vlrs.get_by_id("copc")
        for part in ("version", "scales", "offsets"):
            assert np.array_equal(getattr(after.header, part), getattr(before.header, part)), (name, part)
        assert after.header.global_encoding.value == before.header.global_encoding.value


def test_each_file_converts_to_every_format(directory, expected, tmp_path):
    for name in list_readable_files(expected, *io.CLOUD_SUFFIXES):
        cloud = io.read(directory / name).take(slice(20))
        for suffix in io.CLOUD_SUFFIXES:
            is_georeferenced = cloud.crs or np.abs(cloud.points).max(initial=0) > 1000
            if not len(cloud) or (suffix == ".bin" and is_georeferenced):
                continue
            io.write(cloud, tmp_path / f"out{suffix}")
            size = np.ptp(cloud.points, axis=0).max()
            actual = io.read(tmp_path / f"out{suffix}")
            np.testing.assert_allclose(
                actual.points, cloud.points, 0, 1e-6 * max(size, 10), err_msg=name + suffix
            )


@pytest.mark.parametrize(
    ("name", "z"),
    [
        ("pdal_autzen-bmx-2010.las", 1200 / 3937),
        ("pdal_1.2-with-color.copc.laz", 1200 / 3937),
        ("laspy_file_with_both_wkt_and_geotiff_vlrs.las", 1),
        ("laspy_1_4_w_evlr.laz", 1),
        ("laspy_append-bug.laz", 1),
        ("pdal_autzen_trim.laz", 1),
    ],
)
def test_axis_scale_follows_the_crs(directory, name, z):
    assert io.read(directory / name).get_axis_scale() == pytest.approx([1, 1, z])


def test_geographic_crs_has_no_axis_scale(directory):
    with pytest.raises(WfError, match="degrees"):
        io.read(directory / "pdal_epsg_4326.las").get_axis_scale()


def test_second_extra_bytes_vlr_is_read(directory):
    assert {"Deviation", "confidence"} <= io.read(directory / "laspy_append-bug.laz").attributes.keys()
