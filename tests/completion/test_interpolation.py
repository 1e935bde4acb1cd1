import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from wfcli.completion.interpolation import interpolate_trilinear


@pytest.mark.parametrize("shape", [(5, 7, 4, 1), (2, 1, 9, 3)])
def test_samples_match_scipy_inside_and_outside_the_grid(shape):
    rng = np.random.default_rng(0)
    values = rng.normal(size=shape).astype(np.float32)
    positions = np.vstack([rng.uniform(-2, 10, (500, 3)), np.array(shape[:3]) - 1, np.zeros(3)])
    expected = [
        map_coordinates(channel, positions.T, order=1, mode="nearest")
        for channel in np.moveaxis(values, 3, 0)
    ]
    np.testing.assert_allclose(interpolate_trilinear(values, positions).T, expected, atol=1e-5)


def test_non_finite_positions_stay_within_the_grid():
    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4, 1)
    positions = np.array([[np.nan] * 3, [np.inf] * 3, [-np.inf] * 3])
    assert interpolate_trilinear(values, positions)[:, 0].tolist() == [0, 23, 0]
