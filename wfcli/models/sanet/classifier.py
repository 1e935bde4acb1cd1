"""SA-Net-cls (Sec. 4.3): it learns without labels, by rebuilding a shape from the global code alone."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from wfcli import ops
from wfcli.errors import UsageError
from wfcli.models.config import Fraction, NonNegativeFloat, PositiveInt
from wfcli.models.sanet.attention import AttentionKind
from wfcli.models.sanet.completion import SANet, SANetConfig
from wfcli.pairs import Pairs

# The cube's half side, and the thickness added to a flat shape so that its noise is not amplified.
CUBE_HALF_SIDE = 0.6
MIN_THICKNESS = 0.05


@dataclass(frozen=True)
class ClassifierConfig(SANetConfig):
    points: PositiveInt = 1024
    regions: tuple[PositiveInt, ...] = (256, 128)
    code: PositiveInt = 1024
    detail: NonNegativeFloat = 0.1  # High frequencies distinguish shapes within a category.
    levels: tuple[PositiveInt, ...] = (32, 64, 128, 512)
    skip: AttentionKind = "none"
    views: Literal["plain", "both"] = "both"  # `plain`, as in the paper, omits the shape stretched to a cube
    hidden: Fraction = 0.0  # not in the paper: up to this fraction of a shape is removed from the input

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden >= 1:
            raise UsageError(f"hidden is {self.hidden}, but must be below 1")


def _stretch_to_cube(shapes: Tensor, like: Tensor) -> Tensor:
    """Scale `shapes` so that each bounding box of `like` becomes a cube, which removes proportions."""
    low, high = like.aminmax(dim=1, keepdim=True)
    return CUBE_HALF_SIDE * (shapes - (low + high) / 2) / ((high - low) / 2 + MIN_THICKNESS)


def _cut_holes(shapes: Tensor, max_fraction: float) -> Tensor:
    """Without the points nearest a random one. The rest keep their order, and are repeated to the count."""
    batch, count, _ = shapes.shape
    centres = ops.gather(shapes, torch.randint(count, (batch, 1), device=shapes.device))
    removed_count = (torch.rand(batch, 1, device=shapes.device) * max_fraction * count).long()
    is_removed = (shapes - centres).norm(dim=2).argsort(1).argsort(1) < removed_count
    kept_first = is_removed.byte().argsort(dim=1, stable=True)
    return ops.gather(
        shapes, kept_first.gather(1, torch.arange(count, device=shapes.device) % (count - removed_count))
    )


class SANetCls(SANet):
    name = "sanet-cls"
    config_type = ClassifierConfig
    output = "code"

    def compute_codes(self, shapes: Tensor) -> Tensor:
        """For (B, N, 3) shapes in farthest-point order: each view's global code, side by side."""
        views = [shapes, _stretch_to_cube(shapes, shapes)] if self.config.views == "both" else [shapes]
        return torch.cat([self.encoder(view)[0].features[:, 0].float() for view in views], 1)

    def compute_loss(self, pairs: Pairs) -> Tensor:
        if self.config.views == "both":
            # Chosen by the shape's own points, so that it does not matter how a batch is sharded.
            chosen = (pairs.truth[:, :1, :1] > pairs.truth[:, 1:2, :1]).expand_as(pairs.truth)
            scan, truth = (
                cloud.where(chosen, _stretch_to_cube(cloud, pairs.truth))
                for cloud in (pairs.scan, pairs.truth)
            )
            pairs = replace(pairs, scan=scan, truth=truth)
        if self.config.hidden:
            pairs = replace(pairs, scan=_cut_holes(pairs.scan, self.config.hidden))
        return super().compute_loss(pairs)
