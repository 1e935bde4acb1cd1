import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import cKDTree

import wfcli
from wfcli.choices import CLOUD_METHODS
from wfcli.errors import UsageError, WfError
from wfcli.io import Cloud, Mesh
from wfcli.io.cloud import Source
from wfcli.io.crs import Crs
from wfcli.models import checkpoint

MAP_OFFSET = np.array([512_345.0, 5_412_345.0, 230.0])


@pytest.fixture(autouse=True)
def small_walkformer(monkeypatch):
    torch.manual_seed(0)
    model = checkpoint.build_model(
        "walkformer", {"points": 256, "moved": 128, "width": 16, "sampling_radius": 0.15}
    )
    monkeypatch.setattr(checkpoint, "load_model", lambda name, device: model.eval().to(device))


def create_indexed_cloud(points):
    return Cloud(points, {"index": np.arange(len(points))})


@pytest.fixture(scope="module")
def sheet():
    """Ten times denser at one edge, sorted, and at map coordinates."""
    x, y = np.random.default_rng(0).random((2, 6000))
    return create_indexed_cloud(np.c_[np.sort(np.log10(1 + 9 * x)), y, 0.1 * y**2] + MAP_OFFSET)


def measure_max_distance(cloud, result):
    return cKDTree(result.points).query(cloud.points)[0].max()


@pytest.mark.parametrize("method", CLOUD_METHODS)
@pytest.mark.parametrize("n", [1, 7, 300])
def test_returns_n_input_points_with_their_attributes(sheet, method, n):
    result = wfcli.sample(sheet, n, method)
    indices = result.attributes["index"]
    assert len(result) == len(set(indices)) == n
    assert np.array_equal(result.points, sheet.points[indices])
    assert np.array_equal(wfcli.sample(sheet, n, method).points, result.points)


@pytest.mark.parametrize("method", CLOUD_METHODS)
@pytest.mark.parametrize(
    "points", [np.ones((1, 3)), np.ones((9, 3)), np.eye(3).repeat(4, 0), np.outer(range(9), [1, 0, 0])]
)
def test_duplicate_and_collinear_points(method, points):
    for n in {len(points), len(points) // 2 + 1}:
        assert len(set(wfcli.sample(create_indexed_cloud(points), n, method).attributes["index"])) == n


@pytest.mark.parametrize("method", ["fps", "nss", "mds", "voxel"])
def test_even_methods_ignore_density_order_and_outliers(sheet, method):
    with_outlier = np.vstack([sheet.points, [[0, 0, 0]]])
    result = wfcli.sample(with_outlier, 300, method)
    assert 0.42 < (result.points[:, 0] < MAP_OFFSET[0] + 0.5).mean() < 0.58
    assert measure_max_distance(sheet, result) < 0.7 * measure_max_distance(
        sheet, wfcli.sample(sheet, 300, "random")
    )


def test_fps_matches_its_definition(sheet):
    distances = np.full(len(sheet), np.inf)
    expected = [0]
    for _ in range(39):
        distances = np.minimum(distances, np.linalg.norm(sheet.points - sheet.points[expected[-1]], axis=1))
        expected.append(distances.argmax())
    assert wfcli.sample(sheet, 40).attributes["index"].tolist() == expected


def test_mds_selects_the_least_dense_point(sheet):
    cloud = create_indexed_cloud(sheet.points[::8])
    even = wfcli.sample(cloud, 100).points
    bandwidth = 5 * (0.6 * np.median(cKDTree(even).query(even, 2)[0][:, 1])) ** 2
    selected = wfcli.sample(cloud, 100, "mds").attributes["index"]
    density = np.zeros(len(cloud))
    assert selected[0] == 0
    for index in selected:
        assert density[index] < density.min() + 1e-3
        density += np.exp(-((cloud.points - cloud.points[index]) ** 2).sum(1) / bandwidth)
        density[index] = np.inf


def test_nss_differs_from_fps(sheet):
    selected, farthest = (set(wfcli.sample(sheet, 64, m).attributes["index"]) for m in ("nss", "fps"))
    assert len(selected - farthest) > 16


def test_random_depends_on_the_seed(sheet):
    assert not np.array_equal(*(wfcli.sample(sheet, 9, "random", seed).points for seed in (0, 1)))


@pytest.mark.parametrize(
    ("crs", "points"),
    [
        (Crs(geo_keys={3076: 9001, 4099: 9002}), [[0, 0, 0], [0, 0, 3], [2, 0, 0]]),
        (Crs(geo_keys={1024: 2}), [[11, 48, 0], [11, 48, 3], [11.001, 48, 0]]),
    ],
)
def test_distances_are_in_one_unit(crs, points):
    assert wfcli.sample(Cloud(points, source=Source(crs=crs)), 2).points[1].tolist() == points[2]


def test_surface_is_even_and_on_the_mesh():
    box = trimesh.creation.box([1, 1, 4])
    points = wfcli.sample(Mesh(box.vertices + MAP_OFFSET, box.faces), 1800).points - MAP_OFFSET
    np.testing.assert_allclose(np.abs(points / [0.5, 0.5, 2]).max(1), 1, atol=1e-8)
    assert (np.abs(points[:, 2]) > 2 - 1e-8).sum() == pytest.approx(200, abs=30)
    spacing = cKDTree(points).query(points, 2)[0][:, 1]
    assert spacing.min() > 0.7 * spacing.mean()


@pytest.mark.parametrize("n", [1, 2000, 20_000])
def test_scan_returns_distinct_points_on_one_side(n):
    ball = trimesh.creation.icosphere(3, radius=50)
    mesh = Mesh(ball.vertices + MAP_OFFSET, ball.faces)
    points = wfcli.sample(mesh, n, "scan").points - MAP_OFFSET
    assert len(np.unique(points, axis=0)) == n
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 50, atol=4)
    assert (points @ points.mean(0)).min() > 0
    if n == 2000:
        assert (
            np.linalg.norm(wfcli.sample(mesh, n, "scan", 1).points.mean(0) - MAP_OFFSET - points.mean(0)) > 3
        )


