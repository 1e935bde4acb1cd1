"""`wf eval`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from wfcli.choices import DATASETS, DEFAULT_DATASET, DEFAULT_MODEL
from wfcli.cli.error_reporting import log_error
from wfcli.cli.options import Data, Device, Json, Overwrite, Seed, create_choice_option, create_model_option
from wfcli.cli.terminal.progress import show_progress
from wfcli.errors import UsageError, WfError

METRICS_HELP = "With commas: cd_l1, cd_l2, emd, fscore, dcd, fidelity, mmd, consistency; or all."
THRESHOLD_HELP = "The F-score's distance (default: 1% of the truth's diagonal; 0.01 on benchmarks)."
COLUMNS_HELP = "The columns of text or .bin files, such as id,y,x,z; or a .bin file's width."
MAX_LOGGED_ERRORS = 20


def evaluate(
    prediction: Annotated[
        Path | None, typer.Argument(metavar="PREDICTION", help="Any tool's result: a file or a directory.")
    ] = None,
    truth: Annotated[
        Path | None, typer.Argument(metavar="TRUTH", help="The complete cloud, or a directory of them.")
    ] = None,
    scan: Annotated[
        Path | None, typer.Option("--input", metavar="SCAN", help="What was completed, for fidelity.")
    ] = None,
    dataset: Annotated[str | None, create_choice_option(DATASETS, DEFAULT_DATASET)] = None,
    data: Data = None,
    model: Annotated[list[str] | None, create_model_option(DEFAULT_MODEL)] = None,
    predictions: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Another tool's results. Repeat this or --model to compare."),
    ] = None,
    split: Annotated[str | None, typer.Option(metavar="S", help="Such as val, test or all.")] = None,
    category: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Score only this; repeatable.")
    ] = None,
    metrics: Annotated[str | None, typer.Option(metavar="LIST", help=METRICS_HELP)] = None,
    threshold: Annotated[float | None, typer.Option(metavar="T", help=THRESHOLD_HELP)] = None,
    points: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Another of the benchmark's counts, as 2048 for pcn."),
    ] = None,
    evidence: Annotated[
        str | None,
        typer.Option(
            metavar="LIST", help="What models get from objects.csv: viewpoint,up (default) or none."
        ),
    ] = None,
    references: Annotated[Path | None, typer.Option(metavar="DIR", help="PCN, for KITTI's MMD.")] = None,
    columns: Annotated[str | None, typer.Option(metavar="N|NAMES", help=COLUMNS_HELP)] = None,
    save: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write each prediction.")] = None,
    save_inputs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each scan and its truth, for another tool.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write JSON, CSV, LaTeX and a figure.")
    ] = None,
    figure_rows: Annotated[int, typer.Option(metavar="N", help="The most cases in the figure.")] = 12,
    batch: Annotated[int, typer.Option(min=1, metavar="B", help="A benchmark's scans at once.")] = 32,
    overwrite: Overwrite = False,
    device: Device = "auto",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Score predictions, or compare methods on a dataset.

    \b
    Examples:
      wf eval out.ply truth.ply --input scan.ply
      wf eval --dataset pcn --model runs/pcn --predictions other --report out
    """
    dataset_options = {
        "dataset": dataset,
        "data": data,
        "model": model,
        "predictions": predictions,
        "split": split,
        "category": category,
        "points": points,
        "evidence": evidence,
        "references": references,
        "save": save,
        "save-inputs": save_inputs,
    }
    if prediction and (misplaced := [name for name, value in dataset_options.items() if value]):
        raise UsageError(f"--{misplaced[0]} is for scoring on a dataset; omit it, or omit the files")
    if (prediction or scan) and not truth:
        raise UsageError("give both PREDICTION and TRUTH, or score a model with --dataset")

    from wfcli.evaluation.options import EvaluationOptions

    options = EvaluationOptions(
        dataset or DEFAULT_DATASET,
        data,
        models=model or (),
        predictions=predictions or (),
        split=split,
        metrics=metrics,
        categories=category or (),
        points=points,
        threshold=threshold,
        evidence=evidence,
        references=references,
        columns=columns,
        save=save,
        save_inputs=save_inputs,
        report=report,
        figure_rows=figure_rows,
        batch_size=batch,
        seed=seed,
        device=device,
        overwrite=overwrite,
    )

    from wfcli.devices import tune_process

    tune_process()
    with show_progress("scoring") as progress:
        if prediction and truth:
            from wfcli.evaluation.protocols.files import score_files

            comparison = score_files(prediction, truth, scan, options, progress)
        else:
            from wfcli.evaluation import api

            comparison = api.evaluate(options, progress)
    print(json.dumps(comparison.summarise()) if as_json else comparison.format_text())
    for error in comparison.errors[:MAX_LOGGED_ERRORS]:
        log_error(error)
    if (unlogged_count := len(comparison.errors) - MAX_LOGGED_ERRORS) > 0:
        log_error(WfError(f"{unlogged_count:,} more failed; --json lists them all"))
    if comparison.errors:
        raise typer.Exit(1)
