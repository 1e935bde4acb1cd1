"""E57 and PTX, against pye57, scipy's rotations and the sample files' documented values."""

import numpy as np
import pye57
import pytest
from pye57 import libe57
from scipy.spatial.transform import Rotation

from tests.io.test_damage import mutate_bytes
from wfcli import io
from wfcli.errors import FileError

TRANSLATIONS = np.array([[512_345.5, 5_412_345.25, 230], [512_350, 5_412_340, 231]])
PTX_HEADER = "2\n2\n10 20 30\n0 1 0\n-1 0 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 20 30 1\n"
PTX = PTX_HEADER + "0 0 0 0.5\n1 0 0 0.25 1 2 3\n0 2 0 0.5 4 5 6\n0 0 3 0.75 7 8 9\n"


def write_posed_scans(path, rng):
    """Write two scans of 20 points, the first of which is invalid. Return the valid ones, posed by scipy."""
    expected = []
    with pye57.E57(str(path), "w") as file:
        for translation in TRANSLATIONS:
            points = rng.normal(size=(20, 3)).astype(np.float32).astype(np.float64)
            rotation = Rotation.random(rng=rng)
            data = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), points.T, strict=True))
            data |= dict.fromkeys(("colorRed", "colorGreen", "colorBlue"), np.arange(20))
            data |= {"intensity": np.arange(20) / 32, "cartesianInvalidState": np.array([2] + [0] * 19)}
            quaternion = rotation.as_quat(scalar_first=True)
            file.write_scan_raw(data, name="station", rotation=quaternion, translation=translation)
            expected.append(rotation.apply(points[1:]) + translation)
    return np.vstack(expected)


def read_with_pye57(path):
    with pye57.E57(str(path)) as file:
        scans = [file.read_scan(index, colors=True, intensity=True) for index in range(file.scan_count)]
        positions = [file.get_header(index).translation for index in range(file.scan_count)]
    return np.vstack([np.column_stack([scan[f"cartesian{a}"] for a in "XYZ"]) for scan in scans]), positions


def test_e57_scans_are_posed_and_keep_their_index_and_viewpoint(tmp_path, rng):
    expected = write_posed_scans(tmp_path / "a.e57", rng)
    cloud = io.read(tmp_path / "a.e57")
    np.testing.assert_allclose(cloud.points, expected, 0, 1e-8)
    assert cloud.attributes["scan_index"].tolist() == [0] * 19 + [1] * 19
    assert np.array_equal(cloud.viewpoints, np.repeat(TRANSLATIONS, 19, axis=0))
    assert cloud.colours[:, 0].tolist() == list(range(1, 20)) * 2
    assert cloud.attributes["intensity"][0] == 1 / 32


def test_e57_output_keeps_poses_and_has_new_points_as_a_scan(tmp_path, rng):
    write_posed_scans(tmp_path / "a.e57", rng)
    cloud = io.read(tmp_path / "a.e57")
    completed = cloud.with_new_points(cloud.points[:3] + 0.01, [0, 1, 2], confidence=0.5)
    io.write(completed, tmp_path / "b.e57")
    points, positions = read_with_pye57(tmp_path / "b.e57")
    np.testing.assert_allclose(points, completed.points, 0, 1e-8)
    assert np.array_equal(positions[:2], TRANSLATIONS)
    actual = io.read(tmp_path / "b.e57")
    np.testing.assert_allclose(actual.points, completed.points, 0, 1e-8)
    assert np.array_equal(actual.synthetic, actual.attributes["scan_index"] == 2)
    assert np.array_equal(actual.viewpoints[:38], cloud.viewpoints)


@pytest.mark.parametrize("suffix", [".e57", ".ply", ".pcd", ".laz", ".h5"])
def test_scan_indices_and_viewpoints_round_trip_for_a_subset(tmp_path, rng, suffix):
    write_posed_scans(tmp_path / "a.e57", rng)
    io.write(io.read(tmp_path / "a.e57").take([30, 25]), tmp_path / f"b{suffix}")
    actual = io.read(tmp_path / f"b{suffix}")
    assert actual.attributes["scan_index"].tolist() == [1, 1]
    assert np.array_equal(actual.viewpoints, TRANSLATIONS[[1, 1]])


