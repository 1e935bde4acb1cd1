"""Evaluates a field on only the blocks that its zero level passes through. Lengths are in frame units."""

import numpy as np
from numpy.typing import NDArray

from wfcli.pairs import BLOCK_SIZE, BLOCK_STRIDE, CELL_SIZE

type Floats = NDArray[np.float32]
type Indices = NDArray[np.intp]

LATTICE_SHAPE = (64, 64, 64)
LATTICE_CENTRE = 32
LATTICE_STRIDES = np.array([64 * 64, 64, 1])
BLOCK_SPACING = BLOCK_STRIDE * CELL_SIZE
BLOCK_SHAPE = (BLOCK_SIZE, BLOCK_SIZE, BLOCK_SIZE)
OVERLAP = BLOCK_SIZE - BLOCK_STRIDE
# An object needs about 550 blocks. Only a surface that diverges reaches this limit.
MAX_BLOCKS = 5000
# Neighbouring blocks disagree slightly, so logits this near to zero count as both signs.
SIGN_TOLERANCE = 0.3
BLEND_PROFILE = np.array([0.25, 0.75, 1, 1, 0.75, 0.25])
BLEND_WEIGHTS = np.einsum("i,j,k->ijk", BLEND_PROFILE, BLEND_PROFILE, BLEND_PROFILE).ravel()


def _to_coordinates(indices: Indices) -> Indices:
    return np.column_stack(np.unravel_index(indices, LATTICE_SHAPE))


def compute_block_centres(indices: Indices) -> Floats:
    return ((_to_coordinates(indices) - LATTICE_CENTRE) * BLOCK_SPACING).astype(np.float32)


class SurfaceTracer:
    """A breadth-first search over blocks that starts at the scan and follows the zero level.

    The caller evaluates the blocks in `frontier` and passes their logits to `advance`, until the frontier
    is empty. Each frontier is dilated `lookahead` times, which trades extra blocks for fewer rounds.
    """

    def __init__(self, scan: Floats, lookahead: int = 0) -> None:
        self._lookahead = lookahead
        is_unvisited = np.zeros(LATTICE_SHAPE, bool)
        is_unvisited[1:-1, 1:-1, 1:-1] = True
        self._is_unvisited = is_unvisited.ravel()
        self._indices: list[Indices] = []
        self._logits: list[Floats] = []
        self.is_truncated = False
        coordinates = np.rint(scan / BLOCK_SPACING + LATTICE_CENTRE).clip(1, LATTICE_SHAPE[0] - 2)
        self.frontier = self._visit(coordinates.astype(np.intp) @ LATTICE_STRIDES)

    def _visit(self, indices: Indices) -> Indices:
        steps = np.concatenate([[0], LATTICE_STRIDES, -LATTICE_STRIDES])
        for _ in range(self._lookahead):
            indices = np.unique(indices[self._is_unvisited[indices]][:, None] + steps)
        indices = np.unique(indices[self._is_unvisited[indices]])
        self._is_unvisited[indices] = False
        return indices

    def advance(self, logits: Floats) -> None:
        """Store the (Q, 216) `logits` of the frontier, and move the frontier along the surface."""
        self._indices.append(self.frontier)
        self._logits.append(logits)

        blocks = logits.reshape(-1, *BLOCK_SHAPE)
        neighbours = []
        for axis, stride in enumerate(LATTICE_STRIDES):
            layers = np.moveaxis(blocks, axis + 1, 1)
            for shared, step in ((layers[:, :OVERLAP], -stride), (layers[:, -OVERLAP:], stride)):
                shared = shared.reshape(len(blocks), -1)
                is_crossed = (shared.min(1) < SIGN_TOLERANCE) & (shared.max(1) > -SIGN_TOLERANCE)
                neighbours.append(self.frontier[is_crossed] + step)
        self.frontier = self._visit(np.concatenate(neighbours))
        if len(self.frontier) and sum(map(len, self._indices)) >= MAX_BLOCKS * (1 + self._lookahead):
            self.is_truncated = True
            self.frontier = self.frontier[:0]

    def blend_blocks(self) -> tuple[Floats, Floats]:
        """Return the dense logits and the position of their first node.

        Nodes that were not evaluated are NaN, which includes a border of one node.
        """
        coordinates = _to_coordinates(np.concatenate(self._indices))
        first = coordinates.min(0)
        starts = (coordinates - first) * BLOCK_STRIDE + 1
        shape = tuple(starts.max(0) + BLOCK_SIZE + 1)
        node_offsets = np.ravel_multi_index(tuple(np.indices(BLOCK_SHAPE).reshape(3, -1)), shape)
        nodes = (np.ravel_multi_index(tuple(starts.T), shape)[:, None] + node_offsets).ravel()
        node_count = int(np.prod(shape))
        totals = np.bincount(nodes, (np.concatenate(self._logits) * BLEND_WEIGHTS).ravel(), node_count)
        weights = np.bincount(nodes, np.tile(BLEND_WEIGHTS, len(starts)), node_count)
        with np.errstate(invalid="ignore"):
            values = (totals / weights).astype(np.float32).reshape(shape)
        corner = (first - LATTICE_CENTRE) * BLOCK_SPACING - (BLOCK_SIZE + 1) / 2 * CELL_SIZE
        return values, corner.astype(np.float32)
