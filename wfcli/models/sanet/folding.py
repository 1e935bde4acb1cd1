"""The folding block of Sec. 3.3, and the 2D grids that it folds."""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wfcli.models.sanet.attention import make_attention

GRID_SIZE = 46
MAX_GRID_POINTS = GRID_SIZE**2


def _sort_by_bisection(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Ordered by splitting across the longer side again and again, so that any short run is compact."""
    if len(points) == 1:
        return points
    along = np.ptp(points, axis=0).argmax()
    halves = np.array_split(points[np.lexsort((points[:, 1 - along], points[:, along]))], 2)
    return np.concatenate([_sort_by_bisection(half) for half in halves])


@cache
def _get_ordered_grid() -> NDArray[np.float64]:
    return (
        _sort_by_bisection(np.indices((GRID_SIZE, GRID_SIZE), np.float64).reshape(2, -1).T)
        / (GRID_SIZE - 1)
        * 2
        - 1
    )


def plane_grid(count: int) -> Tensor:
    """(count, 2) points evenly from the 46 x 46 plane over [-1, 1]. Runs of a finer grid refine it."""
    return torch.tensor(
        _get_ordered_grid()[(2 * np.arange(count) + 1) * MAX_GRID_POINTS // (2 * count)], dtype=torch.float32
    )


def _make_mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(inputs), nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs)
    )


class UpModule(nn.Module):
    """Copies each feature, folds the copies' grid points into 3D codewords, then applies self-attention.

    A linear map of a concatenation splits in two, so the feature's half is applied before copying.
    """

    grid: Tensor

    def __init__(self, width: int, parents: int, children: int, attention: str) -> None:
        super().__init__()
        grid = plane_grid(children).unflatten(0, (parents, -1))
        # Siblings lie a fiftieth of the plane apart, so their offsets are normalised.
        offsets = grid - grid.mean(1, keepdim=True)
        offsets = offsets / offsets.square().mean().sqrt().clamp(min=1e-6)
        self.register_buffer("grid", torch.cat([grid, offsets], 2), persistent=False)
        hidden = max(width // 2, 8)
        self.norm = nn.LayerNorm(width)
        self.fold_feature = nn.Linear(width, hidden)
        self.fold_grid = nn.Linear(4, hidden, bias=False)
        self.to_codeword = nn.Linear(hidden, 3)
        self.of_feature = nn.Linear(width, width)
        self.of_codeword = nn.Linear(3, width, bias=False)
        self.mix = nn.Linear(width, width)
        self.attention = make_attention(attention, width, averaged=True)

    def forward(self, features: Tensor) -> Tensor:
        """(B, N, C) to (B, r N, C); a parent's children are consecutive."""
        parents = self.norm(features)[:, :, None]
        codewords = self.to_codeword((self.fold_feature(parents) + self.fold_grid(self.grid)).relu())
        change = self.mix((self.of_feature(parents) + self.of_codeword(codewords)).relu())
        children = (features[:, :, None] + change).flatten(1, 2)
        return self.attention(children, children)


class DownModule(nn.Module):
    """Joins each parent's children, side by side, into one feature again."""

    def __init__(self, width: int, ratio: int) -> None:
        super().__init__()
        self.width = width
        self.ratio = ratio
        self.mlp = _make_mlp(ratio * width, width, width)

    def adapt_weights(self, weights: dict[str, Tensor], name: str) -> dict[str, Tensor]:
        """Adapt the weights of a module with fewer children: new children split the weights of an old one."""
        adapted = {}
        for key in (f"{name}.mlp.{key}" for key in ("0.weight", "0.bias", "1.weight")):
            child_weights = weights[key].unflatten(-1, (-1, self.width))
            sources = torch.arange(self.ratio) * child_weights.shape[-2] // self.ratio
            repeated = child_weights[..., sources, :].flatten(-2)
            adapted[key] = repeated * (child_weights.shape[-2] / self.ratio if repeated.ndim == 2 else 1)
        return adapted

    def forward(self, children: Tensor) -> Tensor:
        siblings = children.unflatten(1, (-1, self.ratio))
        return siblings.mean(2) + self.mlp(siblings.flatten(2))


class FoldingBlock(nn.Module):
    """Up, down, and up again with what the round trip got wrong (Fig. 3)."""

    def __init__(self, inputs: int, width: int, parents: int, children: int, attention: str) -> None:
        super().__init__()
        self.enter = _make_mlp(inputs, 2 * width, width)
        self.up, self.up_again = (UpModule(width, parents, children, attention) for _ in range(2))
        self.down = DownModule(width, children // parents)

    def forward(self, features: Tensor) -> Tensor:
        coarse = self.enter(features)
        fine = self.up(coarse)
        return fine + self.up_again(self.down(fine) - coarse)
