"""`wf train`."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wfcli import choices
from wfcli.cli.options import Data, Device, Json, Seed, create_choice_option, create_completer
from wfcli.cli.terminal.progress import show_progress
from wfcli.errors import FileError, UsageError
from wfcli.formatting import escape_control_characters, format_count

if TYPE_CHECKING:
    from wfcli.training.state import Status


def train(
    dataset: Annotated[
        str | None, create_choice_option(choices.TRAINING_SETS, choices.DEFAULT_DATASET)
    ] = None,
    data: Data = None,
    model: Annotated[str | None, create_choice_option(choices.MODELS, choices.DEFAULT_TRAINED_MODEL)] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Directory for the run.")] = Path("runs/latest"),
    minutes: Annotated[float | None, typer.Option(metavar="M", help="Train this long (default 30).")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, metavar="E", help="Or this many epochs.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
    init: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE",
            help="Start from these weights.",
            autocompletion=create_completer(*choices.SHIPPED_MODELS),
        ),
    ] = None,
    recipe: Annotated[str | None, create_choice_option(choices.RECIPES, choices.DEFAULT_RECIPE)] = None,
    frame: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="scan, or dataset (the default on benchmarks).",
            autocompletion=create_completer(*choices.FRAMES),
        ),
    ] = None,
    category: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Train only on this; repeatable.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read settings from TOML; --set overrides them.", readable=False),
    ] = None,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Also log for TensorBoard.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run in --out.")] = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train a model on simulated scans, a benchmark or your own data.

    \b
    Examples:
      wf train --model surface --minutes 20 --out runs/mine
      wf complete scan.ply -o out.ply --model runs/mine
      wf train --model leap --dataset pcn --data PCN --epochs 300
    """
    if malformed := [setting for setting in settings or [] if "=" not in setting]:
        raise UsageError(f"--set {malformed[0]}: write it as KEY=VALUE")
    file_settings = _read_settings(config) if config else {}

    from wfcli.devices import tune_process
    from wfcli.training import loop
    from wfcli.training.distributed import ProcessGroup
    from wfcli.training.plan import plan_run

    tune_process(training=True)
    is_leader = ProcessGroup.from_environment().is_leader
    if not is_leader:
        logging.getLogger("wfcli").setLevel(logging.ERROR)
    run = plan_run(
        out,
        model=model,
        dataset=dataset,
        data=data,
        minutes=minutes,
        epochs=epochs,
        init=init,
        recipe=recipe,
        frame=frame,
        categories=category or (),
        settings=file_settings | dict(setting.split("=", 1) for setting in settings or []),
        seed=seed,
        tensorboard=tensorboard,
        device=device,
        resume=resume,
        overwrite=overwrite,
    )
    if not is_leader:
        loop.train(run)
        return

    with show_progress(f"training {run.model.name}", run.get_initial_status().progress) as advance:
        status = loop.train(run, lambda status: advance(status.progress, _format_status(status)))
    if as_json:
        print(json.dumps({"checkpoint": str(run.checkpoint_path), "model": run.model.name, **asdict(status)}))
        return
    summary = f"{run.checkpoint_path}: {format_count(status.pairs, 'pair')}, {_format_status(status)}"
    if status.best_validation_loss not in (None, status.validation_loss):
        summary += f"; kept the weights that scored {status.best_validation_loss:.4f}"
    print(escape_control_characters(summary))


def _read_settings(path: Path) -> dict[str, Any]:
    import tomllib

    from wfcli.io.errors import check_readable, wrap_file_errors

    with wrap_file_errors(path):
        check_readable(path)
        try:
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise FileError(path, f"not valid TOML: {error}") from error


def _format_status(status: "Status") -> str:
    values = {"loss": status.loss, "validation": status.validation_loss, **status.metrics}
    fields = [f"{name} {value:.4f}" for name, value in values.items() if value is not None]
    fields.append(f"{status.pairs / status.seconds:,.1f} pairs/s")
    if status.skipped_steps:
        fields.append(f"{format_count(status.skipped_steps, 'non-finite step')} skipped")
    return ", ".join(fields)
