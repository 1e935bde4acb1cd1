"""Reads and writes triangle meshes. STL and GLB store float32; PLY, OBJ and OFF store float64."""

import logging
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wfcli.errors import UsageError
from wfcli.io import sidecar
from wfcli.io.atomic_write import PathName, as_output_path, check_suffix, write_atomically, write_transaction
from wfcli.io.cloud import Cloud
from wfcli.io.errors import FormatError, check_readable, wrap_file_errors, wrap_parser_errors
from wfcli.io.formats.mesh.container import Mesh, join_meshes
from wfcli.io.records import is_all_finite

__all__ = [
    "MESH_SUFFIXES",
    "Mesh",
    "join_meshes",
    "read_mesh",
    "read_surface",
    "read_vertex_cloud",
    "write_mesh",
]

log = logging.getLogger(__name__)


class _MeshFormat(NamedTuple):
    """The functions are named MODULE.FUNCTION within `formats.mesh`, and are imported on first use."""

    reader: str
    writer: str
    stored_fields: tuple[str, ...]  # the optional fields of `Mesh` that it can hold


_FORMATS = {
    ".stl": _MeshFormat("stl.read_stl", "stl.write_stl", ()),
    ".obj": _MeshFormat("obj.read_obj", "obj.write_obj", ("colors", "face_parts")),
    ".ply": _MeshFormat("ply.read_ply", "ply.write_ply", ("colors", "synthetic", "confidence", "crs")),
    ".glb": _MeshFormat(
        "glb_reader.read_glb", "glb_writer.write_glb", ("colors", "synthetic", "confidence", "face_parts")
    ),
    ".off": _MeshFormat("off.read_off", "off.write_off", ("colors",)),
}
MESH_SUFFIXES = tuple(_FORMATS)
# A file in which faces use a smaller fraction of the vertices is a cloud with a few faces.
_MIN_USED_VERTEX_FRACTION = 0.5


def _import_function(name: str) -> Callable[..., Any]:
    module_name, function_name = name.split(".")
    return getattr(import_module(f"wfcli.io.formats.mesh.{module_name}"), function_name)


def read_mesh(path: PathName) -> Mesh:
    """Return all of the file's parts as one mesh, in the scene's frame, with polygons triangulated."""
    mesh = _read_finite_mesh(Path(path))
    with wrap_file_errors(Path(path)):
        if not len(mesh.faces):
            raise FormatError("has no faces, so it is not a mesh")
    return mesh


def read_surface(path: Path, cloud: Cloud) -> Mesh | None:
    """Return the mesh whose vertices are `cloud`, which was read from `path`, or None for a point cloud."""
    from wfcli.io.formats.mesh.ply import get_face_element

    suffix = path.suffix.lower()
    if suffix not in _FORMATS or (suffix == ".ply" and get_face_element(cloud) is None):
        return None
    mesh = _read_finite_mesh(path)
    used_count = np.count_nonzero(np.bincount(mesh.faces.ravel()))
    return mesh if used_count >= _MIN_USED_VERTEX_FRACTION * len(mesh.vertices) else None


def read_vertex_cloud(path: Path) -> Cloud:
    """Return the vertices of a file in a mesh format, which need not have faces."""
    return _read_file(path).get_vertex_cloud()


def _read_finite_mesh(path: Path) -> Mesh:
    with wrap_file_errors(path):
        check_readable(path)
        mesh = _read_file(path)
        mesh.crs = mesh.crs or sidecar.read_crs(path)
        if is_all_finite(mesh.vertices):
            return mesh
        is_finite = np.isfinite(mesh.vertices).all(axis=1)
        if not is_finite.any():
            raise FormatError(f"none of its {len(is_finite):,} vertices has finite coordinates")
    finite_mesh = mesh.select_vertices(is_finite)
    if dropped_count := len(mesh.faces) - len(finite_mesh.faces):
        log.warning(
            "%s: dropped %s of %s faces, whose vertices are not finite",
            path,
            f"{dropped_count:,}",
            f"{len(mesh.faces):,}",
        )
    return finite_mesh


def _read_file(path: Path) -> Mesh:
    suffix = path.suffix.lower()
    if suffix not in _FORMATS:
        raise FormatError(f"not a mesh format; use one of {' '.join(MESH_SUFFIXES)}")
    description = f"a mesh in {suffix[1:].upper()} format"
    read = _import_function(_FORMATS[suffix].reader)
    try:
        with wrap_parser_errors(description), np.errstate(all="ignore"):
            mesh = read(path)
    except UsageError as error:
        raise FormatError(f"damaged: {error}") from error
    if not len(mesh.vertices):
        raise FormatError(f"truncated, or not {description}: it has no vertices")
    return mesh


def write_mesh(mesh: Mesh, path: PathName) -> None:
    """Write `mesh` in the format of the path's extension, and log one line on what it cannot hold."""
    path = as_output_path(path, "write_mesh(mesh, path)")
    if not isinstance(mesh, Mesh):
        raise UsageError(
            f"mesh has type {type(mesh).__name__}; expected Mesh(vertices, faces). "
            "`write` writes points, and `reconstruct` makes a mesh from them"
        )
    mesh_format = _FORMATS[check_suffix(path, MESH_SUFFIXES)]
    crs = mesh.crs
    with write_transaction(), wrap_file_errors(path):
        with write_atomically(path) as temporary_path:
            _import_function(mesh_format.writer)(mesh, temporary_path)
        if "crs" not in mesh_format.stored_fields or crs is None or crs.is_from_side_file:
            sidecar.write_crs(crs.to_wkt() if crs else "", path)
    has_field = {
        "colors": mesh.colors is not None,
        "texture": mesh.texture is not None and "colors" in mesh_format.stored_fields,
        "synthetic": mesh.synthetic is not None and mesh.synthetic.any(),
        "face_parts": len(mesh.part_names) > 1,
    }
    descriptions = {
        "colors": "colours",
        "texture": "textures and face colours (stored as vertex colours)",
        "synthetic": "the synthetic flags",
        "face_parts": "object names",
    }
    omitted = [
        descriptions[name] + _format_alternatives(name)
        for name in has_field
        if has_field[name] and name not in mesh_format.stored_fields
    ]
    if crs and crs.has_custom_projection:
        omitted.append("the CRS, except its units")
    if omitted:
        log.warning("%s: left out, as this file cannot hold them: %s", path, ", ".join(omitted))


def _format_alternatives(field_name: str) -> str:
    """Return a remark that names the formats that store the `Mesh` field `field_name`, or "" if none does."""
    names = [suffix[1:].upper() for suffix, entry in _FORMATS.items() if field_name in entry.stored_fields]
    return f" ({' or '.join(names)} keeps them)" if names else ""
