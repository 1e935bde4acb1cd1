import struct

import laspy
import numpy as np
import pyproj
import pytest
from laspy.vlrs.vlrlist import VLRList

from wfcli import io
from wfcli.errors import FileError, UsageError
from wfcli.io import Cloud

FEET_UP = pyproj.CRS("EPSG:32610+8228").to_wkt("WKT1_GDAL")


def make_las(point_format=3, version="1.2", count=40, scale=0.001, offsets=(5e5, 5e6, 0), extras=()):
    """Every bit of every record is random, except the magnitude of the coordinates."""
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.scales = np.full(3, scale)
    header.offsets = np.array(offsets, float)
    header.add_extra_dims(list(extras))
    rng = np.random.default_rng(point_format)
    raw = rng.integers(0, 256, count * header.point_format.size, np.uint8).view(header.point_format.dtype())
    las = laspy.LasData(header, laspy.PackedPointRecord(raw, header.point_format))
    las.X, las.Y, las.Z = rng.integers(0, 9000, (3, count))
    return las


def assert_fields_equal(actual, expected):
    """The first records of `actual` start with the bytes of `expected`'s; new fields may follow."""
    records = expected.points.array
    actual_bytes = actual.points.array.view(np.uint8).reshape(len(actual.points), -1)
    assert actual_bytes[: len(records), : records.itemsize].tobytes() == records.tobytes()


def write_completion(las, directory, shift=0.25, suffix=".laz"):
    las.write(directory / f"in{suffix}")
    cloud = io.read(directory / f"in{suffix}")
    io.write(
        cloud.with_new_points(cloud.points[:2] + shift, [0, 1], confidence=0.5), directory / f"actual{suffix}"
    )
    return laspy.read(directory / f"actual{suffix}")


@pytest.mark.parametrize("point_format", range(11))
def test_fields_are_bit_identical_and_new_points_are_valid(tmp_path, point_format):
    scaled = laspy.ExtraBytesParams("echo", "i2", scales=np.array([0.1]), offsets=np.array([3.0]))
    version = "1.2" if point_format < 4 else "1.3" if point_format < 6 else "1.4"
    las = make_las(point_format, version, extras=[scaled])
    las.header.vlrs.append(laspy.VLR("maker", 7, "notes", b"\xff\0private"))
    actual = write_completion(las, tmp_path, suffix=".las" if point_format in (4, 5, 9, 10) else ".laz")
    assert_fields_equal(actual, las)
    assert (actual.header.version, actual.point_format.id) == (las.header.version, point_format)
    assert list(actual.point_format.extra_dimension_names) == ["echo", "confidence"]
    assert actual.header.vlrs.get_by_id("maker")[0].record_data == b"\xff\0private"
    np.testing.assert_allclose(actual.xyz[40:], las.xyz[:2] + 0.25, 0, 1e-6)
    new = actual.points[40:]
    assert list(new.synthetic) == list(new.return_number) == list(new.number_of_returns) == [1, 1]
    assert list(new.classification) == list(new.withheld) == list(new.user_data) == [0, 0]
    assert np.array_equal(new.intensity, las.intensity[:2])
    assert np.array_equal([actual.header.mins, actual.header.maxs], [actual.xyz.min(0), actual.xyz.max(0)])
    assert actual.header.system_identifier == "MODIFICATION"
    assert actual.header.generating_software.startswith("wf ")


def test_version_1_0_round_trips(tmp_path):
    make_las(1, "1.1").write(tmp_path / "a.las")
    data = bytearray((tmp_path / "a.las").read_bytes())
    data[25] = 0
    (tmp_path / "a.las").write_bytes(data)
    io.write(io.read(tmp_path / "a.las"), tmp_path / "b.las")
    written = (tmp_path / "b.las").read_bytes()
    assert (written[24:26], written[227:]) == (b"\1\0", data[227:])


def test_scale_finer_than_float64_keeps_the_integers(tmp_path):
    las = make_las(scale=1e-10)
    assert_fields_equal(write_completion(las, tmp_path, 0.01), las)


def test_multiple_laz_chunks_round_trip(tmp_path):
    las = make_las(0, count=70_000)
    assert_fields_equal(write_completion(las, tmp_path), las)


