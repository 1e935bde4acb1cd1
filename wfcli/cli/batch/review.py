"""Builds the review page of `wf view` and `--preview NAME.html` from files."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from wfcli.batch.inputs import find_unique_suffixes
from wfcli.batch.inspection import InspectedFile, inspect_file
from wfcli.batch.provenance import hash_location
from wfcli.cli.batch.reporting import Reporter
from wfcli.cli.error_reporting import convert_error
from wfcli.cli.terminal.messages import apply_display_names, format_error
from wfcli.errors import UsageError
from wfcli.io.atomic_write import check_output_path, write_transaction

if TYPE_CHECKING:
    from wfcli.viz.review.geometry import Geometry
    from wfcli.viz.review.page import ReviewPage

MAX_DISPLAY_POINTS = 200_000
MAX_GALLERY_DISPLAY_POINTS = 50_000
_LARGE_GALLERY_SIZE = 100
# These formats define z as up.
_Z_UP_SUFFIXES = (".las", ".laz", ".e57", ".ptx")


def check_page_target(path: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    """The overwrite rule for a page: it replaces only a page that shares one of its named `inputs`."""
    from wfcli.viz.review.page import read_page_inputs

    check_output_path(path, [".html"])
    is_empty = not path.exists() or path.stat().st_size == 0
    if not overwrite and not is_empty and read_page_inputs(path).isdisjoint(map(hash_location, inputs)):
        raise UsageError(
            f"{path}: exists, and was not made from these inputs; choose another output, or pass `overwrite`"
        )


def write_review(
    path: Path, files: Sequence[Path], inputs: Sequence[Path], reporter: Reporter, columns: str | None = None
) -> "ReviewPage | None":
    """Write a page that shows `files`. Return None, and write nothing, if none of them can be read."""
    from wfcli.viz.review.page import ReviewPage

    page = ReviewPage(path)
    max_points = MAX_GALLERY_DISPLAY_POINTS if len(files) > _LARGE_GALLERY_SIZE else MAX_DISPLAY_POINTS
    has_geometry = False
    # A page is sent to other people, so it does not disclose absolute paths.
    short_paths = find_unique_suffixes([path for path in dict.fromkeys(files) if path.is_absolute()])
    with write_transaction():
        for file_path in files:
            display_name = apply_display_names(str(file_path))
            name = str(short_paths.get(Path(display_name), display_name))
            try:
                file = inspect_file(file_path, columns)
                geometry = _create_geometry(file, max_points)
                figures, rank = _summarise_file(file)
            except Exception as error:
                converted = convert_error(error, file_path)
                reporter.print_failure(file_path, converted, {})
                page.add_failure(name, format_error(converted).replace(display_name, name))
            else:
                page.add_entry(name, figures, rank, geometry)
                has_geometry = True
        if not has_geometry:
            return None
        page.write(map(hash_location, inputs))
    return page


def _create_geometry(file: InspectedFile, max_points: int) -> "Geometry":
    from wfcli.sampling import convert_to_one_unit
    from wfcli.viz.review.geometry import create_geometry

    up: ArrayLike | None = file.result.up
    if up is None and file.mesh:
        up = file.mesh.up
    if up is None and (file.cloud.crs or file.path.suffix.lower() in _Z_UP_SUFFIXES):
        up = (0, 0, 1)
    return create_geometry(
        file.cloud,
        convert_to_one_unit(file.cloud),
        file.mesh,
        file.get_object_ids(),
        None if up is None else np.asarray(up, float),
        max_points,
    )


def _summarise_file(file: InspectedFile) -> tuple[dict[str, str], tuple[float, float]]:
    """Return the figures to show, and the sort key: quality, and else confidence."""
    summary = file.summarise()
    quality = file.result.quality
    confidence = summary["confidence"] if summary["confidence"] is not None else file.result.confidence
    figures = {
        "quality": None if quality is None else f"{quality:.2f}",
        "confidence": None if confidence is None else f"{confidence:.2f}",
        "points": f"{summary['points']:,}",
        "synthetic": None if summary["synthetic_points"] is None else f"{summary['synthetic_points']:,}",
        "faces": summary["faces"] and f"{summary['faces']:,}",
        "objects": f"{file.result.object_count:,}" if file.result.object_count > 1 else None,
        "units": summary["units"],
        "source": file.record and file.record.source.name,
        "attributes": ", ".join(summary["attributes"]),
    }
    scores = [score for score in (quality, confidence) if score is not None and math.isfinite(score)]
    rank = (scores[0], scores[-1]) if scores else (math.inf, math.inf)
    if file.record and file.record.result and not file.result.object_count:
        rank = (-1.0, -1.0)  # A completion that completed nothing.
    return {label: text for label, text in figures.items() if text}, rank
