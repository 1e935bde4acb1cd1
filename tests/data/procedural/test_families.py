import numpy as np
import pytest

from wfcli.data.procedural import primitives
from wfcli.data.procedural.families import FAMILIES


@pytest.mark.parametrize("category", FAMILIES)
def test_every_family_builds_finite_shapes_that_vary(category):
    build_shape, _ = FAMILIES[category]
    shapes = [
        primitives.join_parts(build_shape(primitives.ShapeRandomGenerator([seed]))) for seed in range(40)
    ]
    assert all(np.isfinite(shape).all() and np.ptp(shape, axis=(0, 1)).min() > 0.01 for shape in shapes)
    assert len({shape.tobytes() for shape in shapes}) > 25


@pytest.mark.parametrize("end", [*np.eye(3), *-np.eye(3), (1, 2, 3)])
def test_a_rod_connects_its_endpoints(end):
    end = np.array(end) / np.linalg.norm(end)
    corners = primitives.make_rod((0, 0, 0), end, 0.1, square=True).reshape(-1, 3)
    assert set((corners @ end).round(6)) == {0, 1}
    assert np.linalg.norm(np.cross(corners, end), axis=1).max() == pytest.approx(0.1 * 2**0.5)