@pytest.mark.parametrize(("shift", "scale"), [(3e6, 0.001), (3e7, 0.01)])
def test_overflow_moves_the_offset_before_it_coarsens_the_scale(tmp_path, get_log_text, shift, scale):
    las = make_las()
    actual = write_completion(las, tmp_path, shift)
    assert actual.header.scales == pytest.approx([scale] * 3)
    np.testing.assert_allclose(
        actual.xyz, np.vstack([las.xyz, las.xyz[:2] + shift]), 0, 1e-7 if shift < 1e7 else 0.0051
    )
    assert "so that all points fit" in get_log_text()


def test_new_file_has_a_fine_scale_and_a_valid_header(tmp_path):
    io.write([[0.0123, 0, 0], [0.0149, 0, 0], [np.nan, 0, 0]], tmp_path / "a.las")
    las = laspy.read(tmp_path / "a.las")
    np.testing.assert_allclose(las.x, [0.0123, 0.0149], 0, 1e-12)
    assert las.header.global_encoding.wkt
    assert list(las.return_number) == list(las.number_of_returns) == [1, 1]
    assert (tmp_path / "a.las").read_bytes()[107:131] == bytes(24)  # The legacy counts.


def test_empty_file_has_zero_bounds(tmp_path):
    io.write(np.empty((0, 3)), tmp_path / "a.laz")
    header = laspy.read(tmp_path / "a.laz").header
    assert not np.any([header.mins, header.maxs])


@pytest.mark.parametrize(("stored", "expected"), [([3, 200], [3, 200]), ([200, 65535], [0, 255])])
def test_colour_depth_is_decided_once_for_the_file(tmp_path, stored, expected):
    las = make_las(count=2)
    las.red = las.green = las.blue = stored
    assert list(write_completion(las, tmp_path).red) == stored * 2
    io.write(io.read(tmp_path / "in.laz"), tmp_path / "a.ply")
    assert io.read(tmp_path / "a.ply").attributes["red"].tolist() == expected
    io.write(io.read(tmp_path / "a.ply"), tmp_path / "b.las")
    assert list(laspy.read(tmp_path / "b.las").red) == [256 * value for value in expected]


def test_attributes_map_to_standard_fields_or_extra_bytes(tmp_path):
    attributes = {"Classification": [2, 6, 40], "user_data": [1, 2, 300], "intensity": [-5.0, 0.0, 5.0]}
    io.write(Cloud(np.eye(3), attributes), tmp_path / "a.las")
    las = laspy.read(tmp_path / "a.las")
    assert list(las.classification) == [2, 6, 40]
    assert list(las.user_data_2) == [1, 2, 300]
    assert (list(las.intensity), list(las.raw_intensity)) == ([0, 0, 5], [-5, 0, 5])


def test_edits_from_python_are_written(tmp_path):
    make_las().write(tmp_path / "a.las")
    cloud = io.read(tmp_path / "a.las")
    cloud.attributes |= {"classification": np.full(40, 6), "height": np.arange(40.0)}
    io.write(cloud, tmp_path / "b.las")
    las = laspy.read(tmp_path / "b.las")
    assert (list(las.classification), list(las.height)) == ([6] * 40, list(range(40)))
    cloud.attributes["classification"] = np.full(40, 64)
    with pytest.raises(FileError, match="classification has values from 64"):
        io.write(cloud, tmp_path / "b.las")


def test_crs_and_waveforms_in_evlrs_are_kept(tmp_path, get_log_text):
    las = make_las(9, "1.4")
    las.header.global_encoding.wkt = True
    las.evlrs = VLRList(
        [laspy.VLR("LASF_Projection", 2112, "", FEET_UP.encode()), laspy.VLR("LASF_Spec", 65535, "", b"wave")]
    )
    actual = write_completion(las, tmp_path, suffix=".las")
    assert actual.evlrs[0].string == FEET_UP
    assert (tmp_path / "actual.las").read_bytes()[
        actual.header.start_of_waveform_data_packet_record + 60 :
    ] == b"wave"
    cloud = io.read(tmp_path / "actual.las")
    assert cloud.get_axis_scale().tolist() == [1, 1, 0.3048]
    io.write(cloud, tmp_path / "a.h5")
    assert io.read(tmp_path / "a.h5").crs.wkt == FEET_UP
    assert "the VLRs of LASF_Spec" in get_log_text()


