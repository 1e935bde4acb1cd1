import pickle
import subprocess
import sys

import numpy as np
import pytest

from wfcli import io
from wfcli.errors import FileError, UsageError
from wfcli.io import Cloud, fields
from wfcli.io.cloud import as_cloud
from wfcli.io.precision import is_float32_sufficient
from wfcli.io.records import compute_bounds


def test_invalid_shape_is_reported():
    with pytest.raises(UsageError, match=r"\(3, 9000\); transpose"):
        Cloud(np.zeros((3, 9000)))
    with pytest.raises(UsageError, match=r"'label' has shape \(4,\)"):
        Cloud(np.zeros((5, 3)), {"label": np.zeros(4)})


def test_new_points_are_appended_and_inherit_appearance(survey_cloud):
    new = survey_cloud.points[[4, 9]] + 0.5
    result = survey_cloud.with_new_points(new, [4, 9], normals=[[0, 0, 1], [0, 1, 0]], confidence=[0.25, 0.5])
    assert np.array_equal(result.points, np.vstack([survey_cloud.points, new]))
    for name, values in survey_cloud.attributes.items():
        assert np.array_equal(result.attributes[name][:50], values)
    only_new = result.take(slice(50, None))
    for name in ("red", "green", "blue", "intensity"):
        assert np.array_equal(only_new.attributes[name], survey_cloud.attributes[name][[4, 9]])
    assert only_new.normals.tolist() == [[0, 0, 1], [0, 1, 0]]
    assert only_new.attributes["label"].tolist() == [0, 0]
    assert result.attributes["synthetic"].tolist() == [0] * 50 + [1, 1]
    assert result.confidence.tolist() == [1] * 50 + [0.25, 0.5]
    assert "synthetic" not in survey_cloud.attributes


def test_normals_are_added_only_if_the_input_has_normals():
    assert Cloud(np.eye(3)).with_new_points([[1, 1, 1]], [0], normals=[[0, 0, 1]]).normals is None


@pytest.mark.parametrize(("suffix", "prefix"), [(".ply", "scalar_"), (".pcd", "")])
def test_second_completion_keeps_marks_and_confidence(tmp_path, suffix, prefix):
    path = tmp_path / f"a{suffix}"
    io.write(Cloud(np.eye(3)).with_new_points([[2, 2, 2]], [0], confidence=[0.25]), path)
    io.write(io.read(path).with_new_points([[3, 3, 3]], [0], confidence=[0.75]), path)
    attributes = {name: values.tolist() for name, values in io.read(path).attributes.items()}
    assert attributes == {f"{prefix}synthetic": [0, 0, 0, 1, 1], f"{prefix}confidence": [1, 1, 1, 0.25, 0.75]}


@pytest.mark.parametrize(("suffix", "prefix"), [(".ply", "scalar_"), (".pcd", "")])
def test_user_fields_named_like_marks_are_not_overwritten(tmp_path, suffix, prefix):
    path = tmp_path / f"a{suffix}"
    user_values = np.array([7, 8, 9], np.float32)
    io.write(Cloud(np.eye(3), {f"{prefix}synthetic": user_values, f"{prefix}confidence": user_values}), path)
    io.write(io.read(path).with_new_points([[2, 2, 2]], [0], confidence=[0.5]), path)
    attributes = io.read(path).attributes
    assert (
        attributes[f"{prefix}synthetic"].tolist()
        == attributes[f"{prefix}confidence"].tolist()
        == [7, 8, 9, 0]
    )
    assert attributes[f"{prefix}synthetic_2"].tolist() == [0, 0, 0, 1]
    assert attributes[f"{prefix}confidence_2"].tolist() == [1, 1, 1, 0.5]


def test_completed_splat_is_a_coloured_cloud(get_log_text):
    names = ["f_dc_0", "f_dc_1", "f_dc_2", "f_rest_0", "opacity", "scale_0", "rot_0"]
    splat = Cloud(np.eye(3), dict.fromkeys(names, np.array([0, 9, -9], np.float32)))
    result = splat.with_new_points([[1, 1, 1]], [1])
    assert list(result.attributes) == ["red", "green", "blue", "synthetic"]
    assert result.attributes["red"].tolist() == [128, 255, 0, 255]
    assert "splat" in get_log_text()


