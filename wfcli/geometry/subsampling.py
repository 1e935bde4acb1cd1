"""Subsamples of a cloud that do not depend on the order of its points or on duplicates."""

import numpy as np
from numpy.typing import NDArray

from wfcli.geometry.vectors import Array
from wfcli.io.records import apply_in_blocks

type Indices = NDArray[np.intp]

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
HASH_RANGE = 2**64
# Normalised coordinates are clipped to this magnitude, so that squared distances are finite in float32.
MAX_COORDINATE = 1e12


def _hash_points(points: Array, seed: int) -> NDArray[np.uint64]:
    bits = np.add(points, 0.0, dtype=np.float64).view(np.uint64)  # The addition maps -0.0 to 0.0.
    hashes = np.full(len(points), seed, np.uint64)
    for axis in (0, 1, 2, 0):
        hashes *= HASH_MULTIPLIER
        hashes ^= bits[:, axis]
        hashes ^= hashes >> np.uint64(32)
    return hashes * HASH_MULTIPLIER


def sample_distinct_points(points: Array, max_count: int, seed: int = 0) -> tuple[Indices, float]:
    """Return the indices of at most `max_count` distinct points, in random order.

    Also return the approximate fraction of all distinct points that they are. The order is that of a
    hash of the coordinates, so each prefix is a uniform sample, whatever the order of the rows.
    """
    hashes = apply_in_blocks(lambda block: _hash_points(block, seed), points)
    # Only the lowest hashes are sorted. Duplicates may leave too few of those, and raise the limit.
    limit = int(1.1 * HASH_RANGE * max_count / max(len(points), 1))
    while True:
        indices = np.flatnonzero(hashes <= min(limit, HASH_RANGE - 1))
        indices = indices[hashes[indices].argsort()]
        is_first = np.ones(len(indices), bool)
        is_first[1:] = np.diff(hashes[indices]) > 0
        indices = indices[is_first]
        if len(indices) > max_count:
            return indices[:max_count], float(hashes[indices[max_count]]) / HASH_RANGE
        if limit >= HASH_RANGE:
            return indices, 1.0
        limit *= 4


def normalise_points(points: Array) -> NDArray[np.float32]:
    """Return (N, 3) `points` centred and scaled to about unit size, so that float32 keeps their detail."""
    probes = points[:: len(points) // 1024 + 1]
    centre = np.median(probes, axis=0)
    scale = np.quantile(np.abs(probes - centre).max(1), 0.75) or 1.0
    with np.errstate(over="ignore"):
        normalised = (points - centre) / scale
    return normalised.clip(-MAX_COORDINATE, MAX_COORDINATE, out=normalised).astype(np.float32)


def sample_farthest_points(points: NDArray[np.float32], count: int) -> Indices:
    """Return the indices of at most `count` points in farthest-point order.

    The first is the point farthest from the mean, so the result depends neither on the pose nor on the
    order of the rows.
    """
    from wfcli.ops import cpu  # Previews import this module, and must not load numba.

    offsets = points - np.einsum("ij->j", points, dtype=np.float64) / len(points)
    start = int(np.einsum("ij,ij->i", offsets, offsets).argmax())
    order = cpu.fps(np.roll(points, -start, axis=0), min(count, len(points)))
    return (order + start) % len(points)
