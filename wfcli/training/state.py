"""`state.pt`, from which a stopped run resumes. It holds only tensors and plain values."""

import json
import os
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from wfcli.choices import SCANNED_SETS
from wfcli.errors import FileError
from wfcli.io.atomic_write import write_atomically
from wfcli.io.errors import wrap_file_errors, wrap_parser_errors
from wfcli.models.checkpoint import migrate_format_1
from wfcli.training.options import Options

FORMAT_VERSION = 2
STATE_FILE = "state.pt"


@dataclass
class Status:
    progress: float = 0.0  # from 0 to 1
    steps: int = 0
    pairs: int = 0
    skipped_steps: int = 0
    seconds: float = 0.0
    loss: float | None = None  # a running mean
    validation_loss: float | None = None
    best_validation_loss: float | None = None  # at `best_step`
    best_step: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)  # of the last validation
    best_metrics: dict[str, float] = field(default_factory=dict)  # at `best_step`


@dataclass(frozen=True)
class State:
    """Random generators are seeded by the step, so they have no state to save."""

    options: Options
    provenance: dict[str, Any]
    status: Status
    log: list[str]
    weights: dict[str, Tensor]
    optimisers: list[dict[str, Any]]


def save_state(directory: Path, state: State) -> None:
    plain = {
        "options": asdict(state.options),
        "provenance": state.provenance,
        "status": asdict(state.status),
        "log": state.log,
    }
    contents = {
        "format_version": FORMAT_VERSION,
        "plain": json.dumps(plain),
        "weights": state.weights,
        "optimisers": state.optimisers,
    }
    with write_atomically(directory / STATE_FILE) as temporary_path, temporary_path.open("wb") as file:
        torch.save(contents, file)
        file.flush()
        os.fsync(file.fileno())  # Otherwise a power failure could leave neither the old state nor the new.


def _migrate_format_1(plain: dict[str, Any]) -> None:
    options = plain["options"]
    options["architecture"], options["settings"] = migrate_format_1(options["model"], options["settings"])
    if options["dataset"] in SCANNED_SETS:
        # The scanner differs, so the next validation loss is not comparable with the stored best.
        plain["status"]["best_validation_loss"] = None
    if options["dataset"] == "synthetic":
        options["checksum"] = None  # The procedural series has more families, and so other names.


def load_state(directory: Path) -> State:
    path = directory / STATE_FILE
    description = "the state of a `wf train` run; start a new run with `init`"
    with wrap_file_errors(path), path.open("rb") as file, wrap_parser_errors(description):
        if zipfile.ZipFile(file).testzip():  # torch does not verify the checksums that it stores.
            raise ValueError("a checksum is wrong")
        file.seek(0)
        contents = torch.load(file, map_location="cpu", weights_only=True)
        if contents["format_version"] > FORMAT_VERSION:
            raise FileError(path, "the state is in a newer format than this wf reads; upgrade wf")
        plain = json.loads(contents["plain"])
        if contents["format_version"] == 1:
            _migrate_format_1(plain)
        return State(
            msgspec.convert(plain["options"], Options),
            plain["provenance"],
            msgspec.convert(plain["status"], Status),
            plain["log"],
            contents["weights"],
            contents["optimisers"],
        )
