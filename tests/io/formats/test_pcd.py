import struct

import lzf
import numpy as np
import pytest

from wfcli import io

# As floats, these are a signalling NaN, a denormal and an ordinary number.
COLOURS = [0xFF80_0102, 0x0000_0305, 0x40AA_BBCC, 0x0010_2030]
ROW = np.dtype(
    [("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("_", "u1", 4), ("rgb", "<u4"), ("intensity", "<f4")]
)


def write_pcd(path, encoding, width=4, padded=True):
    rows = np.zeros(4, ROW)
    rows["x"] = range(4)
    rows["rgb"] = COLOURS
    rows["intensity"] = [0.1, 0.2, 0.3, 0.4]
    rows["_"] = 9
    colour_type = "U" if encoding == "ascii" else "F"
    header = (
        f"VERSION .7\nFIELDS x y z _ rgb intensity\nSIZE 4 4 4 1 4 4\nTYPE F F F U {colour_type} F\n"
        f"COUNT 1 1 1 4 1 1\nWIDTH {width}\nHEIGHT {4 // width}\nVIEWPOINT 512345.125 2 3 0 1 0 0\n"
        f"POINTS 4\nDATA {encoding}\n"
    )
    field_data = b"".join(rows[name].tobytes() for name in ROW.names if padded or name != "_")
    compressed = lzf.compress(field_data, 200)
    bodies = {
        "ascii": "".join(f"{r['x']} 0 0 9 9 9 9 {r['rgb']} {r['intensity']}\n" for r in rows).encode(),
        "binary": rows.tobytes(),
        "binary_compressed": struct.pack("<II", len(compressed), len(field_data)) + compressed,
    }
    path.write_bytes(header.encode() + bodies[encoding])


def read_header(path):
    lines = path.read_bytes().split(b"\n")[1:11]
    return dict(line.decode().split(" ", 1) for line in lines)


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_colour_bits_and_viewpoint_round_trip_without_padding(tmp_path, encoding, padded):
    path = tmp_path / "a.pcd"
    write_pcd(path, encoding, padded=padded)
    io.write(io.read(path).with_new_points([[0.5, 0, 0]], [0], confidence=[0.5]), path)
    header = read_header(path)
    cloud = io.read(path)
    assert header["FIELDS"] == "x y z rgb intensity synthetic confidence"
    assert header["TYPE"] == f"F F F {'U' if encoding == 'ascii' else 'F'} F U F"
    assert (header["VIEWPOINT"], header["DATA"]) == ("512345.125 2 3 0 1 0 0", encoding)
    assert cloud.attributes["rgb"].tolist() == [*COLOURS, COLOURS[0]]
    assert cloud.attributes["intensity"] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.1])


def test_organised_cloud_drops_missing_returns_and_is_written_unorganised(tmp_path, get_log_text):
    write_pcd(tmp_path / "a.pcd", "binary", width=2)
    io.write(io.read(tmp_path / "a.pcd"), tmp_path / "b.pcd")
    assert [read_header(tmp_path / "b.pcd")[key] for key in ("WIDTH", "HEIGHT", "POINTS")] == ["3", "1", "3"]
    assert "dropped 1 of 4" in get_log_text()


def test_conversions_use_pcl_names_and_report_omissions(tmp_path, survey_cloud, get_log_text):
    io.write(survey_cloud, tmp_path / "a.pcd")
    assert read_header(tmp_path / "a.pcd")["FIELDS"] == "x y z rgb normal_x normal_y normal_z intensity label"
    write_pcd(tmp_path / "b.pcd", "binary")
    io.write(io.read(tmp_path / "b.pcd"), tmp_path / "b.ply")
    attributes = io.read(tmp_path / "b.ply").attributes
    assert [attributes[name][2] for name in ("red", "green", "blue")] == [0xAA, 0xBB, 0xCC]
    assert "the viewpoint's orientation" in get_log_text()


def test_field_with_count_zero_takes_no_bytes(tmp_path):
    header = (
        "FIELDS x y z _ intensity\nSIZE 4 4 4 1 4\nTYPE F F F U F\nCOUNT 1 1 1 0 1\nPOINTS 2\nDATA binary\n"
    )
    (tmp_path / "a.pcd").write_bytes(header.encode() + np.arange(8, dtype="<f4").tobytes())
    assert io.read(tmp_path / "a.pcd").points.tolist() == [[0, 1, 2], [4, 5, 6]]


def test_ascii_digits_and_integer_colours_are_kept(tmp_path):
    rows = "412003.18 5310001.35 240.2 4281561087\n412000.08 5310004.07 244.56 4294901761\n"
    (tmp_path / "a.pcd").write_text(
        f"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 2\nDATA ascii\n{rows}"
    )
    cloud = io.read(tmp_path / "a.pcd")
    assert cloud.points[0].tolist() == [412003.18, 5310001.35, 240.2]
    assert cloud.colours.tolist() == [[0x33, 0x6F, 0xFF], [255, 0, 1]]


def test_viewpoint_and_grid_are_read(tmp_path):
    write_pcd(tmp_path / "a.pcd", "binary", width=2)
    cloud = io.read(tmp_path / "a.pcd")
    assert cloud.viewpoints.tolist() == [512345.125, 2, 3]
    assert (cloud.grid.height, cloud.grid.width, cloud.grid.indices.tolist()) == (2, 2, [1, 2, 3])
    io.write(np.eye(3), tmp_path / "b.pcd")
    assert io.read(tmp_path / "b.pcd").viewpoints is None


def test_doubles_are_reported_and_float32_can_be_forced(tmp_path, rng, get_log_text):
    points = rng.normal(size=(20, 3))
    io.write(points, tmp_path / "a.pcd")
    assert read_header(tmp_path / "a.pcd")["SIZE"] == "8 8 8"
    assert "PCL needs `float32=True`" in get_log_text()
    io.write(io.read(tmp_path / "a.pcd"), tmp_path / "b.pcd", float32=True)
    assert np.array_equal(io.read(tmp_path / "b.pcd").points, points.astype(np.float32))