def test_e57_spherical_coordinates_and_wide_fields_are_read(tmp_path):
    columns = {
        "sphericalRange": [2, 3, 4, 5],
        "sphericalAzimuth": [0, np.pi / 2, 0, 0],
        "sphericalElevation": [0, 0, np.pi / 2, 0],
        "sphericalInvalidState": [0, 0, 0, 1],
        "rowIndex": [70_000, 1, 2, 3],
        **{f"color{channel}": [4095, 0, 2048, 0] for channel in ("Red", "Green", "Blue")},
    }
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        image = file.image_file
        prototype = libe57.StructureNode(image)
        arrays = {name: np.array(values, np.float64) for name, values in columns.items()}
        for name in arrays:
            is_float = name.startswith("spherical") and "State" not in name
            node = (
                libe57.FloatNode(image, 0)
                if is_float
                else libe57.IntegerNode(image, 0, 0, max(columns[name]))
            )
            prototype.set(name, node)
        points = libe57.CompressedVectorNode(image, prototype, libe57.VectorNode(image, True))
        scan = libe57.StructureNode(image)
        scan.set("points", points)
        file.data3d.append(scan)
        buffers = libe57.VectorSourceDestBuffer()
        for name, array in arrays.items():
            buffers.append(libe57.SourceDestBuffer(image, name, array, 4, True, True))
        writer = points.writer(buffers)
        writer.write(4)
        writer.close()
    cloud = io.read(tmp_path / "a.e57")
    np.testing.assert_allclose(cloud.points, np.diag([2, 3, 4]), 0, 1e-15)
    assert cloud.attributes["row_index"].tolist() == [70_000, 1, 2]
    assert cloud.colours[:, 0].tolist() == [255, 0, 128]
    assert cloud.viewpoints.tolist() == [0, 0, 0]
    io.write(cloud, tmp_path / "b.e57")
    assert io.read(tmp_path / "b.e57").attributes["red"].tolist() == [65535, 0, 32776]


@pytest.mark.parametrize(("newline", "separator"), [("\n", " "), ("\r\n", "\t")])
def test_ptx_is_posed_without_its_missing_returns(tmp_path, newline, separator):
    (tmp_path / "a.PTX").write_bytes((PTX * 2).replace("\n", newline).replace(" ", separator).encode())
    cloud = io.read(tmp_path / "a.PTX")
    assert cloud.points.tolist() == [[10, 21, 30], [8, 20, 30], [10, 20, 33]] * 2
    assert cloud.colours[0].tolist() == [1, 2, 3]
    assert cloud.viewpoints.tolist() == [[10, 20, 30]] * 6
    indices = [cloud.attributes[name][3:].tolist() for name in ("scan_index", "row_index", "column_index")]
    assert indices == [[1, 1, 1], [1, 0, 1], [0, 1, 1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PTX.removesuffix("0 0 3 0.75 7 8 9\n"), "truncated: the header declares 4 points"),
        (PTX + "1 1 1 0.5 1 2 3\n", "scan 2 does not start with a valid header"),
        (PTX.replace("0 1 0 0\n", "0 1 0 10\n"), "last column"),
    ],
)
def test_invalid_ptx_is_rejected(tmp_path, text, cause):
    (tmp_path / "a.ptx").write_text(text)
    with pytest.raises(FileError, match=cause):
        io.read(tmp_path / "a.ptx")


@pytest.mark.filterwarnings("error")
def test_mutated_ptx_is_read_or_rejected(tmp_path, rng):
    for _ in range(200):
        (tmp_path / "a.ptx").write_bytes(mutate_bytes(PTX.encode(), rng))
        try:
            assert np.isfinite(io.read(tmp_path / "a.ptx").points).all()
        except FileError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("name", "count", "has_viewpoint"),
    [
        ("bunnyInt32.e57", 30_571, False),
        ("ColouredCubeFloat.e57", 7680, False),
        ("A_B.e57", 6, False),
        ("translationWithoutRotation.e57", 4, True),
        ("multiple-and-transform.ptx", 8, True),
        ("complex-transform.ptx", 4, True),
    ],
)
def test_sample_files_are_read_and_round_trip(test_data, tmp_path, name, count, has_viewpoint):
    cloud = io.read(test_data / "e57" / name)
    assert (len(cloud), cloud.viewpoints is not None) == (count, has_viewpoint)
    if name.startswith("multiple"):
        np.testing.assert_allclose(cloud.points[:4], cloud.points[4:], 0, 1e-9)
    if name.startswith("complex"):
        np.testing.assert_allclose(cloud.points[0], [-3.034408, -3.173781, -1.823750], 0, 1e-6)
    io.write(cloud, tmp_path / "a.e57")
    np.testing.assert_allclose(io.read(tmp_path / "a.e57").points, cloud.points, 1e-15, 1e-15)
