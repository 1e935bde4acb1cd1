"""`wf info`: describes files, without importing torch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from wfcli.cli import options
from wfcli.formatting import escape_control_characters


def info(
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT", help="Clouds, meshes, or directories of them.")
    ] = None,
    columns: options.Columns = None,
    files_from: options.FilesFrom = None,
    as_json: options.Json = False,
) -> None:
    """Show what a file holds and where it came from.

    Prints the point count, bounds, units, attributes, synthetic points and provenance.

    \b
    Examples:
      wf info out.ply
      wf info scans/ --json
    """
    from wfcli.batch.inputs import INPUT_SUFFIXES, list_inputs
    from wfcli.batch.inspection import inspect_file
    from wfcli.cli.batch.planning import check_listing, collect_inputs
    from wfcli.cli.batch.reporting import Reporter
    from wfcli.cli.batch.task import Report
    from wfcli.cli.error_reporting import convert_error

    paths = collect_inputs(inputs, files_from)
    listing = list_inputs(paths, INPUT_SUFFIXES)
    check_listing(listing, paths, INPUT_SUFFIXES)
    reporter = Reporter(as_json)
    reporter.print_listing(listing)
    for path in listing.files:
        reporter.exit_on_stdout_error()
        try:
            summary = inspect_file(path, columns).summarise()
        except Exception as error:
            reporter.print_failure(path, convert_error(error, path), {})
        else:
            reporter.print_report(path, None, Report(_format_summary(path, summary), summary))
    reporter.exit_on_failure()


def _format_summary(path: Path, summary: Mapping[str, Any]) -> str:
    rows = {"points": f"{summary['points']:,}"}
    if summary["faces"] is not None:
        rows["faces"] = f"{summary['faces']:,}"
    if bounds := summary["bounds"]:
        for axis, low, high in zip("xyz", bounds["min"], bounds["max"], strict=True):
            rows[axis] = f"{_format_coordinate(low)} to {_format_coordinate(high)}"
    rows["units"] = summary["units"] or "not stated"
    if summary["crs"]:
        rows["CRS"] = summary["crs"]
    rows["attributes"] = (
        ", ".join(f"{name} ({kind})" for name, kind in summary["attributes"].items()) or "none"
    )
    synthetic_count = summary["synthetic_points"]
    rows["synthetic"] = "not recorded" if synthetic_count is None else f"{synthetic_count:,}"
    if summary["confidence"] is not None:
        rows["synthetic"] += f", mean confidence {summary['confidence']:.2f}"
    rows["made by"] = "no record"
    if record := summary["provenance"]:
        rows["made by"] = f"wf {record['command']}, version {record['version']}"
        rows["source"] = f"{record['source']['name']} (SHA-256 {record['source']['sha256'][:12]})"
        chosen = {name: value for name, value in record["options"].items() if value not in (None, [])}
        rows["options"] = " ".join(
            f"{name}={json.dumps(value)}" for name, value in chosen.items() if value is not False
        )
        if model_sha256 := record.get("model_sha256"):
            rows["model"] = f"SHA-256 {model_sha256[:12]}"
        if (quality := record.get("result", {}).get("quality")) is not None:
            rows["quality"] = f"{quality:.2f}"
    lines = [str(path), *(f"  {label + ':':<12}{value}" for label, value in rows.items())]
    return "\n".join(map(escape_control_characters, lines))


def _format_coordinate(value: float) -> str:
    """Show about float32's digits for a small value, and a tenth of a millimetre at map coordinates."""
    return f"{value:.4f}" if 1000 <= abs(value) < 1e12 else f"{value:.9g}"
