"""Edge collapses by the quadric error metric of Garland and Heckbert.

A quadric is a row of 10: the symmetric matrix (xx, yy, zz, xy, xz, yz), the linear term and the constant.
"""

import numpy as np

from wfcli.completion.mesh.kernels.vectors import (
    Vector,
    add_scaled,
    cross,
    dot,
    load_vector,
    store_vector,
    subtract,
)
from wfcli.ops.cpu.jit import helper, kernel

# Pulls the new vertex toward the edge's midpoint, as a fraction of the quadric's trace.
REGULARISATION = 1e-3
# A collapse may not rotate a face's normal beyond this cosine, nor make a face thinner than this quality.
MIN_NORMAL_COSINE = 0.3
MIN_QUALITY = 0.02


@kernel
def evaluate_collapses(
    vertices: np.ndarray, quadrics: np.ndarray, edges: np.ndarray, positions: np.ndarray, costs: np.ndarray
) -> None:
    """Write the best position for merging each edge's ends, and the error there."""
    for index in range(len(edges)):
        a = edges[index, 0]
        b = edges[index, 1]
        xy = quadrics[a, 3] + quadrics[b, 3]
        xz = quadrics[a, 4] + quadrics[b, 4]
        yz = quadrics[a, 5] + quadrics[b, 5]
        x = (quadrics[a, 0] + quadrics[b, 0], xy, xz)
        y = (xy, quadrics[a, 1] + quadrics[b, 1], yz)
        z = (xz, yz, quadrics[a, 2] + quadrics[b, 2])
        linear = (
            quadrics[a, 6] + quadrics[b, 6],
            quadrics[a, 7] + quadrics[b, 7],
            quadrics[a, 8] + quadrics[b, 8],
        )
        edge = subtract(load_vector(vertices, b), load_vector(vertices, a))
        middle = add_scaled(load_vector(vertices, a), 0.5, edge)
        gradient = add_scaled(linear, 1.0, (dot(x, middle), dot(y, middle), dot(z, middle)))
        ridge = REGULARISATION * (x[0] + y[1] + z[2]) + 1e-30
        x = (x[0] + ridge, xy, xz)
        y = (xy, y[1] + ridge, yz)
        z = (xz, yz, z[2] + ridge)
        step = (dot(cross(y, z), gradient), dot(cross(z, x), gradient), dot(cross(x, y), gradient))
        factor = -1 / dot(x, cross(y, z))
        store_vector(positions, index, add_scaled(middle, factor, step))
        error = dot(gradient, middle) + dot(linear, middle) + quadrics[a, 9] + quadrics[b, 9]
        # The last term makes short edges go first where the surface is flat.
        costs[index] = abs(error + factor * dot(step, gradient)) + 1e-3 * ridge * dot(edge, edge)


@helper
def _is_move_valid(old: Vector, new: Vector, second: Vector, third: Vector) -> bool:
    """Whether a triangle keeps its facing and a sound shape when its corner moves from `old` to `new`."""
    base = subtract(third, second)
    side = subtract(new, second)
    old_normal = cross(base, subtract(old, second))
    normal = cross(base, side)
    alignment = dot(old_normal, normal)
    if alignment < 0 or alignment**2 < MIN_NORMAL_COSINE**2 * dot(old_normal, old_normal) * dot(
        normal, normal
    ):
        return False
    return dot(normal, normal) > min(
        (MIN_QUALITY * (dot(base, base) + dot(side, side))) ** 2, dot(old_normal, old_normal) / 2
    )


@kernel
def select_collapses(
    vertices: np.ndarray,
    ring_starts: np.ndarray,
    rings: np.ndarray,
    edges: np.ndarray,
    positions: np.ndarray,
    max_count: int,
    is_locked: np.ndarray,
    is_selected: np.ndarray,
) -> None:
    """Select at most `max_count` of `edges`, in order, that keep the mesh manifold and share no face.

    `rings[ring_starts[v] : ring_starts[v + 1]]` holds the other two corners of each face at vertex v.
    """
    count = 0
    for index in range(len(edges)):
        a = edges[index, 0]
        b = edges[index, 1]
        if count == max_count:
            break
        if is_locked[a] or is_locked[b]:
            continue
        common_count = 0
        for slot in range(ring_starts[a], ring_starts[a + 1]):
            for other_slot in range(ring_starts[b], ring_starts[b + 1]):
                common_count += rings[slot, 0] == rings[other_slot, 0]
        degree_sum = ring_starts[a + 1] - ring_starts[a] + ring_starts[b + 1] - ring_starts[b]
        is_valid = common_count == 2 and degree_sum > 6  # A tetrahedron has no valid collapse.
        position = load_vector(positions, index)
        for end in range(2):
            vertex = edges[index, end]
            other = edges[index, 1 - end]
            for slot in range(ring_starts[vertex], ring_starts[vertex + 1]):
                if is_valid and rings[slot, 0] != other and rings[slot, 1] != other:
                    second = load_vector(vertices, rings[slot, 0])
                    third = load_vector(vertices, rings[slot, 1])
                    is_valid = _is_move_valid(load_vector(vertices, vertex), position, second, third)
        if not is_valid:
            continue
        is_selected[index] = True
        count += 1
        for end in range(2):
            for slot in range(ring_starts[edges[index, end]], ring_starts[edges[index, end] + 1]):
                is_locked[rings[slot, 0]] = True
