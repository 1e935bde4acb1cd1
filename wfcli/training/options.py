"""The options of a training run: as requested, with defaults filled in, and merged with a saved run's."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from wfcli.choices import DEFAULT_DATASET, DEFAULT_RECIPE, DEFAULT_TRAINED_MODEL, FRAMES
from wfcli.data.datasets.registry import get_dataset
from wfcli.errors import UsageError
from wfcli.models.checkpoint import Checkpoint, get_model_class
from wfcli.models.config import get_field_names, load_config, select_fields
from wfcli.training.recipes import Training, get_recipe_settings

DEFAULT_MINUTES = 30.0
# These do not affect the weights, so a resumed run may change them.
MUTABLE_SETTINGS = ("compile", "save_minutes", "pictured")


@dataclass(frozen=True)
class Options:
    """None, or an empty value, selects the default or the resumed run's value."""

    model: str | None = None
    dataset: str | None = None
    data: str | None = None
    minutes: float | None = None
    epochs: int | None = None
    init: str | None = None
    recipe: str | None = None
    frame: str | None = None
    categories: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    tensorboard: bool = False
    # These two are derived, and stored with the run.
    architecture: str = ""
    checksum: int | None = None  # of the training shapes' names; None is not compared


def load_settings(architecture: str, settings: Mapping[str, Any]) -> tuple[Training, Any]:
    """Divide `settings` into the training config and the model's. Raise UsageError for an unknown key."""
    model_class = get_model_class(architecture)
    valid_keys = [*get_field_names(Training), *get_field_names(model_class.config_type)]
    if unknown_keys := [key for key in settings if key not in valid_keys]:
        cause = f"no such setting for {model_class.name}; choose from {', '.join(valid_keys)}"
        raise UsageError(f"`settings` {unknown_keys[0]}: {cause}")
    model_config: Any = load_config(model_class.config_type, select_fields(model_class.config_type, settings))
    return load_config(Training, select_fields(Training, settings)), model_config


def fill_defaults(options: Options, parent: Checkpoint | None, is_cpu: bool, process_count: int) -> Options:
    """Return the options of a new run, with every default made explicit."""
    if parent and options.model not in (None, parent.model.name):
        raise UsageError(f"{options.init} holds {parent.model.name}, not {options.model}; leave out `model`")
    architecture = parent.model.architecture if parent else options.model or DEFAULT_TRAINED_MODEL
    model_class = get_model_class(architecture)
    recipe = options.recipe or DEFAULT_RECIPE
    dataset = options.dataset or DEFAULT_DATASET
    categories = options.categories
    if recipe == "kitti":
        if not parent or options.dataset not in (None, "pcn"):
            raise UsageError("`recipe=kitti` fine-tunes on PCN's cars: give `init` and `dataset=pcn`")
        dataset = "pcn"
        categories = categories or ("car",)
    default_frame = get_dataset(dataset, model_class.name, model_class.output).default_frame
    frame = options.frame or (parent.frame if parent else default_frame)
    if frame not in FRAMES:
        raise UsageError(f"`frame={frame}`: choose {' or '.join(FRAMES)}")
    settings = asdict(parent.model.config) if parent else {}
    settings |= get_recipe_settings(model_class.name, recipe, dataset, frame, is_cpu, parent is not None)
    settings["batch"] = -(-settings.get("batch", Training.batch) // process_count) * process_count
    return replace(
        options,
        model=model_class.name,
        architecture=architecture,
        dataset=dataset,
        recipe=recipe,
        frame=frame,
        minutes=DEFAULT_MINUTES if options.minutes is None and options.epochs is None else options.minutes,
        categories=categories,
        settings=settings | options.settings,
    )


def merge_resume_options(options: Options, saved: Options, directory: Path) -> Options:
    """Return the saved options. Only the length, the data's path and the mutable settings may differ."""
    conflicts = [
        f"no `{key}`" if getattr(saved, key) is None else f"`{key}={getattr(saved, key)}`"
        for key in ("model", "dataset", "init", "recipe", "frame", "seed")
        if getattr(options, key) not in (None, 0, getattr(saved, key))
    ]
    if options.categories and sorted(options.categories) != sorted(saved.categories):
        conflicts.append(f"the categories {', '.join(saved.categories) or 'unrestricted'}")
    settings = saved.settings | options.settings
    saved_configs = load_settings(saved.architecture, saved.settings)
    for before, after in zip(saved_configs, load_settings(saved.architecture, settings), strict=True):
        changed_keys = [key for key, value in asdict(before).items() if value != getattr(after, key)]
        conflicts += [f"{key}={getattr(before, key)}" for key in changed_keys if key not in MUTABLE_SETTINGS]
    if conflicts:
        raise UsageError(
            f"{directory} was started with {conflicts[0]}; keep that, or start a new run with `init`"
        )
    length = options if options.minutes or options.epochs else saved
    return replace(
        saved,
        tensorboard=options.tensorboard or saved.tensorboard,
        data=options.data or saved.data,
        settings=settings,
        minutes=length.minutes,
        epochs=length.epochs,
    )
