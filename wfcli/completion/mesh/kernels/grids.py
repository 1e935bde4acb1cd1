"""Kernels on regular grids. Positions and lengths are in cells."""

import math

import numpy as np

from wfcli.ops.cpu.jit import kernel

# Bounds a surfel's weight at its centre, as a fraction of its squared radius.
WEIGHT_SOFTENING = 0.02


@kernel
def sweep_distances(distances: np.ndarray, is_fixed: np.ndarray) -> None:
    """Solve the eikonal equation by fast sweeping. Nodes that are not fixed start at an upper bound."""
    size_x, size_y, size_z = distances.shape
    for sweep in range(8):
        for step_x in range(1, size_x - 1):
            i = size_x - 1 - step_x if sweep & 1 else step_x
            for step_y in range(1, size_y - 1):
                j = size_y - 1 - step_y if sweep & 2 else step_y
                for step_z in range(1, size_z - 1):
                    k = size_z - 1 - step_z if sweep & 4 else step_z
                    x = min(distances[i - 1, j, k], distances[i + 1, j, k])
                    y = min(distances[i, j - 1, k], distances[i, j + 1, k])
                    z = min(distances[i, j, k - 1], distances[i, j, k + 1])
                    low = min(x, y, z)
                    if is_fixed[i, j, k] or low + 0.57 >= distances[i, j, k]:
                        continue
                    high = max(x, y, z)
                    middle = max(min(x, y), min(max(x, y), z))
                    distance = low + 1.0
                    if distance > middle:
                        distance = (low + middle + math.sqrt(2 - (middle - low) ** 2)) / 2
                    if distance > high:
                        spread = (x - y) ** 2 + (x - z) ** 2 + (y - z) ** 2
                        distance = (x + y + z + math.sqrt(max(3 - spread, 0.0))) / 3
                    distances[i, j, k] = min(distances[i, j, k], distance)


@kernel
def splat_surfels(surfels: np.ndarray, block_indices: np.ndarray, totals: np.ndarray) -> None:
    """Accumulate each surfel's signed distance at the nodes within its radius.

    A row of `surfels` is its centre (3), normal (3), curvature tensor (6), radius, reliability, extent
    and the depth behind it at which its influence ends.
    `totals` is (blocks, X, Y, Z, 3): the weighted sum of distances, the sum of weights, and the maximum of
    the coverage: reliability times the falloff in an ellipsoid that has the extent as its tangential
    radius. Blocks whose entry in `block_indices` is negative are skipped.
    """
    _, size_x, size_y, size_z, _ = totals.shape
    for index in range(len(surfels)):
        x, y, z = surfels[index, 0], surfels[index, 1], surfels[index, 2]
        radius = surfels[index, 12]
        reliability = surfels[index, 13]
        squared_radius = radius * radius
        flattening = 1 / surfels[index, 14] ** 2 - 1 / squared_radius
        for i in range(max(math.ceil(x - radius), 0), min(int(x + radius) + 1, size_x * len(block_indices))):
            dx = i - x
            last_j = min(int(y + radius) + 1, size_y * block_indices.shape[1])
            for j in range(max(math.ceil(y - radius), 0), last_j):
                dy = j - y
                planar = dx * dx + dy * dy
                if planar >= squared_radius:
                    continue
                constant = dx * (surfels[index, 3] - surfels[index, 6] * dx - 2 * surfels[index, 9] * dy)
                constant += dy * (surfels[index, 4] - surfels[index, 7] * dy)
                slope = surfels[index, 5] - 2 * (surfels[index, 10] * dx + surfels[index, 11] * dy)
                half_chord = math.sqrt(squared_radius - planar)
                first_k = max(math.ceil(z - half_chord), 0)
                last_k = min(int(z + half_chord) + 1, size_z * block_indices.shape[2])
                block_i, local_i = divmod(np.uint32(i), np.uint32(size_x))
                block_j, local_j = divmod(np.uint32(j), np.uint32(size_y))
                for k in range(first_k, last_k):
                    block_k, local_k = divmod(np.uint32(k), np.uint32(size_z))
                    block = block_indices[block_i, block_j, block_k]
                    if block < 0:
                        continue
                    dz = k - z
                    squared_distance = planar + dz * dz
                    falloff = reliability * (1 - squared_distance / squared_radius)
                    weight = (falloff / (squared_distance + WEIGHT_SOFTENING * squared_radius)) ** 2
                    distance = constant + dz * (slope - surfels[index, 8] * dz)
                    if distance < -surfels[index, 15]:
                        continue
                    totals[block, local_i, local_j, local_k, 0] += weight * distance
                    totals[block, local_i, local_j, local_k, 1] += weight
                    height = dx * surfels[index, 3] + dy * surfels[index, 4] + dz * surfels[index, 5]
                    tangential = squared_distance - height * height
                    coverage = totals[block, local_i, local_j, local_k, 2]
                    totals[block, local_i, local_j, local_k, 2] = max(
                        coverage, falloff - reliability * flattening * tangential
                    )
