"""Marks, names, colours, intensity and provenance across formats."""

import laspy
import numpy as np
import pytest

from wfcli import io
from wfcli.errors import FileError
from wfcli.io import Cloud

CONFIDENCE = [1, 1, 1, 0.25]
COLOURS = np.array([[255, 128, 1], [0, 0, 3], [200, 100, 50]], np.uint32)
WORDS = COLOURS[:, 0] << 16 | COLOURS[:, 1] << 8 | COLOURS[:, 2]


def make_completion():
    return Cloud(np.eye(3) + 0.5).with_new_points([[2, 2, 2]], [0], confidence=0.25)


@pytest.mark.parametrize("suffix", io.CLOUD_SUFFIXES)
def test_marks_and_confidence_round_trip_and_a_second_completion_keeps_them(tmp_path, suffix):
    io.write(make_completion(), tmp_path / f"a{suffix}")
    cloud = io.read(tmp_path / f"a{suffix}")
    assert cloud.synthetic.tolist() == [False, False, False, True]
    assert cloud.confidence.tolist() == CONFIDENCE
    io.write(cloud.with_new_points([[3, 3, 3]], [0], confidence=0.75), tmp_path / "b.ply")
    attributes = io.read(tmp_path / "b.ply").attributes
    assert attributes["scalar_synthetic"].tolist() == [0, 0, 0, 1, 1]
    assert attributes["scalar_confidence"].tolist() == [*CONFIDENCE, 0.75]


def test_unrecorded_confidence_of_earlier_synthetic_points_is_nan():
    cloud = Cloud(np.eye(3), {"synthetic": [0, 0, 1]}).with_new_points([[2, 2, 2]], [0], confidence=0.5)
    np.testing.assert_array_equal(cloud.confidence, [1, 1, np.nan, 0.5])


def test_marks_are_found_through_a_symbolic_link(tmp_path):
    (tmp_path / "link.bin").symlink_to(tmp_path / "a.bin")
    for written_name, read_name in [("a.bin", "link.bin"), ("link.bin", "a.bin")]:
        io.write(np.eye(3), tmp_path / read_name)
        io.write(make_completion(), tmp_path / written_name)
        assert io.read(tmp_path / read_name).confidence.tolist() == CONFIDENCE


@pytest.mark.parametrize("key", ["synthetic", "confidence"])
def test_side_file_of_the_wrong_length_is_an_error(tmp_path, key):
    io.write(make_completion(), tmp_path / "a.bin")
    (tmp_path / f"a.bin.{key}").write_bytes(bytes(3))
    with pytest.raises(FileError, match=rf"a\.bin\.{key}: has 3 bytes, but the 4 points"):
        io.read(tmp_path / "a.bin")


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".e57", ".csv", ".xyz", ".npy", ".h5"])
def test_names_in_any_script_round_trip(tmp_path, suffix):
    names = ["温", "度", "Höhe ü. M.", "Illuminance_(PCV)", "_", "a/b", "end_header", "long name " * 5 + "x"]
    io.write(
        Cloud(np.eye(3), {name: np.full(3, index + 2.5) for index, name in enumerate(names)}),
        tmp_path / f"a{suffix}",
    )
    io.write(io.read(tmp_path / f"a{suffix}"), tmp_path / f"b{suffix}")
    attributes = io.read(tmp_path / f"b{suffix}").attributes
    assert [attributes[name][0] for name in names] == [index + 2.5 for index in range(len(names))]


@pytest.mark.parametrize(
    "attributes",
    [
        {"rgb": WORDS},
        {"rgb": WORDS.view(np.float32)},
        {"RGB": WORDS.astype(np.float64)},
        {"rgba": (WORDS | 0xFF00_0000).view(np.int32)},
        {"colors": np.c_[COLOURS, [255] * 3].astype(np.uint8)},
        dict(zip("rgb", COLOURS.T / 255, strict=True)),
        dict(zip(("Red", "Green", "Blue"), COLOURS.T.astype(np.uint8).view(np.int8), strict=True)),
        {f"f_dc_{index}": (COLOURS[:, index] / 255 - 0.5) / 0.28209479177387814 for index in range(3)},
    ],
)
@pytest.mark.parametrize("suffix", [".ply", ".csv"])
def test_colour_representations_convert_to_las(tmp_path, attributes, suffix):
    io.write(Cloud(np.eye(3), attributes), tmp_path / "a.h5")
    io.write(io.read(tmp_path / "a.h5"), tmp_path / f"a{suffix}")
    io.write(io.read(tmp_path / f"a{suffix}"), tmp_path / "a.las")
    las = laspy.read(tmp_path / "a.las")
    assert np.array_equal(np.c_[las.red, las.green, las.blue] >> 8, COLOURS)


