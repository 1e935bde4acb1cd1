"""The record that wf adds to a header: provenance, CRS, scanner positions and original field names."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

type Metadata = dict[str, Any]

PROVENANCE = "provenance"
CRS = "crs"
SCANNER_POSITIONS = "scanner_positions"
FIELD_NAMES = "field_names"

_TYPES = {PROVENANCE: dict, CRS: str, SCANNER_POSITIONS: list, FIELD_NAMES: dict}
# rply, which CloudCompare and Open3D use, fails on a header line of more than 1,023 characters.
_CHUNK_LENGTH = 900
_COMMENT = re.compile(rf"wf ({'|'.join(_TYPES)}) (.*)")


def encode_json(value: Any) -> str:
    """Return one line of printable ASCII that cannot be mistaken for the end of a PLY header."""
    text = json.dumps(value, separators=(",", ":"), default=str)
    return text.replace("end_header", r"end\u005fheader").replace("\x7f", r"\u007f")


def encode_record(metadata: Mapping[str, Any]) -> str:
    """Return the non-empty entries as JSON, or "" if there are none."""
    entries = {key: value for key, value in metadata.items() if value}
    return encode_json(entries) if entries else ""


def parse_record(text: str | bytes) -> Metadata:
    """Return the well-formed entries of a record. A damaged record counts as absent."""
    with suppress(ValueError, RecursionError):
        record = json.loads(text)
        if isinstance(record, dict):
            return {key: record[key] for key, kind in _TYPES.items() if isinstance(record.get(key), kind)}
    return {}


def format_comments(metadata: Mapping[str, Any]) -> list[str]:
    """Return lines of the form `wf KEY JSON`. A long value continues on further lines with its key."""
    lines = []
    for key, value in metadata.items():
        text = encode_json(value) if value else ""
        for start in range(0, len(text), _CHUNK_LENGTH):
            lines.append(f"wf {key} {text[start : start + _CHUNK_LENGTH]}")
    return lines


def is_metadata_comment(comment: str) -> bool:
    return bool(_COMMENT.fullmatch(comment))


def parse_comments(comments: Iterable[str]) -> Metadata:
    """The inverse of `format_comments`. Other comments are ignored."""
    chunks = defaultdict(list)
    for comment in comments:
        if match := _COMMENT.fullmatch(comment):
            chunks[match[1]].append(match[2])
    metadata: Metadata = {}
    for key, parts in chunks.items():
        metadata |= parse_record(f'{{"{key}":{"".join(parts)}}}')
    return metadata
