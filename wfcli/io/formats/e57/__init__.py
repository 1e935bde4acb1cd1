"""ASTM E57, through pye57's binding of libE57Format. A file keeps its scans and their poses."""

from wfcli.io.formats.e57.reader import read, read_metadata
from wfcli.io.formats.e57.writer import write

__all__ = ["read", "read_metadata", "write"]