@pytest.mark.parametrize(
    ("source", "dtype", "value", "maxima", "target", "expected"),
    [
        (".las", "u2", 200, (201, 60_000), ".bin", 200 / 65535),
        (".las", "u2", 1, (1, 60_000), ".pcd.bin", 255 / 65535),
        (".ply", "u1", 1, (1, 255), ".bin", 1 / 255),
        (".pcd", "f4", 50, (100, 4000), ".bin", 50),
        (".pcd", "f4", 50.25, (100, 4000), ".las", 50),
        (".bin", "f4", 1, (1, 0.5), ".las", 65535),
        (".pcd.bin", "f4", 1, (1, 255), ".las", 1),
        (".pts", "i4", 0, (9, -1000), ".las", 32776),
    ],
)
def test_intensity_scale_does_not_depend_on_the_other_values(
    tmp_path, source, dtype, value, maxima, target, expected
):
    for maximum in maxima:
        io.write(
            Cloud(np.eye(3), {"intensity": np.array([value, 0, maximum], dtype)}), tmp_path / f"a{source}"
        )
        io.write(io.read(tmp_path / f"a{source}"), tmp_path / f"b{target}")
        assert io.read(tmp_path / f"b{target}").attributes["intensity"][0] == pytest.approx(expected)


@pytest.mark.parametrize("suffix", io.CLOUD_SUFFIXES)
def test_provenance_is_stored_in_headers_and_never_copied(tmp_path, suffix):
    record = {"version": "1", "source": {"name": "温\nend_header\n]]>"}, "options": "a b " * 700}
    path = tmp_path / f"a{suffix}"
    io.write(np.eye(3), path, record)
    assert io.read_provenance(path) == (record if suffix in io.PROVENANCE_SUFFIXES else None)
    if suffix in (".ply", ".pcd"):
        assert max(map(len, path.read_bytes().split(b"\n"))) < 1023
    io.write(io.read(path), path)
    assert io.read_provenance(path) is None
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".pts", ".las"])
def test_clipped_colours_are_reported(tmp_path, get_log_text, suffix):
    io.write(Cloud(np.eye(3), {name: [-1, 0, 255] for name in "rgb"}), tmp_path / f"a{suffix}")
    assert "colour values outside 0-65535" in get_log_text()


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".e57"])
def test_colours_beyond_8_bits_keep_their_exact_values(tmp_path, suffix):
    words = np.array([[3390, 65535, 780], [2235, 0, 1], [40000, 256, 257]], np.uint16)
    io.write(
        Cloud(np.eye(3), dict(zip(("red", "green", "blue"), words.T, strict=True))), tmp_path / f"a{suffix}"
    )
    cloud = io.read(tmp_path / f"a{suffix}")
    assert np.array_equal(cloud.colours, words // 256)
    assert [cloud.attributes[f"raw_{name}"].tolist() for name in ("red", "green", "blue")] == words.T.tolist()


def test_fractional_e57_intensity_is_scaled_by_its_limits(tmp_path):
    intensity = np.float32([0, 0.25, 250])
    io.write(Cloud(np.eye(3), {"intensity": intensity}), tmp_path / "a.e57")
    io.write(io.read(tmp_path / "a.e57"), tmp_path / "b.las")
    las = laspy.read(tmp_path / "b.las")
    assert (las.intensity.tolist(), las.raw_intensity.tolist()) == ([0, 66, 65535], intensity.tolist())


def test_warnings_name_formats_for_text_and_the_first_dropped_point(tmp_path, get_log_text):
    (tmp_path / "a.csv").write_text("x,y,z,Code\n1,2,3,TREE\n,2,4,POST\n2,3,5,WALL\n")
    cloud = io.read(tmp_path / "a.csv")
    io.write(cloud, tmp_path / "b.laz")
    log_text = get_log_text()
    assert "from point 2" in log_text and "Code (CSV, .h5 or .npy keeps text)" in log_text
    for name in ("b.h5", "b.npy"):
        io.write(cloud, tmp_path / name)
        assert io.read(tmp_path / name).attributes["Code"].tolist() == ["TREE", "WALL"]
