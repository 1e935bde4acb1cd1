"""Minimum-cost triangulation of a closed polyline in space, by dynamic programming."""

import math

import numpy as np

from wfcli.completion.mesh.kernels.vectors import (
    Vector,
    cross,
    dot,
    load_vector,
    normalise,
    store_vector,
    subtract,
)
from wfcli.ops.cpu.jit import helper, kernel

# The cost of a triangle is its area, plus these weights times its squared sides and its creases.
LENGTH_WEIGHT = 0.1
CREASE_WEIGHT = 0.3
SLIVER_WEIGHT = 0.01
FORBIDDEN_COST = 1e6


@helper
def _compute_crease_cost(normal: Vector, other_normal: Vector, squared_length: float) -> float:
    """Return 0 for coplanar triangles or a zero `other_normal`, and a large cost for a fold."""
    cosine = dot(normal, other_normal)
    return CREASE_WEIGHT * squared_length * dot(other_normal, other_normal) * (1 - cosine) / (1.02 + cosine)


@kernel
def triangulate_polyline(
    points: np.ndarray,
    edge_normals: np.ndarray,
    is_forbidden: np.ndarray,
    costs: np.ndarray,
    normals: np.ndarray,
    apexes: np.ndarray,
) -> None:
    """Write to `apexes[i, k]` the third corner of the triangle on the chord from point i to point k.

    `edge_normals[i]` is the unit normal of the existing face at the edge from point i to the next, or zero.
    `is_forbidden` is (N, N) and marks chords. `costs` is (N, N) and `normals` (N * N, 3) scratch space.
    """
    count = len(points)
    for i in range(count - 1):
        costs[i, i + 1] = 0.0
        store_vector(normals, i * count + i + 1, load_vector(edge_normals, i))
    for span in range(2, count):
        for i in range(count - span):
            k = i + span
            chord = subtract(load_vector(points, k), load_vector(points, i))
            costs[i, k] = math.inf
            apexes[i, k] = i + 1
            for j in range(i + 1, k):
                cost = costs[i, j] + costs[j, k]
                if cost >= costs[i, k]:
                    continue
                first = subtract(load_vector(points, j), load_vector(points, i))
                second = subtract(chord, first)
                normal = cross(first, chord)
                area = math.sqrt(dot(normal, normal)) / 2
                normal = normalise(normal)
                squared_sides = dot(first, first) + dot(second, second) + dot(chord, chord)
                cost += area + LENGTH_WEIGHT * squared_sides
                cost += SLIVER_WEIGHT * squared_sides**2 / (area + 1e-6 * squared_sides + 1e-300) / 7
                cost += _compute_crease_cost(normal, load_vector(normals, i * count + j), dot(first, first))
                cost += _compute_crease_cost(normal, load_vector(normals, j * count + k), dot(second, second))
                if span == count - 1:
                    cost += _compute_crease_cost(normal, load_vector(edge_normals, k), dot(chord, chord))
                if cost < costs[i, k]:
                    costs[i, k] = cost
                    apexes[i, k] = j
                    store_vector(normals, i * count + k, normal)
            if is_forbidden[i, k]:
                costs[i, k] += FORBIDDEN_COST