def test_waveforms_of_version_1_3_are_kept(tmp_path):
    las = make_las(4, "1.3")
    las.header.global_encoding.waveform_data_packets_internal = True
    las.header.start_of_waveform_data_packet_record = 235 + 40 * 57
    las.write(tmp_path / "a.las")
    with (tmp_path / "a.las").open("ab") as stream:
        stream.write(struct.pack("<2x16sHQ32x", b"LASF_Spec", 65535, 4) + b"wave")
    io.write(io.read(tmp_path / "a.las").take([0]), tmp_path / "b.las")
    position = laspy.read(tmp_path / "b.las").header.start_of_waveform_data_packet_record
    assert (tmp_path / "b.las").read_bytes()[position + 60 :] == b"wave"


def test_copc_output_name_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="COPC"):
        io.write(np.eye(3), tmp_path / "a.copc.laz")


@pytest.mark.parametrize(
    ("suffix", "declared_count"), [(".las", 41), (".laz", 60), (".las", 0), (".laz", 2**32 - 1)]
)
def test_wrong_count_is_rejected(tmp_path, suffix, declared_count):
    path = tmp_path / f"a{suffix}"
    make_las().write(path)
    data = bytearray(path.read_bytes())
    data[107:111] = struct.pack("<I", declared_count)
    path.write_bytes(data)
    with pytest.raises(FileError):
        io.read(path)


@pytest.mark.parametrize("suffix", [".las", ".ply"])
def test_tiny_cloud_keeps_its_digits(tmp_path, suffix):
    points = np.random.default_rng(0).random((50, 3)) * 1e-10
    io.write(points, tmp_path / f"a{suffix}")
    assert np.abs(io.read(tmp_path / f"a{suffix}").points - points).max() < 1e-19


@pytest.mark.parametrize("point_format", [1, 3, 6])
@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_understated_count_is_rejected(tmp_path, point_format, suffix):
    path = tmp_path / f"a{suffix}"
    make_las(point_format, "1.4").write(path)
    data = bytearray(path.read_bytes())
    data[247:251] = struct.pack("<I", 39)
    path.write_bytes(data)
    with pytest.raises(FileError, match="declares 39 points"):
        io.read(path)


def test_legacy_counts_are_read_and_written(tmp_path):
    las = make_las(1, "1.4")
    las.write(tmp_path / "a.las")
    data = bytearray((tmp_path / "a.las").read_bytes())
    data[107:111] = struct.pack("<I", 40)
    data[247:255] = bytes(8)
    (tmp_path / "a.las").write_bytes(data)
    io.write(io.read(tmp_path / "a.las"), tmp_path / "b.las")
    counts = struct.unpack_from("<6I", (tmp_path / "b.las").read_bytes(), 107)
    assert counts == (40, *np.bincount(np.array(las.return_number), minlength=6)[1:6])


@pytest.mark.parametrize("name", ["ScanAngle", "scan_angle_rank"])
def test_scan_angles_are_degrees_outside_las(tmp_path, name):
    io.write(Cloud(np.eye(3), {name: [25, -90, 0]}), tmp_path / "a.las")
    assert list(laspy.read(tmp_path / "a.las").scan_angle) == [4167, -15000, 0]
    io.write(io.read(tmp_path / "a.las"), tmp_path / "a.csv")
    assert io.read(tmp_path / "a.csv").attributes["scan_angle"] == pytest.approx([25, -90, 0], abs=0.003)


