"""Which columns of a text file are its coordinates, and which are codes."""

import gzip

import numpy as np
import pytest

from wfcli import io
from wfcli.errors import FileError, UsageError, WfError
from wfcli.io import Cloud

POINTS = [[500013.1, 4100020.8, 30.1], [500014.1, 4100021.8, 30.2], [500015.6, 4100019.3, 30.4]]
# A header, and its columns: i is an id, t a time, and c a code.
HEADERS = [
    ("Pt,Easting,Northing,RL", "ixyz"),
    ("Point ID,Northing,Easting,Level", "iyxz"),
    ("P,N,E,Z,D", "iyxzc"),
    ("Name,Grid Northing (m),Grid Easting (m),Ortho Height (m),Code", "iyxzc"),
    ("Label,X/Easting,Y/Northing,Z/Altitude", "ixyz"),
    ("%time,field.pose.position.x,field.pose.position.y,field.pose.position.z", "txyz"),
    ("timestamp,Points_m_XYZ:0,Points_m_XYZ:1,Points_m_XYZ:2", "txyz"),
    ("OBJECTID,POINT_X,POINT_Y,POINT_Z", "ixyz"),
    ("Nr,Hochwert,Rechtswert,Höhe", "iyxz"),
    ("Punto,Norte,Este,Cota", "iyxz"),
    ("z_m,time,x_m,y_m", "ztxy"),
    ("Station,Northing,Easting,Invert", "cyxz"),
    ("Longitude,Latitude,Easting,Northing,Elevation", "ttxyz"),
]


def read_text(directory, text, columns=None, name="a.csv"):
    (directory / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return io.read(directory / name, columns)


def format_table(order, separator=",", points=POINTS):
    lines = []
    for index, (x, y, z) in enumerate(points):
        values = {"x": x, "y": y, "z": z, "i": index + 1, "t": 1.7e9 + index / 8, "c": "TREE"}
        lines.append(separator.join(str(values[key]) for key in order))
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("separator", "convert_case", "newline"),
    [(",", str, "\n"), (";", str.upper, "\r\n"), ("\t", str.lower, "\r")],
)
@pytest.mark.parametrize(("header", "order"), HEADERS)
def test_known_headers_name_the_coordinates(tmp_path, header, order, separator, convert_case, newline):
    text = f"{convert_case(header).replace(',', separator)}\n{format_table(order, separator)}"
    cloud = read_text(tmp_path, text.replace("\n", newline))
    assert cloud.points.tolist() == POINTS
    assert cloud.crs is None


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        (
            "1,10.5,20.5,30.5\n2,11.5,21.5,31.5\n4,12.5,22.5,32.5\n3,13.5,23.5,33.5",
            "id,x,y,z",
            [10.5, 20.5, 30.5],
        ),
        (format_table("txyz", " "), "time,x,y,z", POINTS[0]),
        (format_table("txyz").replace("1700000", "345"), "time,x,y,z", POINTS[0]),
        ("345600.1 1.5 2.5 3.5\n345600.0 1.6 2.4 3.6\n", "time,x,y,z", [1.5, 2.5, 3.5]),
        ("0.1 1.5 2.5 3.5\n0.2 1.7 2.4 3.6\n0.3 1.2 2.1 3.3\n0.4 1.4 2.2 3.1\n", "t,x,y,z", [1.5, 2.5, 3.5]),
        ("1,5,2,5,3\n", "x,y,z,intensity,ring", [1, 5, 2]),
        (format_table("iyxzc", points=POINTS * 2), "id,y,x,z", POINTS[0]),
        (format_table("cyxz", ";"), "id,northing,easting,elevation", POINTS[0]),
        (format_table("yxz"), "y,x,z", POINTS[0]),
        ("".join(f"{i / 10} {i**2 % 7.3} {i * 1.3} 2.5\n" for i in range(9)), "time,x,y,z", [0, 0, 2.5]),
        ("".join(f"{i} {i * 7 + 3} 5 6\n" for i in range(1, 6)), "id,x,y,z", [10, 5, 6]),
        ("1,5,2,5,3,5\n", "x,y,z,red,green,blue", [1, 5, 2]),
        ("512,345 4,120 130\n", "x,y,z", [512.345, 4.12, 130]),
        ("Zeit,Längs,Quer,Tiefe\n0.5,1.5,2.5,3.5\n", "Längs,Quer,Tiefe", [1.5, 2.5, 3.5]),
        ("range,azimuth,elevation\n1.5,2.5,3.5\n", "x,y,z", [1.5, 2.5, 3.5]),
        ("id,x,y,intensity\n1,1.5,2.5,3.5\n", "x,y,intensity", [1.5, 2.5, 3.5]),
        ("Point ID North East Level\n1 2.5 1.5 3.5\n", "id,y,x,z", [1.5, 2.5, 3.5]),
    ],
)
def test_ambiguous_file_needs_columns_and_its_output_does_not(tmp_path, text, columns, expected):
    with pytest.raises(FileError, match="`columns"):
        read_text(tmp_path, text)
    cloud = read_text(tmp_path, text, columns)
    assert cloud.points[0].tolist() == expected
    for name in ("b.csv", "b.xyz", "b.npy"):
        io.write(cloud, tmp_path / name)
        np.testing.assert_allclose(io.read(tmp_path / name).points, cloud.points, 0, 1e-6)


