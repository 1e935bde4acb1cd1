"""Reduces closed meshes to a face count, keeping them manifold and adding no intersection."""

from dataclasses import dataclass, replace

import numpy as np

from wfcli.completion.mesh.intersections import find_intersecting_faces
from wfcli.completion.mesh.kernels.collapses import evaluate_collapses, select_collapses
from wfcli.completion.mesh.topology import get_half_edges, sum_by_index
from wfcli.errors import WfError
from wfcli.geometry.mesh_sampling import compute_area_vectors
from wfcli.geometry.vectors import normalise_rows
from wfcli.io import Mesh
from wfcli.io.records import compute_bounds

# A pass considers the cheaper half of the edges, up to this multiple of the cost at this quantile.
MAX_COST_RATIO = 20
REFERENCE_QUANTILE = 0.15
# A full change of colour or of the synthetic flag costs as much as this fraction of the edge's length.
ATTRIBUTE_WEIGHT = 0.1
# Multiplies the costs at a vertex each time that its collapse causes an intersection.
RETRY_PENALTY = 8.0
MAX_STALLED_PASSES = 6


@dataclass
class _State:
    """Vertex indices stay fixed; a collapsed vertex is no longer used by any face."""

    vertices: np.ndarray
    faces: np.ndarray
    quadrics: np.ndarray  # (V, 10)
    attributes: np.ndarray  # (V, 5): colour / 255, synthetic and confidence
    weights: np.ndarray  # (V,): the area that each vertex represents
    penalties: np.ndarray  # (V,)
    bounds: tuple[np.ndarray, np.ndarray]  # of the original vertices


def _create_state(mesh: Mesh, vertices: np.ndarray) -> _State:
    vertex_count = len(vertices)
    vectors = compute_area_vectors(vertices, mesh.faces)
    areas = np.linalg.norm(vectors, axis=1, keepdims=True)
    normals = normalise_rows(vectors)
    offsets = -np.einsum("ij,ij->i", normals, vertices[mesh.faces[:, 0]])
    planes = np.column_stack([normals, offsets])
    terms = areas * planes[:, [0, 1, 2, 0, 0, 1, 0, 1, 2, 3]] * planes[:, [0, 1, 2, 1, 2, 2, 3, 3, 3, 3]]
    quadrics = np.sum([sum_by_index(corners, terms, vertex_count) for corners in mesh.faces.T], axis=0)
    attributes = np.zeros((vertex_count, 5))
    if mesh.colors is not None:
        attributes[:, :3] = mesh.colors / 255
    for column, values in ((3, mesh.synthetic), (4, mesh.confidence)):
        if values is not None:
            attributes[:, column] = values
    weights = quadrics[:, :3].sum(axis=1).clip(min=1e-30)
    return _State(
        vertices, mesh.faces, quadrics, attributes, weights, np.ones(vertex_count), compute_bounds(vertices)
    )


