"""SA-Net's two attentions. Each serves within a folding block and between encoder and decoder."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from wfcli.models.layers import make_zero_linear


def _make_normalised_linear(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, outputs))


def centre_channels(features: Tensor) -> Tensor:
    """What comes out of a ReLU is all positive, so its cosines would all be near 1."""
    return features - features.mean(2, keepdim=True)


class Attention(nn.Module):
    """Eq. 2: each of the (B, N, C) features gains a weighted sum over the (B, M, C) sources."""

    def compute_scores(self, features: Tensor, sources: Tensor) -> Tensor:
        """(B, N, M): the paper's a."""
        raise NotImplementedError


class LearnableAttention(Attention):
    """Eq. 1 and 3. Values are summed at the keys' width, which lets one fused kernel do all of it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = max(width // 4, 8)
        self.query, self.key, self.value = (_make_normalised_linear(width, inner) for _ in range(3))
        self.leave = make_zero_linear(inner, width)
        self.scale = inner**-0.5

    def compute_scores(self, features: Tensor, sources: Tensor) -> Tensor:
        return (self.scale * self.query(features) @ self.key(sources).mT).softmax(2)

    def forward(self, features: Tensor, sources: Tensor) -> Tensor:
        query = self.query(features)
        key = self.key(sources)
        value = self.value(sources)
        attended = functional.scaled_dot_product_attention(query[:, None], key[:, None], value[:, None])
        return features + self.leave(attended[:, 0])


class CosineAttention(Attention):
    """Eq. 4: no softmax."""

    def __init__(self, width: int, averaged: bool = False) -> None:
        super().__init__()
        self.averaged = averaged
        # From zero, or a sum over hundreds of sources would dominate the feature that it is added to.
        self.value = nn.Sequential(nn.LayerNorm(width), make_zero_linear(width, width))

    def compute_scores(self, features: Tensor, sources: Tensor) -> Tensor:
        return functional.normalize(features, dim=2) @ functional.normalize(sources, dim=2).mT

    def forward(self, features: Tensor, sources: Tensor) -> Tensor:
        total = self.compute_scores(features, sources) @ self.value(sources)
        return features + (total / sources.shape[1] if self.averaged else total)


class NoAttention(Attention):
    def compute_scores(self, features: Tensor, sources: Tensor) -> Tensor:
        return features.new_zeros(*features.shape[:2], sources.shape[1])

    def forward(self, features: Tensor, sources: Tensor) -> Tensor:
        return features


AttentionKind = Literal["cosine", "learnable", "none"]


def make_attention(kind: str, width: int, averaged: bool = False) -> Attention:
    """`averaged` is for features much like their sources, whose cosines add up rather than cancel."""
    if kind == "cosine":
        return CosineAttention(width, averaged)
    return LearnableAttention(width) if kind == "learnable" else NoAttention()
