"""The `Mesh` type."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from wfcli.errors import UsageError
from wfcli.io.cloud import Cloud, Source
from wfcli.io.crs import Crs
from wfcli.io.fields.coordinates import as_points
from wfcli.io.formats.mesh.texture import Texture

# The optional per-vertex arrays: element type, shape of a row, and the value for a mesh that lacks it.
VERTEX_ATTRIBUTES = {
    "colors": (np.uint8, (3,), 255),
    "synthetic": (np.bool_, (), False),
    "confidence": (np.float32, (), 1.0),
}


@dataclass(eq=False)
class Mesh:
    """A triangle mesh. `vertices` is V x 3 float64; `faces` is F x 3 vertex indices, starting at 0."""

    vertices: np.ndarray
    faces: np.ndarray
    colors: np.ndarray | None = None  # (V, 3) uint8
    synthetic: np.ndarray | None = None  # (V,) bool: predicted, not measured
    confidence: np.ndarray | None = None  # (V,) float32; 1 where measured
    part_names: tuple[str, ...] = ()
    face_parts: np.ndarray | None = None  # (F,) indices into `part_names`
    up: np.ndarray | None = None  # (3,), if known
    metres_per_unit: float | None = None
    # More detailed than `colors`, which is derived from it. Used for sampling, and never written.
    texture: Texture | None = None
    crs: Crs | None = None

    def __post_init__(self) -> None:
        self.vertices = as_points(self.vertices, "vertices")
        self.faces = np.asarray(self.faces, dtype=np.int64)
        vertex_count = len(self.vertices)
        if self.faces.ndim != 2 or self.faces.shape[1] != 3:
            raise UsageError(f"faces must be an F x 3 array, but the shape is {self.faces.shape}")
        if self.faces.size and not 0 <= self.faces.min() <= self.faces.max() < vertex_count:
            raise UsageError(f"faces refer to vertices beyond the {vertex_count:,} that there are")
        if self.colors is None and self.texture is not None:
            self.colors = self.texture.compute_vertex_colors(self.faces, vertex_count)
        if self.colors is not None:
            _check_color_range(np.asarray(self.colors))
        for name, values in self.get_vertex_attributes().items():
            dtype, row_shape, _ = VERTEX_ATTRIBUTES[name]
            values = np.asarray(values, dtype)
            expected = (vertex_count, *row_shape)
            if values.shape != expected:
                raise UsageError(f"{name} has shape {values.shape}, expected {expected}")
            setattr(self, name, values)
        if self.face_parts is not None:
            self.face_parts = np.asarray(self.face_parts, np.intp)
            is_in_range = ((self.face_parts >= 0) & (self.face_parts < len(self.part_names))).all()
            if self.face_parts.shape != (len(self.faces),) or not is_in_range:
                raise UsageError("face_parts must hold one index into part_names for each face")

    def get_vertex_attributes(self) -> dict[str, np.ndarray]:
        """Return the optional per-vertex arrays that are present, by field name."""
        return {name: values for name in VERTEX_ATTRIBUTES if (values := getattr(self, name)) is not None}

    def get_vertex_cloud(self) -> Cloud:
        """Return the vertices as a cloud, with their colours, synthetic flags and confidence."""
        source = Source("mesh", crs=self.crs, format_specific_content=("faces",) if len(self.faces) else ())
        return create_cloud(self.vertices, self.colors, self.synthetic, self.confidence, source)

    def select_vertices(self, mask: np.ndarray) -> "Mesh":
        """Return the vertices where `mask` is true, and the faces that use no others."""
        return self._select(mask, np.flatnonzero(mask[self.faces].all(axis=1)))

    def select_faces(self, selection: ArrayLike) -> "Mesh":
        """Return the faces given by a mask or by indices, and only the vertices that they use."""
        face_indices = np.arange(len(self.faces))[np.asarray(selection)]
        is_used = np.zeros(len(self.vertices), bool)
        is_used[self.faces[face_indices]] = True
        return self._select(is_used, face_indices)

    def _select(self, vertex_mask: np.ndarray, face_indices: np.ndarray) -> "Mesh":
        attributes = {name: values[vertex_mask] for name, values in self.get_vertex_attributes().items()}
        new_indices = np.cumsum(vertex_mask) - 1
        return replace(
            self,
            vertices=self.vertices[vertex_mask],
            faces=new_indices[self.faces[face_indices]],
            face_parts=None if self.face_parts is None else self.face_parts[face_indices],
            texture=None if self.texture is None else self.texture.select_faces(face_indices),
            **attributes,
        )

    def split_parts(self) -> list[tuple[str, "Mesh"]]:
        """Return each part that has faces, with its name. A mesh without parts is one part named ""."""
        if self.face_parts is None:
            return [("", self)]
        indices = np.unique(self.face_parts)
        if len(indices) == 1:
            return [(self.part_names[indices[0]], self)]
        return [(self.part_names[index], self.select_faces(self.face_parts == index)) for index in indices]


def _check_color_range(colors: np.ndarray) -> None:
    if colors.dtype.kind not in "iu" or colors.min(initial=0) < 0 or colors.max(initial=0) > 255:
        raise UsageError(f"colors must be integers from 0 to 255, but the type is {colors.dtype}")


def create_cloud(
    points: np.ndarray,
    colors: np.ndarray | None,
    synthetic: np.ndarray | None,
    confidence: np.ndarray | None,
    source: Source,
) -> Cloud:
    """Return a cloud with a mesh's attributes under the names that the cloud writers recognise."""
    attributes: dict[str, np.ndarray] = {}
    if colors is not None:
        attributes.update(zip(("red", "green", "blue"), colors.T, strict=True))
    if synthetic is not None:
        attributes["synthetic"] = synthetic.astype(np.uint8)
        if confidence is not None:
            attributes["confidence"] = confidence
    return Cloud(points, attributes, source)