def _choose_collapses(state: _State, max_count: int, is_stalled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return (E, 2) edges that share no face, and the (E, 3) positions to which they collapse."""
    starts, ends = get_half_edges(state.faces)
    edges = np.column_stack([starts[starts < ends], ends[starts < ends]])
    positions = np.empty((len(edges), 3))
    costs = np.empty(len(edges))
    evaluate_collapses(state.vertices, state.quadrics, edges, positions, costs)
    positions.clip(*state.bounds, out=positions)  # Otherwise a collapse could protrude below a planar base.
    first, second = edges.T
    changes = state.attributes.take(first, axis=0) - state.attributes.take(second, axis=0)
    sides = state.vertices.take(first, axis=0) - state.vertices.take(second, axis=0)
    squared_changes = np.einsum("ij,ij->i", changes, changes) * np.einsum("ij,ij->i", sides, sides)
    costs += ATTRIBUTE_WEIGHT**2 * squared_changes * (state.weights[first] + state.weights[second])
    costs *= state.penalties[first] * state.penalties[second]
    order = np.argsort(costs)
    if not is_stalled:
        max_cost = MAX_COST_RATIO * costs[order[int(REFERENCE_QUANTILE * len(order))]]
        order = order[: min(np.count_nonzero(costs <= max_cost), len(order) // 2)]
    edges = edges.take(order, axis=0)
    positions = positions.take(order, axis=0)

    rings = np.column_stack([ends, state.faces[:, [2, 0, 1]].ravel()]).take(np.argsort(starts), axis=0)
    ring_starts = np.cumsum(np.bincount(starts + 1, minlength=len(state.vertices) + 1))
    is_selected = np.zeros(len(edges), bool)
    is_locked = np.zeros(len(state.vertices), bool)
    select_collapses(state.vertices, ring_starts, rings, edges, positions, max_count, is_locked, is_selected)
    return edges[is_selected], positions[is_selected]


def _apply_collapses(state: _State, edges: np.ndarray, positions: np.ndarray) -> None:
    """Collapse each edge onto its first vertex, except where that would make faces intersect."""
    is_changed = np.zeros(len(state.vertices), bool)
    is_changed[edges] = True
    while True:
        kept, removed = edges.T
        vertices = state.vertices.copy()
        vertices[kept] = positions
        new_indices = np.arange(len(vertices))
        new_indices[removed] = kept
        faces = new_indices[state.faces]
        faces = faces[(faces != faces[:, [1, 2, 0]]).all(axis=1)]
        is_query = is_changed[faces].any(axis=1)
        is_intersecting = np.zeros(len(vertices), bool)
        is_intersecting[faces[find_intersecting_faces(vertices, faces, is_query)]] = True
        is_rejected = is_intersecting[kept]
        if not is_rejected.any():
            break
        state.penalties[edges[is_rejected]] *= RETRY_PENALTY
        is_changed[:] = False
        is_changed[edges[is_rejected]] = True  # The restored faces may intersect other collapses.
        edges = edges[~is_rejected]
        positions = positions[~is_rejected]

    state.vertices = vertices
    state.faces = faces
    state.quadrics[kept] += state.quadrics[removed]
    state.weights[kept] += state.weights[removed]
    fractions = (state.weights[removed] / state.weights[kept])[:, None]
    state.attributes[kept] += fractions * (state.attributes[removed] - state.attributes[kept])


def decimate_mesh(mesh: Mesh, max_faces: int) -> Mesh:
    """Return the closed `mesh` with at most `max_faces` faces, or as few as its topology allows."""
    if len(mesh.faces) <= max_faces:
        return mesh
    centre = mesh.vertices.mean(axis=0)
    scale = np.ptp(mesh.vertices, axis=0).max()
    state = _create_state(mesh, (mesh.vertices - centre) / scale)
    stalled_count = 0
    while (face_count := len(state.faces)) > max_faces and stalled_count < MAX_STALLED_PASSES:
        max_count = (face_count - max_faces + 1) // 2
        _apply_collapses(state, *_choose_collapses(state, max_count, stalled_count > 0))
        stalled_count = stalled_count + 1 if len(state.faces) == face_count else 0
    synthetic = state.attributes[:, 3] >= 0.5
    result = Mesh(
        state.vertices * scale + centre,
        state.faces,
        None if mesh.colors is None else np.rint(255 * state.attributes[:, :3]).astype(np.uint8),
        None if mesh.synthetic is None else synthetic,
        None if mesh.confidence is None else np.where(synthetic, state.attributes[:, 4], 1),
    )
    result = result.select_faces(np.arange(len(result.faces)))
    return replace(result, up=mesh.up, metres_per_unit=mesh.metres_per_unit)


def limit_face_count(meshes: list[Mesh], max_faces: int) -> list[Mesh]:
    """Return `meshes` with at most `max_faces` faces in all, divided in proportion to their face counts."""
    remaining_count = sum(len(mesh.faces) for mesh in meshes)
    budget = max_faces
    results = list(meshes)
    # Small meshes go first, so that the large ones absorb what those need beyond their quotas.
    for index in np.argsort([len(mesh.faces) for mesh in meshes], kind="stable"):
        face_count = len(meshes[index].faces)
        results[index] = decimate_mesh(meshes[index], max(4, budget * face_count // remaining_count))
        remaining_count -= face_count
        budget -= len(results[index].faces)
    if budget < 0:
        raise WfError(
            f"`faces={max_faces}` is too few: the mesh needs about {max_faces - budget:,} faces "
            "to stay closed and free of intersections"
        )
    return results
