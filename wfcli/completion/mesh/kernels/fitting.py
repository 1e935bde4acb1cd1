"""Fits a plane and a quadric to each point's neighbourhood, and orients the normals consistently."""

import math

import numpy as np

from wfcli.completion.mesh.kernels.vectors import (
    Vector,
    add_scaled,
    cross,
    dot,
    load_vector,
    normalise,
    store_vector,
    subtract,
)
from wfcli.ops.cpu.jit import helper, kernel

COEFFICIENT_COUNT = 6  # of a height function: 1, u, v, uu, uv, vv
# Relative to the total weight. It keeps a fit to few or collinear neighbours flat.
RIDGE = 3e-4
CONSENSUS_CANDIDATES = 10


@helper
def _find_minor_axis(x: Vector, y: Vector, z: Vector) -> Vector:
    """Return the least eigenvalue's eigenvector, given the rows of a positive semidefinite matrix."""
    # The adjugate's dominant eigenvector is that one, and repeated squaring isolates it.
    x, y, z = cross(y, z), cross(z, x), cross(x, y)
    for _ in range(5):
        scale = 1 / ((x[0] + y[1] + z[2]) ** 2 + 1e-300)
        xy = scale * dot(x, y)
        xz = scale * dot(x, z)
        yz = scale * dot(y, z)
        x, y, z = (scale * dot(x, x), xy, xz), (xy, scale * dot(y, y), yz), (xz, yz, scale * dot(z, z))
    row = x if x[0] >= max(y[1], z[2]) else y if y[1] >= z[2] else z
    return normalise(row) if dot(row, row) > 0 else (0.0, 0.0, 1.0)


@kernel
def fit_planes(
    points: np.ndarray,
    neighbours: np.ndarray,
    radii: np.ndarray,
    prior_normals: np.ndarray,
    normals: np.ndarray,
    heights: np.ndarray,
    deviations: np.ndarray,
) -> None:
    """Fit a plane to each row of `neighbours` without its first entry, which is the point itself.

    Write the unoriented normal, the point's height above the plane and the neighbours' RMS height.
    The fit is biased toward `prior_normals` in proportion to their squared lengths.
    """
    count = neighbours.shape[1] - 1
    for index in range(len(neighbours)):
        point = load_vector(points, neighbours[index, 0])
        mean = x = y = z = (0.0, 0.0, 0.0)
        for column in range(1, count + 1):
            offset = subtract(load_vector(points, neighbours[index, column]), point)
            mean = add_scaled(mean, 1 / count, offset)
            x = add_scaled(x, offset[0] / count, offset)
            y = add_scaled(y, offset[1] / count, offset)
            z = add_scaled(z, offset[2] / count, offset)
        x = add_scaled(x, -mean[0], mean)
        y = add_scaled(y, -mean[1], mean)
        z = add_scaled(z, -mean[2], mean)
        prior = load_vector(prior_normals, index)
        scale = np.float64(radii[index]) ** 2
        diagonal = scale * (dot(prior, prior) + 1e-6)
        normal = _find_minor_axis(
            add_scaled((x[0] + diagonal, x[1], x[2]), -scale * prior[0], prior),
            add_scaled((y[0], y[1] + diagonal, y[2]), -scale * prior[1], prior),
            add_scaled((z[0], z[1], z[2] + diagonal), -scale * prior[2], prior),
        )
        store_vector(normals, index, normal)
        heights[index] = -dot(mean, normal)
        deviations[index] = math.sqrt(abs(dot(normal, (dot(x, normal), dot(y, normal), dot(z, normal)))))


