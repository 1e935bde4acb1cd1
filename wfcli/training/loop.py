"""The training loop."""

import logging
import math
import time
from collections.abc import Callable

import numpy as np

from wfcli.data.loaders import VALIDATION_BATCH
from wfcli.devices import fork_seeded_rng
from wfcli.errors import WfError
from wfcli.training.distributed import ProcessGroup, record_signals
from wfcli.training.optimisers import compute_rate_factor, make_optimisers
from wfcli.training.run import Run
from wfcli.training.run_writer import open_run_writer
from wfcli.training.state import Status
from wfcli.training.step import Stepper
from wfcli.training.validation import validate

log = logging.getLogger(__name__)

MAX_CONSECUTIVE_SKIPS = 20
LOSS_AVERAGE_STEPS = 100


class Stopped(WfError):
    """A signal ended the run, after it had saved its state."""


def _record_step(run: Run, status: Status, loss: float, seconds: float) -> None:
    status.steps += 1
    status.pairs += run.training.batch
    status.seconds = seconds
    status.progress = run.compute_progress(status)
    if math.isnan(loss):
        status.skipped_steps += 1
    else:
        mean = loss if status.loss is None else status.loss
        status.loss = mean + (loss - mean) / min(status.steps, LOSS_AVERAGE_STEPS)


def train(run: Run, report: Callable[[Status], None] = lambda status: None) -> Status:
    """Train `run.model`, keeping its best weights in `run.checkpoint_path`. Call `report` after each step."""
    model = run.model.to(run.device).train()
    training = run.training
    status = run.get_initial_status()
    group = ProcessGroup.from_environment()
    optimisers = make_optimisers(model, training.optimiser, training.learning_rate, training.weight_decay)
    if run.resumed_state:
        for optimiser, saved in zip(optimisers, run.resumed_state.optimisers, strict=True):
            optimiser.load_state_dict(saved)

    with group.connect(run.device), open_run_writer(run, group) as writer, record_signals() as signals:
        starts = range(0, training.validation_pairs, VALIDATION_BATCH)[group.rank :: group.size]
        held_out = [run.loader.get_validation_batch(training.validation_pairs, start) for start in starts]
        if not run.resumed_state:
            is_best = validate(run, held_out, group, status)
            writer.write_validation(status, is_best)
            writer.write_state(optimisers, status)
        if run.should_compile:
            log.info("compiling the model, which takes a minute or two")
            for module in model.get_compilable_modules():
                module.compile(dynamic=False)
        stepper = Stepper(model, optimisers, group)
        start_time = time.monotonic() - status.seconds
        saved_seconds = status.seconds
        consecutive_skips = 0
        batches = run.loader.iterate_batches(status.steps, group.get_rows(training.batch))
        pairs = next(batches)

        while status.progress < 1:
            learning_rate = training.learning_rate * compute_rate_factor(status.steps, status.progress)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = learning_rate
            noise_seed = np.random.SeedSequence([run.options.seed, status.steps, group.rank]).generate_state(
                1
            )
            with fork_seeded_rng(int(noise_seed[0]), run.device):
                pending_loss = stepper.compute_gradients(pairs)
            pairs = next(batches)
            loss = stepper.apply_gradients(pending_loss)

            # All-reduce `seconds` and `should_stop`: ranks that leave the loop at different steps deadlock.
            own_seconds = time.monotonic() - start_time if group.is_leader else 0
            seconds, should_stop = group.sum_values(own_seconds, len(signals))
            validation_count = int(status.progress * training.validations)
            _record_step(run, status, loss, seconds)
            consecutive_skips = consecutive_skips + 1 if math.isnan(loss) else 0
            if consecutive_skips == MAX_CONSECUTIVE_SKIPS:
                raise WfError(
                    f"training has diverged; {run.checkpoint_path} holds the best weights; "
                    "lower learning_rate with `settings`"
                )
            writer.write_step(status, learning_rate)
            should_validate = int(status.progress * training.validations) > validation_count
            if should_validate:
                writer.write_validation(status, validate(run, held_out, group, status))
            if should_stop or should_validate or seconds - saved_seconds >= 60 * training.save_minutes:
                writer.write_state(optimisers, status)
                saved_seconds = seconds
            if should_stop and status.progress < 1:
                raise Stopped(
                    f"stopped at step {status.steps:,} and saved {run.directory}; continue with `resume`"
                )
            if should_validate:
                writer.write_figure(status)
            report(status)
    if status.best_step == 0:
        log.warning("validation never improved, so %s holds the starting weights", run.checkpoint_path)
    return status
