"""Section 3.1: a feature for every point."""

import torch
from torch import Tensor, nn

from wfcli import ops
from wfcli.models.layers import (
    FeaturePropagation,
    PointTransformer,
    SetAbstraction,
    gather_offsets,
    make_shared_mlp,
    max_pool,
)
from wfcli.models.walkformer.config import WalkFormerConfig

# The next linear map could absorb these, but until it had, the noise would drown the coordinates.
POSITION_GAIN = 5.0
NOISE_GAIN = 0.1


class Encoder(nn.Module):
    """Per-point features: three set abstractions, two point transformers, three propagations."""

    def __init__(self, config: WalkFormerConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        half = config.width // 2
        inputs = 3 + config.noise_channels
        self.down1 = SetAbstraction(inputs, [half, half, width])
        self.attend1 = PointTransformer(width, half, 2 * width)
        self.down2 = SetAbstraction(width, [width, width, 2 * width])
        self.attend2 = PointTransformer(2 * width, half, 2 * width)
        self.whole = make_shared_mlp([3 + 2 * width, 2 * width, 4 * width, 8 * width])
        self.up2 = FeaturePropagation(8 * width, 2 * width, [2 * width, 2 * width])
        self.up1 = FeaturePropagation(2 * width, width, [2 * width, width])
        self.up0 = FeaturePropagation(width, inputs, [width, width, width])

    def forward(self, points: Tensor, noise: Tensor, centres: Tensor) -> Tensor:
        """`centres` is in farthest-point order, so each coarser level is a prefix of it."""
        count = points.shape[1]
        points1 = centres[:, : count // 4]
        points2 = centres[:, : count // 16]
        features0 = torch.cat([POSITION_GAIN * points, NOISE_GAIN * noise], -1)  # Eq. 13
        features1 = self._descend(self.down1, self.attend1, features0, points, points1, 0.2)
        features2 = self._descend(self.down2, self.attend2, features1, points1, points2, 0.4)
        coarse_features = self.whole(torch.cat([4 * POSITION_GAIN * points2, features2], -1))
        global_feature = max_pool(coarse_features, 1)[:, None]
        features1 = self.up1(self.up2(global_feature, features2), features1, ops.knn(points1, points2, 3))
        return self.up0(features1, features0, ops.knn(points, points1, 3))

    def _descend(
        self,
        down: nn.Module,
        attend: nn.Module,
        features: Tensor,
        fine: Tensor,
        coarse: Tensor,
        radius: float,
    ) -> Tensor:
        groups = ops.ball_query(coarse, fine, radius, self.config.group)
        features = down(features, groups, gather_offsets(fine, groups, coarse) / radius)
        neighbours = ops.nearest_indices(coarse, coarse, self.config.attended)
        return attend(features, neighbours, gather_offsets(coarse, neighbours, coarse) / radius)
