"""The record of an output's source and options, in its header or else in a hidden sidecar file.

A record has no timestamp, no output name and no directory name. So a rerun gives the same bytes, and a
shared file does not disclose its author's paths.
"""

import hashlib
import json
import os
import shutil
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from wfcli import io
from wfcli.io.atomic_write import write_atomically
from wfcli.io.errors import wrap_file_errors

SIDECAR_SUFFIX = ".wf.json"
MAX_RECORDED_OBJECTS = 500
_MAX_SIDECAR_BYTES = 2**20
_PNG_KEYWORD = "wf"
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk


class SourceRecord(msgspec.Struct):
    name: str
    location: str  # from `hash_location`; empty for standard input
    sha256: str


class ResultRecord(msgspec.Struct):
    """A completion's figures. `objects` holds (id, new point count), in the order of the new points."""

    quality: float | None = None  # of the worst object
    confidence: float | None = None  # the mean over the new points
    up: tuple[float, float, float] | None = None
    object_count: int = 0
    objects: list[tuple[str, int]] = []


class Record(msgspec.Struct, omit_defaults=True):
    version: str
    command: str
    options: dict[str, Any]
    source: SourceRecord
    model_sha256: str | None = None
    companions: list[str] = []  # the SHA-256 of each further input, such as a label file
    result: ResultRecord | None = None


def hash_file(path: Path) -> str:
    with wrap_file_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_location(path: Path) -> str:
    """Return a hash that is equal for every spelling of `path`, through any symbolic links."""
    return hashlib.sha256(os.fsencode(os.path.normcase(os.path.realpath(path)))).hexdigest()[:16]


def summarise_result(objects: Sequence[Mapping[str, Any]], up: Iterable[float] | None) -> dict[str, Any]:
    """Return a `ResultRecord`, as a dictionary, for the objects of a JSON report."""
    completed = [each for each in objects if each.get("new_points")]
    qualities = [each["quality"] for each in objects if each.get("quality") is not None]
    scored = [each for each in completed if each.get("confidence") is not None]
    result = ResultRecord(object_count=len(completed))
    if qualities:
        result.quality = round(float(min(qualities)), 3)
    if scored:
        total = sum(each["confidence"] * each["new_points"] for each in scored)
        result.confidence = round(float(total / sum(each["new_points"] for each in scored)), 3)
    if up is not None:
        x, y, z = (round(float(component), 4) for component in up)
        result.up = (x, y, z)
    if len(completed) <= MAX_RECORDED_OBJECTS:
        result.objects = [(str(each["id"])[:16], int(each["new_points"])) for each in completed]
    return msgspec.to_builtins(result)


def get_sidecar_path(path: Path) -> Path:
    real_path = Path(os.path.realpath(path))
    name = real_path.name
    if len(os.fsencode(name)) > 240:  # Most file systems limit a name to 255 bytes.
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    return real_path.with_name(f".{name}{SIDECAR_SUFFIX}")


def read_record(path: Path) -> Record | None:
    """Return the record of the file at `path`, or None if it has no valid one."""
    with suppress(OSError, msgspec.ValidationError):
        if path.is_file():
            return msgspec.convert(_read_header(path) or _read_sidecar(path), Record)
    return None


def attach_record(record: Mapping[str, Any], temporary_path: Path, target: Path) -> None:
    """Store `record` for the finished `temporary_path`, unless its writer put one in the header.

    Call this inside the `write_transaction` that publishes the file.
    """
    if temporary_path.suffix.lower() == ".png":
        with wrap_file_errors(target):
            _insert_png_text(temporary_path, json.dumps(record))
    elif _read_header(temporary_path) is None:
        # The sidecar is renamed before its output. It keeps the previous output's record too, so that
        # a kill between the two renames leaves an output that is still recognised.
        records: dict[str, Any] = {}
        if parts := list_recorded_parts(target):
            records["parts"] = [path.name for path in parts]
        if target.is_file() and (previous_record := _read_sidecar(target)):
            records[hash_file(target)] = previous_record
        records[hash_file(temporary_path)] = record
        with write_atomically(get_sidecar_path(target)) as sidecar_path:
            sidecar_path.write_text(json.dumps(records), "ascii")
        shutil.copymode(temporary_path, sidecar_path)


def record_parts(target: Path, parts: Iterable[Path]) -> None:
    """Record that `parts`, in the same directory, were written in place of `target`."""
    content = _load_sidecar(target) | {"parts": [path.name for path in parts]}
    with write_atomically(get_sidecar_path(target)) as sidecar_path:
        sidecar_path.write_text(json.dumps(content), "ascii")


def list_recorded_parts(target: Path) -> list[Path]:
    """Return the paths that `record_parts` last stored for `target`."""
    names = _load_sidecar(target).get("parts")
    return [target.parent / Path(str(name)).name for name in names] if isinstance(names, list) else []


def list_target_files(target: Path) -> list[Path]:
    """Return the files that a job's `target` stands for: itself, its directory's images, or its parts."""
    if target.is_dir():
        return sorted(target.glob("[!.]*.png"))
    return [target] if target.exists() else list_recorded_parts(target) or [target]


def _read_header(path: Path) -> Any:
    if path.suffix.lower() != ".png":
        return io.read_provenance(path)
    from PIL import Image

    with suppress(OSError, ValueError, KeyError, Image.DecompressionBombError), Image.open(path) as image:
        return json.loads(image.info[_PNG_KEYWORD])
    return None


def _read_sidecar(path: Path) -> Any:
    """A sidecar maps content hashes to records, so it does not apply to a replaced or edited file."""
    records = _load_sidecar(path)
    return records.get(hash_file(path)) if records else None


def _load_sidecar(path: Path) -> dict[str, Any]:
    sidecar_path = get_sidecar_path(path)
    with suppress(OSError, ValueError, RecursionError):
        if sidecar_path.is_file() and sidecar_path.stat().st_size <= _MAX_SIDECAR_BYTES:
            content = json.loads(sidecar_path.read_bytes())
            return content if isinstance(content, dict) else {}
    return {}


def _insert_png_text(path: Path, text: str) -> None:
    """Add a tEXt chunk. Pillow could do so only by compressing the image again."""
    content = path.read_bytes()
    data = f"{_PNG_KEYWORD}\0{text}".encode("latin-1")
    chunk = struct.pack(f">I4s{len(data)}sI", len(data), b"tEXt", data, zlib.crc32(b"tEXt" + data))
    path.write_bytes(content[:_PNG_HEADER_BYTES] + chunk + content[_PNG_HEADER_BYTES:])
