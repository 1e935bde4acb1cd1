"""`.xyz`, `.txt`, `.csv`, `.tsv`, `.asc` and `.pts`, as instruments, people and spreadsheets save them."""

from wfcli.io.formats.text.reader import read
from wfcli.io.formats.text.writer import write

__all__ = ["read", "write"]
