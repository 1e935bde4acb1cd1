import csv
import re

import numpy as np
import pytest

from wfcli import io
from wfcli.errors import FileError, WfError
from wfcli.io import Cloud
from wfcli.io.formats.rows import format_rows

POINTS = [[512345.25, -2.5, 3.0], [512346.5, 5.125, 6.75], [512347.0, 8.5, -9.25]]
ROWS = "512345.25,-2.5,3,10\n512346.5,5.125,6.75,20\n512347,8.5,-9.25,30\n"
CLEAN = "x,y,z,intensity\n" + ROWS
VARIANTS = {
    "no header": ROWS,
    "spaces": CLEAN.replace(",", "   "),
    "comma and space": CLEAN.replace(",", ", "),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs for alignment": CLEAN.replace(",", "\t\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": ROWS.replace(",", " ").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "bare CR": CLEAN.replace("\n", "\r"),
    "title": "Survey of 2024, plot 7\n\n" + CLEAN,
    "title with numbers": "Scan 12 of 3 May 2024\n" + ROWS.replace(",", " "),
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "empty first column": "".join(f",{row}\n" for row in ROWS.split()),
    "units": "X (m),Y (m),Z (m),Intensity\nm,m,m,\n" + ROWS,
    "cloudcompare": "//X,Y,Z,Intensity\n3\n" + ROWS,
    "comments and a footer": "# scanner 1 2 3\n" + CLEAN + "# 4 5 6\nEnd of report\n",
    "other order": "intensity,z,x,y\n10,3,512345.25,-2.5\n20,6.75,512346.5,5.125\n30,-9.25,512347,8.5",
    "surveyor's names": "Point,Easting,Northing,Elevation,Intensity\n" + re.sub(r"(?m)^5", "P1,5", ROWS),
    "a total": "id," + CLEAN.replace("\n5", "\n1,5") + "Total,1537038.75,11.125,0.5,60\n",
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "a missing coordinate": CLEAN + "1,,2,40\n#N/A,1,2,50\n",
}


def read_text(directory, text, name="a.csv"):
    (directory / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return io.read(directory / name)


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_like_the_clean_file_and_round_trip(tmp_path, variant):
    cloud = read_text(tmp_path, VARIANTS[variant])
    io.write(cloud, tmp_path / "b.csv")
    for actual in (cloud, io.read(tmp_path / "b.csv")):
        assert actual.points.tolist() == POINTS
        assert {n.lower(): v.tolist() for n, v in actual.attributes.items()}["intensity"] == [10, 20, 30]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "1,2", "line 5 has 2 values, not 4"),
        (CLEAN + "1,2,3,4,5\n", "line 5 has 5 values"),
        (CLEAN.replace("5.125", "5.l25"), "line 3: '5.l25' is not a number"),
        (ROWS.replace("-2.5", "oops"), "line 1: 'oops' is not a number"),
        ("x,y,z\n1,5,2,5,3,5\n", "decimal commas"),
        ("x;y;z\n1.234,5;2,5;3,5\n", "thousands"),
        ("1,234\t5\t6\n2,345\t7\t8\n", "decimal comma or a thousands mark"),
        (ROWS.replace("512347", "5l2347"), "line 3: '5l2347'"),
        ("x;y;z\n1 234,5;2 345,5;3,5\n", "line 2.*thousands"),
        ("x,y\n1,2\n3,4\n", "not a point cloud"),
        ("Dear diary\n", "not a point cloud"),
        (CLEAN.encode("utf-16-le"), "UTF-8"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, text, cause):
    with pytest.raises(FileError, match=cause):
        read_text(tmp_path, text)


