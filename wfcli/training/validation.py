"""Validation: the loss and the dataset's metrics on held-out pairs, and the choice of the best weights."""

import math
from collections.abc import Sequence

import torch

from wfcli.completion.predict import predict_in_frame
from wfcli.devices import fork_seeded_rng, use_mixed_precision
from wfcli.errors import UsageError
from wfcli.evaluation.metrics.validation import compute_validation_metrics, get_validation_metrics
from wfcli.evaluation.report.columns import HIGHER_IS_BETTER
from wfcli.models.base import Model
from wfcli.pairs import Pairs
from wfcli.training.distributed import ProcessGroup
from wfcli.training.run import Run
from wfcli.training.state import Status


def _get_metric_keys(dataset: str, model: Model) -> tuple[str, ...]:
    return get_validation_metrics(dataset) if model.output == "points" else ()


def check_selection_metric(key: str, dataset: str, model: Model) -> None:
    if key not in (valid_keys := ("loss", *_get_metric_keys(dataset, model))):
        raise UsageError(
            f"select_by is {key!r}: for {model.name} on {dataset}, expected {', '.join(valid_keys)}"
        )


@torch.no_grad()
def _compute_means(run: Run, batches: Sequence[Pairs], process_group: ProcessGroup) -> dict[str, float]:
    dataset = run.options.dataset or ""
    metric_keys = _get_metric_keys(dataset, run.model)
    totals = dict.fromkeys(("loss", *metric_keys), 0.0)
    for pairs in batches:
        with fork_seeded_rng(0, run.device), use_mixed_precision(run.device):
            totals["loss"] += run.model.compute_loss(pairs).item() * len(pairs.scan)
        if metric_keys:
            predictions = predict_in_frame(run.model, pairs.scan, pairs.truth.shape[1], 0)
            for key, values in compute_validation_metrics(dataset, predictions, pairs.truth).items():
                totals[key] += values.sum().item()
    sums = process_group.sum_values(*totals.values())
    return {key: total / run.training.validation_pairs for key, total in zip(totals, sums, strict=True)}


def validate(run: Run, batches: Sequence[Pairs], process_group: ProcessGroup, status: Status) -> bool:
    """Record the results in `status`, and return whether these weights are the best so far."""
    with torch.compiler.set_stance("force_eager"):
        run.model.eval()
        means = _compute_means(run, batches, process_group)
        run.model.train()
    status.metrics = {key: value for key, value in means.items() if math.isfinite(value)}
    status.validation_loss = status.metrics.pop("loss", None)

    key = run.training.select_by
    best = status.best_validation_loss if key == "loss" else status.best_metrics.get(key)
    sign = -1 if key in HIGHER_IS_BETTER else 1
    is_best = sign * means[key] < (math.inf if best is None else sign * best)
    if is_best:
        status.best_validation_loss = status.validation_loss
        status.best_metrics = status.metrics
        status.best_step = status.steps
    return is_best