@pytest.mark.parametrize(
    "text",
    [
        format_table("xyz"),
        format_table("ixyz", points=POINTS * 2),
        format_table("cxyz"),
        "0,1,2\n" + format_table("xyz"),
        "V1,V2,V3,V4\n" + format_table("xyzi"),
        "a,b,c\n" + format_table("xyz"),
        "# 3D point list\n#   POINT3D_ID, X, Y, Z, R, G, B, ERROR, TRACK[] as (IMAGE_ID, POINT2D_IDX)\n"
        + "".join(f"7 {x} {y} {z} 1 2 3 0.5{' 4 5' * int(z * 10 - 300)}\n" for x, y, z in POINTS),
    ],
)
def test_unambiguous_layouts_need_no_names(tmp_path, text):
    assert read_text(tmp_path, text).points[:3].tolist() == POINTS


def test_geocentric_coordinates_are_not_ambiguous(tmp_path):
    text = "4285000.5 640000.5 4665000.5 0.5\n4285001.5 640002.5 4665000.1 0.7\n"
    assert read_text(tmp_path, text).points[0, 0] == 4285000.5


def test_raster_sorted_by_x_is_not_ambiguous(tmp_path):
    text = "".join(f"{x + 0.5} {y + 0.5} 3.5 0.25\n" for x in range(5) for y in range(5))
    assert read_text(tmp_path, text, name="a.xyz").points[0].tolist() == [0.5, 0.5, 3.5]


def test_invalid_columns_are_rejected(tmp_path):
    for columns in ("x,y", "a,b,c", 4, 2.5):
        with pytest.raises(UsageError, match="`columns`"):
            read_text(tmp_path, format_table("xyz"), columns)
    with pytest.raises(FileError, match="4 names, but the rows have 3"):
        read_text(tmp_path, format_table("xyz"), "id,x,y,z")
    assert [io.accepts_columns(name, "x,y,z") for name in ("a.csv.gz", "a.laz")] == [True, False]


def test_units_in_the_header_are_used(tmp_path):
    cloud = read_text(tmp_path, "X (m),Y (m),Z (ft)\n" + format_table("xyz"))
    io.write(cloud, tmp_path / "a.ply")
    for actual in (cloud, io.read(tmp_path / "a.ply")):
        assert actual.get_axis_scale() == pytest.approx([1, 1, 0.3048])
    with pytest.raises(WfError, match="degrees"):
        read_text(tmp_path, "X [deg];Y [deg];Z\n8.5;47.3;400\n").get_axis_scale()


