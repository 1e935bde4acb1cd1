"""Opens a text file in the encodings that editors, spreadsheets and instruments save."""

import gzip
import io
import logging
from pathlib import Path
from typing import TextIO

from wfcli.io.atomic_write import is_gzipped
from wfcli.io.errors import FormatError, wrap_parser_errors

log = logging.getLogger(__name__)

# In order of preference. A table of numbers has too few letters to tell more code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Coordinates compress about 3 times, and a regular grid up to 20 times.
_MAX_COMPRESSION_RATIO = 200
_MIN_DECOMPRESSION_LIMIT = 1 << 26
_CHUNK_BYTES = 1 << 24


def open_text(path: Path) -> TextIO:
    """Return a seekable stream of the text, with universal newlines. A `.gz` file is decompressed."""
    from charset_normalizer import from_bytes

    data = _decompress_file(path) if is_gzipped(path) else path.read_bytes()
    # The library's scores are for prose: they count digits and punctuation as noise, so they are not used.
    matches = from_bytes(data, threshold=float("inf"), cp_isolation=_ENCODINGS, preemptive_behaviour=False)
    match = min(matches, key=lambda candidate: _ENCODINGS.index(candidate.encoding), default=None)
    if match is None:
        raise FormatError("not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    if match.encoding == "cp1252":
        log.warning("%s: not UTF-8, so it is decoded as Windows-1252", path)
    return io.TextIOWrapper(io.BytesIO(data), match.encoding.replace("utf_8", "utf_8_sig"))


def _decompress_file(path: Path) -> bytes:
    limit = max(_MIN_DECOMPRESSION_LIMIT, _MAX_COMPRESSION_RATIO * path.stat().st_size)
    buffer = io.BytesIO()
    with gzip.open(path) as stream, wrap_parser_errors("a complete gzip file"):
        while chunk := stream.read(_CHUNK_BYTES):
            buffer.write(chunk)
            if buffer.tell() > limit:
                raise FormatError(f"expands more than {_MAX_COMPRESSION_RATIO} times; decompress it first")
    return buffer.getvalue()
