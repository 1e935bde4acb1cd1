"""Section 3.2: where walks start, and which way they go."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from wfcli import ops
from wfcli.models.walkformer.config import WalkFormerConfig


def _find_groups(centres: Tensor, points: Tensor, radius: float, k: int, grouping: str) -> Tensor:
    """Return (B, M, k) indices of points within `radius` of each centre, padded with the group's first."""
    if grouping == "first":
        return ops.ball_query(centres, points, radius, k)
    squared_distances, indices = ops.knn(centres, points, k)
    return torch.where(squared_distances < radius**2, indices, indices[..., :1])


@torch.no_grad()
def similarity_sampling(
    points: Tensor, features: Tensor, centroids: Tensor, radius: float, k: int, grouping: str = "nearest"
) -> Tensor:
    """Eq. 1: around each of the (B, M) centroids, select the point most similar to its group.

    Return M distinct indices. Where groups select the same point, the later groups use their centroids.
    """
    groups = _find_groups(ops.gather(points, centroids), points, radius, k, grouping)
    is_padding = (groups == groups[..., :1]) & (torch.arange(k, device=points.device) > 0)
    unit_features = (
        ops.gather(functional.normalize(features.float(), dim=-1), groups) * ~is_padding[..., None]
    )
    affinity = (unit_features * unit_features.sum(2, keepdim=True)).sum(-1).masked_fill(is_padding, -math.inf)
    selected = groups.gather(2, affinity.argmax(2, keepdim=True))[..., 0]

    # Priority: selected points, then the centroids of groups whose selection was taken, then the others.
    count = centroids.shape[1]
    rank = torch.arange(count, device=points.device).expand_as(centroids)
    priority = torch.full(points.shape[:2], 3 * count, device=points.device)
    priority = priority.scatter_reduce(1, selected, rank, "amin")
    is_taken = priority.gather(1, selected) != rank
    priority = priority.scatter_reduce(1, centroids, rank + torch.where(is_taken, count, 2 * count), "amin")
    return priority.topk(count, largest=False).indices


def walk_graph(points: Tensor, k: int) -> Tensor:
    """(B, N, k) nearest neighbours without the point itself, which among duplicates need not come first."""
    near = ops.nearest_indices(points, points, k + 1)
    itself = torch.arange(points.shape[1], device=points.device)[:, None]
    return torch.where(near[..., 1:] == itself, near[..., :1], near[..., 1:])


class PointSelector(nn.Module):
    """Eq. 2 to 4. The policy depends on the current node alone, so each edge is scored once."""

    def __init__(self, config: WalkFormerConfig) -> None:
        super().__init__()
        self.config = config
        self.beta = nn.Linear(config.width, config.width)
        self.gamma = nn.Linear(config.width, config.width)

    def forward(self, features: Tensor, graph: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """The walks' features, (B, M, L, C), and their nodes, (B, M, L)."""
        scores = (self.beta(features)[:, :, None] * ops.gather(self.gamma(features), graph)).sum(-1)
        scores = scores.float() / math.sqrt(self.config.width)  # Eq. 3
        nodes = [starts]
        detours = []
        for _ in range(self.config.walk_length - 1):
            candidates = ops.gather(graph, nodes[-1])
            logits = ops.gather(scores, nodes[-1])
            if self.config.backtracking == "no" and len(nodes) > 1:
                logits = logits.masked_fill(candidates == nodes[-2][..., None], -math.inf)
            if self.training:
                logits = logits - (-torch.rand_like(logits).clamp(min=1e-20).log()).log()
                soft = (logits / self.config.temperature).softmax(-1)
                # Straight through: zero in value, the softmax's gradient in the backward pass.
                slack = (soft - soft.detach()).to(features.dtype)
                detours.append((slack[..., None] * ops.gather(features.detach(), candidates)).sum(2))
            nodes.append(candidates.gather(2, logits.argmax(2, keepdim=True))[..., 0])
        path = torch.stack(nodes, 2)
        walks = ops.gather(features, path)  # Eq. 4
        if detours:
            walks = walks + functional.pad(torch.stack(detours, 2), (0, 0, 1, 0))
        return walks, path
