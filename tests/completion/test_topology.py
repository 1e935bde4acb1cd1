import numpy as np
import pytest
from scipy import ndimage

from wfcli.completion.topology import fill_unevaluated_nodes, label_regions, remove_cavities_and_fragments

RADII = np.linalg.norm(np.indices((41, 41, 41)) - 20, axis=0).astype(np.float32)
ON_SPHERE = np.array([[20, 20, 32.0]])


@pytest.mark.parametrize("density", [0, 0.1, 0.3, 0.6, 1])
def test_regions_are_labelled_as_by_scipy(density):
    mask = np.random.default_rng(0).random((12, 9, 15)) < density
    labels, count = label_regions(mask)
    expected_labels, expected_count = ndimage.label(mask)
    np.testing.assert_array_equal(labels, expected_labels)
    assert count == expected_count


def test_unevaluated_nodes_take_the_sign_of_their_side():
    expected = 12 - RADII
    actual = fill_unevaluated_nodes(np.where(np.abs(expected) < 3, expected, np.nan))
    np.testing.assert_array_equal(actual > 0, expected > 0)
    assert np.isfinite(actual).all()


def test_a_field_without_a_solid_keeps_its_likeliest_nodes():
    assert (fill_unevaluated_nodes(np.where(RADII < 5, -3 - RADII, np.nan)) > 0).sum() == 1


def test_a_cavity_is_filled_and_a_floating_fragment_is_removed():
    values = np.minimum(12.5 - RADII, RADII - 6)
    values[2:5, 2:5, 2:5] = 3
    np.testing.assert_array_equal(remove_cavities_and_fragments(values, ON_SPHERE) > 0, RADII < 12.5)


def test_an_open_hollow_and_a_scanned_fragment_are_kept():
    values = np.minimum(12.5 - RADII, RADII - 6)
    values[20:, 18:23, 18:23] = -3
    values[2:5, 2:5, 2:5] = 3
    scan = np.vstack([ON_SPHERE, [[3, 3, 4.5]]])
    np.testing.assert_array_equal(remove_cavities_and_fragments(values, scan), values)
