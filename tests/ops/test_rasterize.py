import pytest
import torch
from torch.nn import functional

from wfcli.ops import reference
from wfcli.ops.rasterize import rasterize

SIZE = 24


def make_scene(seed):
    generator = torch.Generator().manual_seed(seed)
    triangles = torch.rand(2, 9, 3, 3, generator=generator) * 2 - 1
    cameras = torch.eye(4).repeat(2, 3, 1, 1)
    cameras[..., :3, :3] = torch.linalg.qr(torch.randn(2, 3, 3, 3, generator=generator)).Q
    cameras[..., :2, :] = cameras[..., :2, :] * 14 + torch.tensor([0, 0, 0, 12])
    cameras[:, 1, 3, :3] = 0.3 * cameras[:, 1, 2, :3]  # perspective
    cameras[:, 2, 3, :3] = 2 * cameras[:, 2, 2, :3]  # some corners are behind this camera
    return triangles, cameras


@pytest.mark.parametrize("seed", range(3))
def test_depths_match_the_reference(backend_device, seed):
    triangles, cameras = make_scene(seed)
    actual = rasterize(triangles.to(backend_device), cameras.to(backend_device), SIZE, 0).cpu()
    expected = reference.rasterize(triangles.double(), cameras.double(), SIZE).float()
    assert 0.2 < expected.isfinite().float().mean() < 0.9
    assert torch.isclose(actual, expected, atol=1e-3).float().mean() > 0.999


def test_growing_takes_the_nearest_depth_around_a_pixel(backend_device):
    triangles, cameras = make_scene(5)
    cameras = cameras[:, :2]
    grown = rasterize(triangles.to(backend_device), cameras.to(backend_device), SIZE, 1).cpu()
    exact = reference.rasterize(triangles.double(), cameras.double(), SIZE).float()
    assert (grown <= 1e-3 - functional.max_pool2d(-exact, 3, 1, 1)).all()
    assert grown.isfinite().float().mean() < exact.isfinite().float().mean() + 0.25


def test_padding_and_unused_cameras_draw_nothing(backend_device):
    triangles, cameras = make_scene(0)
    points = triangles[:, :, :1].expand_as(triangles)
    assert rasterize(points.to(backend_device), cameras.to(backend_device), SIZE, 1).isinf().all()
    assert rasterize(triangles.to(backend_device), 0 * cameras.to(backend_device), SIZE, 1).isinf().all()
