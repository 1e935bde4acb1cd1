"""Each variant of the paper's Tables 6 to 8 trains, and differs from the default as the paper says."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from tests.models.test_walkformer import SMALL, create_pairs, randomise_weights, sample_cloud
from wfcli import ops
from wfcli.errors import UsageError
from wfcli.evaluation.report.ablations import ABLATIONS
from wfcli.models.checkpoint import Checkpoint, load_model, serialise_checkpoint
from wfcli.models.config import load_config
from wfcli.models.walkformer import WalkFormer, similarity_sampling
from wfcli.ops import reference
from wfcli.training.optimisers import make_optimisers
from wfcli.training.step import train_step

TWO_STEPS = replace(SMALL, radii=(1.0, 0.1))
VARIANTS = {
    " ".join(f"{key}={value}" for key, value in variant.settings.items()): variant.scale_settings(
        SMALL.points
    )
    for table in ABLATIONS["walkformer"].values()
    for variant in table.variants
    if variant.settings
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def variant(**settings):
    return randomise_weights(WalkFormer(replace(TWO_STEPS, **settings))).eval()


def seeded_call(function, *arguments):
    torch.manual_seed(1)
    return function(*arguments)


@pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)
def test_every_variant_learns_with_all_its_weights_and_reopens(settings, tmp_path):
    model = WalkFormer(replace(TWO_STEPS, **settings))
    scan = sample_cloud()
    pairs = create_pairs(scan, scan + torch.tensor([1.0, 0, 0]))
    optimisers = make_optimisers(model, "adam", 0.02, 0)
    losses = [train_step(model, optimisers, pairs) for _ in range(6)]
    assert losses[-1] < 0.95 * losses[0]
    # Training over several processes fails on a weight that gets no gradient.
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []
    (tmp_path / "model.safetensors").write_bytes(serialise_checkpoint(Checkpoint(model)))
    assert load_model(tmp_path).config == model.config


def test_each_sampler_chooses_the_starting_points():
    points = sample_cloud()
    actual = {}
    for sampler in ("fps", "mds", "nss"):
        model = variant(sampler=sampler)
        actual[sampler] = seeded_call(model.deform, points)[0].starts
    features = seeded_call(model.steps[0].sample, points, 64)[0]
    assert torch.equal(actual["fps"], reference.fps(points, 64))
    assert torch.equal(actual["mds"], ops.mds(points, 64))
    assert torch.equal(actual["nss"], similarity_sampling(points, features, actual["fps"], 0.25, 8))
    assert len({frozenset(starts[0].tolist()) for starts in actual.values()}) == 3


@pytest.mark.parametrize("moved", [32, 64, 128])
def test_a_step_tells_which_points_it_moved_and_where_their_walks_went(moved):
    model = variant(moved=moved)
    points = sample_cloud()
    stages = seeded_call(model.deform, points)
    assert torch.equal(stages[0].before, points)
    assert torch.equal(stages[1].before, stages[0].after)
    assert torch.equal(stages[1].after, seeded_call(model, points))
    for stage in stages:
        changed = (stage.after != stage.before).any(-1)[0].nonzero()[:, 0]
        assert changed.tolist() == sorted(stage.starts[0].tolist())
        assert stage.nodes.shape == (1, moved, 6)
        assert torch.equal(stage.nodes[..., 0], stage.starts)
        ranks = reference.squared_distances(stage.before, stage.before)[0].argsort(1).argsort(1)
        assert ranks[stage.nodes[0, :, :-1], stage.nodes[0, :, 1:]].unique().tolist() == [*range(1, 9)]


def gru(unit, x, s):
    (xr, xz, xh) = (unit.cell.weight_ih @ x + unit.cell.bias_ih).chunk(3)
    (sr, sz, sh) = (unit.cell.weight_hh @ s + unit.cell.bias_hh).chunk(3)
    r = (xr + sr).sigmoid()
    z = (xz + sz).sigmoid()
    return z * s + (1 - z) * (xh + r * sh).tanh()


def normed(layers, *parts):
    return layers[1](layers[0](torch.cat(parts)))


def rpa(unit, x, s):
    z = normed(unit.update, x, s).sigmoid()
    r = normed(unit.reset, x, s).sigmoid()
    return (1 - z) * x + z * normed(unit.candidate[0], x, r * s).relu()


MERGES = {
    "add": lambda unit, x, s: x + s,
    "concat": lambda unit, x, s: normed(unit.mlp[0], x, s).relu(),
    "gru": gru,
    "rpa": rpa,
}


@pytest.mark.parametrize("path", MERGES)
def test_a_rival_of_the_route_transformer_merges_with_the_walk_that_ended_nearest(path):
    model = variant(path=path)
    walked = []
    unit = model.steps[1].route
    model.steps[1].selector.register_forward_hook(
        lambda module, recorded_inputs, result: walked.append(result[0])
    )
    first, second = model.deform(sample_cloud())
    for i, start in enumerate(second.starts[0, :12]):
        j = (first.after[0, first.starts[0]] - second.before[0, start]).norm(dim=1).argmin()
        expected = [MERGES[path](unit, x, s) for x, s in zip(walked[0][0, i], first.walks[0, j], strict=True)]
        torch.testing.assert_close(second.walks[0, i], torch.stack(expected))


@pytest.mark.parametrize("path", ["none", "route", *MERGES])
def test_only_without_a_path_does_a_step_ignore_the_previous_walks(path):
    model = variant(path=path)
    first = model.deform(sample_cloud())[0]
    others = first._replace(walks=torch.randn_like(first.walks))
    results = [seeded_call(model.steps[1], first.after, previous, 1).after for previous in (first, others)]
    assert torch.equal(*results) == (path == "none")


@pytest.mark.parametrize(("matching", "moving"), [(0, 0), (1, 0), (0, 0.1)])
def test_the_three_losses(matching, moving):
    model = variant(matching_weight=matching, moving_weight=moving)
    scan = sample_cloud()
    truth = sample_cloud()
    expected = 0
    for stage in seeded_call(model.deform, scan):
        distances = torch.cdist(stage.after[0].double(), truth[0].double())
        expected += distances.amin(0).mean() + distances.amin(1).mean()
        expected += matching * distances[stage.starts[0]].amin(1).mean()
        expected += moving * (stage.after - stage.before).norm(dim=2).mean()
    torch.testing.assert_close(seeded_call(model.compute_loss, create_pairs(scan, truth)), expected.float())


TABLE_8 = {
    "start": lambda i, j, q: [i],
    "neighbours": lambda i, j, q: [j, i],
    "walk": lambda i, j, q: [q, i],
    "relative_neighbours": lambda i, j, q: [j - i, i],
    "relative_walk": lambda i, j, q: [q - i, i],
    "relative_both": lambda i, j, q: [j - i, q - i, i],
}


@pytest.mark.parametrize("name", TABLE_8)
def test_the_input_features_of_table_8(name):
    model = variant(path="none", features=name)
    points = sample_cloud()
    step = model.steps[0]
    head = model.steps[0].displacement
    stage = seeded_call(model.deform, points)[0]
    f = seeded_call(step.sample, points, 64)[0][0]
    walks = name in ("walk", "relative_walk", "relative_both")
    assert any("selector" in key for key in model.state_dict()) == walks
    maps = [layer.weight for layer in (head.of_neighbours, head.of_relative, head.of_start) if layer]
    for i, nodes in zip(stage.starts[0, :12], stage.nodes[0], strict=False):
        neighbours = (points[0] - points[0, i]).norm(dim=1).argsort()[1:6]
        others = zip(neighbours, nodes[1:] if walks else neighbours, strict=True)
        rows = torch.stack([torch.cat(TABLE_8[name](f[i], f[j], f[q])) for j, q in others])
        pooled = head.activation(functional.linear(rows, torch.cat(maps, 1), head.of_start.bias)).amax(0)
        torch.testing.assert_close(
            stage.after[0, i], points[0, i] + (0.15 * head.out(head.mlp(pooled))).tanh()
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampler": "random"}, "nss, fps, mds"),
        ({"path": "lstm"}, "path is 'lstm'"),
        ({"features": "all"}, "features is 'all'"),
        ({"features": "start"}, "set path=none"),
    ],
)
def test_wrong_choices_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        load_config(type(SMALL), settings)
