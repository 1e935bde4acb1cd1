"""`wf view`: writes an HTML page for reviewing clouds and meshes."""

from pathlib import Path
from typing import Annotated

import typer

from wfcli.cli import options


def view(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="HTML", help="The page to write.")],
    inputs: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT", help="Clouds, meshes, or directories of them.")
    ] = None,
    columns: options.Columns = None,
    files_from: options.FilesFrom = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write a page for reviewing results in a browser.

    It opens from disk, with no server or network. Several files get a gallery, sorted worst first.

    \b
    Examples:
      wf view out.ply -o review.html
      wf view out/ -o review.html
    """
    from wfcli.batch.inputs import INPUT_SUFFIXES, list_inputs
    from wfcli.cli.batch.planning import check_listing, collect_inputs
    from wfcli.cli.batch.reporting import Reporter
    from wfcli.cli.batch.review import check_page_target, write_review
    from wfcli.cli.batch.task import Report
    from wfcli.formatting import escape_control_characters, format_count
    from wfcli.viz.review.page import get_geometry_directory

    paths = collect_inputs(inputs, files_from)
    check_page_target(output, paths, overwrite)
    listing = list_inputs(paths, INPUT_SUFFIXES, [get_geometry_directory(output)])
    check_listing(listing, paths, INPUT_SUFFIXES)
    reporter = Reporter(as_json)
    reporter.print_listing(listing)
    if page := write_review(output, list(listing.files), paths, reporter, columns):
        text = f"{output}: {format_count(page.entry_count, 'file')}"
        if page.geometry_directory:
            text += f"; keep {page.geometry_directory} beside it"
        details = {"files": page.entry_count, "geometry_directory": page.geometry_directory}
        reporter.print_report(paths[0], output, Report(escape_control_characters(text), details))
    reporter.exit_on_failure()
