"""Point cloud and mesh files. Needs neither torch nor numba, and loads a format's library on first use."""

from wfcli.io.atomic_write import get_format_suffix
from wfcli.io.cloud import Cloud
from wfcli.io.mesh import MESH_SUFFIXES, Mesh, read_mesh, write_mesh
from wfcli.io.registry import (
    CLOUD_SUFFIXES,
    PROVENANCE_SUFFIXES,
    READ_ONLY_SUFFIXES,
    accepts_columns,
    read,
    read_provenance,
    write,
)

__all__ = [
    "CLOUD_SUFFIXES",
    "MESH_SUFFIXES",
    "PROVENANCE_SUFFIXES",
    "READ_ONLY_SUFFIXES",
    "Cloud",
    "Mesh",
    "accepts_columns",
    "get_format_suffix",
    "read",
    "read_mesh",
    "read_provenance",
    "write",
    "write_mesh",
]
