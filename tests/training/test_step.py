import copy

import pytest
import torch

from tests import miniatures
from tests.data.analytic_shapes import CPU, SPHERE, create_shapes
from wfcli.data.batches import draw_pairs
from wfcli.models.checkpoint import build_model
from wfcli.training.optimisers import BatchedMuon, compute_rate_factor
from wfcli.training.step import Stepper


def test_batched_muon_matches_torch_and_loads_its_state():
    torch.manual_seed(0)
    expected = [torch.randn(shape, requires_grad=True) for shape in [(16, 48), (48, 16), (16, 48)]]
    reference = torch.optim.Muon(expected, 0.1, 0.05, adjust_lr_fn="match_rms_adamw")
    for matrix in expected:
        matrix.grad = torch.randn_like(matrix)
    reference.step()
    initial = [matrix.detach().clone() for matrix in expected]
    actual = [matrix.clone().requires_grad_() for matrix in initial]
    optimiser = BatchedMuon(actual, 0.1, 0.05)
    optimiser.load_state_dict(copy.deepcopy(reference.state_dict()))
    for _ in range(3):
        for one, other in zip(actual, expected, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        optimiser.step()
        reference.step()
    for one, other, start in zip(actual, expected, initial, strict=True):
        assert (one - other).norm() < 0.03 * (other - start).norm()  # torch iterates in bfloat16


def test_the_learning_rate_warms_up_holds_and_decays_to_zero():
    factors = [compute_rate_factor(*point) for point in [(9, 0.001), (500, 0.25), (900, 0.65), (999, 1)]]
    assert factors == pytest.approx([0.1, 1, 0.5, 0])


def test_a_batch_that_exceeds_gpu_memory_is_split_and_gives_the_same_gradients(monkeypatch):
    monkeypatch.setattr(
        "wfcli.training.step.use_mixed_precision", lambda device: torch.autocast("cpu", enabled=False)
    )
    model = build_model("surface", miniatures.TINY["surface"])
    pairs = draw_pairs(create_shapes(SPHERE, 5), model.sizes, [0], CPU)
    expected_loss = Stepper(model, []).compute_gradients(pairs)
    expected_gradients = [weight.grad for weight in model.parameters()]
    compute_loss = model.compute_loss

    def compute_loss_of_two_pairs(pairs):
        if len(pairs.scan) > 2:
            raise torch.OutOfMemoryError
        return compute_loss(pairs)

    model.compute_loss = compute_loss_of_two_pairs
    torch.testing.assert_close(Stepper(model, []).compute_gradients(pairs), expected_loss)
    torch.testing.assert_close([weight.grad for weight in model.parameters()], expected_gradients)