@pytest.mark.parametrize(
    ("rest", "names"),
    [
        ("0.3", "intensity"),
        ("10 20 30", "red green blue"),
        ("0 0.6 0.8 4", "nx ny nz column_7"),
        ("-1035 97 59 38", "intensity red green blue"),
        ("117.0 73.0 49.0 255.0", "red green blue alpha"),
        ("9 8 7 0 0 1", "red green blue nx ny nz"),
    ],
)
def test_unnamed_columns_are_named_by_their_values(tmp_path, rest, names):
    assert list(read_text(tmp_path, f"1.5 2 3 {rest}\n", "a.xyz").attributes) == names.split()


def test_point_numbers_are_not_read_as_x(tmp_path):
    cloud = read_text(tmp_path, "".join(f"{i},{i}0.5,2.5,3.5\n" for i in range(1, 6)))
    assert cloud.points[0].tolist() == [10.5, 2.5, 3.5]
    assert read_text(tmp_path, ",0,1,2\n0,1.5,2.5,3.5\n").points.tolist() == [[1.5, 2.5, 3.5]]


def test_longitude_is_x_and_is_in_degrees(tmp_path):
    cloud = read_text(tmp_path, "lat,lon,alt\n48.1,11.5,520\n")
    assert cloud.points.tolist() == [[11.5, 48.1, 520]]
    with pytest.raises(WfError, match="degrees"):
        cloud.get_axis_scale()


def test_codes_and_long_integers_round_trip(tmp_path):
    text = "x,y,z,time,code\n1.5,2.5,3.5,1700000000123456789,007\n4.5,5.5,6.5,1700000000123456790,TREE\n"
    io.write(read_text(tmp_path, text), tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text() == text


def test_formulas_are_escaped_in_csv(tmp_path):
    io.write(Cloud(np.eye(3), {"=name": ["=1+1", 'a,"b"', "c\nd"]}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open() as table:
        assert [row[3] for row in csv.reader(table)] == ["'=name", "'=1+1", 'a,"b"', "c d"]


def test_xyz_has_a_header_only_if_a_column_needs_a_name(tmp_path):
    cloud = read_text(tmp_path, "1.5 2.0 3.0 10 20 30\n", "a.xyz")
    io.write(cloud, tmp_path / "b.xyz")
    assert (tmp_path / "b.xyz").read_text() == "1.5 2.0 3.0 10 20 30\n"
    io.write(cloud.with_new_points([[4, 5, 6]], [0]), tmp_path / "b.xyz")
    assert (tmp_path / "b.xyz").read_text().startswith("# x y z red green blue synthetic\n")
    assert np.loadtxt(tmp_path / "b.xyz")[1].tolist() == [4, 5, 6, 10, 20, 30, 1]


def test_pts_count_lines_are_checked(tmp_path):
    cloud = read_text(tmp_path, "1\n1 2 3 9 1 2 3\n2\n4 5 6 9 1 2 3\n7 8 9 9 1 2 3\n", "a.pts")
    assert list(cloud.attributes) == ["intensity", "red", "green", "blue"]
    io.write(cloud.with_new_points([[0, 0, 1]], [0]), tmp_path / "b.pts")
    assert (tmp_path / "b.pts").read_text().splitlines()[::4] == ["4", "0.0 0.0 1.0 9 1 2 3"]
    with pytest.raises(FileError, match="truncated"):
        read_text(tmp_path, "3\n1 2 3\n4 5 6\n", "a.pts")


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u8"])
def test_formatted_numbers_parse_to_the_same_values(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(40_000), dtype)
    if values.dtype.kind == "f":
        values = np.append(values, np.array([np.nan, np.inf, -np.inf, -0.0, 1e-45], dtype))
    cells = "".join(format_rows([values])).split()
    parse = float if values.dtype.kind == "f" else int
    assert np.array_equal(np.array([parse(cell) for cell in cells], dtype), values, equal_nan=True)


def test_float32_is_formatted_with_its_shortest_digits():
    values = np.float32([0.1, 100, -431.257, 1.5e-4, 16777216, 0.100000024])
    assert "".join(format_rows([values], ";", decimal_comma=True)).split() == [
        *("0,1", "100", "-431,257", "0,00015", "16777216", "0,100000024")
    ]
