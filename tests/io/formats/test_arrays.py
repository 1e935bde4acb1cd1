"""KITTI and nuScenes rows, NumPy arrays and HDF5."""

import h5py
import numpy as np
import pytest

from wfcli import io
from wfcli.errors import FileError
from wfcli.io import Cloud


@pytest.mark.parametrize(
    ("name", "width", "columns"), [("a.bin", 4, None), ("a.PCD.bin", 5, None), ("a.bin", 6, 6)]
)
def test_bin_keeps_its_width_and_stores_marks_in_a_side_file(tmp_path, rng, name, width, columns):
    path = tmp_path / name
    rows = rng.uniform(0, 80, (20, width)).astype("<f4")
    rows.tofile(path)
    cloud = io.read(path, columns)
    io.write(cloud.with_new_points([[1, 2, 3]], [7], confidence=[0.5]), path)
    written = np.fromfile(path, "<f4").reshape(21, width)
    assert np.array_equal(written[:20], rows)
    assert written[20, :4].tolist() == [1, 2, 3, rows[7, 3]]
    assert (tmp_path / f"{name}.synthetic").read_bytes() == bytes(20) + b"\1"
    assert io.read(path, columns).attributes["synthetic"][20] == 1
    io.write(cloud, path)
    assert list(tmp_path.iterdir()) == [path]


def test_renamed_nuscenes_sweep_is_detected(tmp_path, rng):
    rows = np.c_[rng.normal(size=(400, 3)), rng.integers(0, 256, 400), np.arange(400) % 32].astype("<f4")
    rows.tofile(tmp_path / "a.bin")
    assert np.array_equal(io.read(tmp_path / "a.bin").points, rows[:, :3])


def test_nuscenes_converts_to_kitti(tmp_path, get_log_text):
    np.array([[1, 2, 3, 255, 7], [4, 5, 6, 51, 8]], "<f4").tofile(tmp_path / "a.pcd.bin")
    io.write(io.read(tmp_path / "a.pcd.bin"), tmp_path / "b.bin")
    assert np.fromfile(tmp_path / "b.bin", "<f4") == pytest.approx([1, 2, 3, 1, 4, 5, 6, 0.2])
    assert "ring" in get_log_text()


def test_bin_rejects_map_coordinates(tmp_path, survey_cloud):
    with pytest.raises(FileError, match=r"float32.*use \.ply"):
        io.write(survey_cloud, tmp_path / "a.bin")


def test_plain_array_is_written_plain(tmp_path, rng):
    rows = rng.uniform(2, 9, (30, 5)).astype(np.float32)
    np.save(tmp_path / "a.npy", np.asfortranarray(rows))
    io.write(io.read(tmp_path / "a.npy").with_new_points([[3.1, 3, 3]], [0]), tmp_path / "b.npy")
    written = np.load(tmp_path / "b.npy")
    assert (written.shape, written.dtype) == ((31, 5), np.float32)
    assert np.array_equal(written[:30], rows)


def test_named_attributes_are_written_as_a_structured_array(tmp_path):
    io.write(Cloud(np.eye(3), {"label": [1, 2, 3]}), tmp_path / "a.npy")
    assert np.load(tmp_path / "a.npy")["label"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("shape", [(3, 9000), (9,), (10, 2), (4, 10, 3)])
def test_invalid_shape_is_reported(tmp_path, shape):
    np.save(tmp_path / "a.npy", np.ones(shape))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = np.ones(shape)
    for name in ("a.npy", "a.h5"):
        with pytest.raises(FileError) as error:
            io.read(tmp_path / name)
        assert str(shape) in str(error.value)


def test_pickles_are_rejected(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"x": 1}]), allow_pickle=True)
    with pytest.raises(FileError, match="objects"):
        io.read(tmp_path / "a.npy")


@pytest.mark.parametrize(
    "coordinates",
    [
        {"scan/points": np.eye(3, dtype="f4")},
        {"scan/X": [1.0, 0, 0], "scan/Y": [0, 1.0, 0], "scan/Z": [0, 0, 1.0]},
        {"scan/table": np.eye(3).view([("x", "f8"), ("y", "f8"), ("z", "f8")])[:, 0]},
    ],
)
def test_hdf5_layouts_are_kept(tmp_path, coordinates, get_log_text):
    datasets = coordinates | {"scan/normals": np.eye(3)[::-1], "scan/label": np.array([4, 5, 6], "u1")}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(datasets | {"exposure": 0.5})
    cloud = io.read(tmp_path / "a.h5")
    assert np.array_equal(cloud.points, np.eye(3))
    assert np.array_equal(cloud.normals, np.eye(3)[::-1])
    io.write(cloud, tmp_path / "b.h5")
    with h5py.File(tmp_path / "b.h5") as file:
        for name, values in datasets.items():
            assert np.array_equal(file[name][()], values)
            assert file[name].dtype == np.asarray(values).dtype
    assert "/exposure" in get_log_text()


@pytest.mark.parametrize("chunks", [None, (1000, 3)])
def test_hdf5_with_unwritten_rows_is_rejected(tmp_path, chunks):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", (10**12, 3), "f4", chunks=chunks)
    with pytest.raises(FileError, match="truncated"):
        io.read(tmp_path / "a.h5")


