"""The tensors that pass from the data pipeline and from inference to a model. Lengths are in frame units."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

# Occupancy labels dilate the solid by this fraction of its diagonal, so that sheets have an interior.
SOLID_GROWTH = 0.007
# A query returns BLOCK_SIZE**3 nodes, CELL_SIZE apart. At inference, queries are BLOCK_STRIDE nodes apart.
CELL_SIZE = 0.02
BLOCK_SIZE = 6
BLOCK_STRIDE = 4


def make_lattice(size: int, spacing: float) -> Tensor:
    """Return the (size**3, 3) nodes of a cubic lattice centred on the origin, in row-major order."""
    axis = (torch.arange(size) - (size - 1) / 2) * spacing
    return torch.cartesian_prod(axis, axis, axis)


NODE_OFFSETS = make_lattice(BLOCK_SIZE, CELL_SIZE)
# The 14 unit vectors toward the faces and the corners of a cube.
_STEPS = make_lattice(3, 1.0)
CUBE_DIRECTIONS = torch.nn.functional.normalize(_STEPS[_STEPS.count_nonzero(1) % 2 == 1], dim=-1)


class ScanBatch(NamedTuple):
    """A batch of scans with their evidence, each in its own frame. Unknown evidence is zero."""

    points: Tensor  # (B, N, 3), in farthest-point order
    directions: Tensor  # (B, N, 3): unit vectors toward each point's sensor, or outward normals
    up: Tensor  # (B, 3)
    support: Tensor  # (B, 2): 1 if the support is known, and its height along `up`
    projection: Tensor  # (B, 3, 4): (x, y, z, 1) to (column * depth, row * depth, depth)
    free_depth: Tensor  # (B, H, W): space nearer than this depth was observed to be empty

    @staticmethod
    def from_points(points: Tensor) -> "ScanBatch":
        """Return (B, N, 3) points as a batch without evidence."""
        shapes = [(3,), (2,), (3, 4), (1, 1)]
        unknown = (points.new_zeros(len(points), *shape) for shape in shapes)
        return ScanBatch(points, torch.zeros_like(points), *unknown)


@dataclass(frozen=True)
class PairSizes:
    """What a model needs in each training pair."""

    scan: int = 2048
    truth: int = 2048
    queries: int = 0
    block_size: int = 1  # nodes along each axis of a query
    has_evidence: bool = False


@dataclass(frozen=True)
class Pairs:
    """A batch of partial scans and their ground truth, in one coordinate frame."""

    scan: Tensor  # (B, scan, 3), in farthest-point order
    truth: Tensor  # (B, truth, 3), on the surface; every prefix covers the whole surface
    queries: Tensor | None = None  # (B, queries, 3): block centres
    inside: Tensor | None = None  # (B, queries, block_size**3): whether each node is in the dilated solid
    up: Tensor | None = None  # (B, 3): unit vectors against gravity
    # Only labelled shapes have these two.
    normals: Tensor | None = None  # (B, scan, 3)
    parts: Tensor | None = None  # (B, scan)
    # Only the virtual scanner gives these three.
    is_thin: Tensor | None = None  # like `inside`: whether each node is in a thin part
    view_direction: Tensor | None = None  # (B, 3): the mean direction from the scan to its sensors
    evidence: ScanBatch | None = None  # `scan`, with a random subset of its evidence

    def select(self, rows: slice) -> "Pairs":
        tensors = {key: value[rows] for key, value in vars(self).items() if isinstance(value, Tensor)}
        evidence = self.evidence and ScanBatch(*(tensor[rows] for tensor in self.evidence))
        return Pairs(**tensors, evidence=evidence)
