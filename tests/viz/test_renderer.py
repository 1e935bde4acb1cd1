import numpy as np
import pytest

from wfcli.viz.renderer import PointLayer, create_canvas, draw_layers


@pytest.mark.parametrize("seed", range(5))
def test_depth_buffer_matches_the_painters_algorithm(seed):
    rng = np.random.default_rng(seed)
    points = np.column_stack([rng.uniform(-5, 45, (200, 2)), rng.permutation(200) - 100])
    colours = rng.integers(0, 255, (200, 3))
    radii = np.repeat([0, 1], 100)
    expected = create_canvas(40, 30)
    for index in points[:, 2].argsort():
        column, row = np.floor(points[index, :2]).astype(int)
        radius = radii[index]
        if 0 <= column < 40 and 0 <= row < 30:
            rows = slice(max(row - radius, 0), row + radius + 1)
            expected[rows, max(column - radius, 0) : column + radius + 1] = colours[index]
    actual = create_canvas(40, 30)
    layers = [PointLayer(points[radii == radius], colours[radii == radius], radius) for radius in (0, 1)]
    draw_layers(actual, layers)
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize("radius", [3, 6, 12])
def test_dot_has_the_area_of_a_disc(radius):
    canvas = create_canvas(41, 41)
    draw_layers(canvas, [PointLayer(np.array([[20.5, 20.5, 0]]), (0, 0, 0), radius)])
    assert (canvas[..., 0] == 0).sum() == pytest.approx(np.pi * (radius + 0.5) ** 2, rel=0.1)
