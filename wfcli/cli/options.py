"""Options that subcommands share. Importing this must stay cheap: `wf --help` does it."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from wfcli.choices import SHIPPED_MODELS
from wfcli.completion.options import MAX_SEED
from wfcli.formatting import format_choices


def create_completer(*names: str) -> Callable[[], list[str]]:
    """Return an `autocompletion` callback that offers `names`."""
    return lambda: list(names)


def create_choice_option(names: Collection[str], default: str | None = None) -> Any:
    """Return an option whose help and shell completion list `names`."""
    return typer.Option(
        metavar="NAME", help=f"{format_choices(names, default)}.", autocompletion=create_completer(*names)
    )


def create_model_option(default: str | None = None) -> Any:
    """Return an option for a shipped model or a checkpoint. If no name matches, the shell offers files."""
    return typer.Option(
        metavar="NAME|FILE",
        help=f"{format_choices([*SHIPPED_MODELS, 'a checkpoint'], default)}.",
        autocompletion=create_completer(*SHIPPED_MODELS),
    )


Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(min=0, max=MAX_SEED, metavar="N", help="Same seed, same result.")]
Device = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="auto, cpu, cuda or cuda:N; mps to complete.",
        autocompletion=create_completer("auto", "cpu", "cuda"),
    ),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Also replace files that were not made from the same input.")
]
Data = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The dataset's directory (default: in $WF_DATA).")
]

Columns = Annotated[
    str | None,
    typer.Option(
        metavar="NAMES|N", help="The input's columns, as id,y,x,z; or the floats per point in a .bin."
    ),
]

# For the commands that take any number of files. Paths are text: `Path` drops "./" and a final slash.
Inputs = Annotated[
    list[str] | None, typer.Argument(metavar="INPUT", help="Files or directories, or - for standard input.")
]
Output = Annotated[
    str,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE|DIR",
        help="A file, whose extension chooses the format; a directory; or - for standard output.",
    ),
]
Format = Annotated[
    str | None,
    typer.Option("--format", metavar="EXT", help="The format of a directory's outputs, or of -."),
]
InputFormat = Annotated[
    str | None, typer.Option(metavar="EXT", help="The format of standard input, if not --format.")
]
InputRoot = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Outputs mirror the inputs' paths below this directory.")
]
FilesFrom = Annotated[
    str | None, typer.Option(metavar="FILE|-", help="Also take the inputs in this list, one on each line.")
]
SkipExisting = Annotated[
    bool, typer.Option("--skip-existing", help="Resume: skip inputs whose outputs are up to date.")
]
Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Process only the Ith of N subsets of the files.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List what would be written, and write nothing.")]