def test_invalid_arguments_raise(sheet):
    with pytest.raises(WfError, match="has 6,000 points"):
        wfcli.sample(sheet, 6001)
    for options in ({"n": 0}, {"n": 2.5}, {"method": "best"}, {"method": "scan"}, {"device": "cuda:99"}):
        with pytest.raises(UsageError):
            wfcli.sample(sheet, **options)
    for method in ("surface", "scan"):
        with pytest.raises(WfError, match="no surface"):
            wfcli.sample(Mesh(np.ones((3, 3)), [[0, 1, 2]]), 5, method)


@pytest.mark.parametrize(("method", "tolerance"), [("surface", 1.1), ("scan", 12), ("fps", 0.6)])
def test_samples_of_a_mesh_keep_its_colours(method, tolerance):
    ball = trimesh.creation.icosphere(3)
    mesh = Mesh(ball.vertices, ball.faces, np.rint(127 * ball.vertices + 128).astype(np.uint8))
    cloud = wfcli.sample(mesh, 300, method)
    colors = np.column_stack([cloud.attributes[name] for name in ("red", "green", "blue")])
    np.testing.assert_allclose(colors, 127 * cloud.points + 128, atol=tolerance)


def test_errors_name_the_keyword(sheet):
    with pytest.raises(UsageError, match="`n=0`"):
        wfcli.sample(sheet, 0)


def test_numpy_integers_are_accepted(sheet):
    expected = wfcli.sample(sheet, 9, "nss", 1).points
    assert np.array_equal(wfcli.sample(sheet, np.int64(9), "nss", np.int64(1)).points, expected)


@pytest.mark.parametrize("method", ["surface", "scan"])
def test_samples_of_a_mesh_keep_its_crs(method):
    box = trimesh.creation.box()
    crs = Crs(geo_keys={3072: 32610})
    assert wfcli.sample(Mesh(box.vertices, box.faces, crs=crs), 50, method).source.crs == crs
