import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from wfcli.geometry.frame import RMS_RADIUS, Frame

# Skewed along each axis, so that no axis and no sign is ambiguous.
POINTS = torch.from_numpy(np.random.default_rng(0).random((1, 512, 3)) ** 2 * (1, 0.6, 0.3))


@pytest.mark.parametrize("seed", range(4))
def test_the_frame_follows_any_pose_and_units(seed):
    rng = np.random.default_rng(seed)
    rotation = torch.from_numpy(Rotation.random(rng=rng).as_matrix())
    moved = POINTS @ rotation * 10 ** rng.uniform(-2, 4) + torch.from_numpy(rng.normal(size=3) * 5e6)
    torch.testing.assert_close(Frame.fit(moved).to_frame(moved), Frame.fit(POINTS).to_frame(POINTS))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_units_neither_overflow_nor_underflow(scale):
    actual = Frame.fit(POINTS * scale).to_frame(POINTS * scale)
    torch.testing.assert_close(actual, Frame.fit(POINTS).to_frame(POINTS))


def test_the_frame_centres_and_scales_the_points_and_is_invertible():
    points = POINTS + 4e6
    frame = Frame.fit(points)
    framed = frame.to_frame(points)
    assert framed.mean(1).abs().max() < 1e-6
    assert framed.square().sum(-1).mean().sqrt() == pytest.approx(RMS_RADIUS)
    assert torch.linalg.det(frame.axes) == pytest.approx(1)
    torch.testing.assert_close(frame.to_input(framed), points, atol=1e-6, rtol=0)


@pytest.mark.parametrize("points", [np.ones((1, 3)), np.eye(3), np.outer(np.arange(50.0), (1, 2, 3))])
def test_degenerate_clouds_give_a_finite_rotation(points):
    batch = torch.from_numpy(points)[None]
    frame = Frame.fit(batch)
    assert frame.to_frame(batch).isfinite().all()
    torch.testing.assert_close(frame.axes @ frame.axes.mT, torch.eye(3).double()[None])


def test_axes_match_the_eigenvectors_of_the_covariance():
    generator = torch.Generator().manual_seed(0)
    points = torch.rand(64, 300, 3, generator=generator, dtype=torch.float64) ** 2
    offsets = points - points.mean(1, keepdim=True)
    expected = torch.linalg.eigh(offsets.mT @ offsets).eigenvectors.flip(-1)[..., :2]
    expected = expected * (offsets @ expected).pow(3).sum(1, keepdim=True).sign()
    torch.testing.assert_close(Frame.fit(points).axes[..., :2], expected, atol=1e-11, rtol=0)


def test_first_axis_is_up_in_the_rows_where_up_is_known():
    points = torch.rand(3, 300, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([3, 2, 1])
    points[2] = 5  # A cloud of one distinct point still gets orthonormal axes.
    up = torch.tensor([[0.0, -2, 0], [0, 0, 0], [0, 0, 0]])
    axes = Frame.fit(points, up).axes
    assert axes[0, :, 0].tolist() == [0, -1, 0]
    assert axes[0, 0, 1].abs() > 0.99
    torch.testing.assert_close(axes[1], Frame.fit(points).axes[1])
    torch.testing.assert_close(axes.mT @ axes, torch.eye(3).double().expand(3, 3, 3))
    torch.testing.assert_close(axes.det(), torch.ones(3).double())
