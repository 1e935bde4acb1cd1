"""The optimisers and the learning-rate schedule."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from wfcli.errors import UsageError
from wfcli.models.base import Model

WARM_UP_STEPS = 100
CONSTANT_FRACTION = 0.3
MOMENTUM = 0.95


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of (B, M, N) matrices near 1, by five quintic Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)


class BatchedMuon(torch.optim.Optimizer):
    """`torch.optim.Muon` with `match_rms_adamw` and the same state, batched over matrices of equal shape.

    torch launches about 20 kernels for each matrix, and uses bfloat16 on CPUs that only emulate it.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (options,) = self.param_groups
        matrices_by_shape = defaultdict(list)
        for matrix in options["params"]:
            if matrix.grad is not None:
                matrices_by_shape[matrix.shape].append(matrix)
                if "momentum_buffer" not in self.state[matrix]:
                    self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
        for shape, matrices in matrices_by_shape.items():
            buffers = [self.state[matrix]["momentum_buffer"] for matrix in matrices]
            gradients = torch.stack([matrix.grad for matrix in matrices])
            momenta = torch.stack(buffers).lerp_(gradients, 1 - MOMENTUM)
            updates = _orthogonalise(gradients.lerp_(momenta, MOMENTUM))
            weights = torch.stack(matrices).mul_(1 - options["lr"] * options["weight_decay"])
            weights.sub_(updates, alpha=options["lr"] * 0.2 * max(shape) ** 0.5)
            for matrix, weight, buffer, momentum in zip(matrices, weights, buffers, momenta, strict=True):
                matrix.copy_(weight)
                buffer.copy_(momentum)


def freeze_layers(model: nn.Module, layer_names: str) -> None:
    layers = dict(model.named_modules())
    for name in filter(None, layer_names.split(",")):
        if name not in layers:
            top_level = ", ".join(child for child, _ in model.named_children())
            raise UsageError(f"frozen names {name!r}, but the layers are {top_level} and their submodules")
        layers[name].requires_grad_(False)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise UsageError(f"frozen is {layer_names!r}, which leaves nothing to train")


def make_optimisers(
    model: Model, kind: str, learning_rate: float, weight_decay: float
) -> list[torch.optim.Optimizer]:
    if kind == "adam":
        return [torch.optim.AdamW(model.parameters(), learning_rate, weight_decay=weight_decay, fused=True)]
    parameters = list(model.named_parameters())
    matrices = [weight for name, weight in parameters if model.is_hidden_matrix(name, weight)]
    others = [weight for name, weight in parameters if not model.is_hidden_matrix(name, weight)]
    adam = torch.optim.AdamW(others, learning_rate, (0.9, 0.99), weight_decay=0, fused=True)
    return [adam, BatchedMuon(matrices, learning_rate, weight_decay)] if matrices else [adam]


def compute_rate_factor(step: int, progress: float) -> float:
    """Warm up, stay constant, then decay linearly to zero as `progress` reaches 1."""
    warm_up = max((step + 1) / WARM_UP_STEPS, progress / CONSTANT_FRACTION * 3)
    return min(warm_up, 1.0, max(0.0, 1 - progress) / (1 - CONSTANT_FRACTION))