@pytest.mark.parametrize("is_intensity_first", [True, False])
def test_colour_is_told_from_a_fourth_byte_column(tmp_path, rng, get_log_text, is_intensity_first):
    colours = rng.integers(0, 200, (30, 1)) + rng.integers(0, 50, (30, 3))
    other = rng.integers(0, 256, (30, 1))
    rows = np.hstack(
        [rng.normal(size=(30, 3)), *((other, colours) if is_intensity_first else (colours, other))]
    )
    np.savetxt(tmp_path / "a.xyz", rows, "%g")
    assert np.array_equal(io.read(tmp_path / "a.xyz").colours, colours)
    assert "pass `columns`" in get_log_text()


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_codes_stay_text_and_may_be_absent(tmp_path, separator):
    text = (
        "id,x,y,z,code\n#1,0.5,0.5,0.5,-TB\nP1,1.5,2.5,3.5,1.10\n# note\n#2,4.5,5.5,6.5,007\nP3,7.5,8.5,9.5\n"
    )
    cloud = read_text(tmp_path, text.replace(",", separator))
    io.write(cloud, tmp_path / "b.csv")
    assert "'" not in (tmp_path / "b.csv").read_text()
    for actual in (cloud, io.read(tmp_path / "b.csv")):
        assert actual.attributes["id"].tolist() == ["#1", "P1", "#2", "P3"]
        assert actual.attributes["code"].tolist() == ["-TB", "1.10", "007", ""]


def test_late_codes_and_remarks_stay_text(tmp_path):
    text = "x,y,z,plot,remark\n" + "1.5,2.5,3.5,12\n" * 200 + "1.5,2.5,3.5,007,pin\n"
    attributes = read_text(tmp_path, text).attributes
    assert attributes["plot"][-2:].tolist() == ["12", "007"]
    assert attributes["remark"][-2:].tolist() == ["", "pin"]


def test_description_may_contain_the_separator(tmp_path):
    cloud = read_text(
        tmp_path, "A 1.5 2.5 3.5 IRON PIN\nB 1.5 2.5 3.5 TREE\nC 1.5 2.5 3.5 TREE\n", name="a.txt"
    )
    assert cloud.attributes["column_5"].tolist() == ["IRON PIN", "TREE", "TREE"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xyz", ".asc"])
def test_any_text_round_trips(tmp_path, rng, suffix):
    tokens = [*"=+-@'\"#;,| a1.温", "//", "Total"]
    labels = [f"{''.join(rng.choice(tokens, 3)).strip()}x" for _ in range(200)]
    io.write(Cloud(rng.normal(size=(200, 3)), {"=näme": labels}), tmp_path / f"a{suffix}")
    assert io.read(tmp_path / f"a{suffix}").attributes["=näme"].tolist() == labels


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("row_count", [0, 500])
def test_text_is_decoded(tmp_path, encoding, row_count):
    text = "x;y;z;Art\n" + "1.5;2.5;3.5;Eiche\n" * row_count + "1.5;2.5;3.5;Föhre\n"
    assert read_text(tmp_path, text.encode(encoding)).attributes["Art"][-1] == "Föhre"


def test_gzipped_text_is_read_and_written(tmp_path):
    data = gzip.compress(format_table("xyz", " ").encode())
    io.write(read_text(tmp_path, data, name="a.XYZ.gz"), tmp_path / "b.tsv.gz")
    assert np.loadtxt(tmp_path / "b.tsv.gz", delimiter="\t", skiprows=1).tolist() == POINTS
    with pytest.raises(FileError, match="complete gzip"):
        read_text(tmp_path, data[:-9], name="a.xyz.gz")


def test_esri_raster_is_rejected(tmp_path):
    with pytest.raises(FileError, match="ESRI ASCII raster"):
        read_text(tmp_path, "ncols 3\nnrows 1\ncellsize 1\n1 2 3\n", name="a.asc")


@pytest.mark.parametrize(("word", "encoding"), [("Дерево", "cp1251"), ("道路", "gbk")])
def test_codes_in_another_code_page_are_refused_but_comments_are_not(tmp_path, word, encoding):
    with pytest.raises(FileError, match="save it as UTF-8"):
        read_text(tmp_path, f"x;y;z;code\n1.5;2.5;3.5;{word}\n".encode(encoding))
    assert len(read_text(tmp_path, f"# {word}\nx;y;z\n1.5;2.5;3.5\n".encode(encoding))) == 1
