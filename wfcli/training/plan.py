"""Turns the requested options into a run that is ready to start."""

import importlib.util
import math
import os
import platform
import shutil
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from wfcli.data.loaders import LoaderConfig
from wfcli.devices import fork_seeded_rng
from wfcli.errors import FileError, UsageError
from wfcli.io.atomic_write import check_output_path
from wfcli.models.base import Model
from wfcli.models.checkpoint import Checkpoint, get_model_class, load_checkpoint
from wfcli.training.datasets import load_training_data
from wfcli.training.distributed import ProcessGroup
from wfcli.training.optimisers import freeze_layers
from wfcli.training.options import Options, fill_defaults, load_settings, merge_resume_options
from wfcli.training.recipes import Training
from wfcli.training.run import CHECKPOINT_FILE, LOG_FILE, Run
from wfcli.training.state import STATE_FILE, State, load_state
from wfcli.training.validation import check_selection_metric

# Compiling takes a minute or two, which a shorter run does not recover.
MIN_COMPILED_MINUTES = 8
MIN_COMPILED_PAIRS = 50_000


def _has_trained_weights(directory: Path) -> bool:
    """False for a run that was killed between its initial checkpoint and its first state."""
    if not os.path.lexists(directory / CHECKPOINT_FILE):
        return False
    return load_checkpoint(directory).provenance.get("status", {}).get("steps") != 0


def _load_saved_state(directory: Path, options: Options, resume: bool, overwrite: bool) -> State | None:
    if resume and overwrite:
        raise UsageError("give `resume` or `overwrite`, not both")
    existing_files = [
        name for name in (STATE_FILE, CHECKPOINT_FILE, LOG_FILE) if os.path.lexists(directory / name)
    ]
    if resume and STATE_FILE in existing_files:
        return load_state(directory)
    # With the full options, `resume` also starts a new run, so that a job script can be requeued.
    if resume and (options == Options() or _has_trained_weights(directory)):
        raise FileError(
            directory, f"has no {STATE_FILE} to resume from; start a new run, with `init` to keep weights"
        )
    if existing_files and not (overwrite or resume):
        raise UsageError(
            f"{directory} already holds a run; add `resume` or `overwrite`, or choose another directory"
        )
    return None


def _build_model(options: Options, config: Any, parent: Checkpoint | None, state: State | None) -> Model:
    with fork_seeded_rng(options.seed, torch.device("cpu")):
        model = get_model_class(options.architecture)(config)
    if state:
        model.load_state_dict(state.weights)
    elif parent:
        try:
            model.load_parent_weights(parent.model)
        except RuntimeError as error:
            raise UsageError(
                f"`settings` changes the layers, so the weights of {options.init} do not fit"
            ) from error
    return model


def _should_compile(options: Options, training: Training) -> bool:
    if training.compile != "auto":
        return training.compile == "yes"
    if options.minutes is None:
        is_long = (options.epochs or 1) * training.epoch_pairs >= MIN_COMPILED_PAIRS
    else:
        is_long = options.minutes >= MIN_COMPILED_MINUTES
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return is_long and has_headers and platform.system() == "Linux" and shutil.which("g++") is not None


def plan_run(
    output_directory: Path,
    *,
    model: str | None = None,
    dataset: str | None = None,
    data: Path | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    init: str | None = None,
    recipe: str | None = None,
    frame: str | None = None,
    categories: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    tensorboard: bool = False,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
) -> Run:
    """Validate everything that can be validated before training, and create the run's directory."""
    if minutes is not None and epochs is not None:
        raise UsageError("give `minutes` or `epochs`, not both")
    if minutes is not None and not 0 < minutes < math.inf:
        raise UsageError(f"`minutes={minutes}`: must be above 0")
    process_group = ProcessGroup.from_environment()
    torch_device = process_group.select_device(device)
    options = Options(
        model=model,
        dataset=dataset,
        data=None if data is None else str(data),
        minutes=minutes,
        epochs=epochs,
        init=init,
        recipe=recipe,
        frame=frame,
        categories=tuple(categories),
        settings=dict(settings or {}),
        seed=seed,
        tensorboard=tensorboard,
    )
    state = _load_saved_state(output_directory, options, resume, overwrite)
    parent = load_checkpoint(init) if init and not state else None
    if state:
        options = merge_resume_options(options, state.options, output_directory)
    else:
        options = fill_defaults(options, parent, torch_device.type == "cpu", process_group.size)
    assert options.dataset and options.frame
    if options.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise UsageError("`tensorboard` needs a package: pip install tensorboard")

    training, model_config = load_settings(options.architecture, options.settings)
    network = _build_model(options, model_config, parent, state)
    freeze_layers(network, training.frozen)
    if training.batch % process_group.size:
        raise UsageError(f"batch is {training.batch}: expected a multiple of {process_group.size} processes")
    loader_config = LoaderConfig(
        network.sizes,
        options.frame,
        training.batch,
        options.seed,
        torch_device,
        procedural_share=training.procedural_share,
        mirror=training.mirror,
        scale_jitter=training.scale_jitter,
        fewest_points=training.fewest_points,
        noise=training.noise,
        compiled=_should_compile(options, training),
    )
    data_path = Path(options.data) if options.data else None
    loaded = load_training_data(options.dataset, data_path, options.categories, network, loader_config)
    check_selection_metric(training.select_by, options.dataset, network)
    if options.checksum not in (None, loaded.checksum):
        raise FileError(
            loaded.root or output_directory,
            f"dataset checksum is {loaded.checksum}, expected {options.checksum} from {STATE_FILE}: "
            "the training shape names differ; start a new run with `init`",
        )
    if loaded.epoch_pairs and "epoch_pairs" not in options.settings:
        training = replace(training, epoch_pairs=loaded.epoch_pairs)

    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(output_directory, f"cannot create this directory: {error.strerror}") from error
    check_output_path(output_directory / CHECKPOINT_FILE, {".safetensors"})
    provenance = {
        "dataset": options.dataset,
        "categories": list(options.categories),
        "recipe": options.recipe,
        "init": parent.provenance if parent else None,
    }
    options = replace(
        options,
        data=str(loaded.root.absolute()) if loaded.root else None,
        settings=asdict(training) | asdict(model_config),
        checksum=loaded.checksum,
    )
    return Run(
        network,
        loaded.loader,
        training,
        output_directory,
        torch_device,
        options,
        state.provenance if state else provenance,
        _should_compile(options, training),
        state,
    )