@pytest.mark.parametrize("suffix", [s for s in io.CLOUD_SUFFIXES if s not in (".bin", ".pts")])
def test_map_coordinates_and_attributes_round_trip(survey_cloud, tmp_path, suffix):
    io.write(survey_cloud, tmp_path / f"a{suffix.upper()}")
    actual = io.read(tmp_path / f"a{suffix.upper()}")
    np.testing.assert_allclose(actual.points, survey_cloud.points, 0, 1e-8)
    attributes = fields.convert_to_common_names(actual.attributes)
    for name, values in survey_cloud.attributes.items():
        depth = 256 if name in fields.COLOUR and suffix in (".las", ".laz") else 1
        assert np.array_equal((attributes[name] / depth).astype(values.dtype), values), name


@pytest.mark.parametrize("seed", range(12))
def test_random_clouds_round_trip_through_format_chains(tmp_path, seed):
    rng = np.random.default_rng(seed)
    count = int(rng.choice([1, 2, 3, 17, 300]))
    points = rng.normal(size=(count, 3)) * 10.0 ** rng.integers(-6, 7) + 10.0 ** rng.integers(7)
    types = rng.choice(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"], 3)
    attributes = {f"field{i}": rng.uniform(0, 127, count).astype(kind) for i, kind in enumerate(types)}
    cloud = Cloud(points, attributes)
    for step, suffix in enumerate(rng.choice([".ply", ".pcd", ".csv", ".xyz", ".txt", ".npy", ".h5"], 5)):
        io.write(cloud, tmp_path / f"{step}{suffix}")
        cloud = io.read(tmp_path / f"{step}{suffix}")
        assert np.array_equal(cloud.points, points), suffix
        for name, values in attributes.items():
            assert np.array_equal(cloud.attributes[name].astype(values.dtype), values), suffix


@pytest.mark.parametrize("suffix", [s for s in io.CLOUD_SUFFIXES if s != ".bin"])
def test_empty_cloud_round_trips(survey_cloud, tmp_path, suffix):
    for empty in (survey_cloud.take([]), np.empty((0, 3))):
        io.write(empty, tmp_path / f"a{suffix}")
        assert len(io.read(tmp_path / f"a{suffix}")) == 0


def test_non_finite_points_are_dropped_with_their_attributes(tmp_path, get_log_text):
    np.save(tmp_path / "a.npy", [[1, 2, 3, 10], [np.nan, 0, 0, 20], [0, np.inf, 0, 30], [4, 5, 6, 40]])
    assert io.read(tmp_path / "a.npy").attributes["intensity"].tolist() == [10, 40]
    assert "dropped 2 of 4" in get_log_text()
    np.save(tmp_path / "a.npy", np.full((5, 3), np.nan))
    with pytest.raises(FileError, match="none of its 5 points"):
        io.read(tmp_path / "a.npy")


def test_float32_sufficiency_ignores_outliers(rng):
    points = rng.uniform(0, 2, (500, 3))
    assert is_float32_sufficient(np.vstack([points + 70, [[1e7, 0, 0]]]))
    assert not is_float32_sufficient(points + 5e6)
    assert not is_float32_sufficient(np.vstack([points + 5e6, np.zeros((200, 3))]))


@pytest.mark.parametrize("count", [1, 511, 512, 1500])
def test_bounds_match_numpy(rng, count):
    points = rng.normal(size=(count, 3))
    assert np.array_equal(compute_bounds(points), [points.min(0), points.max(0)])


def test_format_libraries_are_imported_lazily(tmp_path):
    script = (
        "import sys, wfcli.io as io, wfcli.viz.preview; io.write([[1, 2, 3]], 'a.ply'); io.read('a.ply'); "
        "print({'torch', 'numba', 'laspy', 'h5py', 'trimesh', 'lzf', 'scipy', 'pye57', 'pyproj'}"
        " & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"


def test_masked_rows_are_no_points(tmp_path):
    array = np.ma.masked_equal([[1, 2, 3], [4, -9999, 6], [7, 8, 9]], -9999)
    assert as_cloud(array).points.tolist() == [[1, 2, 3], [7, 8, 9]]
    io.write(Cloud(array, {"label": [1, 2, 3]}), tmp_path / "a.ply")
    assert io.read(tmp_path / "a.ply").attributes["label"].tolist() == [1, 3]


def test_point_image_has_a_grid_and_a_batch_is_rejected(rng):
    image = np.dstack([*np.mgrid[:12, :20], np.ones((12, 20))])
    image[0, 1] = 0
    cloud = as_cloud(image)
    assert (cloud.grid.height, cloud.grid.width, len(cloud)) == (12, 20, 239)
    subset = cloud.take([5, 100])
    assert np.array_equal(np.divmod(subset.grid.indices, 20), subset.points[:, :2].T)
    with pytest.raises(UsageError, match=r"\(12, 20, 3\)"):
        as_cloud(rng.normal(size=(12, 20, 3)))


def test_viewpoints_follow_their_points():
    assert Cloud(np.eye(3), viewpoints=np.eye(3) * 2).take([2]).viewpoints.tolist() == [[0, 0, 2]]
    assert Cloud(np.eye(3), viewpoints=np.ones(3)).take([2]).viewpoints.tolist() == [1, 1, 1]


def test_many_rows_at_the_origin_are_excluded_but_one_is_not(rng):
    points = rng.normal(size=(10, 3))
    points[0] = 0
    points[1, 0] = 0
    assert Cloud(points).find_excluded_rows() is None
    points[5:] = 0
    assert np.flatnonzero(Cloud(points).find_excluded_rows()).tolist() == [0, 5, 6, 7, 8, 9]


@pytest.mark.parametrize("suffix", [".las", ".ply", ".pcd", ".csv", ".npy", ".h5", ".e57"])
def test_las_noise_is_excluded_after_a_conversion(tmp_path, rng, suffix):
    attributes = {"classification": [2, 7, 18, 1, 7], "withheld": [0, 0, 0, 1, 0]}
    io.write(Cloud(rng.normal(size=(5, 3)), attributes), tmp_path / "a.laz")
    io.write(io.read(tmp_path / "a.laz"), tmp_path / f"b{suffix}")
    assert io.read(tmp_path / f"b{suffix}").find_excluded_rows().tolist() == [False, True, True, True, True]


@pytest.mark.parametrize("suffix", io.CLOUD_SUFFIXES)
def test_missing_returns_are_excluded_after_a_conversion(tmp_path, rng, suffix):
    io.write(np.vstack([rng.uniform(0.1, 0.7, (20, 3)), np.zeros((9, 3))]), tmp_path / f"a{suffix}")
    assert io.read(tmp_path / f"a{suffix}").find_excluded_rows().tolist() == [False] * 20 + [True] * 9


def test_majority_class_7_without_las_fields_is_not_noise():
    assert Cloud(np.eye(3), {"classification": [7, 7, 1]}).find_excluded_rows() is None


def test_file_error_can_be_pickled(tmp_path):
    with pytest.raises(FileError) as error:
        io.read(tmp_path / "missing.ply")
    copy = pickle.loads(pickle.dumps(error.value))
    assert (type(copy), str(copy), copy.path) == (FileError, str(error.value), tmp_path / "missing.ply")


def test_numpy_takes_a_cloud_as_its_points():
    cloud = Cloud(np.eye(3))
    assert np.asarray(cloud) is cloud.points
    assert np.array(cloud, np.float32).tolist() == np.eye(3).tolist()


def test_misplaced_arguments_name_the_right_call(tmp_path):
    mesh = io.Mesh(np.eye(3), [[0, 1, 2]])
    path = tmp_path / "a.stl"
    for function, arguments, expected in [
        (io.write, (path, np.eye(3)), r"expected write\(cloud, path\)"),
        (io.write_mesh, (path, mesh), r"expected write_mesh\(mesh, path\)"),
        (io.write, (mesh, path), "use `write_mesh`"),
        (io.write, (np.eye(3), path), "`reconstruct` makes a mesh"),
        (io.write_mesh, (np.eye(3), path), r"expected Mesh\(vertices, faces\)"),
        (as_cloud, ("scan.pcd",), r"wfcli\.read"),
    ]:
        with pytest.raises(UsageError, match=expected):
            function(*arguments)
