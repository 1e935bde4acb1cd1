"""Writes a run's checkpoint, state, log and figure. Only the leading process writes."""

import json
import logging
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

import torch
from filelock import FileLock, Timeout

import wfcli
from wfcli.completion.predict import predict_in_frame
from wfcli.data.loaders import VALIDATION_BATCH
from wfcli.errors import FileError, UsageError
from wfcli.evaluation.report.figures import CaseClouds, write_case_figure
from wfcli.formatting import format_count
from wfcli.io.atomic_write import remove_on_commit, remove_temporary_files, write_atomically
from wfcli.io.errors import wrap_file_errors
from wfcli.models.checkpoint import Checkpoint, serialise_checkpoint
from wfcli.training.distributed import ProcessGroup
from wfcli.training.run import CHECKPOINT_FILE, FIGURE_FILE, LOG_FILE, Run
from wfcli.training.state import STATE_FILE, State, Status, save_state

log = logging.getLogger(__name__)

FIGURE_INTERVAL_SECONDS = 120
SCALAR_INTERVAL_STEPS = 20


@contextmanager
def _skip_if_in_use() -> Iterator[None]:
    """Windows cannot replace a file that a viewer has open. The next validation writes it again."""
    try:
        yield
    except FileError as error:
        if not isinstance(error.__cause__, PermissionError):
            raise
        log.warning("%s", error)


class RunWriter:
    def __init__(self, run: Run, process_group: ProcessGroup, tensorboard_writer: Any) -> None:
        self.run = run
        self.process_group = process_group
        self.tensorboard_writer = tensorboard_writer
        # Lines that a killed run logged after its last save are written again.
        self.log_lines = list(run.resumed_state.log) if run.resumed_state else []
        self.last_figure_seconds = 0.0

    def _write_scalars(self, values: Mapping[str, float | None], step: int) -> None:
        for key, value in values.items():
            if self.tensorboard_writer and value is not None:
                self.tensorboard_writer.add_scalar(key, value, step)

    def write_step(self, status: Status, learning_rate: float) -> None:
        if status.steps % SCALAR_INTERVAL_STEPS == 0:
            self._write_scalars({"loss": status.loss, "learning_rate": learning_rate}, status.steps)

    def write_validation(self, status: Status, is_best: bool) -> None:
        if not self.process_group.is_leader:
            return
        if is_best:
            self._write_checkpoint(status)
        self.log_lines.append(json.dumps(asdict(status)) + "\n")
        with _skip_if_in_use(), write_atomically(self.run.directory / LOG_FILE) as temporary_path:
            temporary_path.write_text("".join(self.log_lines), encoding="utf-8")
        self._write_scalars({"validation_loss": status.validation_loss, **status.metrics}, status.steps)

    def write_state(self, optimisers: Sequence[torch.optim.Optimizer], status: Status) -> None:
        if self.process_group.is_leader:
            run = self.run
            optimiser_states = [optimiser.state_dict() for optimiser in optimisers]
            weights = run.model.state_dict()
            save_state(
                run.directory,
                State(run.options, run.provenance, status, self.log_lines, weights, optimiser_states),
            )

    def write_figure(self, status: Status) -> None:
        run = self.run
        pair_count = min(run.training.pictured, VALIDATION_BATCH)
        # Drawing takes seconds, which a short run cannot spend at every validation.
        is_due = status.progress == 1 or status.seconds - self.last_figure_seconds >= FIGURE_INTERVAL_SECONDS
        if not (self.process_group.is_leader and pair_count and is_due) or run.model.output == "labels":
            return
        self.last_figure_seconds = status.seconds
        pairs = run.loader.get_validation_batch(pair_count, 0)
        point_count = max(run.model.sizes.truth, 3 * run.model.sizes.scan)
        with torch.compiler.set_stance("force_eager"):
            predictions = predict_in_frame(run.model.eval(), pairs.scan, point_count, 0)
        run.model.train()
        up = torch.zeros_like(pairs.scan[:, 0]) if pairs.up is None else pairs.up
        clouds = (tensor.double().cpu().numpy() for tensor in (pairs.scan, predictions, pairs.truth, up))
        cases = [
            (f"Validation pair {number}, step {status.steps:,}", CaseClouds(*case))
            for number, case in enumerate(zip(*clouds, strict=True), 1)
        ]
        with _skip_if_in_use():
            write_case_figure(run.directory / FIGURE_FILE, cases)

    def _write_checkpoint(self, status: Status) -> None:
        run = self.run
        cpu_description = format_count(torch.get_num_threads(), f"{platform.machine()} CPU thread")
        provenance = run.provenance | {
            "versions": {"wf": wfcli.__version__, "torch": str(torch.__version__)},
            "hardware": torch.cuda.get_device_name(run.device)
            if run.device.type == "cuda"
            else cpu_description,
            "processes": self.process_group.size,
            "seed": run.options.seed,
            "training": asdict(run.training),
            "status": asdict(status),
        }
        checkpoint = Checkpoint(run.model, run.options.frame or "scan", provenance)
        with write_atomically(run.checkpoint_path) as temporary_path:
            temporary_path.write_bytes(serialise_checkpoint(checkpoint))


@contextmanager
def open_run_writer(run: Run, process_group: ProcessGroup) -> Iterator[RunWriter]:
    """Lock the directory against other runs. The operating system releases the lock of a killed process."""
    with ExitStack() as stack:
        tensorboard_writer = None
        if process_group.is_leader:
            with wrap_file_errors(run.directory):
                try:
                    stack.enter_context(FileLock(run.directory / ".lock", timeout=0))
                except Timeout as error:
                    raise UsageError(f"{run.directory} is in use by another run") from error
                for name in (CHECKPOINT_FILE, STATE_FILE, LOG_FILE, FIGURE_FILE):
                    remove_temporary_files(run.directory / name)
                if not run.resumed_state:
                    remove_on_commit(run.directory / STATE_FILE)
                    remove_on_commit(run.directory / FIGURE_FILE)
            if run.options.tensorboard:
                from torch.utils.tensorboard import SummaryWriter

                steps = run.get_initial_status().steps
                summary_writer = SummaryWriter(run.directory / "tensorboard", purge_step=steps + bool(steps))
                tensorboard_writer = stack.enter_context(summary_writer)
        yield RunWriter(run, process_group, tensorboard_writer)
