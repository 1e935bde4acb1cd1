"""SA-Net-seg (Sec. 4.3): PointNet++'s part segmentation, with skip-attention after its interpolations."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from wfcli import ops
from wfcli.models.base import Model
from wfcli.models.config import PositiveInt, check_minimum
from wfcli.models.layers import FeaturePropagation, SetAbstraction, gather_offsets, make_shared_mlp, max_pool
from wfcli.models.sanet.attention import AttentionKind, centre_channels, make_attention
from wfcli.models.sanet.completion import RADII
from wfcli.pairs import Pairs, PairSizes

# Coordinates in the unit sphere are small beside normals.
POSITION_GAIN = 3
PART_COUNT = 50  # over all categories of ShapeNetPart


@dataclass(frozen=True)
class SegmenterConfig:
    points: PositiveInt = 2048
    group: PositiveInt = 64
    width: PositiveInt = 128
    skip: AttentionKind = "cosine"  # with none, this is PointNet++

    def __post_init__(self) -> None:
        check_minimum(self, width=8, points=max(48, 4 * self.group))


class SANetSeg(Model):
    name = "sanet-seg"
    config_type = SegmenterConfig
    output = "labels"

    def __init__(self, config: SegmenterConfig) -> None:
        super().__init__(config)
        width = config.width
        half = config.width // 2
        self.down1 = SetAbstraction(6, [half, half, width])
        self.down2 = SetAbstraction(width, [width, width, 2 * width])
        self.whole = make_shared_mlp([3 + 2 * width, 2 * width, 4 * width, 8 * width])
        self.up2 = FeaturePropagation(8 * width, 2 * width, [2 * width, 2 * width])
        self.up1 = FeaturePropagation(2 * width, width, [2 * width, width])
        self.up0 = FeaturePropagation(width, 6, [width, width, width])
        self.head = nn.Sequential(
            make_shared_mlp([width, width]), nn.Dropout(0.5), nn.Linear(width, PART_COUNT)
        )
        # Last, so that with one seed the other layers start alike with and without them.
        self.skip2, self.skip1 = (
            make_attention(config.skip, channels, averaged=True) for channels in (2 * width, width)
        )

    @property
    def sizes(self) -> PairSizes:
        return PairSizes(self.config.points, self.config.points)

    def get_compilable_modules(self) -> list[nn.Module]:
        return list(self.children())

    def forward(self, points: Tensor, normals: Tensor) -> Tensor:
        """(B, N, 50) logits for (B, N, 3) points in farthest-point order."""
        count = points.shape[1]
        points1 = points[:, : count // 4]
        points2 = points[:, : count // 16]
        features0 = torch.cat([POSITION_GAIN * points, normals], 2)
        features1 = self.down1(features0, *self._find_groups(points, points1, RADII[0]))
        features2 = self.down2(features1, *self._find_groups(points1, points2, RADII[1]))
        global_feature = max_pool(self.whole(torch.cat([POSITION_GAIN * points2, features2], 2)), 1)[:, None]
        decoded = self.skip2(centre_channels(self.up2(global_feature, features2)), centre_channels(features2))
        decoded = self.up1(decoded, features1, ops.knn(points1, points2, 3))
        decoded = self.skip1(centre_channels(decoded), centre_channels(features1))
        return self.head(self.up0(decoded, features0, ops.knn(points, points1, 3))).float()

    def _find_groups(self, points: Tensor, centres: Tensor, radius: float) -> tuple[Tensor, Tensor]:
        groups = ops.ball_query(centres, points, radius, self.config.group)
        return groups, gather_offsets(points, groups, centres) / radius

    def compute_loss(self, pairs: Pairs) -> Tensor:
        assert pairs.parts is not None
        return functional.cross_entropy(self(pairs.scan, pairs.normals).flatten(0, 1), pairs.parts.flatten())
