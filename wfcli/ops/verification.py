"""Compares each kernel on a device with its reference on the CPU, on tiny inputs."""

from collections.abc import Callable

import torch
from torch import Tensor

from wfcli.errors import WfError
from wfcli.ops import reference
from wfcli.ops.earth_movers_distance import emd
from wfcli.ops.farthest_point_sampling import fps
from wfcli.ops.neighbours import ball_query, chamfer, knn
from wfcli.ops.pruning import set_pruning_mode
from wfcli.ops.rasterize import rasterize

EMD_POINT_COUNT = 40
EMD_TOLERANCE = 0.005
IMAGE_SIZE = 16
# A pixel centre on an edge may round to either side.
MIN_MATCHING_PIXEL_FRACTION = 0.99


def verify_kernel(name: str, device: torch.device) -> None:
    """Raise WfError if the kernel `name`, brute force or pruned, fails or differs from its reference."""
    generator = torch.Generator().manual_seed(0)
    # A lattice has ties, and these point counts are not multiples of a warp.
    a, b = (torch.randint(17, (2, count, 3), generator=generator, device="cpu") / 16 for count in (150, 201))
    for mode, label in (("never", "brute-force"), ("always", "pruned")):
        with set_pruning_mode(mode):
            if not KERNEL_CHECKS[name](a, b, device):
                raise WfError(f"the {label} {name} kernel differs from its reference")


def _check_knn(a: Tensor, b: Tensor, device: torch.device) -> bool:
    return _are_equal(knn(a.to(device), b.to(device), 16), reference.knn(a, b, 16))


def _check_chamfer(a: Tensor, b: Tensor, device: torch.device) -> bool:
    return _are_equal(chamfer(a.to(device), b.to(device)), reference.chamfer(a, b))


def _check_ball_query(a: Tensor, b: Tensor, device: torch.device) -> bool:
    actual = ball_query(a.to(device), b.to(device), 0.25, 16)
    return torch.equal(actual.cpu(), reference.ball_query(a, b, 0.25, 16))


def _check_fps(a: Tensor, b: Tensor, device: torch.device) -> bool:
    return torch.equal(fps(b.to(device), 32).cpu(), reference.fps(b, 32))


def _check_emd(a: Tensor, b: Tensor, device: torch.device) -> bool:
    a = a[:, :EMD_POINT_COUNT]
    b = b[:, :EMD_POINT_COUNT]
    actual = emd(a.to(device), b.to(device), EMD_TOLERANCE).cpu()
    return torch.allclose(actual, reference.emd(a, b), rtol=1.01 * EMD_TOLERANCE)


def _check_rasterize(a: Tensor, b: Tensor, device: torch.device) -> bool:
    triangles = a[:, :24].reshape(2, 8, 3, 3)
    camera = [[15.3, 0.7, 0, 0.1], [-0.9, 15.7, 0, 0.3], [0, 0, 1, 0], [0, 0, 0, 1]]
    cameras = a.new_tensor(camera).expand(2, 1, 4, 4)
    actual = rasterize(triangles.to(device), cameras.to(device), IMAGE_SIZE, 0).cpu()
    expected = reference.rasterize(triangles.double(), cameras.double(), IMAGE_SIZE).to(actual.dtype)
    return torch.isclose(actual, expected, atol=1e-3).float().mean().item() >= MIN_MATCHING_PIXEL_FRACTION


def _are_equal(actual: tuple[Tensor, ...], expected: tuple[Tensor, ...]) -> bool:
    return all(torch.equal(left.cpu(), right) for left, right in zip(actual, expected, strict=True))


KERNEL_CHECKS: dict[str, Callable[[Tensor, Tensor, torch.device], bool]] = {
    "knn": _check_knn,
    "chamfer": _check_chamfer,
    "ball_query": _check_ball_query,
    "fps": _check_fps,
    "emd": _check_emd,
    "rasterize": _check_rasterize,
}
