"""LAS 1.0 to 1.4 and LAZ. Records, scale, offset and VLRs are written back as they were read."""

from wfcli.io.formats.las.reader import read, read_crs, read_metadata
from wfcli.io.formats.las.writer import write

__all__ = ["read", "read_crs", "read_metadata", "write"]
