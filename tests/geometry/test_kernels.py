"""Each kernel against numpy or scipy."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import coo_array, csgraph

from wfcli.geometry.kernels.components import label_components
from wfcli.geometry.kernels.distances import interpolate_grid
from wfcli.geometry.kernels.normals import estimate_normals
from wfcli.geometry.kernels.voxels import CELL_OFFSET, assign_voxels


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def is_same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def test_components_are_those_of_scipy(rng):
    is_member = rng.random(500) < 0.6
    sources = rng.integers(500, size=300)
    targets = rng.integers(500, size=(300, 2))
    edges = coo_array((np.ones(600), (sources.repeat(2), targets.ravel())), (500, 500)).tocsr()
    expected = csgraph.connected_components(edges[is_member][:, is_member], directed=False)[1]
    actual = label_components(is_member, sources, targets)
    assert is_same_partition(actual[is_member], expected)
    assert (actual[~is_member] == -1).all()


@pytest.mark.parametrize("unit_range", [0, 3])
def test_voxels_are_those_of_numpy_even_if_more_than_expected(rng, unit_range):
    points = rng.normal(size=(8000, 3))
    coordinates = points - 1
    if unit_range:
        ranges = np.linalg.norm(coordinates, axis=1, keepdims=True)
        coordinates = np.hstack([coordinates / ranges, np.log(ranges / unit_range)])
    expected = np.unique(np.floor(coordinates / 0.2 + CELL_OFFSET), axis=0, return_inverse=True)[1]
    centroids, first_rows, actual = assign_voxels(points, np.ones(3), 0.2, unit_range, 1)
    assert is_same_partition(actual, expected)
    assert np.array_equal(first_rows, np.unique(actual, return_index=True)[1])
    assert centroids[:, 1] == pytest.approx(np.bincount(actual, points[:, 1]) / np.bincount(actual))


@pytest.mark.parametrize("size", [(1, 1, 1), (1, 1, 1e-3), (1, 1, 0), (1, 0, 0), (0, 0, 0)])
def test_normals_are_eigenvectors_of_the_least_eigenvalue(rng, size):
    clouds = rng.normal(size=(50, 12, 3)) * size @ np.linalg.qr(rng.normal(size=(50, 3, 3))).Q
    normals, variation = estimate_normals(clouds.reshape(-1, 3) + 1e5, np.arange(600).reshape(50, 12))
    covariances = np.array([np.cov(cloud.T) for cloud in clouds])
    eigenvalues = np.linalg.eigvalsh(covariances)
    assert np.linalg.norm(normals, axis=1) == pytest.approx(1)
    assert np.matvec(covariances, normals) == pytest.approx(eigenvalues[:, :1] * normals, abs=1e-5)
    assert variation * eigenvalues.sum(1) == pytest.approx(eigenvalues[:, 0], abs=1e-6)


@pytest.mark.parametrize("shape", [(5, 7), (1, 1)])
def test_interpolation_is_that_of_scipy(rng, shape):
    grid = rng.random(shape)
    positions = rng.uniform(-3, 10, (2, 200))
    expected = ndimage.map_coordinates(grid, positions, order=1, mode="nearest")
    assert interpolate_grid(grid, *positions) == pytest.approx(expected)
