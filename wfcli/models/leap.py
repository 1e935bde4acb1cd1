"""`leap`: the trunk with a point head, for benchmarks that pair a partial cloud with a complete one.

Each token of the scan leaps to a seed in the missing part. Tokens and seeds then attend to each
other, and each seed splits into a small patch of points.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wfcli import ops
from wfcli.models.base import Model, PointModel
from wfcli.models.config import NonNegativeFloat, NonNegativeInt, PositiveInt, check_minimum
from wfcli.models.layers import FourierFeatures, compute_chamfer_terms, make_zero_linear
from wfcli.models.trunk import Block, Trunk, check_widths, normalise_rms
from wfcli.pairs import Pairs, PairSizes

# The gains limit how far one update of an output layer displaces its points.
LEAP_GAIN = 0.2
SHIFT_GAIN = 0.03
SPLIT_GAIN = 0.06
# Ground truth farther than this from the scan counts as missing. An object's diagonal is about 1.
UNSEEN_DISTANCE = 0.03
TARGET_CANDIDATES = 2048


@dataclass(frozen=True)
class LeapConfig:
    points: PositiveInt = 2048
    outputs: PositiveInt = 6144
    tokens: PositiveInt = 256
    patch: PositiveInt = 16
    width: PositiveInt = 256
    blocks: NonNegativeInt = 6
    seed_blocks: NonNegativeInt = 4
    truth: NonNegativeInt = 0  # ground-truth points in each training pair; 0 for as many as `outputs`
    seed_weight: NonNegativeFloat = 0.1

    def __post_init__(self) -> None:
        check_minimum(self, outputs=2 * self.tokens, points=max(self.tokens, self.patch))
        if self.truth:
            check_minimum(self, truth=self.tokens)
        check_widths(width=self.width)

    @property
    def token_split(self) -> int:
        """A dense output needs more points on the seen part than the scan has; tokens supply them."""
        return max(0, self.outputs - 3 * self.points) // (3 * self.tokens)

    @property
    def seed_split(self) -> int:
        new = max(self.outputs - self.points, self.outputs // 2)
        return math.ceil(new / self.tokens) - self.token_split

    @property
    def kept(self) -> int:
        """How many of the scan's own points lead the output."""
        return self.outputs - self.tokens * (self.token_split + self.seed_split)


def _apply_in_float32(layer: nn.Linear, features: Tensor) -> Tensor:
    # bfloat16 would round a leap across the object by about the spacing of the output's points.
    with torch.autocast(features.device.type, enabled=False):
        return layer(features.float())


@torch.no_grad()
def select_seed_targets(scan: Tensor, truth: Tensor, count: int) -> Tensor:
    """(B, count, 3) ground-truth points, uniform over the missing part, or over the least covered part."""
    candidates = truth[:, : max(count, TARGET_CANDIDATES)]
    distances, order = ops.knn(candidates, scan, 1)[0][..., 0].sort(dim=1, descending=True, stable=True)
    unseen = (distances > UNSEEN_DISTANCE**2).sum(1, keepdim=True).clamp(min=count)
    # The other points become duplicates, which farthest-point sampling skips.
    order = order.gather(1, torch.arange(order.shape[1], device=order.device) % unseen)
    candidates = ops.gather(candidates, order)
    return ops.gather(candidates, ops.fps(candidates, count))


class Leap(PointModel):
    name = "leap"
    config_type = LeapConfig

    def __init__(self, config: LeapConfig) -> None:
        super().__init__(config)
        width = config.width
        self.trunk = Trunk(config.tokens, config.patch, width, config.blocks)
        self.to_leap = make_zero_linear(width, 3)
        self.seed_of_token = nn.Linear(width, width)
        self.seed_of_position = FourierFeatures(width)
        self.blocks = nn.ModuleList(Block(width, width, 4) for _ in range(config.seed_blocks))
        self.to_shift = make_zero_linear(width, 3)
        self.to_patch = make_zero_linear(width, 3 * config.seed_split)
        # Distinct initial points are each the nearest to some target, so each gets a gradient.
        nn.init.normal_(self.to_patch.bias, std=0.3)

    @property
    def sizes(self) -> PairSizes:
        return PairSizes(self.config.points, self.config.truth or self.config.outputs)

    def get_compilable_modules(self) -> list[nn.Module]:
        return [self.trunk.patches, *self.trunk.blocks, self.seed_of_position, *self.blocks]

    def predict_clouds(self, scan: Tensor) -> tuple[Tensor, Tensor]:
        """The seeds and the complete cloud, from a scan in farthest-point order."""
        config = self.config
        centres = scan[:, : self.config.tokens]
        tokens, rotation = self.trunk(scan)
        seeds = centres + LEAP_GAIN * _apply_in_float32(self.to_leap, tokens)
        # Gradients through the high frequencies of a position encoding are mostly noise.
        seed_positions = seeds.detach()
        features = torch.cat(
            [tokens, self.seed_of_token(tokens) + self.seed_of_position(seed_positions)], 1
        ).float()
        rotation = torch.cat([rotation, self.trunk.rotary(seed_positions)], 2)
        for block in self.blocks:
            features = block(features, rotation)
        features = normalise_rms(features)
        parents = torch.cat([centres, seeds], 1) + SHIFT_GAIN * _apply_in_float32(self.to_shift, features)
        patches = parents[:, :, None] + SPLIT_GAIN * _apply_in_float32(self.to_patch, features).unflatten(
            2, (-1, 3)
        )
        seen, unseen = patches.chunk(2, 1)
        parts = [scan[:, : config.kept], seen[:, :, : config.token_split].flatten(1, 2), unseen.flatten(1, 2)]
        return seeds, torch.cat(parts, 1)

    def forward(self, scan: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.predict_clouds(scan)[1]

    def load_parent_weights(self, parent: Model) -> None:
        """A parent with another count of outputs lends its patches' points in rotation."""
        weights = parent.state_dict()
        rows = torch.arange(self.to_patch.out_features) % len(weights["to_patch.bias"])
        self.load_state_dict(
            weights | {key: weights[key][rows] for key in ("to_patch.weight", "to_patch.bias")}
        )

    def compute_loss(self, pairs: Pairs) -> Tensor:
        seeds, cloud = self.predict_clouds(pairs.scan)
        # Against the whole ground truth, a seed that stayed on the scan would have no loss.
        targets = select_seed_targets(pairs.scan, pairs.truth, self.config.tokens)
        cloud_loss, seed_loss = (
            torch.add(*compute_chamfer_terms(*pair)) for pair in [(cloud, pairs.truth), (seeds, targets)]
        )
        return cloud_loss + self.config.seed_weight * seed_loss