def make_sweep(rng, width, is_ordered):
    """Return 2,400 lidar returns: coordinates, intensity, and further channels with other distributions."""
    azimuths = np.linspace(-np.pi, np.pi, 2400)
    ranges = 20 + 10 * np.sin(3 * azimuths) + rng.normal(0, 0.5, 2400)
    coordinates = [ranges * np.cos(azimuths), ranges * np.sin(azimuths), rng.uniform(-1.7, 1, 2400)]
    channels = [rng.uniform(0, 1, 2400), *(rng.uniform(0, 3**index, 2400) + index for index in range(8))]
    rows = np.column_stack([*coordinates, *channels])[:, :width].astype("<f4")
    return rows if is_ordered else rng.permutation(rows)


@pytest.mark.parametrize("is_ordered", [True, False])
@pytest.mark.parametrize("width", [3, 4, 5, 6, 7, 8, 9])
def test_bin_of_another_width_is_rejected_until_columns_is_given(tmp_path, rng, width, is_ordered):
    rows = make_sweep(rng, width, is_ordered)
    rows.tofile(tmp_path / "a.bin")
    if width == 4:
        assert np.array_equal(io.read(tmp_path / "a.bin").points, rows[:, :3])
    elif is_ordered or width > 3:  # Shuffled x, y and z alone are too alike to show their period.
        with pytest.raises(FileError, match=f"`columns={width}`"):
            io.read(tmp_path / "a.bin")
    assert np.array_equal(io.read(tmp_path / "a.bin", str(width)).points, rows[:, :3])


def test_valid_bin_files_are_never_rejected(tmp_path, rng):
    for count in rng.integers(1, 3000, 60):
        rows = rng.normal(size=(count, 4)).astype("<f4") * rng.choice([0, 1, 30], 4).astype("<f4")
        rows.tofile(tmp_path / "a.bin")
        assert len(io.read(tmp_path / "a.bin")) == count


def test_bin_columns_can_be_named(tmp_path, rng):
    rows = rng.normal(size=(9, 5)).astype("<f4")
    rows.tofile(tmp_path / "a.bin")
    cloud = io.read(tmp_path / "a.bin", "time,y,x,z,_")
    assert np.array_equal(cloud.points, rows[:, [2, 1, 3]])
    io.write(cloud, tmp_path / "b.bin")
    assert (tmp_path / "b.bin").read_bytes() == rows.tobytes()


def test_array_with_a_leading_index_needs_columns(tmp_path, rng):
    rows = np.c_[np.zeros(20), rng.normal(size=(20, 4))]
    np.save(tmp_path / "a.npy", rows)
    with pytest.raises(FileError, match="`columns=id,x,y,z`"):
        io.read(tmp_path / "a.npy")
    assert np.array_equal(io.read(tmp_path / "a.npy", ["id", "x", "y", "z"]).points, rows[:, 1:4])


def test_point_image_is_read_with_its_grid(tmp_path, rng):
    image = rng.normal(size=(6, 8, 3))
    image[2, :5] = np.nan
    np.save(tmp_path / "a.npy", image)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(points=image, label=np.arange(48).reshape(6, 8))
    for name in ("a.npy", "a.h5"):
        cloud = io.read(tmp_path / name)
        assert len(cloud) == 43
        assert np.array_equal(cloud.points, image.reshape(-1, 3)[cloud.grid.indices])
    assert np.array_equal(cloud.attributes["label"], cloud.grid.indices)


def test_depth_images_are_referred_to_camera(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((120, 160)))
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    for name in ("a.npy", "a.png"):
        with pytest.raises(FileError, match="needs `camera`"):
            io.read(tmp_path / name)


def test_hdf5_links_are_followed_only_inside_the_file(tmp_path, get_log_text):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"raw/xyz": np.eye(3), "other/values": [4, 5, 6]})
        file["raw/points"] = h5py.SoftLink("xyz")
        file["raw/label"] = h5py.SoftLink("/other/values")
        file["raw/dangling"] = h5py.SoftLink("/missing")
        file["raw/remote"] = h5py.ExternalLink("b.h5", "/data")
    cloud = io.read(tmp_path / "a.h5")
    assert {name: values.tolist() for name, values in cloud.attributes.items()} == {"label": [4, 5, 6]}
    io.write(cloud, tmp_path / "a.ply")
    assert "/raw/remote" in get_log_text()
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["data"] = h5py.ExternalLink("a.h5", "/raw/xyz")
    with pytest.raises(FileError, match="/data is a link to another file"):
        io.read(tmp_path / "b.h5")


@pytest.mark.parametrize("is_netcdf", [True, False])
def test_hdf5_fill_values_are_no_points(tmp_path, is_netcdf):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("data", (4, 3), "i2", fillvalue=None if is_netcdf else -9999)
        dataset[:2] = [[1, 2, 3], [4, 5, 6]]
        if is_netcdf:
            dataset[2:] = -9999
            dataset.attrs.update(_FillValue=np.int16(-9999), scale_factor=0.5, add_offset=10)
    expected = np.array([[1, 2, 3], [4, 5, 6]])
    assert np.array_equal(io.read(tmp_path / "a.h5").points, expected / 2 + 10 if is_netcdf else expected)
