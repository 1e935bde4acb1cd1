"""The boundary loops of an oriented mesh."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wfcli.completion.mesh.topology import (
    NO_TWIN,
    compute_vertex_normals,
    get_half_edges,
    get_next_half_edges,
    label_fans,
    label_graph,
)
from wfcli.geometry.mesh_sampling import compute_area_vectors
from wfcli.geometry.vectors import normalise_rows


@dataclass(frozen=True)
class Boundary:
    """Cyclic lists of nodes. Each node is a vertex and the edge to its successor.

    The loops run in the direction in which the faces that fill them must be wound.
    """

    vertex_indices: np.ndarray  # (N,)
    successors: np.ndarray  # (N,)
    positions: np.ndarray  # (N, 3)
    edge_normals: np.ndarray  # (N, 3): of the existing face at each edge

    @cached_property
    def predecessors(self) -> np.ndarray:
        return np.argsort(self.successors)

    @cached_property
    def loop_labels(self) -> np.ndarray:
        return label_graph(len(self.successors), np.arange(len(self.successors)), self.successors)

    @cached_property
    def edges(self) -> np.ndarray:
        """(N, 3) vectors to each node's successor."""
        return self.positions[self.successors] - self.positions

    def sample_points(self, spacing: float) -> tuple[np.ndarray, np.ndarray]:
        """Return points along the edges, at most `spacing` apart, and the node of each."""
        counts = np.ceil(np.linalg.norm(self.edges, axis=1) / spacing).astype(np.intp).clip(min=1)
        nodes = np.repeat(np.arange(len(counts)), counts)
        fractions = (np.arange(len(nodes)) - (np.cumsum(counts) - counts)[nodes]) / counts[nodes]
        return self.positions[nodes] + fractions[:, None] * self.edges[nodes], nodes


def _measure_fan_angles(
    vertices: np.ndarray, faces: np.ndarray, fan_vertices: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Return the angle of each of `directions` about the normal at its vertex, from a fixed reference."""
    normals = compute_vertex_normals(vertices, faces)[fan_vertices]
    reference = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
    sines = np.einsum("ij,ij->i", directions, np.cross(normals, reference))
    return np.arctan2(sines, np.einsum("ij,ij->i", directions, reference))


def find_boundary(vertices: np.ndarray, faces: np.ndarray, twins: np.ndarray) -> Boundary:
    """Where several fans meet at a vertex, each loop passes from one fan to the next, across a gap."""
    starts, ends = get_half_edges(faces)
    half_edges = np.flatnonzero(twins == NO_TWIN)
    # A node runs against its half-edge: it departs from the end, and arrives at the start.
    departures = ends[half_edges]
    arrivals = starts[half_edges]
    fans = label_fans(twins)
    arrival_fans = fans[half_edges]
    departure_fans = fans[get_next_half_edges(half_edges)]
    fan_angles = np.zeros(len(fans))
    directions = vertices[departures] - vertices[arrivals]
    fan_angles[arrival_fans] = _measure_fan_angles(vertices, faces, arrivals, directions)
    departure_order = np.lexsort([departure_fans, fan_angles[departure_fans], departures])
    arrival_order = np.lexsort([arrival_fans, fan_angles[arrival_fans], arrivals])
    sorted_vertices = departures[departure_order]
    firsts = np.searchsorted(sorted_vertices, sorted_vertices)
    fan_counts = np.searchsorted(sorted_vertices, sorted_vertices, "right") - firsts
    previous_fans = firsts + (np.arange(len(firsts)) - firsts - 1) % fan_counts
    successors = np.empty(len(half_edges), np.intp)
    successors[arrival_order] = departure_order[previous_fans]
    normals = normalise_rows(compute_area_vectors(vertices, faces[half_edges // 3]))
    return Boundary(departures, successors, vertices[departures], normals)


def trace_loops(successors: np.ndarray) -> list[np.ndarray]:
    """Return the nodes of each cycle of the permutation `successors`, in order."""
    remaining = dict(enumerate(successors.tolist()))
    loops = []
    while remaining:
        start, node = remaining.popitem()
        loop = [start]
        while node != start:
            loop.append(node)
            node = remaining.pop(node)
        loops.append(np.array(loop))
    return loops
