from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.data.analytic_shapes import CPU, SPHERE, create_shapes
from wfcli.data.batches import draw_pairs
from wfcli.models.evidence_features import probe_free_space
from wfcli.models.surface import Surface, SurfaceConfig
from wfcli.models.trunk import ATTENTION_SCALE, Rotary, _attend, split_heads
from wfcli.pairs import ScanBatch


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = Surface(SurfaceConfig(points=128, tokens=16, width=64, blocks=2, head_width=64, queries=16))
    for weight in model.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.1)
    return model


@torch.no_grad()
def compute_logits(model, scan, centres):
    return model.decode(scan, model.encode(scan), centres)


def test_the_network_reproduces_the_prototypes_outputs(test_data):
    directory = test_data.parent / "reference"
    if not directory.is_dir():
        pytest.skip("the prototype's weights and outputs are not beside WF_TEST_DATA")
    model = Surface(SurfaceConfig())
    model.load_state_dict(safetensors.torch.load_file(directory / "large.safetensors"))
    with np.load(directory / "expected.npz") as arrays:
        expected = {key: torch.from_numpy(array) for key, array in arrays.items()}
    scan = ScanBatch(*(expected[key] for key in ScanBatch._fields))
    with torch.no_grad():
        code = model.encode(scan)
        logits = model.decode(scan, code, expected["centers"])
    torch.testing.assert_close(logits, expected["logits"], atol=2e-4, rtol=0)
    directions = torch.cat([code.up, code.view_direction], 1)
    torch.testing.assert_close(directions, expected["predicted_directions"], atol=1e-5, rtol=0)


def test_rotary_attention_depends_on_offsets_and_not_on_positions():
    torch.manual_seed(0)
    rotary = Rotary()
    features = torch.randn(1, 5, 64)
    positions = torch.rand(1, 5, 3)

    def compute_scores(positions):
        heads = split_heads(features, rotary(positions))
        return heads @ heads.mT

    torch.testing.assert_close(compute_scores(positions + 0.3), compute_scores(positions), atol=1e-3, rtol=0)
    assert (compute_scores(positions * 2) - compute_scores(positions)).abs().max() > 1


def test_logits_depend_on_neither_other_queries_nor_other_scans(model):
    points = torch.rand(2, 128, 3)
    centres = torch.rand(2, 40, 3)
    expected = compute_logits(model, ScanBatch.from_points(points), centres)
    assert expected.std() > 0.1
    actual = compute_logits(model, ScanBatch.from_points(points[1:]), centres[1:, 7:9])
    torch.testing.assert_close(actual, expected[1:, 7:9], atol=1e-4, rtol=0)


@pytest.mark.parametrize("field", ["directions", "up", "support", "free_depth"])
def test_each_kind_of_evidence_changes_the_logits(model, field):
    scan = ScanBatch.from_points(torch.rand(1, 128, 3))
    centres = torch.rand(1, 8, 3)
    with_evidence = scan._replace(**{field: torch.ones_like(getattr(scan, field))})
    assert (
        compute_logits(model, with_evidence, centres) - compute_logits(model, scan, centres)
    ).abs().max() > 0.01


def test_free_space_is_in_front_of_the_pixels_depth():
    projection = torch.tensor([[[1.0, 0, 1, 0], [0, 1, 1, 0], [0, 0, 1, 0]]])
    free_depth = torch.tensor([[[1.0, 2], [3, 4]]])
    centres = torch.tensor([[[0.5, -0.5, 1.9], [-0.5, 0.5, 2.9], [9, 9, 3.9]]])
    is_free = probe_free_space(centres, torch.tensor([[0, 0, 0], [0, 0, 0.2]]), projection, free_depth)
    assert is_free[0].tolist() == [[True, False]] * 3


def test_thin_parts_weigh_double_in_the_loss(model):
    pairs = draw_pairs(create_shapes(SPHERE, 2), model.sizes, [0], CPU)
    probability = compute_logits(model, pairs.evidence, pairs.queries).double().sigmoid()
    cross_entropy = -torch.where(pairs.inside, probability, 1 - probability).log()
    actual = model.compute_losses(replace(pairs, is_thin=pairs.inside))[0].item()
    assert actual == pytest.approx((cross_entropy * (1 + pairs.inside)).mean().item(), rel=1e-4)


def test_attention_matches_torch():
    queries, keys, values = torch.randn(3, 2, 2, 9, 64)
    expected = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, scale=ATTENTION_SCALE)
    torch.testing.assert_close(_attend(queries, keys, values), expected)
