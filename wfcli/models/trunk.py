"""The attention layers that our own models share: scan patches as tokens, with rotary 3D positions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wfcli import ops
from wfcli.errors import UsageError
from wfcli.models.layers import (
    FourierFeatures,
    compute_phases,
    gather_offsets,
    make_zero_linear,
    max_pool,
    sample_wave_vectors,
)

HEAD_WIDTH = 64
ATTENTION_SCALE = 0.2  # above the usual 1/8, since normalised queries and keys cannot grow to sharpen it
PATCH_RADIUS = 0.05  # roughly; it brings a patch's coordinates to about 1


def check_widths(**widths: int) -> None:
    for key, width in widths.items():
        if width % HEAD_WIDTH:
            raise UsageError(f"{key} is {width}: expected a multiple of {HEAD_WIDTH}")


class Rotary(nn.Module):
    """Rotary position encoding: attention scores depend on the offset between a query and a key."""

    waves: Tensor

    def __init__(self) -> None:
        super().__init__()
        pairs = HEAD_WIDTH // 2
        # A quarter of the channel pairs are not rotated, so they match content at any offset.
        self.register_buffer(
            "waves", functional.pad(sample_wave_vectors(pairs - pairs // 4), (0, pairs // 4))
        )

    def forward(self, positions: Tensor) -> Tensor:
        """(2, B, N, 1, HEAD_WIDTH / 2): cosines and sines."""
        phases = compute_phases(positions, self.waves)[:, :, None]
        return torch.stack([phases.cos(), phases.sin()])


def normalise_rms(features: Tensor) -> Tensor:
    return functional.rms_norm(features, features.shape[-1:], eps=1e-6)


def split_heads(features: Tensor, rotation: Tensor | None = None) -> Tensor:
    """(B, N, C) to (B, heads, N, HEAD_WIDTH); queries and keys are also normalised and rotated."""
    heads = features.unflatten(-1, (-1, HEAD_WIDTH))
    if rotation is not None:
        first, second = normalise_rms(heads).chunk(2, -1)
        cosine, sine = rotation.to(features.dtype)
        heads = torch.cat([first * cosine - second * sine, first * sine + second * cosine], -1)
    return heads.transpose(1, 2)


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    # With so few keys, the CPU's fused kernel is the slower one, except forward in float32.
    if queries.is_cpu and (queries.dtype == torch.bfloat16 or torch.is_grad_enabled()):
        return (queries * ATTENTION_SCALE @ keys.mT).softmax(-1) @ values
    return functional.scaled_dot_product_attention(queries, keys, values, scale=ATTENTION_SCALE)


class Block(nn.Module):
    """A pre-norm attention block, onto its own input or onto a memory made by `compute_memory`."""

    def __init__(self, width: int, source_width: int, expansion: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(source_width, width)
        self.value = nn.Linear(source_width, width)
        self.attended = make_zero_linear(width, width)
        self.widen = nn.Linear(width, expansion * width)
        self.narrow = make_zero_linear(expansion * width, width)
        # Equal query and key biases make the initial attention local.
        shared = torch.randn(width) * 0.6
        self.query.bias.data.copy_(shared)
        self.key.bias.data.copy_(shared)

    def compute_memory(self, source: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor]:
        return split_heads(self.key(source), rotation).contiguous(), split_heads(
            self.value(source)
        ).contiguous()

    def forward(
        self, features: Tensor, rotation: Tensor, memory: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        normalised = normalise_rms(features)
        keys, values = memory or self.compute_memory(normalised, rotation)
        queries = split_heads(self.query(normalised), rotation)
        features = features + self.attended(_attend(queries, keys, values).transpose(1, 2).flatten(2))
        return features + self.narrow(self.widen(normalise_rms(features)).relu().square())


class Patches(nn.Module):
    """A token from a patch's shape and its position."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_point = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 64))
        self.of_shape = nn.Linear(64 + 9, width)
        self.of_position = FourierFeatures(width)

    def forward(self, centres: Tensor, offsets: Tensor) -> Tensor:
        offsets = offsets / PATCH_RADIUS
        # The patch's second moments hold its normal, which a small MLP is slow to find.
        moments = (offsets[..., None] * offsets[..., None, :]).mean(2).flatten(2)
        moments = 3 * functional.normalize(moments, dim=-1, eps=1e-4)
        shape = torch.cat([max_pool(self.of_point(offsets), 2), moments], -1)
        return self.of_shape(shape) + self.of_position(centres)


class Trunk(nn.Module):
    def __init__(self, tokens: int, patch: int, width: int, blocks: int) -> None:
        super().__init__()
        self.tokens = tokens
        self.patch = patch
        self.patches = Patches(width)
        self.rotary = Rotary()
        self.blocks = nn.ModuleList(Block(width, width, 4) for _ in range(blocks))

    def forward(self, scan: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens' features and rotary angles, from a scan in farthest-point order."""
        centres = scan[:, : self.tokens]
        offsets = gather_offsets(scan, ops.nearest_indices(centres, scan, self.patch), centres)
        features = self.patches(centres, offsets).float()
        rotation = self.rotary(centres)
        for block in self.blocks:
            features = block(features, rotation)
        return normalise_rms(features), rotation
