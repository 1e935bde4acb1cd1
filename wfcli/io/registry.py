"""`read` and `write`. The suffix selects the format's module, which is imported only then."""

import logging
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wfcli.errors import FileError, UsageError
from wfcli.io import fields, mesh, metadata, sidecar
from wfcli.io.atomic_write import (
    TEXT_SUFFIXES,
    PathName,
    as_output_path,
    check_suffix,
    get_format_suffix,
    write_transaction,
)
from wfcli.io.cloud import Cloud, as_cloud
from wfcli.io.crs import Crs
from wfcli.io.errors import FormatError, check_readable, wrap_file_errors
from wfcli.io.fields.axes import build_crs_from_names
from wfcli.io.formats.options import ReadOptions, WriteOptions
from wfcli.io.limits import MAX_COLUMNS, MAX_FILE_POINTS
from wfcli.io.records import is_all_finite

log = logging.getLogger(__name__)

type Columns = int | str | Sequence[str] | None

_MODULES = {
    ".ply": "ply",
    ".las": "las",
    ".laz": "las",
    ".e57": "e57",
    ".bin": "kitti",
    ".pcd": "pcd",
    **dict.fromkeys(TEXT_SUFFIXES, "text"),
    ".npy": "npy",
    ".h5": "hdf5",
    ".ptx": "ptx",
}
READ_ONLY_SUFFIXES = (".ptx",)
CLOUD_SUFFIXES = tuple(suffix for suffix in _MODULES if suffix not in READ_ONLY_SUFFIXES)
# These formats have a header that can store a metadata record.
PROVENANCE_SUFFIXES = (".ply", ".pcd", ".las", ".laz", ".h5", ".e57")
_NAMED_COLUMN_SUFFIXES = (".bin", *TEXT_SUFFIXES, ".npy", ".h5", ".ply", ".pcd")
_IMAGE_SUFFIXES = (".png", ".tif", ".tiff")


def _import_format(suffix: str) -> ModuleType:
    return import_module(f"wfcli.io.formats.{_MODULES[suffix]}")


def _parse_columns(columns: Columns) -> ReadOptions:
    if columns is None:
        return ReadOptions()
    if isinstance(columns, str):
        is_integer = columns.strip().removeprefix("-").isdecimal()
        columns = int(columns) if is_integer else columns.split(",")
    if isinstance(columns, Sequence) and all(isinstance(name, str) for name in columns):
        options = ReadOptions(names=tuple(name.strip() for name in columns))
    elif hasattr(columns, "__index__"):
        options = ReadOptions(width=operator.index(columns))
    else:
        raise UsageError(f"`columns` must be an integer or names such as id,y,x,z, not {columns!r}")
    if not 3 <= (options.width or len(options.names)) <= MAX_COLUMNS:
        raise UsageError(f"`columns` must give at least 3 columns, and at most {MAX_COLUMNS:,}")
    return options


def accepts_columns(path: PathName, columns: Columns) -> bool:
    """Whether `columns` applies to the format of `path`: an integer to `.bin`, and names to most formats."""
    options = _parse_columns(columns)
    suffix = get_format_suffix(Path(path))
    if options.width:
        return suffix == ".bin"
    return not options.names or suffix in _NAMED_COLUMN_SUFFIXES


def read(path: PathName, columns: Columns = None, *, max_points: int = MAX_FILE_POINTS) -> Cloud:
    """Return the file's finite points; of a mesh, its vertices.

    `columns` is the number of floats per point in a `.bin` file, or names: one for each column, as in
    "id,y,x,z", or the three fields that are x, y and z. A file with over `max_points` points is refused.
    """
    path = Path(path)
    suffix = get_format_suffix(path)
    options = replace(_parse_columns(columns), max_points=max_points)
    if not accepts_columns(path, columns):
        if options.width:
            raise UsageError(f"{path}: an integer `columns` is for .bin files; give names, as in id,y,x,z")
        raise UsageError(f"{path}: `columns` is for these formats: {' '.join(_NAMED_COLUMN_SUFFIXES)}")
    with wrap_file_errors(path):
        check_readable(path)
        if suffix in _MODULES:
            cloud = _import_format(suffix).read(path, options)
        elif suffix in mesh.MESH_SUFFIXES:
            cloud = mesh.read_vertex_cloud(path)
        elif suffix in _IMAGE_SUFFIXES:
            raise FormatError("an image, not a point cloud; a depth image needs `camera`")
        else:
            suffixes = dict.fromkeys([*_MODULES, *mesh.MESH_SUFFIXES])
            raise FormatError(f"unknown extension; these can be read: {' '.join(suffixes)}")
        cloud.attributes = fields.add_splat_colours(cloud.attributes)
        cloud.source = replace(cloud.source, crs=_choose_crs(cloud.source.crs, path))
        cloud = _drop_non_finite_points(cloud, path)
        cloud.viewpoints = _build_viewpoints(cloud)
    return cloud


def _choose_crs(file_crs: Crs | None, path: Path) -> Crs | None:
    """A CRS in the header takes precedence over a `.prj` file, and that over the units in column names."""
    if file_crs and (file_crs.wkt or _MODULES.get(get_format_suffix(path)) == "las"):
        return file_crs
    side_crs = sidecar.read_crs(path)
    if file_crs and side_crs and file_crs.in_degrees and not side_crs.in_degrees:
        return file_crs
    return side_crs or file_crs


