"""SA-Net itself: PointNet++ down, three levels of skip-attention and folding up."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from wfcli import ops
from wfcli.errors import UsageError
from wfcli.models.base import Model, PointModel
from wfcli.models.config import NonNegativeFloat, NonNegativeInt, PositiveInt, check_minimum
from wfcli.models.layers import (
    FourierFeatures,
    SetAbstraction,
    compute_chamfer_terms,
    gather_offsets,
    make_shared_mlp,
    max_pool,
)
from wfcli.models.sanet.attention import AttentionKind, centre_channels, make_attention
from wfcli.models.sanet.folding import MAX_GRID_POINTS, DownModule, FoldingBlock, plane_grid
from wfcli.pairs import Pairs, PairSizes

RADII = (0.2, 0.4)
SEED_SPREAD = 0.3
# The gain limits how far one update of the last layer displaces the points.
OUTPUT_GAIN = 0.2
# The matching may cost this fraction more than the optimum, which makes it many times faster to find.
EMD_TOLERANCE = 0.1


@dataclass(frozen=True)
class SANetConfig:
    points: PositiveInt = 2048
    seen: NonNegativeInt = 0  # if not 0, only this many points are kept, and repeated (Table 5)
    regions: tuple[PositiveInt, ...] = (512, 256)
    group: PositiveInt = 16
    width: PositiveInt = 128  # of the finer regions; the coarser have twice as many channels
    code: PositiveInt = 512
    detail: NonNegativeFloat = 0.5  # scales the frequencies that encode a region's position
    levels: tuple[PositiveInt, ...] = (64, 256, 512, 2048)  # seeds, then points after each folding block
    skip: AttentionKind = "cosine"
    fold: Literal["learnable", "cosine"] = "learnable"
    emd_weight: NonNegativeFloat = 1.0
    chamfer_weight: NonNegativeFloat = 10.0
    chamfer: Literal["l1", "l2"] = "l2"
    seed_weight: NonNegativeFloat = 0.0  # not in the paper: distributes the seeds over the shape

    def __post_init__(self) -> None:
        check_minimum(self, width=8, code=8, points=self.seen)
        if len(self.regions) != 2 or not self.points >= self.regions[0] >= max(self.regions[1], self.group):
            raise UsageError(
                f"regions is {self.regions}, but must be two falling counts, the first from group "
                f"({self.group}) to points ({self.points})"
            )
        levels = self.levels
        if len(levels) != 4 or any(b % a for a, b in pairwise(levels)):
            raise UsageError(f"levels is {levels}, but must be four counts, each a multiple of the last")
        if levels[-1] > MAX_GRID_POINTS:
            raise UsageError(
                f"levels ends at {levels[-1]}, but the folded plane has {MAX_GRID_POINTS} points"
            )
        if not (self.emd_weight or self.chamfer_weight):
            raise UsageError("emd_weight and chamfer_weight are both 0, which leaves no loss")


class Regions(NamedTuple):
    centres: Tensor  # (B, M, 3)
    features: Tensor  # (B, M, C)


class Level(NamedTuple):
    """One level of the decoder."""

    features: Tensor  # (B, N, C), before skip-attention
    regions: Regions  # what they attend to


class Encoder(nn.Module):
    """Sec. 3.1. Each region's feature includes its position, so that cosines distinguish near from far."""

    def __init__(self, config: SANetConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.down = nn.ModuleList(
            SetAbstraction(inputs, [outputs // 2, outputs // 2, outputs])
            for inputs, outputs in [(3, width), (width, 2 * width)]
        )
        self.places = nn.ModuleList(FourierFeatures(outputs) for outputs in (width, 2 * width))
        self.whole = make_shared_mlp([2 * width, 2 * width, 4 * width, config.code])

    def forward(self, scan: Tensor) -> list[Regions]:
        """From the whole shape to the finest regions, whose centres are prefixes of the scan."""
        config = self.config
        levels = [Regions(scan, 3 * scan)]
        for down, position_encoding, count, radius in zip(
            self.down, self.places, config.regions, RADII, strict=True
        ):
            points = levels[0].centres
            centres = scan[:, :count]
            groups = ops.ball_query(centres, points, radius, config.group)
            features = down(levels[0].features, groups, gather_offsets(points, groups, centres) / radius)
            levels.insert(
                0, Regions(centres, centre_channels(features) + position_encoding(config.detail * centres))
            )
        code = max_pool(self.whole(levels[0].features), 1)[:, None]
        return [Regions(scan.mean(1, keepdim=True), centre_channels(code)), *levels[:-1]]


class SANet(PointModel):
    name = "sanet"
    config_type = SANetConfig
    seed_grid: Tensor

    def __init__(self, config: SANetConfig) -> None:
        super().__init__(config)
        widths = (config.code, 2 * config.width, config.width, config.width)
        self.encoder = Encoder(config)
        self.seed_places = FourierFeatures(config.code)
        self.register_buffer(
            "seed_grid", SEED_SPREAD * functional.pad(plane_grid(config.levels[0]), (0, 1)), persistent=False
        )
        self.skips = nn.ModuleList(make_attention(config.skip, width) for width in widths[:-1])
        self.folds = nn.ModuleList(
            FoldingBlock(*width, *counts, config.fold)
            for width, counts in zip(pairwise(widths), pairwise(config.levels), strict=True)
        )
        self.to_point = nn.Sequential(nn.LayerNorm(config.width), nn.Linear(config.width, 3))

    @property
    def sizes(self) -> PairSizes:
        return PairSizes(self.config.points, max(self.config.points, self.config.levels[-1]))

    def get_compilable_modules(self) -> list[nn.Module]:
        return [*self.encoder.down, self.encoder.whole, *self.skips, *self.folds]

    def unfold(self, scan: Tensor) -> tuple[Tensor, list[Level]]:
        """The complete cloud, and the levels that led to it."""
        if self.config.seen:
            scan = _subsample_and_repeat(scan, self.config.seen)
        encoded = self.encoder(scan)
        levels = []
        features = encoded[0].features + self.seed_places(self.seed_grid)
        for regions, skip, fold in zip(encoded, self.skips, self.folds, strict=True):
            levels.append(Level(features, regions))
            features = fold(skip(features, regions.features))
        with torch.autocast(scan.device.type, enabled=False):  # bfloat16 would show as steps in a surface
            return OUTPUT_GAIN * self.to_point(features.float()), levels

    def forward(self, scan: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.unfold(scan)[0]

    def load_parent_weights(self, parent: Model) -> None:
        """The parent may have had fewer points at any level."""
        weights = parent.state_dict()
        for name, module in self.named_modules():
            if isinstance(module, DownModule):
                weights |= module.adapt_weights(weights, name)
        self.load_state_dict(weights)

    def compute_loss(self, pairs: Pairs) -> Tensor:
        """Eq. 5."""
        config = self.config
        cloud = self(pairs.scan)
        seeds = cloud.unflatten(1, (config.levels[0], -1)).mean(2)
        terms = [
            weight * ops.emd(points, pairs.truth[:, : points.shape[1]], EMD_TOLERANCE).mean()
            for weight, points in [(config.emd_weight, cloud), (config.seed_weight, seeds)]
            if weight
        ]
        if config.chamfer_weight and config.chamfer == "l1":
            terms += [config.chamfer_weight / 2 * half for half in compute_chamfer_terms(cloud, pairs.truth)]
        elif config.chamfer_weight:
            terms += [config.chamfer_weight * squared.mean() for squared in ops.chamfer(cloud, pairs.truth)]
        return torch.stack(terms).sum()


def _subsample_and_repeat(scan: Tensor, count: int) -> Tensor:
    """Return a fixed random subset of the points, in farthest-point order and repeated."""
    total = scan.shape[1]
    drawn = torch.randperm(total, generator=torch.Generator().manual_seed(0))[:count].to(scan.device)
    kept = scan[:, drawn]
    return ops.gather(kept, ops.fps(kept, count))[:, torch.arange(total, device=scan.device) % count]
