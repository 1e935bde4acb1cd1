"""Alternates between filling a surface's gaps and removing the faces that are invalid."""

import numpy as np

from wfcli.completion.mesh.intersections import find_intersecting_faces
from wfcli.completion.mesh.repair.boundary import Boundary, find_boundary
from wfcli.completion.mesh.repair.stitching import fill_gaps, fill_small_loops
from wfcli.completion.mesh.topology import (
    NO_TWIN,
    find_faces_at,
    find_local_twins,
    find_non_manifold_faces,
    get_half_edges,
    label_vertices,
    sum_by_index,
)

MAX_ROUND_COUNT = 60
SMOOTHING_ROUND_COUNT = 6
# A smaller piece of a patch that removal has detached is removed too.
MIN_DETACHED_FACES = 100
# The scan's own faces are removed only where filling has failed this often, and later their neighbours too.
MIN_DESTRUCTIVE_FAILURES = 3
MIN_RING_REMOVAL_FAILURES = 8


class PartialSurface:
    """The faces of a scan, and new ones. Only the vertices near the latest changes are examined."""

    def __init__(
        self, vertices: np.ndarray, faces: np.ndarray, is_new: np.ndarray, first_new_vertex: int
    ) -> None:
        self.vertices = vertices.copy()
        self.first_new_vertex = first_new_vertex
        self.faces = faces
        self.is_new = is_new
        self._is_untested = is_new.copy()  # for intersections
        self._is_active = np.ones(len(vertices), bool)
        self._failure_counts = np.zeros(len(vertices), np.int8)

    @property
    def scan_face_count(self) -> int:
        return int(np.count_nonzero(~self.is_new))

    def _remove_faces(self, selection: np.ndarray) -> None:
        self._is_active[self.faces[selection]] = True
        self.faces = np.delete(self.faces, selection, axis=0)
        self.is_new = np.delete(self.is_new, selection)
        self._is_untested = np.delete(self._is_untested, selection)

    def find_manifold_boundary(self) -> Boundary | None:
        """Remove non-manifold faces, new ones first. Return the boundary that remains, if there is one."""
        while True:
            indices, twins = find_local_twins(self.faces, self._is_active)
            invalid = indices[find_non_manifold_faces(self.faces[indices], twins, self._is_active)]
            if not len(invalid):
                break
            is_new = self.is_new[invalid]
            self._remove_faces(invalid[is_new] if is_new.any() else invalid)
        self._is_active[:] = False
        if not (twins == NO_TWIN).any():
            return None
        boundary = find_boundary(self.vertices, self.faces[indices], twins)
        self._is_active[boundary.vertex_indices] = True
        return boundary

    def _add_faces(self, faces: np.ndarray) -> None:
        self.faces = np.vstack([self.faces, faces])
        self.is_new = np.pad(self.is_new, (0, len(faces)), constant_values=True)
        self._is_untested = np.pad(self._is_untested, (0, len(faces)), constant_values=True)

    def _smooth_new_vertices(self, face_mask: np.ndarray, ring_count: int) -> np.ndarray:
        """Move the new vertices near the marked faces to their neighbours' mean. Mark the moved faces."""
        is_moved = np.zeros(len(self.vertices), bool)
        for _ in range(ring_count):
            is_moved[self.faces[face_mask]] = True
            is_moved[: self.first_new_vertex] = False
            face_mask = find_faces_at(self.faces, is_moved)
        starts, ends = get_half_edges(self.faces[face_mask])
        moved, rows, degrees = np.unique(starts[is_moved[starts]], return_inverse=True, return_counts=True)
        neighbours = ends[is_moved[starts]]
        for _ in range(2):
            self.vertices[moved] = (
                sum_by_index(rows, self.vertices[neighbours], len(moved)) / degrees[:, None]
            )
        return face_mask

    def _untangle_faces(self) -> np.ndarray:
        """Smooth the surface where it intersects itself. Mark the faces that still intersect."""
        for round_index in range(SMOOTHING_ROUND_COUNT + 1):
            is_intersecting = find_intersecting_faces(self.vertices, self.faces, self._is_untested)
            if round_index == SMOOTHING_ROUND_COUNT:
                break
            is_moved = self._smooth_new_vertices(is_intersecting, 1 + round_index // 3)
            if not is_moved.any():
                break
            self._is_untested = is_moved | (is_intersecting & self.is_new)
        self._is_untested[:] = False
        return is_intersecting

    def _find_invalid_faces(self) -> np.ndarray:
        is_invalid = self._untangle_faces()
        indices, twins = find_local_twins(self.faces, self._is_active)
        is_invalid[indices] |= find_non_manifold_faces(self.faces[indices], twins, self._is_active)
        is_invalid[indices[np.flatnonzero(twins == NO_TWIN) // 3]] = True
        return is_invalid

    def _remove_invalid_faces(self, is_invalid: np.ndarray) -> None:
        """Remove the invalid faces, with a margin that grows each time that the same vertices fail."""
        self._failure_counts[self.faces[is_invalid]] += 1
        levels = np.zeros_like(self._failure_counts)
        levels[self.faces[is_invalid]] = self._failure_counts[self.faces[is_invalid]]
        is_removed = is_invalid & (self.is_new | (levels[self.faces].min(axis=1) >= MIN_DESTRUCTIVE_FAILURES))
        is_removed |= self.is_new & find_faces_at(self.faces, levels > 0)
        is_removed |= find_faces_at(self.faces, levels >= MIN_RING_REMOVAL_FAILURES)
        self._remove_faces(is_removed)

    def _remove_detached_fragments(self) -> None:
        indices = np.flatnonzero(self.is_new)
        labels = label_vertices(self.faces[indices], len(self.vertices))
        face_labels = labels[self.faces[indices, 0]]
        is_detached = np.bincount(face_labels, minlength=len(labels)) < MIN_DETACHED_FACES
        is_detached[labels[: self.first_new_vertex]] = False
        self._remove_faces(indices[is_detached[face_labels]])

    def fill_small_holes(self, boundary: Boundary) -> None:
        """Triangulate the loops of `boundary` that need no patch, where that gives valid faces."""
        fillings = fill_small_loops(self.vertices, self.faces, boundary)
        if not fillings:
            return
        loop_indices = np.repeat(np.arange(len(fillings)), [len(faces) for faces in fillings])
        first_index = len(self.faces)
        self._add_faces(np.vstack(fillings))
        is_invalid = find_intersecting_faces(self.vertices, self.faces, self._is_untested)[first_index:]
        self._is_untested[:] = False
        self._remove_faces(first_index + np.flatnonzero(np.isin(loop_indices, loop_indices[is_invalid])))

    def close_gaps(self, cell: float, min_scan_faces: float) -> bool:
        """Return whether the surface became closed and manifold, with no new face in an intersection.

        Give up once fewer than `min_scan_faces` of the scan's faces remain.
        """
        for _ in range(MAX_ROUND_COUNT):
            boundary = self.find_manifold_boundary()
            if self.scan_face_count < min_scan_faces:
                break
            if boundary:
                self._add_faces(fill_gaps(self.vertices, self.faces, boundary, self.first_new_vertex, cell))
            is_invalid = self._find_invalid_faces()
            if not is_invalid.any():
                return True
            self._remove_invalid_faces(is_invalid)
            self._remove_detached_fragments()
        return False
