"""The `surface` architecture of format-1 checkpoints: one logit for each query, and no evidence."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from wfcli import ops
from wfcli.models.base import Code, FieldModel
from wfcli.models.config import NonNegativeFloat, NonNegativeInt, PositiveInt, check_minimum
from wfcli.models.layers import FourierFeatures, gather_offsets, make_zero_linear
from wfcli.models.trunk import Block, Trunk, check_widths, normalise_rms
from wfcli.pairs import NODE_OFFSETS, Pairs, PairSizes, ScanBatch

NEIGHBOUR_COUNT = 4
QUERY_CHUNK_SIZE = 1024
# oneDNN caches a kernel for each shape, so the number of distinct nodes is padded to a multiple of this.
QUERY_COUNT_STEP = 128


@dataclass(frozen=True)
class PointwiseSurfaceConfig:
    points: PositiveInt = 2048
    tokens: PositiveInt = 256
    patch: PositiveInt = 16
    width: PositiveInt = 256
    blocks: NonNegativeInt = 10
    head_width: PositiveInt = 128
    head_blocks: PositiveInt = 2
    queries: PositiveInt = 2048  # in each training pair
    up_weight: NonNegativeFloat = 0.1

    def __post_init__(self) -> None:
        check_minimum(self, points=max(self.tokens, self.patch, NEIGHBOUR_COUNT), queries=8)
        check_widths(width=self.width, head_width=self.head_width)


class QueryFeatures(nn.Module):
    """Embeds a query's position, and the direction and distance of its nearest scan points."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_position = FourierFeatures(width)
        self.of_scan = nn.Linear(12, width)

    def forward(self, queries: Tensor, offsets: Tensor) -> Tensor:
        toward_scan = offsets.mean(2)
        distance = toward_scan.norm(dim=-1, keepdim=True)
        nearest_distance = offsets[:, :, 0].norm(dim=-1, keepdim=True)
        features = []
        for scale in (0.015, 0.05, 0.2):
            proximity = (-nearest_distance / scale).exp()
            features += [3 * proximity * toward_scan / (distance + scale / 3), 2 * proximity]
        return (self.of_position(queries) + self.of_scan(torch.cat(features, -1))).float()


def _merge_duplicate_nodes(nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (1, M, 3) distinct (N, 3) `nodes`, which neighbouring blocks share, and each one's index."""
    keys = ((nodes * 1e5).round().long() * torch.tensor([2**42, 2**21, 1])).sum(1)
    distinct_keys, indices = keys.unique(return_inverse=True)
    distinct = nodes.new_zeros(len(distinct_keys) + -len(distinct_keys) % QUERY_COUNT_STEP, 3)
    distinct.scatter_reduce_(0, indices[:, None].expand_as(nodes), nodes, "amax", include_self=False)
    return distinct[None], indices


class PointwiseSurface(FieldModel):
    name = "surface"
    config_type = PointwiseSurfaceConfig
    uses_evidence = False

    def __init__(self, config: PointwiseSurfaceConfig) -> None:
        super().__init__(config)
        self.trunk = Trunk(config.tokens, config.patch, config.width, config.blocks)
        self.query_features = QueryFeatures(config.head_width)
        self.head = nn.ModuleList(
            Block(config.head_width, config.width, 2) for _ in range(config.head_blocks)
        )
        self.to_logit = make_zero_linear(config.head_width, 1)
        self.to_up = make_zero_linear(config.width, 3)

    @property
    def architecture(self) -> str:
        return "pointwise-surface"

    @property
    def sizes(self) -> PairSizes:
        return PairSizes(self.config.points, self.config.points, self.config.queries)

    def get_compilable_modules(self) -> list[nn.Module]:
        return [self.trunk.patches, *self.trunk.blocks, self.query_features, *self.head]

    def encode(self, scan: ScanBatch) -> Code:
        tokens, rotation = self.trunk(scan.points)
        memories = [Block.compute_memory(block, tokens, rotation) for block in self.head]  # type: ignore[arg-type]
        up = self.to_up(tokens).float().mean(1)
        return Code(memories, up, torch.zeros_like(up))

    def compute_logits(self, points: Tensor, code: Code, queries: Tensor) -> Tensor:
        """Return (B, Q) logits at (B, Q, 3) queries, for the (B, N, 3) scan that `code` encodes."""
        offsets = gather_offsets(points, ops.nearest_indices(queries, points, NEIGHBOUR_COUNT), queries)
        features = self.query_features(queries, offsets)
        rotation = self.trunk.rotary(queries)
        for block, memory in zip(self.head, code.memories, strict=True):
            features = block(features, rotation, memory)
        # In float32: bfloat16 rounding would be visible in the level set.
        return 3 * ((normalise_rms(features) * self.to_logit.weight).sum(-1) + self.to_logit.bias)

    def decode(self, scan: ScanBatch, code: Code, centres: Tensor) -> Tensor:
        nodes = (centres[:, :, None] + NODE_OFFSETS.to(centres)).flatten(1, 2)
        indices: Tensor | slice = slice(None)
        if nodes.is_cpu and len(nodes) == 1:
            nodes, indices = _merge_duplicate_nodes(nodes[0])
        chunks = [self.compute_logits(scan.points, code, chunk) for chunk in nodes.split(QUERY_CHUNK_SIZE, 1)]
        return torch.cat(chunks, 1)[:, indices].unflatten(1, (-1, len(NODE_OFFSETS)))

    def compute_loss(self, pairs: Pairs) -> Tensor:
        assert pairs.queries is not None and pairs.inside is not None and pairs.up is not None
        code = self.encode(ScanBatch.from_points(pairs.scan))
        logits = self.compute_logits(pairs.scan, code, pairs.queries)
        occupancy_loss = functional.binary_cross_entropy_with_logits(logits, pairs.inside.flatten(1).float())
        return occupancy_loss + self.config.up_weight * (code.up - pairs.up).square().sum(-1).mean()
