"""The processes that share one run under `torchrun`. A single process is a group of size 1."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn

from wfcli.devices import choose_device, parse_device
from wfcli.errors import UsageError
from wfcli.models.base import Model
from wfcli.pairs import Pairs


class _Objective(nn.Module):
    """Exposes `compute_loss` as `forward`, which is the method that DDP hooks."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, pairs: Pairs) -> Tensor:
        return self.model.compute_loss(pairs)


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @staticmethod
    def from_environment() -> "ProcessGroup":
        # Some schedulers set RANK alone; torchrun also sets LOCAL_RANK.
        if not {"RANK", "LOCAL_RANK", "WORLD_SIZE"} <= os.environ.keys():
            return ProcessGroup()
        return ProcessGroup(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def select_device(self, name: str) -> torch.device:
        if self.size == 1:
            return choose_device(name)
        # Only parsed, since `choose_device` would create a context on GPU 0 in every process.
        device = parse_device(name)
        if device.type != "cuda":
            return choose_device(name)
        if device.index is not None:
            raise UsageError(f"`device={name}`: under torchrun each process takes its own GPU; use cuda")
        return choose_device(f"cuda:{os.environ['LOCAL_RANK']}")

    def get_rows(self, batch_size: int) -> slice:
        return slice(self.rank * batch_size // self.size, (self.rank + 1) * batch_size // self.size)

    @contextmanager
    def connect(self, device: torch.device) -> Iterator[None]:
        if self.size == 1 or distributed.is_initialized():
            yield
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # Gradients go by nccl; the scalars that control the loop stay on the host, and go by gloo.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        try:
            yield
        finally:
            distributed.destroy_process_group()

    def wrap_loss(self, model: Model) -> Callable[[Pairs], Tensor]:
        """The model's loss, whose gradients are averaged over the processes."""
        return (
            model.compute_loss if self.size == 1 else nn.parallel.DistributedDataParallel(_Objective(model))
        )

    def sum_values(self, *values: float) -> list[float]:
        sums = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            distributed.all_reduce(sums)
        return sums.tolist()


@contextmanager
def record_signals() -> Iterator[list[int]]:
    """Record Ctrl-C and SIGTERM, so that the current step can finish and be saved.

    A second Ctrl-C stops at once, except with several processes, where the launcher repeats the first.
    """
    received: list[int] = []

    def record_signal(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received and ProcessGroup.from_environment().size == 1:
            raise KeyboardInterrupt
        received.append(number)

    # Only the main thread may set handlers.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, record_signal) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