def concatenate_meshes(meshes: list[Mesh]) -> Mesh:
    """Return the meshes' faces and vertex attributes as one mesh, with no parts and no texture."""
    offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    faces = [mesh.faces + offset for mesh, offset in zip(meshes, offsets, strict=False)]
    attributes = {}
    for name, (dtype, row_shape, default) in VERTEX_ATTRIBUTES.items():
        arrays = [getattr(mesh, name) for mesh in meshes]
        if all(values is None for values in arrays):
            continue
        for index, mesh in enumerate(meshes):
            if arrays[index] is None:
                arrays[index] = np.full((len(mesh.vertices), *row_shape), default, dtype)
        attributes[name] = np.concatenate(arrays)
    vertices = np.concatenate([mesh.vertices for mesh in meshes])
    crs = meshes[0].crs if all(mesh.crs == meshes[0].crs for mesh in meshes) else None
    return Mesh(vertices, np.concatenate(faces), crs=crs, **attributes)  # type: ignore[arg-type]


def join_meshes(meshes: Mapping[str, Mesh]) -> Mesh:
    """Return one mesh with a named part for each entry."""
    face_counts = [len(mesh.faces) for mesh in meshes.values()]
    face_parts = np.repeat(np.arange(len(meshes)), face_counts)
    return replace(concatenate_meshes(list(meshes.values())), part_names=tuple(meshes), face_parts=face_parts)


def find_distinct_vertices(vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each distinct position's first occurrence, and each vertex's index into those."""
    order = np.lexsort(vertices.T)
    sorted_vertices = vertices[order]
    is_first = np.ones(len(vertices), bool)
    is_first[1:] = (sorted_vertices[1:] != sorted_vertices[:-1]).any(axis=1)
    first_occurrences = np.empty(len(vertices), np.intp)
    first_occurrences[order] = order[is_first][np.cumsum(is_first) - 1]
    is_distinct = first_occurrences == np.arange(len(vertices))
    return np.flatnonzero(is_distinct), (np.cumsum(is_distinct) - 1)[first_occurrences]