@kernel
def fit_consensus_planes(
    points: np.ndarray,
    neighbours: np.ndarray,
    tolerances: np.ndarray,
    normals: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Find the plane through each point and two neighbours that has the most neighbours within tolerance.

    Write its normal and that count. Rows whose tolerance is 0 are skipped.
    """
    candidate_count = min(CONSENSUS_CANDIDATES, neighbours.shape[1])
    for index in range(len(neighbours)):
        point = load_vector(points, neighbours[index, 0])
        for first in range(1, candidate_count if tolerances[index] > 0 else 0):
            side = normalise(subtract(load_vector(points, neighbours[index, first]), point))
            for second in range(first + 1, candidate_count):
                normal = cross(
                    side, normalise(subtract(load_vector(points, neighbours[index, second]), point))
                )
                if dot(normal, normal) < 0.1:
                    continue
                normal = normalise(normal)
                count = 0
                for column in range(neighbours.shape[1]):
                    offset = subtract(load_vector(points, neighbours[index, column]), point)
                    count += abs(dot(offset, normal)) < tolerances[index]
                if count > counts[index]:
                    counts[index] = count
                    store_vector(normals, index, normal)


@helper
def _solve_normal_equations(system: np.ndarray) -> None:
    """Solve the (6, 7) augmented system, of which the upper triangle is set, into its last column."""
    size = COEFFICIENT_COUNT
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = system[pivot, row] / system[pivot, pivot]
            for column in range(row, size + 1):
                system[row, column] -= factor * system[pivot, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            system[row, size] -= system[row, column] * system[column, size]
        system[row, size] /= system[row, row]


@kernel
def fit_quadrics(
    points: np.ndarray,
    neighbours: np.ndarray,
    neighbour_weights: np.ndarray,
    radii: np.ndarray,
    system: np.ndarray,
    normals: np.ndarray,
    centres: np.ndarray,
    curvatures: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Fit a quadratic height function over each plane by weighted least squares.

    Replace `normals` by the normal at `centres`, the point's projection. Write the second-order term as a
    symmetric tensor (xx, yy, zz, xy, xz, yz), and the RMS residual. `system` is (7, 7) scratch space.
    """
    size = COEFFICIENT_COUNT
    for index in range(len(neighbours)):
        point = load_vector(points, neighbours[index, 0])
        normal = load_vector(normals, index)
        first = normalise(cross(normal, (1.0, 0.0, 0.0) if abs(normal[0]) < 0.7 else (0.0, 1.0, 0.0)))
        second = cross(normal, first)
        scale = 1 / np.float64(radii[index])
        for row in range(size + 1):
            for column in range(size + 1):
                system[row, column] = 0.0
        for slot in range(neighbours.shape[1]):
            offset = subtract(load_vector(points, neighbours[index, slot]), point)
            u = scale * dot(offset, first)
            v = scale * dot(offset, second)
            terms = (1.0, u, v, u * u, u * v, v * v, dot(offset, normal))
            for row in range(size + 1):
                weighted = neighbour_weights[index, slot] * terms[row]
                for column in range(row, size + 1):
                    system[row, column] += weighted * terms[column]
        total_weight = system[0, 0] + 1e-12
        system[0, 0] = total_weight
        for row in range(size):
            system[size, row] = system[row, size]  # The solver overwrites the right-hand side.
            if row:
                system[row, row] += RIDGE * total_weight
        _solve_normal_equations(system)
        squared_error = system[size, size]
        for row in range(size):
            squared_error -= system[size, row] * system[row, size]
        residuals[index] = math.sqrt(abs(squared_error) / total_weight)

        store_vector(centres, index, add_scaled(point, system[0, size], normal))
        tilted = add_scaled(normal, -scale * system[1, size], first)
        store_vector(normals, index, normalise(add_scaled(tilted, -scale * system[2, size], second)))
        for entry in range(6):
            a = (0, 1, 2, 0, 0, 1)[entry]
            b = (0, 1, 2, 1, 2, 2)[entry]
            mixed = (first[a] * second[b] + second[a] * first[b]) / 2
            value = system[3, size] * first[a] * first[b] + system[4, size] * mixed
            curvatures[index, entry] = scale * scale * (value + system[5, size] * second[a] * second[b])


@kernel
def measure_normal_agreement(
    points: np.ndarray, normals: np.ndarray, neighbours: np.ndarray, agreement: np.ndarray
) -> None:
    """Write the cosine between each normal and its neighbour's, reflected in their bisector plane.

    The reflection makes it near 1 for consistent normals on a tight curve and across a thin wall too.
    """
    for index in range(len(neighbours)):
        normal = load_vector(normals, index)
        for column in range(neighbours.shape[1]):
            other = neighbours[index, column]
            other_normal = load_vector(normals, other)
            direction = normalise(subtract(load_vector(points, other), load_vector(points, index)))
            slope = dot(normal, direction)
            other_slope = dot(other_normal, direction)
            cosine = dot(normal, other_normal) - 2 * slope * other_slope
            # An edge that leaves the tangent planes is less reliable, whatever its cosine.
            agreement[index, column] = cosine * (1 - 0.5 * max(abs(slope), abs(other_slope)))


@helper
def _find_root(parents: np.ndarray, signs: np.ndarray, node: int) -> tuple[int, int]:
    """Return the root of `node` and its sign relative to that root, and halve the path."""
    sign = 1
    while parents[node] != node:
        parent = parents[node]
        signs[node] *= signs[parent]
        parents[node] = parents[parent]
        sign *= signs[node]
        node = parents[node]
    return node, sign


@kernel
def propagate_signs(
    edges: np.ndarray,
    edge_signs: np.ndarray,
    certain_edge_count: int,
    decisive_vote: float,
    votes: np.ndarray,
    sizes: np.ndarray,
    parents: np.ndarray,
    signs: np.ndarray,
    result: np.ndarray,
) -> None:
    """Choose a sign for each node by Kruskal's algorithm on `edges`, which are sorted by reliability.

    Each cluster takes the sign of its total of `votes`. After the first `certain_edge_count` edges, two
    clusters whose mean votes are both decisive are not merged against those votes.
    `sizes` and `signs` start as ones, and `parents` as the identity.
    """
    for index in range(len(edges)):
        root, sign = _find_root(parents, signs, np.int64(edges[index, 0]))
        other, other_sign = _find_root(parents, signs, np.int64(edges[index, 1]))
        if root == other:
            continue
        relative_sign = sign * other_sign * edge_signs[index]
        if index >= certain_edge_count and votes[root] * votes[other] * relative_sign < 0:
            weaker_mean = min(abs(votes[root]) / (sizes[root] + 8), abs(votes[other]) / (sizes[other] + 8))
            if weaker_mean > decisive_vote:
                continue
        if sizes[root] < sizes[other]:
            root, other = other, root
        parents[other] = root
        signs[other] = relative_sign
        sizes[root] += sizes[other]
        votes[root] += relative_sign * votes[other]
    for node in range(len(result)):
        root, sign = _find_root(parents, signs, node)
        result[node] = sign if votes[root] >= 0 else -sign
