"""The numba kernels. `fps`, `mds` and `knn` here take one (N, 3) numpy cloud and need no torch."""

import numpy as np

from wfcli.io.records import iterate_blocks
from wfcli.ops.checks import CENTRE_SAMPLE_SIZE, check_count, check_shape
from wfcli.ops.cpu import backend
from wfcli.ops.cpu.minimum_density_sampling import sample_minimum_density

__all__ = ["fps", "knn", "mds"]

# Candidate points per sample of `mds`. It bounds the run time.
MDS_POOL_RATIO = 8


def fps(points: np.ndarray, n: int) -> np.ndarray:
    """Return the indices (n,) of a farthest point sample, as `wfcli.ops.fps` does."""
    (batch,) = _convert_to_batches(points=points)
    check_count("n", n, len(points))
    return backend.fps(batch, n)[0]


def mds(points: np.ndarray, n: int) -> np.ndarray:
    """Return the indices (n,) of a minimum density sample, as `wfcli.ops.mds` does."""
    (batch,) = _convert_to_batches(points=points)
    check_count("n", n, len(points))
    candidate_indices = backend.fps(batch, min(MDS_POOL_RATIO * n, len(points)))[0]
    candidates = batch[0, candidate_indices]
    squared_spacings = knn(candidates[:n], candidates[:n], min(2, n))[0][:, -1]
    # The spacing of n random points, which MSN uses, is 0.6 times that of n farthest points.
    spacing = 0.6 * float(np.median(np.sqrt(squared_spacings)))
    if not 0 < spacing < np.inf:
        return candidate_indices[:n]
    with np.errstate(over="ignore"):
        scaled_candidates = candidates / np.float32(5**0.5 * spacing)
    return candidate_indices[sample_minimum_density(scaled_candidates, n)]


def knn(queries: np.ndarray, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return squared float32 distances and indices, both (Q, k), as `wfcli.ops.knn` does."""
    query_batch, point_batch = _convert_to_batches(queries=queries, points=points)
    check_count("k", k, len(points))
    distances, indices = backend.knn(query_batch, point_batch, k)
    return distances[0], indices[0]


def _convert_to_batches(**clouds: np.ndarray) -> list[np.ndarray]:
    """Return float32 batches of size 1. Wider types are first centred, as in `wfcli.ops.runtime.dispatch`."""
    for name, cloud in clouds.items():
        check_shape(name, cloud.shape, batched=False)
    if all(np.can_cast(cloud.dtype, np.float32) for cloud in clouds.values()):
        return [np.require(cloud, np.float32, ["C", "A", "W", "E"])[None] for cloud in clouds.values()]
    points = clouds["points"]
    stride = len(points) // CENTRE_SAMPLE_SIZE + 1
    sample = np.sort(points[::stride].astype(np.float64), axis=0)
    centre = np.nan_to_num(sample[(len(sample) - 1) // 2], posinf=0, neginf=0)
    return [_subtract_centre(cloud, centre)[None] for cloud in clouds.values()]


def _subtract_centre(cloud: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return float32. numpy is several times faster on a column than on rows of 3."""
    result = np.empty(cloud.shape, np.float32)
    with np.errstate(over="ignore"):
        for rows in iterate_blocks(len(cloud)):
            for axis in range(3):
                np.subtract(cloud[rows, axis], centre[axis], out=result[rows, axis])
    return result
