"""Random tensors for one batch, drawn on the device that uses them."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

ALL_ROWS = slice(None)


class BatchRandomGenerator:
    """Every draw has the batch as its first dimension, followed by the requested dimensions.

    It draws for the whole batch and returns `rows`, so a row is the same in every process that shares it.
    """

    def __init__(
        self, key: Sequence[int], batch_size: int, device: torch.device, rows: slice = ALL_ROWS
    ) -> None:
        seed = int(np.random.SeedSequence(key).generate_state(1)[0])
        self.generator = torch.Generator(device).manual_seed(seed)
        self.key = key
        self.batch_size = batch_size
        self.device = device
        self.rows = rows
        self.default_shape: tuple[int, ...] = ()

    @property
    def row_count(self) -> int:
        return len(range(self.batch_size)[self.rows])

    def with_default_shape(self, *shape: int) -> "BatchRandomGenerator":
        """Return a view of this stream whose draws have `shape` unless they request another."""
        view = copy.copy(self)
        view.default_shape = shape
        return view

    def split(self, index: int) -> tuple["BatchRandomGenerator", "BatchRandomGenerator"]:
        """Return independent generators for the batch's rows before `index`, and from `index` on."""
        start, stop, _ = self.rows.indices(self.batch_size)
        later_rows = slice(max(start - index, 0), max(stop - index, 0))
        return (
            BatchRandomGenerator([*self.key, 1, 1], index, self.device, slice(start, stop)),
            BatchRandomGenerator([*self.key, 1, 2], self.batch_size - index, self.device, later_rows),
        )

    def _allocate(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(self.batch_size, *(shape or self.default_shape), device=self.device)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self._allocate(shape).uniform_(low, high, generator=self.generator)[self.rows]

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def normal(self, *shape: int) -> Tensor:
        return self._allocate(shape).normal_(generator=self.generator)[self.rows]

    def bernoulli(self, probability: float | Tensor, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability

    def sample_indices(self, weights: Tensor, count: int) -> Tensor:
        """Return (B, count) stratified, shuffled indices into (B, N) `weights`, in proportion to them."""
        cumulative = weights.cumsum(1, dtype=torch.float32)
        strata = torch.randperm(count, generator=self.generator, device=self.device)
        targets = (strata + self.uniform(0.01, 0.99, count)) / count * cumulative[:, -1:]
        return torch.searchsorted(cumulative, targets).clamp(max=weights.shape[1] - 1)
