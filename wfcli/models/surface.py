"""`surface`: predicts the solid behind a scan, as a block of occupancy logits for each query.

A network that outputs points scatters them where it is uncertain. An occupancy probability has a smooth
level set at any uncertainty, and also gives normals and a closed mesh.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from wfcli import ops
from wfcli.models.base import Code, FieldModel
from wfcli.models.config import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, check_minimum
from wfcli.models.evidence_features import PatchEmbedding, compute_node_features
from wfcli.models.layers import make_zero_linear
from wfcli.models.trunk import Block, Rotary, check_widths, normalise_rms
from wfcli.pairs import BLOCK_SIZE, CUBE_DIRECTIONS, NODE_OFFSETS, Pairs, PairSizes, ScanBatch, make_lattice

REGISTER_COUNT = 16
NODE_NEIGHBOUR_COUNT = 32
# The offsets at which tokens and queries test for free space.
TOKEN_PROBES = torch.cat([CUBE_DIRECTIONS * radius for radius in (0.06, 0.15, 0.35)])
QUERY_PROBES = make_lattice(4, 0.035)


@dataclass(frozen=True)
class SurfaceConfig:
    points: PositiveInt = 2048
    tokens: PositiveInt = 240
    patch: PositiveInt = 16
    width: PositiveInt = 384
    blocks: NonNegativeInt = 10
    expansion: PositiveInt = 3
    head_width: PositiveInt = 256
    head_blocks: PositiveInt = 3
    head_expansion: PositiveInt = 3
    queries: PositiveInt = 512  # blocks in each training pair
    up_weight: NonNegativeFloat = 0.02  # of the loss on the up and view directions
    thin_weight: PositiveFloat = 2.0  # of the nodes inside thin parts, which a small position error erases

    def __post_init__(self) -> None:
        check_minimum(self, points=max(self.tokens, self.patch, NODE_NEIGHBOUR_COUNT), queries=8)
        check_widths(width=self.width, head_width=self.head_width)


class NodeSkipConnection(nn.Module):
    """Gated logits from the nearest scan points, which locate thin surfaces better than a linear head."""

    nodes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("nodes", NODE_OFFSETS.T.contiguous(), persistent=False)

    def forward(self, offsets: Tensor, gates: Tensor) -> Tensor:
        return (compute_node_features(offsets, self.nodes) * gates[..., None]).sum(-2)


class Surface(FieldModel):
    name = "surface"
    config_type = SurfaceConfig
    uses_evidence = True

    def __init__(self, config: SurfaceConfig) -> None:
        super().__init__(config)
        width = config.width
        self.token_embedding = PatchEmbedding(width, TOKEN_PROBES)
        self.query_embedding = PatchEmbedding(config.head_width, QUERY_PROBES)
        self.registers = nn.Parameter(torch.randn(REGISTER_COUNT, width) * 0.5)
        self.rotary = Rotary()
        self.encoder = nn.ModuleList(Block(width, width, config.expansion) for _ in range(config.blocks))
        self.decoder = nn.ModuleList(
            Block(config.head_width, width, config.head_expansion) for _ in range(config.head_blocks)
        )
        self.logit_head = make_zero_linear(config.head_width, BLOCK_SIZE**3)
        self.direction_head = make_zero_linear(width, 6)
        self.gate_head = make_zero_linear(config.head_width, 5)
        self.skip_connection = NodeSkipConnection()

    @property
    def sizes(self) -> PairSizes:
        config = self.config
        return PairSizes(config.points, config.points, config.queries, BLOCK_SIZE, has_evidence=True)

    def get_compilable_modules(self) -> list[nn.Module]:
        embeddings = [self.token_embedding, self.query_embedding]
        return [*embeddings, *self.encoder, *self.decoder, self.rotary, self.skip_connection]

    def is_hidden_matrix(self, name: str, parameter: Tensor) -> bool:
        return parameter.ndim == 2 and min(parameter.shape) >= 32 and "_head" not in name

    def encode(self, scan: ScanBatch) -> Code:
        centres = scan.points[:, : self.config.tokens].contiguous()
        indices = ops.nearest_indices(centres, scan.points, self.config.patch)
        registers = self.registers.expand(len(centres), -1, -1)
        tokens = torch.cat([self.token_embedding(scan, centres, indices), registers], 1)
        rotation = self.rotary(functional.pad(centres, (0, 0, 0, REGISTER_COUNT)))
        for layer in self.encoder:
            tokens = layer(tokens, rotation)
        tokens = normalise_rms(tokens)
        memories = [Block.compute_memory(layer, tokens, rotation) for layer in self.decoder]  # type: ignore[arg-type]
        up, view_direction = self.direction_head(tokens.mean(1)).float().split(3, -1)
        return Code(memories, up, view_direction)

    def decode(self, scan: ScanBatch, code: Code, centres: Tensor) -> Tensor:
        indices = ops.nearest_indices(centres, scan.points, max(NODE_NEIGHBOUR_COUNT, self.config.patch))
        features = self.query_embedding(scan, centres, indices[..., : self.config.patch])
        rotation = self.rotary(centres)
        for layer, memory in zip(self.decoder, code.memories, strict=True):
            features = layer(features, rotation, memory)
        features = normalise_rms(features)
        offsets = ops.gather(scan.points, indices[..., :NODE_NEIGHBOUR_COUNT]) - centres[:, :, None]
        return 2 * self.logit_head(features) + 4 * self.skip_connection(offsets, self.gate_head(features))

    def compute_losses(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """Return the weighted occupancy cross-entropy, and the squared error of the predicted directions."""
        assert pairs.evidence and pairs.queries is not None and pairs.inside is not None
        assert pairs.is_thin is not None and pairs.up is not None and pairs.view_direction is not None
        code = self.encode(pairs.evidence)
        logits = self.decode(pairs.evidence, code, pairs.queries).float()
        weights = torch.where(pairs.is_thin, self.config.thin_weight, 1.0)
        occupancy_loss = functional.binary_cross_entropy_with_logits(logits, pairs.inside.float(), weights)
        errors = torch.cat([code.up - pairs.up, code.view_direction - pairs.view_direction], 1)
        return occupancy_loss, errors.square().sum(1).mean()

    def compute_loss(self, pairs: Pairs) -> Tensor:
        occupancy_loss, direction_loss = self.compute_losses(pairs)
        return occupancy_loss + self.config.up_weight * direction_loss