def _build_viewpoints(cloud: Cloud) -> np.ndarray | None:
    positions = np.array(cloud.source.scanner_positions, np.float64)
    if len(positions) == 1:
        return positions[0]
    scan_indices = cloud.attributes.get(fields.SCAN_INDEX)
    if not len(positions) or scan_indices is None or scan_indices.ndim != 1:
        return None
    # Synthetic points have the index after the last scan's.
    return positions.take(scan_indices, axis=0, mode="clip") if scan_indices.dtype.kind in "iu" else None


def _drop_non_finite_points(cloud: Cloud, path: Path) -> Cloud:
    if is_all_finite(cloud.points):
        return cloud
    is_finite = np.isfinite(cloud.points).all(axis=1)
    if not is_finite.any():
        raise FormatError(f"none of its {len(cloud):,} points has finite coordinates")
    dropped = f"{len(cloud) - int(is_finite.sum()):,} of {len(cloud):,}"
    first_number = f"{is_finite.argmin() + 1:,}"
    log.warning(
        "%s: dropped %s points that are missing or not finite, from point %s", path, dropped, first_number
    )
    return cloud.take(is_finite)


def _read_metadata(path: Path) -> metadata.Metadata:
    suffix = get_format_suffix(path)
    with wrap_file_errors(path):
        check_readable(path)
        return _import_format(suffix).read_metadata(path) if suffix in PROVENANCE_SUFFIXES else {}


def read_crs(path: Path) -> Crs | None:
    """Return the CRS in the header or in a `.prj` file, without reading the points."""
    suffix = get_format_suffix(path)
    with wrap_file_errors(path):
        if _MODULES.get(suffix) == "las":
            check_readable(path)
            return _choose_crs(_import_format(suffix).read_crs(path), path)
        wkt = _read_metadata(path).get(metadata.CRS)
        return _choose_crs(Crs(wkt) if wkt else None, path)


def read_provenance(path: PathName) -> dict[str, Any] | None:
    """Return the record that `write` stored in the header, or None if there is no readable one."""
    try:
        return _read_metadata(Path(path)).get(metadata.PROVENANCE)
    except FileError:
        return None


def write(
    cloud: Cloud | ArrayLike,
    path: PathName,
    provenance: Mapping[str, Any] | None = None,
    *,
    float32: bool = False,
) -> None:
    """Write a cloud or an N x 3 array, and log one line with whatever the format cannot store.

    `provenance` is stored as JSON in the header, if the format has one. `float32` stores the coordinates
    of PLY, PCD, `.npy` and HDF5 as float32, which PCL needs, even if that rounds them.
    """
    path = as_output_path(path, "write(cloud, path)")
    if isinstance(cloud, mesh.Mesh):
        raise UsageError(f"{path}: `write` takes a cloud; use `write_mesh` for a Mesh")
    if get_format_suffix(path) in set(mesh.MESH_SUFFIXES) - set(CLOUD_SUFFIXES):
        raise UsageError(f"{path}: this format needs faces, and a cloud has none; `reconstruct` makes a mesh")
    suffix = check_suffix(path, CLOUD_SUFFIXES)
    cloud = as_cloud(cloud)
    has_header = suffix in PROVENANCE_SUFFIXES
    crs = cloud.source.crs
    wkt = crs.to_wkt() if crs and not _is_crs_kept_by_format(cloud, suffix) else ""
    positions = cloud.source.scanner_positions
    if cloud.viewpoints is not None and np.ndim(cloud.viewpoints) == 1:
        positions = (tuple(np.asarray(cloud.viewpoints).tolist()),)
    record = {
        metadata.PROVENANCE: dict(provenance or {}),
        metadata.CRS: wkt,
        metadata.SCANNER_POSITIONS: positions,
    }
    with write_transaction(), wrap_file_errors(path):
        finite_cloud = _drop_non_finite_points(cloud, path)
        omitted = _import_format(suffix).write(finite_cloud, path, WriteOptions(record, float32))
        if not has_header or crs is None or crs.is_from_side_file:
            sidecar.write_crs(wkt, path)

    text_names = {name for name, values in cloud.attributes.items() if values.dtype.kind in "SUT"}
    omitted = [f"{name} (CSV, .h5 or .npy keeps text)" if name in text_names else name for name in omitted]
    if cloud.source.format != _MODULES[suffix]:
        omitted += cloud.source.format_specific_content
        if crs and crs.has_custom_projection:
            omitted.append("the CRS, except its units")
    if positions and not has_header:
        omitted.append("the viewpoint")
    if cloud.grid or cloud.source.is_organised:
        omitted.append("the pixel grid")
    if omitted:
        log.warning("%s: left out, as this file cannot hold them: %s", path, ", ".join(omitted))


def _is_crs_kept_by_format(cloud: Cloud, suffix: str) -> bool:
    """Whether the writer keeps the CRS by itself: in the source's VLRs, or in its column names."""
    source = cloud.source
    if source.format != _MODULES[suffix] or source.crs is None or source.crs.is_from_side_file:
        return False
    if source.format == "text" and suffix != ".pts":
        return source.crs == build_crs_from_names(source.axes)
    return source.format == "las"
