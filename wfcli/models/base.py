"""The interface that training, checkpoints and completion require of a model."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from wfcli.pairs import Pairs, PairSizes, ScanBatch


class Model(nn.Module):
    name: ClassVar[str]
    config_type: ClassVar[type]
    output: ClassVar[str]  # points, field, labels or code

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    @property
    def architecture(self) -> str:
        """The key under which checkpoints store this class. Several architectures may share a `name`."""
        return self.name

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def sizes(self) -> PairSizes:
        raise NotImplementedError

    def compute_loss(self, pairs: Pairs) -> Tensor:
        raise NotImplementedError

    def load_parent_weights(self, parent: "Model") -> None:
        """Copy the weights of a model of the same class. Raise RuntimeError if their shapes differ."""
        self.load_state_dict(parent.state_dict())

    def get_compilable_modules(self) -> list[nn.Module]:
        """Return the modules that gain from `torch.compile`. Identical modules share compiled code."""
        return []

    def is_hidden_matrix(self, name: str, parameter: Tensor) -> bool:
        """Whether Muon updates the parameter. AdamW updates vectors and narrow input and output layers."""
        return parameter.ndim == 2 and min(parameter.shape) >= 16


class PointModel(Model):
    """A model that predicts a complete cloud."""

    output = "points"
    # If true, each pass gives different points, so several passes give a denser cloud.
    draws_noise: ClassVar[bool] = False

    def forward(self, scan: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Map a (B, N, 3) scan to a (B, M, 3) cloud. Noise comes from `generator`, or from the global one."""
        raise NotImplementedError


class Code(NamedTuple):
    """The encoding of a batch of scans."""

    memories: list[tuple[Tensor, Tensor]]  # the keys and values of each decoder layer
    up: Tensor  # (B, 3): the expected direction against gravity; its norm is the certainty
    view_direction: Tensor  # (B, 3): the expected mean direction toward the sensor, likewise

    def select(self, rows: slice | Tensor) -> "Code":
        memories = [(keys[rows], values[rows]) for keys, values in self.memories]
        return Code(memories, self.up[rows], self.view_direction[rows])


class FieldModel(Model):
    """A model that predicts the logit that a position lies inside the object."""

    output = "field"
    # If false, the model reads only `ScanBatch.points`, and its frame must be fitted without `up`.
    uses_evidence: ClassVar[bool]

    def encode(self, scan: ScanBatch) -> Code:
        raise NotImplementedError

    def decode(self, scan: ScanBatch, code: Code, centres: Tensor) -> Tensor:
        """Return (B, Q, 216) logits at each of the (B, Q, 3) `centres` plus `NODE_OFFSETS`."""
        raise NotImplementedError
