"""`wf sample`: thins a cloud, samples a mesh, or converts a file."""

from pathlib import Path
from typing import Annotated

import typer

from wfcli.choices import METHODS
from wfcli.cli import options


def sample(
    output: options.Output,
    inputs: options.Inputs = None,
    n: Annotated[
        int | None,
        typer.Option(
            "-n", "--points", min=1, max=2**31 - 1, metavar="N", help="How many points to keep or make."
        ),
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="One of the methods above.",
            autocompletion=options.create_completer(*METHODS),
        ),
    ] = None,
    preview: Annotated[
        Path | None, typer.Option(metavar="PNG|HTML|DIR", help="Also draw the input and the result.")
    ] = None,
    columns: options.Columns = None,
    float32: Annotated[
        bool, typer.Option("--float32", help="Store coordinates as float32, which PCL needs.")
    ] = False,
    format: options.Format = None,
    input_format: options.InputFormat = None,
    input_root: options.InputRoot = None,
    files_from: options.FilesFrom = None,
    skip_existing: options.SkipExisting = False,
    shard: options.Shard = None,
    overwrite: options.Overwrite = False,
    dry_run: options.DryRun = False,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Thin a cloud, sample a mesh, or convert a file.

    \b
    Examples:
      wf sample scan.laz -o small.ply -n 2048
      wf sample chair.obj -o partial.ply --method scan --seed 3
      wf sample scan.pcd -o scan.laz     (no -n: convert unchanged)
      wf sample scans/ -o small/ -n 2048 --format ply

    \b
    These keep exactly N of a cloud's own points, with their attributes:
      fps      farthest points: even coverage (the default)
      nss      WalkFormer's sampler: even, and typical of their neighbours
      mds      minimum density
      voxel    one point from each cell of a grid
      random   keeps the input's density

    \b
    These make points from a mesh:
      surface  an even cloud (the default for OBJ, OFF, STL and GLB)
      scan     what a depth camera would see, from a side chosen by --seed
    """
    from wfcli.cli.batch.runner import process_files
    from wfcli.cli.batch.sampling_task import Sampler
    from wfcli.cli.batch.task import BatchOptions

    batch_options = BatchOptions(
        inputs=inputs,
        output=output,
        format=format,
        input_format=input_format,
        input_root=input_root,
        files_from=files_from,
        skip_existing=skip_existing,
        shard=shard,
        overwrite=overwrite,
        dry_run=dry_run,
        as_json=as_json,
    )
    sampler = Sampler(n=n, method=method, columns=columns, float32=float32, seed=seed, device=device)
    process_files(batch_options, sampler.create_task(preview))
