"""The inputs: an ordinary surface, and the kinds of cloud that are hard for spatial pruning."""

import torch
from torch import Tensor

from wfcli.benchmarks.harness import BenchmarkConfig


def generate_cloud_pair(config: BenchmarkConfig, batch_size: int, point_count: int) -> tuple[Tensor, Tensor]:
    """Return two (batch_size, point_count, 3) samples of the same shapes, about 1 across."""
    generator = torch.Generator().manual_seed(config.seed)
    points = _sample_boxes(batch_size, 2 * point_count, generator)
    if config.cloud == "clustered":
        centres = points[:, torch.randint(min(20, point_count), (2 * point_count,), generator=generator)]
        widths = 10 ** (-1 - 3 * torch.rand(batch_size, 2 * point_count, 1, generator=generator))
        points = centres + widths * torch.randn(points.shape, generator=generator)
    elif config.cloud == "flat":
        points[..., 2] = 0
    elif config.cloud == "duplicated":
        points = points[:, torch.randint(point_count // 100 + 1, (2 * point_count,), generator=generator)]
    elif config.cloud == "far-apart":
        points[:, point_count:] += torch.tensor([100.0, 30.0, 0.0])
    a, b = (half.contiguous().to(config.device) for half in points.split(point_count, dim=1))
    return a, b


def _sample_boxes(batch_size: int, point_count: int, generator: torch.Generator) -> Tensor:
    """Return points on the faces of six random boxes."""
    centres = 0.6 * torch.rand(batch_size, 6, 3, generator=generator) - 0.3
    half_sides = 0.05 + 0.2 * torch.rand(batch_size, 6, 3, generator=generator)
    in_cube = 2 * torch.rand(batch_size, point_count, 3, generator=generator) - 1
    on_cube = in_cube / in_cube.abs().amax(dim=2, keepdim=True).clamp_min(1e-9)
    box_indices = torch.randint(6, (point_count,), generator=generator)
    return centres[:, box_indices] + half_sides[:, box_indices] * on_cube
