"""Point-cloud layers that models share. Features are channels last: (B, N, C).

A linear map commutes with gathering, so every layer maps points first and gathers neighbours after.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from wfcli import ops

FOURIER_WAVE_COUNT = 48


def make_activation(width: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.ReLU())


def make_shared_mlp(widths: Sequence[int]) -> nn.Sequential:
    """Linear, layer norm and ReLU from each width to the next."""
    return nn.Sequential(*(nn.Sequential(nn.Linear(a, b), *make_activation(b)) for a, b in pairwise(widths)))


def make_zero_linear(inputs: int, outputs: int) -> nn.Linear:
    """Return a linear layer whose initial output is zero."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def max_pool(features: Tensor, dim: int) -> Tensor:
    # Compiled in bfloat16, the gradient of `amax` turns to NaN; without gradients it is the faster one.
    return features.max(dim).values if torch.is_grad_enabled() else features.amax(dim)


def compute_mean_distance(squared: Tensor) -> Tensor:
    # The root has no gradient at zero, which is where points that have not moved yet lie.
    return squared.clamp(min=1e-12).sqrt().mean()


def compute_chamfer_terms(one: Tensor, other: Tensor) -> list[Tensor]:
    """The mean distance, unsquared, from each batch of clouds to the other."""
    return [compute_mean_distance(squared) for squared in ops.chamfer(one, other)]


def gather_offsets(points: Tensor, neighbours: Tensor, centres: Tensor) -> Tensor:
    """(B, M, K, 3) vectors from each centre to its neighbours among `points`."""
    return ops.gather(points, neighbours) - centres[:, :, None]


def sample_wave_vectors(count: int) -> Tensor:
    """(3, count) wave vectors in random directions, from 1 to 25 radians a unit."""
    return functional.normalize(torch.randn(3, count), dim=0) * 25 ** torch.linspace(0, 1, count)


def compute_phases(positions: Tensor, waves: Tensor) -> Tensor:
    # Not a matrix product, which autocast would round to bfloat16.
    x, y, z = positions[..., None].unbind(-2)
    return x * waves[0] + y * waves[1] + z * waves[2]


class FourierFeatures(nn.Module):
    waves: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("waves", sample_wave_vectors(FOURIER_WAVE_COUNT))
        self.project = nn.Linear(3 + 2 * FOURIER_WAVE_COUNT, width)

    def forward(self, positions: Tensor) -> Tensor:
        phases = compute_phases(positions, self.waves)
        return self.project(torch.cat([positions * 3, phases.sin(), phases.cos()], -1))


class SetAbstraction(nn.Module):
    """PointNet++'s down step: an MLP over each centre's group, max-pooled."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.of_features = nn.Linear(inputs, widths[0])
        self.of_offset = nn.Linear(3, widths[0], bias=False)
        self.mlp = nn.Sequential(make_activation(widths[0]), make_shared_mlp(widths))

    def forward(self, features: Tensor, groups: Tensor, offsets: Tensor) -> Tensor:
        return max_pool(self.mlp(ops.gather(self.of_features(features), groups) + self.of_offset(offsets)), 2)


class PointTransformer(nn.Module):
    """Vector attention among each point's neighbours, with a residual connection."""

    def __init__(self, width: int, inner: int, hidden: int) -> None:
        super().__init__()
        self.enter = nn.Linear(width, inner)
        self.query, self.key, self.value = (nn.Linear(inner, inner) for _ in range(3))
        self.position = nn.Sequential(make_shared_mlp([3, inner]), nn.Linear(inner, inner))
        self.relation = nn.Sequential(make_shared_mlp([inner, hidden]), nn.Linear(hidden, inner, bias=False))
        self.leave = nn.Linear(inner, width)

    def forward(self, features: Tensor, neighbours: Tensor, offsets: Tensor) -> Tensor:
        inner = self.enter(features)
        position = self.position(offsets)
        relation = self.query(inner)[:, :, None] - ops.gather(self.key(inner), neighbours) + position
        values = ops.gather(self.value(inner), neighbours) + position
        return features + self.leave((self.relation(relation).softmax(2) * values).sum(2))


class FeaturePropagation(nn.Module):
    """PointNet++'s up step: coarse features, interpolated by inverse distance, join the fine ones."""

    def __init__(self, coarse: int, fine: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.of_coarse = nn.Linear(coarse, widths[0], bias=False)
        self.of_fine = nn.Linear(fine, widths[0])
        self.mlp = nn.Sequential(make_activation(widths[0]), make_shared_mlp(widths))

    def forward(self, coarse: Tensor, fine: Tensor, sources: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """`sources` is what `ops.knn` gives for the fine points; one global feature needs none."""
        spread = self.of_coarse(coarse)
        if sources is not None:
            squared, nearest = sources
            weights = functional.normalize(squared.clamp(min=1e-12).rsqrt(), p=1, dim=2)
            spread = (ops.gather(spread, nearest) * weights[..., None].to(spread.dtype)).sum(2)
        return self.mlp(spread + self.of_fine(fine))
