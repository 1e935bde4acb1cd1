"""Assembles the page. User text enters it only as JSON, which `viewer.js` assigns to `textContent`."""

import base64
import gzip
import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from string import Template
from typing import Any

from wfcli.formatting import escape_control_characters
from wfcli.io.atomic_write import remove_on_commit, write_atomically
from wfcli.io.errors import wrap_file_errors
from wfcli.viz.review.geometry import Geometry

# With more geometry than this, all of it goes in a directory beside the page.
MAX_EMBEDDED_BYTES = 16 * 2**20
_ASSET_DIRECTORY = Path(__file__).parent
_GEOMETRY_FILE_NAME = re.compile(r"wf-[0-9a-f]{24}\.js")
_INPUTS_LINE = re.compile(rb"<!doctype html><!-- wf inputs: ([0-9a-f ]*) -->")
_MAX_FIRST_LINE_BYTES = 2**24


def get_geometry_directory(page_path: Path) -> Path:
    return page_path.with_name(f"{page_path.name}-data")


def read_page_inputs(path: Path) -> set[str]:
    """Return the `input_hashes` that the page at `path` was written with; none for any other file."""
    with wrap_file_errors(path), path.open("rb") as file:
        match = _INPUTS_LINE.match(file.readline(_MAX_FIRST_LINE_BYTES))
    return set(match[1].decode().split()) if match else set()


class ReviewPage:
    """Collects entries, and then writes the page. Use it inside one `write_transaction`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: list[tuple[tuple[float, ...], dict[str, Any]]] = []
        self._embedded: dict[str, str] = {}
        self._geometry_ids: set[str] = set()
        self._geometry_bytes = 0
        self.geometry_directory: Path | None = None

    @property
    def entry_count(self) -> int:
        return len(self._entries)

    def add_failure(self, name: str, message: str) -> None:
        self._entries.append(((-math.inf,), {"name": escape_control_characters(name), "error": message}))

    def add_entry(
        self, name: str, figures: Mapping[str, str], rank: tuple[float, ...], geometry: Geometry
    ) -> None:
        """The gallery lists entries by ascending `rank`."""
        payload = json.dumps(geometry.payload)
        geometry_id = f"wf-{hashlib.sha256(payload.encode()).hexdigest()[:24]}"
        entry = {
            "name": escape_control_characters(name),
            "figures": {label: escape_control_characters(text) for label, text in figures.items()},
            "note": geometry.note,
            "thumbnail": geometry.thumbnail_url,
            "geometry": geometry_id,
        }
        self._entries.append((rank, entry))
        if geometry_id not in self._geometry_ids:
            self._geometry_ids.add(geometry_id)
            self._embedded[geometry_id] = payload
            self._geometry_bytes += len(payload)
        if self._geometry_bytes > MAX_EMBEDDED_BYTES and len(self._entries) > 1:
            self._move_geometry_to_files()

    def write(self, input_hashes: Iterable[str]) -> None:
        self._entries.sort(key=lambda ranked: ranked[0])
        manifest = {
            "entries": [entry for _, entry in self._entries],
            "geometryDirectory": get_geometry_directory(self._path).name,
        }
        blocks = [
            f'<script type="application/json" id="{geometry_id}">{payload}</script>'
            for geometry_id, payload in self._embedded.items()
        ]
        html = Template(_read_asset("page.html")).substitute(
            inputs=" ".join(sorted(set(input_hashes))),
            style=_read_asset("viewer.css"),
            script=_read_asset("viewer.js") + _read_asset("gallery.js"),
            # No "<" remains, so no text can close the element or open a comment.
            manifest=json.dumps(manifest).replace("<", "\\u003c"),
            geometry="\n".join(blocks),
            library=_encode_plotly(),
        )
        with write_atomically(self._path) as temporary_path:
            temporary_path.write_text(html, "utf-8")
        self._remove_stale_geometry()

    def _move_geometry_to_files(self) -> None:
        """Each file is a script, since a page that is opened from disk may not fetch other files."""
        directory = get_geometry_directory(self._path)
        with wrap_file_errors(directory):
            directory.mkdir(exist_ok=True)
        for geometry_id, payload in self._embedded.items():
            with write_atomically(directory / f"{geometry_id}.js") as temporary_path:
                temporary_path.write_text(f'receiveGeometry("{geometry_id}", {payload});\n', "ascii")
        self._embedded.clear()
        self.geometry_directory = directory

    def _remove_stale_geometry(self) -> None:
        for path in get_geometry_directory(self._path).glob("wf-*.js"):
            is_used = self.geometry_directory and path.stem in self._geometry_ids
            if _GEOMETRY_FILE_NAME.fullmatch(path.name) and not is_used:
                remove_on_commit(path)


def _read_asset(name: str) -> str:
    return (_ASSET_DIRECTORY / name).read_text("utf-8")


@cache
def _encode_plotly() -> str:
    """The page evaluates the library only when a file is opened, so the gallery does not wait for it."""
    from plotly.offline import get_plotlyjs

    return base64.b64encode(gzip.compress(get_plotlyjs().encode(), compresslevel=3, mtime=0)).decode()
