"""Decides whether a `.txt` file in an input directory is a cloud. A damaged cloud still counts as one."""

import gzip
import re
import zlib
from contextlib import suppress
from pathlib import Path

from wfcli.io.atomic_write import is_gzipped
from wfcli.io.formats.text.cells import count_numbers, is_comment
from wfcli.io.formats.text.layout import MAX_LINE_LENGTH, SAMPLE_LINE_COUNT
from wfcli.io.labels import looks_like_labels

_JUDGED_LINE_COUNT = 10


def is_cloud_text(path: Path) -> bool:
    """After any titles, most lines of a cloud are mostly numbers. A pipe or device is never opened."""
    if path.exists() and not path.is_file():
        return False
    lines = []
    open_file = gzip.open if is_gzipped(path) else open
    with (
        open_file(path, "rt", encoding="utf-8-sig", errors="replace") as stream,
        suppress(EOFError, zlib.error),
    ):
        for _ in range(SAMPLE_LINE_COUNT):
            # Only digits matter here, and without its zero bytes UTF-16 has the same ones.
            lines.append(stream.readline(MAX_LINE_LENGTH).replace("\0", "").strip())
    rows = [line for line in lines if line and not is_comment(line)][-_JUDGED_LINE_COUNT:]
    return bool(rows) and 2 * sum(map(_is_point, rows)) >= len(rows)


def _is_point(line: str) -> bool:
    cells = re.findall(r'[^\s,;|"]+', line)
    return count_numbers(cells) >= max(3, len(cells) / 2) and not looks_like_labels(line)
