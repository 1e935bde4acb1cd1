import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from wfcli.errors import UsageError
from wfcli.io import Mesh
from wfcli.viz.overview import render_overview, write_overview
from wfcli.viz.preview import PANEL_SIZE, render_preview, write_preview

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def halves():
    """The scanned and the missing half of an ellipsoid that is tall along y."""
    directions = np.random.default_rng(0).normal(size=(20_000, 3))
    points = directions / np.linalg.norm(directions, axis=1, keepdims=True) * [1, 2, 0.7]
    return points[points[:, 2] > 0], points[points[:, 2] <= 0]


def get_panel_masks(image):
    """Masks of the scan's pixels and of the new points', each (row, view, y, x)."""
    pixels = np.asarray(image).astype(int)
    red_minus_blue = (
        (pixels[..., 0] - pixels[..., 2]).reshape(2, -1, 4, PANEL_SIZE).swapaxes(1, 2)[:, :, -PANEL_SIZE:-20]
    )
    return red_minus_blue < -5, red_minus_blue > 5


def test_new_points_are_below_and_show_from_behind(halves, tmp_path):
    write_preview(tmp_path / "a.png", *halves)
    with Image.open(tmp_path / "a.png") as image:
        scan, new = (mask.sum((2, 3)) for mask in get_panel_masks(image))
    assert not new[0].any()
    assert scan[1, 0] > 3 * new[1, 0]
    assert new[1, 2] > 3 * scan[1, 2]


def test_surfaces_are_shaded(halves):
    image = render_preview(*halves)
    shades = np.asarray(image)[..., 2].reshape(2, -1, 4, PANEL_SIZE)[0, -PANEL_SIZE:-20, 0][
        get_panel_masks(image)[0][0, 0]
    ]
    assert np.ptp(np.percentile(shades, [10, 90])) > 50


def test_pose_units_and_outliers_do_not_change_the_image(halves):
    rotation = Rotation.from_rotvec([1.0, -0.5, 2.0])
    scan, added = (rotation.apply(half) * 1000 + [5e8, 5e9, 0] for half in halves)
    outliers = [[0, 0, 0], [1e30, 0, 0], [np.nan, 0, 0]]
    transformed = render_preview(np.vstack([outliers, scan]), added, up=rotation.apply([0, 1, 0]))
    for a, b in zip(
        get_panel_masks(transformed), get_panel_masks(render_preview(*halves, up=[0, 1, 0])), strict=True
    ):
        assert (a & b).sum() > 0.85 * (a | b).sum()


def test_a_tilted_camera_is_levelled():
    cube = np.random.default_rng(0).uniform(-1, 1, (20_000, 3))
    wardrobe = cube / np.abs(cube).max(axis=1, keepdims=True) * [0.3, 1, 0.2]
    tilted = Rotation.from_euler("yxz", [30, 35, 15], degrees=True).apply(wardrobe)
    front = get_panel_masks(render_preview(tilted, np.empty((0, 3))))[0][0, 0]
    assert front.sum() > 0.85 * front.any(0).sum() * front.any(1).sum()


@pytest.mark.parametrize(
    "points", [np.ones((1, 3)), np.ones((50, 3)), np.outer(range(9), [1, 0, 0]), np.eye(3)]
)
@pytest.mark.parametrize("added", [0, 1])
def test_degenerate_clouds_are_visible(points, added):
    assert get_panel_masks(render_preview(points, points[:added]))[0][0].any(axis=(1, 2)).all()


def test_bottom_row_omits_the_scan_without_keep_before(halves):
    scan, new = get_panel_masks(render_preview(halves[0], halves[0][:200], keep_before=False))
    assert new[1].any()
    assert not scan[1].any()


def test_wrong_array_shape_is_reported():
    with pytest.raises(UsageError, match=r"\(3, 5\)"):
        render_preview(np.ones((3, 5)), np.ones((1, 3)))


def test_sparse_object_in_a_scene_is_visible(tmp_path):
    scan, added = np.random.default_rng(0).random((2, 500, 3))
    write_overview(tmp_path / "a.png", scan, added, [("0", np.arange(500))], np.eye(3)[2])
    with Image.open(tmp_path / "a.png") as image:
        red, _, blue = np.asarray(image, dtype=int).transpose(2, 0, 1)
    assert (red > blue + 60).mean() > 0.01


def test_scene_is_also_shown_from_behind(halves):
    scan, added = halves
    image = render_overview(scan, added, [("0", np.arange(len(scan)))], np.eye(3)[1])
    red, _, blue = np.asarray(image, int)[:600].transpose(2, 0, 1)
    scan_before, scan_after = (mask.sum() for mask in np.hsplit(blue > red + 10, 2))
    new_before, new_after = (mask.sum() for mask in np.hsplit(red > blue + 10, 2))
    assert new_before == 0
    assert new_after > 0.7 * scan_before > 2 * scan_after


def test_mesh_row_marks_the_synthetic_surface(halves):
    sphere = trimesh.creation.icosphere(3)
    mesh = Mesh(sphere.vertices * [1, 2, 0.7], sphere.faces, synthetic=sphere.vertices[:, 2] < 0)
    red, _, blue = np.asarray(render_preview(*halves, mesh=mesh), int)[-PANEL_SIZE:].transpose(2, 0, 1)
    front, _, behind, _ = (
        np.sign(panel).sum() / np.count_nonzero(panel) for panel in np.hsplit(red - blue, 4)
    )
    assert front < -0.5
    assert behind > 0.5
    two_rows = np.asarray(render_preview(*halves, mesh=mesh, show_added=False))
    assert len(two_rows) < 3 * PANEL_SIZE
    assert np.array_equal(two_rows[-PANEL_SIZE:, :, 0], red)
