from dataclasses import replace

import pytest
import torch

from tests import miniatures
from wfcli import ops
from wfcli.data.batches import draw_pairs, select_shapes
from wfcli.errors import UsageError
from wfcli.models.checkpoint import build_model, locate_checkpoint
from wfcli.models.leap import LeapConfig, select_seed_targets


def test_any_count_of_outputs_adds_up():
    for outputs in [*range(512, 20_000, 97), 2048, 8192, 16384]:
        config = LeapConfig(outputs=outputs)
        assert 0 <= config.kept <= min(config.points, (outputs + 1) // 2)
        assert config.token_split < config.seed_split


@pytest.mark.parametrize("outputs", [33, 128, 1000])
def test_the_output_has_the_requested_count_and_a_parent_of_another_count_fits(outputs):
    parent = build_model("leap", miniatures.TINY["leap"])
    model = build_model("leap", miniatures.TINY["leap"] | {"outputs": outputs})
    scan = torch.rand(2, 64, 3)
    model.load_parent_weights(parent)
    cloud = model(scan)
    assert cloud.shape == (2, outputs, 3)
    assert torch.equal(cloud[:, : model.config.kept], scan[:, : model.config.kept])
    assert ops.chamfer(cloud[:, model.config.kept :], parent(scan))[0].max() < 1e-10


def test_seeds_aim_at_what_is_missing():
    ground_truth = torch.rand(1, 600, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor(
        [1, 0.3, 0]
    )
    targets = select_seed_targets(ground_truth[ground_truth[..., 0] < 0.5][None], ground_truth, 16)[0]
    assert len(targets.unique(dim=0)) == 16
    assert 0.5 < targets[:, 0].min() < 0.6
    assert len(select_seed_targets(ground_truth, ground_truth, 16)[0].unique(dim=0)) == 16


@pytest.mark.parametrize("name", miniatures.TINY)
def test_every_weight_gets_a_finite_gradient_even_from_identical_clouds(name):
    """DDP hangs on a weight that gets none."""
    model = build_model(name, miniatures.TINY[name])
    pairs = draw_pairs(select_shapes([], 1, 2, 0, 0), model.sizes, [0], torch.device("cpu"))
    cloud = pairs.scan
    model.compute_loss(
        replace(pairs, truth=cloud, normals=cloud, parts=(cloud[..., 0] > 0).long())
    ).backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in model.parameters())


def test_a_model_without_shipped_weights_suggests_training():
    with pytest.raises(UsageError, match="train it with `wf train`"):
        locate_checkpoint("leap")
