"""Checkpoints: one safetensors file holds the weights, the config, the frame and the provenance."""

import dataclasses
import json
import os
import threading
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.overrides import TorchFunctionMode

from wfcli.choices import MODELS, SHIPPED_MODELS
from wfcli.errors import FileError, UsageError
from wfcli.models.base import Model
from wfcli.models.config import load_config

FORMAT_VERSION = 2
MAX_HEADER_BYTES = 100_000_000  # the limit of the safetensors format
WEIGHTS_DIRECTORY = Path(__file__).parent.parent / "weights"
ARCHITECTURES = MODELS | {"pointwise-surface": "pointwise_surface.PointwiseSurface"}
# Two threads that forked the global generator at once would restore each other's state.
_BUILD_LOCK = threading.Lock()


@dataclass(frozen=True)
class Checkpoint:
    model: Model
    frame: str = "scan"
    provenance: dict[str, Any] = field(default_factory=dict)


class _SkipRandomWeights(TorchFunctionMode):
    """Leaves the matrices of new linear layers uninitialised. The meta device would import the compiler."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return None if function is torch.nn.init.kaiming_uniform_ else function(*args, **kwargs or {})


def get_model_class(architecture: str) -> type[Model]:
    if architecture not in ARCHITECTURES:
        raise UsageError(f"`model={architecture}`: choose from {', '.join(MODELS)}")
    module_name, _, class_name = ARCHITECTURES[architecture].rpartition(".")
    return getattr(import_module(f"wfcli.models.{module_name}"), class_name)


def build_model(architecture: str, settings: Mapping[str, Any]) -> Model:
    """Return a model with random weights. `settings` overrides fields of its config."""
    model_class = get_model_class(architecture)
    return model_class(load_config(model_class.config_type, settings))


def migrate_format_1(name: str, settings: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the architecture and the settings that reproduce a model stored in format 1."""
    if name == "surface":
        return "pointwise-surface", settings
    if name == "walkformer":
        return name, settings | {"grouping": "first"}
    return name, settings


def _compute_checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for key in sorted(tensors):
        checksum = zlib.crc32(tensors[key].cpu().contiguous().numpy().data, checksum)
    return checksum


def serialise_checkpoint(checkpoint: Checkpoint) -> bytes:
    """Parameters are stored in half precision, and buffers such as wave vectors exactly."""
    model = checkpoint.model
    tensors = model.state_dict() | {key: weight.detach().half() for key, weight in model.named_parameters()}
    metadata = {
        "format_version": FORMAT_VERSION,
        "model": model.name,
        "architecture": model.architecture,
        "config": dataclasses.asdict(model.config),
        "frame": checkpoint.frame,
        "provenance": checkpoint.provenance,
        "checksum": _compute_checksum(tensors),
    }
    return safetensors.torch.save(tensors, {"wf": json.dumps(metadata)})


def locate_checkpoint(name_or_path: str | PathLike[str]) -> Path:
    """Return the file for a shipped model's name, a run directory or a path."""
    is_shipped = name_or_path in SHIPPED_MODELS
    path = WEIGHTS_DIRECTORY / f"{name_or_path}.safetensors" if is_shipped else Path(name_or_path)
    if os.path.isdir(path):  # noqa: PTH112 - unlike the Path methods in Python 3.12, these two never raise
        path /= "model.safetensors"
    if not os.path.isfile(path):  # noqa: PTH113
        if name_or_path in MODELS.keys() - SHIPPED_MODELS:
            raise UsageError(f"{path} ships without weights; train it with `wf train` and give its directory")
        shipped = ", ".join(SHIPPED_MODELS)
        raise FileError(path, f"no such checkpoint; give a .safetensors file, or one of {shipped}")
    if path.name == "state.pt":
        raise UsageError(f"{path} is only for resuming a run; give the run's directory, {path.parent}")
    return path


def _read_file(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Parse from bytes: safetensors opens only UTF-8 paths, and returns no metadata for bytes."""
    with path.open("rb") as file:
        # The header is parsed first, so that a large file of another format is refused without reading it.
        header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), MAX_HEADER_BYTES)))
    metadata = json.loads(header["__metadata__"]["wf"])
    if metadata["format_version"] > FORMAT_VERSION:
        raise FileError(path, "the checkpoint is in a newer format than this wf reads; upgrade wf")
    tensors = safetensors.torch.load(path.read_bytes())
    if metadata["format_version"] == 1:
        metadata["architecture"], metadata["config"] = migrate_format_1(metadata["model"], metadata["config"])
    elif metadata["checksum"] != _compute_checksum(tensors):
        raise FileError(path, "damaged: the weights do not match their checksum; copy the file again")
    return metadata, {key: tensor.float() for key, tensor in tensors.items()}


def load_checkpoint(name_or_path: str | PathLike[str], device: torch.device | str = "cpu") -> Checkpoint:
    path = locate_checkpoint(name_or_path)
    try:
        metadata, tensors = _read_file(path)
        if not all(tensor.sum().isfinite() for tensor in tensors.values()):
            raise FileError(path, "the checkpoint's weights are not finite; use another")
        with _BUILD_LOCK, torch.random.fork_rng([]), _SkipRandomWeights():
            model = build_model(metadata["architecture"], metadata["config"])
        model.load_state_dict(tensors, assign=True)
        checkpoint = Checkpoint(model, metadata["frame"], metadata["provenance"])
    except OSError as error:
        raise FileError(path, error.strerror or "cannot be opened") from error
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise FileError(path, "damaged, or not a checkpoint from `wf train`; copy it again") from error
    # Outside the `try`, so that a device error is not reported as a damaged file.
    model.to(device, torch.float32).eval()
    return checkpoint


def load_model(name_or_path: str | PathLike[str], device: torch.device | str = "cpu") -> Model:
    """Return a shipped or trained model as a `torch.nn.Module` in evaluation mode."""
    return load_checkpoint(name_or_path, device).model
