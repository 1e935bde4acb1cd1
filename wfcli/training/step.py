"""One optimisation step."""

import logging
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from wfcli.devices import use_mixed_precision
from wfcli.models.base import Model
from wfcli.pairs import Pairs
from wfcli.training.distributed import ProcessGroup

log = logging.getLogger(__name__)

MAX_GRADIENT_NORM = 1.0


class Stepper:
    """A step has two halves, so that the caller can prepare the next batch while a GPU works on this one."""

    def __init__(
        self,
        model: Model,
        optimisers: Sequence[torch.optim.Optimizer],
        process_group: ProcessGroup | None = None,
    ) -> None:
        self.model = model
        self.optimisers = optimisers
        self.process_group = process_group or ProcessGroup()
        self.compute_loss = self.process_group.wrap_loss(model)
        self.chunk_count = 1

    def _accumulate_gradients(self, pairs: Pairs) -> Tensor:
        self.model.zero_grad()
        batch_size = len(pairs.scan)
        chunk_size = math.ceil(batch_size / self.chunk_count)
        losses = []
        for start in range(0, batch_size, chunk_size):
            chunk = pairs.select(slice(start, start + chunk_size))
            with use_mixed_precision(chunk.scan.device):
                loss = self.compute_loss(chunk) * (len(chunk.scan) / batch_size)
            loss.backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def compute_gradients(self, pairs: Pairs) -> Tensor:
        """Return the loss, without waiting for the device. A batch that exceeds GPU memory is split."""
        while True:
            try:
                return self._accumulate_gradients(pairs)
            except torch.OutOfMemoryError:
                # A process that retried alone would leave the others waiting for its gradients.
                if self.process_group.size > 1 or self.chunk_count >= len(pairs.scan):
                    raise
            self.chunk_count *= 2
            log.info("the batch exceeds GPU memory; accumulating gradients over %d parts", self.chunk_count)

    def apply_gradients(self, loss: Tensor) -> float:
        """Update the weights and return the loss. If it or a gradient is not finite, only return NaN."""
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM, foreach=True)
        # The step's only wait for the device. All-reduced, so that every process skips or none does.
        (total,) = self.process_group.sum_values((loss + 0 * norm).item())
        if not math.isfinite(total):
            return math.nan
        for optimiser in self.optimisers:
            optimiser.step()
        return total / self.process_group.size


def train_step(model: Model, optimisers: Sequence[torch.optim.Optimizer], pairs: Pairs) -> float:
    stepper = Stepper(model, optimisers)
    return stepper.apply_gradients(stepper.compute_gradients(pairs))