@pytest.mark.parametrize(("time", "expected"), [(345_600.5, 0), (3.2e8, 1), (-5e7, 1)])
def test_gps_time_type_follows_the_values(tmp_path, time, expected):
    io.write(Cloud(np.eye(3), {"GpsTime": np.full(3, time)}), tmp_path / "a.las")
    assert laspy.read(tmp_path / "a.las").header.global_encoding.gps_time_type == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [("classification", 300), ("user_data", -1), ("intensity", 70_000), ("echo", 1e6), ("echo", np.nan)],
)
def test_value_outside_its_field_is_an_error(tmp_path, name, value):
    echo = laspy.ExtraBytesParams("echo", "i2", scales=np.array([0.1]), offsets=np.array([0.0]))
    make_las(6, "1.4", extras=[echo]).write(tmp_path / "a.las")
    cloud = io.read(tmp_path / "a.las")
    cloud.attributes[name] = np.full(40, value)
    with pytest.raises(FileError, match=f"{name} has values"):
        io.write(cloud, tmp_path / "b.las")
    assert not (tmp_path / "b.las").exists()


def test_converted_classification_outside_its_field_is_an_error(tmp_path):
    with pytest.raises(FileError, match="Classification has values from 1 to 300"):
        io.write(Cloud(np.eye(3), {"Classification": [1, 2, 300]}), tmp_path / "a.las")


def test_no_data_fills_new_points_and_converts_to_nan(tmp_path):
    las = make_las(6, "1.4", count=3, extras=[laspy.ExtraBytesParams("height", "i2", no_data=[-9999])])
    las.height = [5, -9999, 7]
    actual = write_completion(las, tmp_path)
    assert list(actual.height) == [5, -9999, 7, -9999, -9999]
    assert actual.header.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[0].min is None
    io.write(io.read(tmp_path / "in.laz"), tmp_path / "a.ply")
    np.testing.assert_array_equal(io.read(tmp_path / "a.ply").attributes["height"], [5, np.nan, 7])


@pytest.mark.parametrize("is_described", [True, False])
def test_new_dimensions_follow_extra_bytes_without_a_vlr(tmp_path, is_described):
    las = make_las(6, "1.4", extras=[laspy.ExtraBytesParams("tree_id", "u4")])
    (vlr,) = las.header.vlrs.extract("ExtraBytesVlr")
    las.evlrs = VLRList([laspy.VLR("LASF_Spec", 4, "", vlr.record_data_bytes())] if is_described else [])
    las.write(tmp_path / "a.las")
    cloud = io.read(tmp_path / "a.las")
    assert ("tree_id" in cloud.attributes) == is_described
    io.write(cloud.with_new_points(cloud.points[:1], [0], confidence=0.5, object_ids=[3]), tmp_path / "b.las")
    actual = laspy.read(tmp_path / "b.las")
    assert_fields_equal(actual, las)
    assert list(actual.object_id) == [-1] * 40 + [3]
    assert actual.confidence[-1] == 0.5


def test_second_completion_extends_confidence_and_object_ids(tmp_path):
    cloud = Cloud(np.eye(3))
    for value in (1, 2):
        cloud = cloud.with_new_points([[value, 0, 0]], [0], confidence=value / 4, object_ids=[value])
        io.write(cloud, tmp_path / "a.laz")
        cloud = io.read(tmp_path / "a.laz")
    actual = laspy.read(tmp_path / "a.laz")
    assert list(actual.point_format.extra_dimension_names) == ["confidence", "object_id"]
    assert list(actual.confidence) == [1, 1, 1, 0.25, 0.5]
    assert list(actual.object_id) == list(cloud.object_ids) == [-1, -1, -1, 1, 2]


def test_attributes_that_were_edited_replaced_or_removed_after_reading(tmp_path):
    las = laspy.create(point_format=7, file_version="1.4")
    las.xyz = np.arange(30.0).reshape(10, 3)
    for name in ("intensity", "red", "green", "blue", "user_data"):
        las[name] = np.arange(1, 11)
    las.write(tmp_path / "a.las")
    cloud = io.read(tmp_path / "a.las")
    cloud.attributes["intensity"][0] = 99
    cloud.attributes["red"] = cloud.attributes["red"][::-1]
    cloud.attributes["green"] = cloud.attributes["intensity"]
    del cloud.attributes["user_data"]
    io.write(cloud, tmp_path / "b.las")
    actual = laspy.read(tmp_path / "b.las")
    assert actual.intensity.tolist() == actual.green.tolist() == [99, *range(2, 11)]
    assert (actual.red.tolist(), actual.blue.tolist()) == ([*range(10, 0, -1)], [*range(1, 11)])
    assert not actual.user_data.any()
