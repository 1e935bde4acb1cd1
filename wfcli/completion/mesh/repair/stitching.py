"""Closes every boundary loop: joins loops that run alongside each other, and triangulates what remains."""

import numpy as np
from scipy.spatial.distance import cdist

from wfcli.completion.mesh.kernels.triangulation import triangulate_polyline
from wfcli.completion.mesh.repair.boundary import Boundary, trace_loops
from wfcli.completion.mesh.topology import compute_edge_keys, find_faces_at, get_half_edges
from wfcli.geometry.vectors import normalise_rows
from wfcli.ops import cpu

CANDIDATE_COUNT = 24
# A bridge is at most this many cells long, plus the lengths of the edges at its ends.
MAX_BRIDGE_CELLS = 4
# No bridge starts within this many nodes of another.
BRIDGE_SEPARATION = 2
# A longer loop is bridged across its narrow parts, and is split before it is triangulated in cubic time.
MAX_LOOP_LENGTH = 120
MAX_CHORD_CANDIDATES = 500
# A hole needs no patch if it has at most this many edges, and its plane has this cosine with their faces.
MAX_SMALL_LOOP_LENGTH = 12
MIN_SMALL_LOOP_COSINE = 0.3


class _EdgeSet:
    """The existing edges between boundary vertices, which a new face may not duplicate."""

    def __init__(self, faces: np.ndarray, boundary: Boundary, vertex_count: int) -> None:
        is_on_boundary = np.zeros(vertex_count, bool)
        is_on_boundary[boundary.vertex_indices] = True
        starts, ends = get_half_edges(faces[find_faces_at(faces, is_on_boundary)])
        mask = is_on_boundary[starts] & is_on_boundary[ends]
        self.keys = np.unique(compute_edge_keys(starts[mask], ends[mask]))

    def find_forbidden(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        keys = compute_edge_keys(starts, ends)
        return (starts == ends) | (self.keys[np.searchsorted(self.keys, keys) % len(self.keys)] == keys)


def _find_bridge_candidates(
    boundary: Boundary, is_new: np.ndarray, edge_set: _EdgeSet, cell: float
) -> np.ndarray:
    """Return (B, 2) pairs of nodes that face each other across a gap, shortest first."""
    positions = boundary.positions
    neighbours = cpu.knn(positions, positions, min(CANDIDATE_COUNT, len(positions)))[1]
    if is_new.any() and not is_new.all():
        # A finely divided loop fills its own neighbour lists, so the other kind is searched separately.
        for mask in (is_new, ~is_new):
            others = np.flatnonzero(~mask)
            count = min(CANDIDATE_COUNT // 4, len(others))
            neighbours[mask, :count] = others[cpu.knn(positions[mask], positions[others], count)[1]]
    predecessors = boundary.predecessors
    directions = normalise_rows(boundary.edges)
    tangents = normalise_rows(directions + directions[predecessors])
    normals = normalise_rows(boundary.edge_normals + boundary.edge_normals[predecessors])
    inward = np.cross(normals, tangents)
    edge_lengths = np.linalg.norm(boundary.edges, axis=1)

    offsets = positions[neighbours] - positions[:, None]
    lengths = np.linalg.norm(offsets, axis=2)
    offsets = normalise_rows(offsets)
    facing = np.minimum(
        np.einsum("nkc,nc->nk", offsets, inward), -np.einsum("nkc,nkc->nk", offsets, inward[neighbours])
    )
    is_aligned = (facing > 0.3) & (np.einsum("nkc,nc->nk", normals[neighbours], normals) > 0)
    # A patch may leave the scan at a sharp angle, as a cap or as the back of a sheet does.
    is_valid = np.where(is_new[neighbours] != is_new[:, None], facing > -0.6, is_aligned)
    is_valid &= np.einsum("nkc,nc->nk", tangents[neighbours], tangents) < -0.3
    is_valid &= lengths < MAX_BRIDGE_CELLS * cell + edge_lengths[:, None] + edge_lengths[neighbours]
    labels = boundary.loop_labels
    is_valid &= (labels[neighbours] != labels[:, None]) | (
        np.bincount(labels)[labels, None] > MAX_LOOP_LENGTH
    )
    is_valid &= ~edge_set.find_forbidden(
        boundary.vertex_indices[:, None], boundary.vertex_indices[neighbours]
    )

    lengths[~is_valid] = np.inf
    nodes = np.argsort(lengths.min(axis=1), kind="stable")[: np.count_nonzero(is_valid.any(axis=1))]
    return np.column_stack([nodes, neighbours[nodes, lengths[nodes].argmin(axis=1)]])


def _count_steps(successors: list[int], first: int, second: int) -> int | None:
    """Return the number of edges on the shorter path between two nodes, or None if their loops differ."""
    from_first = successors[first]
    from_second = successors[second]
    step_count = 1
    while from_first != second and from_second != first:
        if from_first == first or from_second == second:
            return None
        from_first = successors[from_first]
        from_second = successors[from_second]
        step_count += 1
    return step_count


def _insert_bridges(boundary: Boundary, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Splice each accepted bridge into the loops as two opposite edges.

    Return the new successors, vertex indices and edge normals. A bridge's normal is zero.
    """
    successors = boundary.successors.tolist()
    labels = boundary.loop_labels.tolist()
    sources = list(range(len(successors)))
    joined_loops = {frozenset([label]) for label in labels}
    is_blocked = np.zeros(len(successors), bool)
    bridge_ends = []
    for first, second in candidates.tolist():
        if is_blocked[first] or is_blocked[second]:
            continue
        loop_pair = frozenset([labels[first], labels[second]])
        # A later bridge between the same loops must split a gap. Joining two gaps would create a handle.
        if loop_pair in joined_loops and (_count_steps(successors, first, second) or 0) < 4:
            continue
        joined_loops.add(loop_pair)
        sources += [first, second]
        successors += [successors[first], successors[second]]
        successors[first] = len(successors) - 1
        successors[second] = len(successors) - 2
        bridge_ends += [first, second]
        for links in (boundary.successors, boundary.predecessors):
            nodes = np.array([first, second])
            for _ in range(BRIDGE_SEPARATION + 1):
                is_blocked[nodes] = True
                nodes = links[nodes]
    normals = boundary.edge_normals[sources]
    normals[bridge_ends] = 0
    return np.array(successors), boundary.vertex_indices[sources], normals


def _find_splitting_chord(points: np.ndarray, indices: np.ndarray, edge_set: _EdgeSet) -> tuple[int, int]:
    """Return the two nodes of a loop that are nearest in space relative to their distance along it."""
    nodes = np.arange(0, len(points), len(points) // MAX_CHORD_CANDIDATES + 1)
    steps = np.abs(nodes[:, None] - nodes)
    steps = np.minimum(steps, len(points) - steps)
    ratios = cdist(points[nodes], points[nodes]) / steps.clip(min=1)
    ratios[edge_set.find_forbidden(indices[nodes, None], indices[nodes])] = np.finfo(float).max
    ratios[steps < len(points) // 8] = np.inf
    first, second = np.unravel_index(ratios.argmin(), ratios.shape)
    return int(nodes[min(first, second)]), int(nodes[max(first, second)])


def _triangulate_loop(
    vertices: np.ndarray, indices: np.ndarray, normals: np.ndarray, edge_set: _EdgeSet
) -> np.ndarray:
    count = len(indices)
    points = vertices[indices]
    if count > MAX_LOOP_LENGTH:
        first, second = _find_splitting_chord(points, indices, edge_set)
        halves = []
        for nodes in (np.arange(first, second + 1), np.arange(second, count + first + 1) % count):
            half_normals = np.vstack([normals[nodes[:-1]], np.zeros(3)])
            halves.append(_triangulate_loop(vertices, indices[nodes], half_normals, edge_set))
        return np.vstack(halves)
    apexes = np.empty((count, count), np.int64)
    is_forbidden = edge_set.find_forbidden(indices[:, None], indices)
    triangulate_polyline(
        points, normals, is_forbidden, np.empty((count, count)), np.zeros((count**2, 3)), apexes
    )
    triangles = []
    chords = [(0, count - 1)]
    while chords:
        first, last = chords.pop()
        if last - first > 1:
            apex = apexes[first, last]
            triangles.append((first, apex, last))
            chords += [(first, apex), (apex, last)]
    return indices[np.array(triangles, np.intp).reshape(-1, 3)]


def fill_small_loops(vertices: np.ndarray, faces: np.ndarray, boundary: Boundary) -> list[np.ndarray]:
    """Return the faces that close each small hole. The outline of an island is not a hole."""
    edge_set = _EdgeSet(faces, boundary, len(vertices))
    fillings = []
    for loop in trace_loops(boundary.successors):
        if len(loop) > MAX_SMALL_LOOP_LENGTH:
            continue
        indices = boundary.vertex_indices[loop]
        normals = boundary.edge_normals[loop]
        loop_normal = normalise_rows(
            np.cross(vertices[indices] - vertices[indices[0]], boundary.edges[loop]).sum(axis=0)
        )
        if (normals @ loop_normal).mean() > MIN_SMALL_LOOP_COSINE and len(set(indices.tolist())) == len(loop):
            fillings.append(_triangulate_loop(vertices, indices, normals, edge_set))
    return fillings


def fill_gaps(
    vertices: np.ndarray, faces: np.ndarray, boundary: Boundary, first_new_vertex: int, cell: float
) -> np.ndarray:
    """Return faces that close all loops of `boundary`. They may intersect, which the caller must test."""
    edge_set = _EdgeSet(faces, boundary, len(vertices))
    candidates = _find_bridge_candidates(
        boundary, boundary.vertex_indices >= first_new_vertex, edge_set, cell
    )
    successors, indices, normals = _insert_bridges(boundary, candidates)
    new_faces = np.vstack(
        [
            _triangulate_loop(vertices, indices[loop], normals[loop], edge_set)
            for loop in trace_loops(successors)
        ]
    )
    return new_faces[(new_faces != new_faces[:, [1, 2, 0]]).all(axis=1)]
