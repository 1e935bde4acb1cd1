"""Merging a step's walks with the previous step's: the Route Transformer, and Table 7's alternatives.

Each maps this step's walks (B, M, L, C), the previous step's, and (B, M, K) indices of the previous
walks that ended up nearest each start, to new walks.
"""

import torch
from torch import Tensor, nn

from wfcli import ops
from wfcli.models.layers import make_activation, make_shared_mlp


class RouteTransformer(nn.Module):
    """Eq. 5 and 6: each walk draws on the previous step's walks that ended up near its start."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width // 2)
        self.key = nn.Linear(width, width // 2, bias=False)
        # Without a non-linearity after the subtraction, the softmax would cancel the query.
        self.relation = nn.Sequential(make_activation(width // 2), nn.Linear(width // 2, width, bias=False))
        self.of_current = nn.Linear(width, width)
        self.of_previous = nn.Linear(width, width, bias=False)
        self.mlp = nn.Sequential(make_activation(width), nn.Linear(width, width))

    def forward(self, walks: Tensor, previous: Tensor, near: Tensor) -> Tensor:
        relation = self.query(walks[:, :, :1]) - ops.gather(self.key(previous[:, :, 0]), near)
        attention = self.relation(relation).softmax(2)  # Eq. 5
        values = self.of_previous(previous)
        gathered = ops.gather(values.flatten(2), near).unflatten(-1, values.shape[2:])
        # The weights sum to one, so the current walk's half of the value needs no weighting.
        return self.mlp(self.of_current(walks) + (attention[:, :, :, None] * gathered).sum(2))  # Eq. 6


class NodewiseMerge(nn.Module):
    """Merges each walk with the nearest previous one. Indices cannot match: steps select different points."""

    def merge(self, current: Tensor, previous: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, walks: Tensor, previous: Tensor, near: Tensor) -> Tensor:
        return self.merge(walks, ops.gather(previous.flatten(2), near[..., 0]).view_as(walks))


class Addition(NodewiseMerge):
    def merge(self, current: Tensor, previous: Tensor) -> Tensor:
        return current + previous


class Concatenation(NodewiseMerge):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = make_shared_mlp([2 * width, width])

    def merge(self, current: Tensor, previous: Tensor) -> Tensor:
        return self.mlp(torch.cat([current, previous], -1))


class GatedRecurrentUnit(NodewiseMerge):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(width, width)

    def merge(self, current: Tensor, previous: Tensor) -> Tensor:
        return self.cell(current.flatten(0, 2), previous.flatten(0, 2)).view_as(current)


class RecurrentPathAggregation(NodewiseMerge):
    """PMP-Net's unit. Where a GRU's closed gate keeps the past, this one's keeps the present."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.update, self.reset = (
            nn.Sequential(nn.Linear(2 * width, width), nn.LayerNorm(width), nn.Sigmoid()) for _ in range(2)
        )
        self.candidate = make_shared_mlp([2 * width, width])

    def merge(self, current: Tensor, previous: Tensor) -> Tensor:
        both = torch.cat([current, previous], -1)
        candidate = self.candidate(torch.cat([current, self.reset(both) * previous], -1))
        return current + self.update(both) * (candidate - current)


def make_path_module(name: str, width: int) -> nn.Module | None:
    if name == "none":
        return None
    if name == "add":
        return Addition()
    module_classes = {
        "route": RouteTransformer,
        "concat": Concatenation,
        "gru": GatedRecurrentUnit,
        "rpa": RecurrentPathAggregation,
    }
    return module_classes[name](width)
