"""A training run that is ready to start."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from wfcli.data.loaders import Loader
from wfcli.models.base import Model
from wfcli.training.options import Options
from wfcli.training.recipes import Training
from wfcli.training.state import State, Status

CHECKPOINT_FILE = "model.safetensors"
LOG_FILE = "log.jsonl"
FIGURE_FILE = "validation.png"


@dataclass(frozen=True)
class Run:
    model: Model
    loader: Loader
    training: Training
    directory: Path
    device: torch.device
    options: Options  # with every default filled in
    provenance: dict[str, Any]
    should_compile: bool = False
    resumed_state: State | None = None

    @property
    def checkpoint_path(self) -> Path:
        return self.directory / CHECKPOINT_FILE

    def compute_progress(self, status: Status) -> float:
        if self.options.minutes is None:
            return min(1.0, status.pairs / ((self.options.epochs or 1) * self.training.epoch_pairs))
        return min(1.0, status.seconds / 60 / self.options.minutes)

    def get_initial_status(self) -> Status:
        status = self.resumed_state.status if self.resumed_state else Status()
        return replace(status, progress=self.compute_progress(status))
