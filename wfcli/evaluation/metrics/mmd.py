"""Minimal matching distance: for each cloud, the minimum CD-L2 to any reference, by a pruned search.

Let f(x) be the squared distance from x to a cloud. f(x) - |x|^2 is a minimum of linear functions, so it
is concave, and its trilinear interpolation from the corners of a lattice never exceeds it. Averaged over
another cloud's points, that is a lower bound on one half of their CD-L2, and a dot product: the other
cloud's weights on the corners, times f at the corners. One matrix product so bounds every pair, and
only references whose bound is below the best distance so far are evaluated.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from wfcli import ops

MIN_CORNERS = 512
MAX_CORNERS = 150_000
CLOUDS_PER_CHUNK = 32
CANDIDATES_PER_BATCH = {"cpu": 1, "cuda": 16}
# Relative, and far above the float32 rounding error of a bound.
ROUNDING_MARGIN = 2e-3


@dataclass(frozen=True)
class Lattice:
    origin: Tensor  # (3,)
    spacing: float
    cell_counts: tuple[int, int, int]

    @staticmethod
    def fit(references: Tensor, corner_count: float) -> "Lattice":
        low, high = references.flatten(0, 1).aminmax(dim=0)
        margin = 0.1 * (float((high - low).max()) or 1.0)
        extents = (high - low + 2 * margin).double()
        spacing = float(extents.prod() / corner_count) ** (1 / 3)
        return Lattice(low - margin, spacing, tuple((extents / spacing).ceil().long().tolist()))

    def compute_corners(self) -> Tensor:
        steps = [torch.arange(count + 1.0, device=self.origin.device) for count in self.cell_counts]
        return self.origin + self.spacing * torch.cartesian_prod(*steps)

    def compute_weights(self, clouds: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return each cloud's corner weights, (B, corners), and the interpolation error of |x|^2, (B,).

        Points outside the lattice, and padding, get zero weight, which keeps the bound valid.
        """
        points = torch.nn.utils.rnn.pad_sequence(list(clouds), batch_first=True, padding_value=torch.inf)
        point_counts = points.new_tensor([len(cloud) for cloud in clouds])
        cell_counts = points.new_tensor(self.cell_counts)
        size_x, size_y, size_z = (count + 1 for count in self.cell_counts)
        positions = (points - self.origin) / self.spacing
        point_weights = ((positions >= 0) & (positions < cell_counts)).all(-1) / point_counts[:, None]
        cells = positions.floor().clamp(min=0).minimum(cell_counts - 1)
        fractions = (positions - cells).clamp(0, 1)
        x, y, z = cells.long().unbind(-1)
        factors = (1 - fractions, fractions)
        weights = points.new_zeros(len(points), size_x * size_y * size_z)
        for i, j, k in itertools.product((0, 1), repeat=3):
            corners = ((x + i) * size_y + y + j) * size_z + z + k
            trilinear_weights = factors[i][..., 0] * factors[j][..., 1] * factors[k][..., 2]
            weights.scatter_add_(1, corners, point_weights * trilinear_weights)
        return weights, self.spacing**2 * (point_weights * (fractions * (1 - fractions)).sum(-1)).sum(1)


def _split_into_chunks(clouds: Sequence[Tensor]) -> list[Sequence[Tensor]]:
    return [clouds[start : start + CLOUDS_PER_CHUNK] for start in range(0, len(clouds), CLOUDS_PER_CHUNK)]


def _compute_squared_distances(queries: Tensor, clouds: Sequence[Tensor]) -> Tensor:
    """Return (B, Q). Padding a cloud with its own points does not change the distances to it."""
    max_count = max(map(len, clouds))
    points = torch.stack(
        [cloud[torch.arange(max_count, device=cloud.device) % len(cloud)] for cloud in clouds]
    )
    return ops.knn(queries.expand(len(points), -1, -1), points, 1)[0][..., 0]


def _compute_one_way_bounds(sources: Sequence[Tensor], targets: Sequence[Tensor], lattice: Lattice) -> Tensor:
    """Return (S, T) lower bounds on the mean squared distance from each source to each target."""
    corners = lattice.compute_corners()
    chunks = _split_into_chunks(sources)
    # Computing the weights twice is cheaper than storing and searching corners that no source uses.
    is_used = torch.zeros(len(corners), dtype=torch.bool, device=corners.device)
    is_used[0] = True
    for chunk in chunks:
        is_used |= lattice.compute_weights(chunk)[0].any(0)
    indices = is_used.nonzero()[:, 0]
    results = [(weights[:, indices], errors) for weights, errors in map(lattice.compute_weights, chunks)]
    weights, errors = (torch.cat(tensors) for tensors in zip(*results, strict=True))
    sums = [
        weights @ _compute_squared_distances(corners[indices], chunk).T
        for chunk in _split_into_chunks(targets)
    ]
    return ((1 - ROUNDING_MARGIN) * torch.cat(sums, 1) - (1 + ROUNDING_MARGIN) * errors[:, None]).clamp(min=0)


def compute_lower_bounds(clouds: Sequence[Tensor], references: Tensor) -> Tensor:
    """Return (C, R) lower bounds on the CD-L2 of each pair."""
    # A finer lattice prunes more, but must stay far cheaper than the search that it replaces.
    corner_budget = len(references) * sum(map(len, clouds)) / (len(clouds) + len(references)) / 4
    lattice = Lattice.fit(references, min(max(corner_budget, MIN_CORNERS), MAX_CORNERS))
    forward = _compute_one_way_bounds(clouds, references.unbind(), lattice)
    return forward + _compute_one_way_bounds(references.unbind(), clouds, lattice).T


@torch.no_grad()
def compute_mmd(
    clouds: Sequence[Tensor], references: Tensor, progress: Callable[[float], None] = lambda fraction: None
) -> list[float]:
    """Return the exhaustive search's result, for float32 (N, 3) clouds and (R, M, 3) references."""
    bounds, orders = compute_lower_bounds(clouds, references).sort(dim=1)
    batch_size = CANDIDATES_PER_BATCH[references.device.type]
    distances = []
    for cloud, cloud_bounds, order in zip(clouds, bounds.cpu().numpy(), orders, strict=True):
        best = float("inf")
        for start in range(0, len(references), batch_size):
            if cloud_bounds[start] >= best:
                break
            candidates = references[order[start : start + batch_size]]
            best = min(best, ops.chamfer_l2(cloud.expand(len(candidates), -1, -1), candidates).min().item())
        distances.append(best)
        progress(len(distances) / len(clouds))
    return distances
