"""SA-Net's equations against direct transcriptions, and each variant against the default."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from wfcli.data.batches import draw_pairs, select_shapes
from wfcli.errors import UsageError
from wfcli.models.checkpoint import build_model, get_model_class
from wfcli.models.config import select_fields
from wfcli.models.sanet.attention import CosineAttention, LearnableAttention, NoAttention
from wfcli.models.sanet.folding import DownModule, FoldingBlock, UpModule, plane_grid
from wfcli.training.optimisers import make_optimisers
from wfcli.training.step import train_step

SMALL = {"points": 128, "regions": (32, 16), "group": 4, "width": 16, "code": 32, "levels": (8, 16, 32, 128)}


def shaken(module):
    """New layers start at zero, where any formula would agree."""
    for weight in module.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.1)
    return module.requires_grad_(False)


def build_small_model(name="sanet", **settings):
    torch.manual_seed(0)
    return build_model(name, select_fields(get_model_class(name).config_type, SMALL) | settings)


@pytest.fixture(scope="module")
def pairs():
    return draw_pairs(select_shapes([], 1, 3, 0, 0), build_small_model().sizes, [0], torch.device("cpu"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)


@pytest.mark.parametrize("attends_to_itself", [True, False], ids=["eq1", "eq3"])
def test_learnable_attention_is_eq_1_to_3(attends_to_itself):
    attention = shaken(LearnableAttention(32))
    p = torch.randn(5, 32)
    r = p if attends_to_itself else torch.randn(7, 32)

    def h(x):
        return attention.query(x) / math.sqrt(8)

    def g(x):
        return attention.leave(attention.value(x))

    raised = [[math.exp(h(p_j) @ attention.key(r_k)) for r_k in r] for p_j in p]
    a = torch.tensor([[value / sum(row) for value in row] for row in raised])
    fused = torch.stack([p[j] + sum(a[j, k] * g(r[k]) for k in range(len(r))) for j in range(len(p))])
    torch.testing.assert_close(attention.compute_scores(p[None], r[None])[0], a)
    torch.testing.assert_close(attention(p[None], r[None])[0], fused)


@pytest.mark.parametrize(("averaged", "fraction"), [(False, 1), (True, 1 / 7)])
def test_cosine_attention_is_eq_4_and_2_with_no_softmax(averaged, fraction):
    attention = shaken(CosineAttention(16, averaged))
    p = torch.randn(5, 16)
    r = torch.randn(7, 16)
    a = torch.tensor([[r_k @ p_j / (r_k.norm() * p_j.norm()) for r_k in r] for p_j in p])
    fused = torch.stack(
        [p[j] + fraction * sum(a[j, k] * attention.value(r[k]) for k in range(7)) for j in range(5)]
    )
    assert a.min() < 0
    torch.testing.assert_close(attention.compute_scores(p[None], r[None])[0], a)
    torch.testing.assert_close(attention(p[None], r[None])[0], fused)


@pytest.mark.parametrize("count", [64, 256, 512, 2048, 2116])
def test_a_grid_is_spread_evenly_over_the_46_by_46_plane(count):
    cells = (plane_grid(count).double().numpy() + 1) / 2 * 45
    np.testing.assert_allclose(cells, cells.round(), atol=1e-4)
    assert len(np.unique(cells.round(), axis=0)) == count
    lattice = np.indices((46, 46)).reshape(2, -1).T
    assert cKDTree(cells).query(lattice)[0].max() <= 1.3 * 46 / count**0.5


@pytest.mark.parametrize(("parents", "children"), [(64, 256), (256, 512), (512, 2048)])
def test_children_lie_around_their_parent_on_the_plane(parents, children):
    offsets = plane_grid(children).unflatten(0, (parents, -1)) - plane_grid(parents)[:, None]
    assert offsets.norm(dim=2).median() < 2 / parents**0.5


def test_the_up_module_copies_folds_into_3d_and_attends():
    up = shaken(UpModule(16, 4, 12, "learnable"))
    features = torch.randn(4, 16)
    to_hidden = torch.cat([up.fold_feature.weight, up.fold_grid.weight], 1)
    to_change = torch.cat([up.of_feature.weight, up.of_codeword.weight], 1)
    grid = up.grid.flatten(0, 1)
    children = []
    torch.testing.assert_close(grid[:, :2], plane_grid(12))
    for child, copy in enumerate(features.repeat_interleave(3, 0)):
        normal = up.norm(copy)
        codeword = up.to_codeword(
            (to_hidden @ torch.cat([normal, grid[child]]) + up.fold_feature.bias).relu()
        )
        assert codeword.shape == (3,)
        children.append(
            copy + up.mix((to_change @ torch.cat([normal, codeword]) + up.of_feature.bias).relu())
        )
    expanded = torch.stack(children)[None]
    torch.testing.assert_close(up(features[None]), up.attention(expanded, expanded))


def test_the_down_module_joins_the_children_of_one_parent():
    down = shaken(DownModule(16, 3))
    children = torch.randn(1, 12, 16)
    other = children.clone()
    other[0, 4] += torch.randn(16)
    assert (down(children) != down(other)).any(2).tolist() == [[False, True, False, False]]
    family = children[0, 3:6]
    torch.testing.assert_close(down(children)[0, 1], family.mean(0) + down.mlp(torch.cat(list(family))))


def test_a_folding_block_goes_up_down_and_up():
    block = shaken(FoldingBlock(32, 16, 4, 8, "learnable"))
    features = torch.randn(2, 4, 32)
    low = block.enter(features)
    high = block.up(low)
    error = block.down(high) - low
    torch.testing.assert_close(block(features), high + block.up_again(error))
    assert not torch.equal(block.up.mix.weight, block.up_again.mix.weight)


def test_the_levels_have_the_sizes_of_the_paper():
    model = build_model("sanet", {}).requires_grad_(False)
    cloud, levels = model.unfold(torch.rand(1, 2048, 3) - 0.5)
    assert cloud.shape == (1, 2048, 3)
    assert [level.regions.features.shape[1:] for level in levels] == [(1, 512), (256, 256), (512, 128)]
    assert [level.features.shape[1:] for level in levels] == [(64, 512), (256, 256), (512, 128)]


def exact_terms(model, pairs):
    """EMD and CD-L2 by scipy."""
    emd = []
    chamfer = []
    for cloud, truth in zip(model(pairs.scan).detach().numpy(), pairs.truth.numpy(), strict=True):
        distances = cdist(cloud, truth)
        emd.append(distances[linear_sum_assignment(distances)].mean())
        chamfer.append((distances.min(0) ** 2).mean() + (distances.min(1) ** 2).mean())
    return np.mean(emd), np.mean(chamfer)


@pytest.mark.parametrize(
    ("settings", "of_emd", "of_chamfer"),
    [({}, 1, 10), ({"chamfer_weight": 0}, 1, 0), ({"emd_weight": 0}, 0, 10)],
    ids=["eq5", "emd-alone", "cd-alone"],
)
def test_the_loss_is_eq_5(pairs, settings, of_emd, of_chamfer):
    model = build_small_model(**settings)
    emd, chamfer = exact_terms(model, pairs)
    matched = model.compute_loss(pairs).item() - of_chamfer * chamfer
    assert of_emd * emd - 1e-5 <= matched <= of_emd * emd * 1.1 + 1e-5


def test_the_fast_recipes_terms(pairs):
    model = build_small_model(emd_weight=0, chamfer="l1", chamfer_weight=2, seed_weight=0.5)
    expected = []
    for cloud, truth in zip(model(pairs.scan).detach().numpy(), pairs.truth.numpy(), strict=True):
        distances = cdist(cloud, truth)
        seeds = cdist(cloud.reshape(8, -1, 3).mean(1), truth[:8])
        matched = seeds[linear_sum_assignment(seeds)].mean()
        expected.append(distances.min(0).mean() + distances.min(1).mean() + 0.5 * matched)
    assert model.compute_loss(pairs).item() == pytest.approx(np.mean(expected), rel=0.04)


@pytest.mark.parametrize(
    ("settings", "skip", "fold"),
    [
        ({}, CosineAttention, LearnableAttention),
        ({"skip": "none"}, NoAttention, LearnableAttention),
        ({"skip": "learnable"}, LearnableAttention, LearnableAttention),
        ({"fold": "cosine"}, CosineAttention, CosineAttention),
    ],
)
def test_a_variant_replaces_only_its_own_attention(settings, skip, fold):
    def other_weights(model):
        return {
            k: v.shape for k, v in model.state_dict().items() if "skips" not in k and "attention" not in k
        }

    model = build_small_model(**settings)
    assert [type(module) for module in model.skips] == [skip] * 3
    assert [type(up.attention) for up in model.modules() if isinstance(up, UpModule)] == [fold] * 6
    assert other_weights(model) == other_weights(build_small_model())


@pytest.mark.parametrize("skip", ["cosine", "learnable", "none"])
def test_local_regions_reach_the_decoder_only_by_skip_attention(pairs, skip):
    model = shaken(build_small_model(skip=skip))
    before = model(pairs.scan)
    model.encoder.register_forward_hook(
        lambda _, __, levels: [levels[0], *(level._replace(features=-level.features) for level in levels[1:])]
    )
    assert torch.equal(model(pairs.scan), before) == (skip == "none")


def test_a_sparse_input_is_a_few_of_the_points_repeated(pairs):
    model = build_small_model(seen=16)
    recorded_inputs = []
    model.encoder.register_forward_pre_hook(lambda _, inputs: recorded_inputs.extend(inputs[0]))
    assert model(pairs.scan).shape == (3, 128, 3)
    for seen, scan in zip(recorded_inputs, pairs.scan, strict=True):
        assert len(seen) == 128 and len(seen.unique(dim=0)) == 16
        assert cdist(seen, scan).min(1).max() == 0


@pytest.mark.parametrize(
    "settings",
    [
        *({}, {"skip": "none"}, {"skip": "learnable"}, {"fold": "cosine"}),
        *({"chamfer_weight": 0}, {"emd_weight": 0}, {"seen": 16}, {"seen": 64}),
    ],
    ids=str,
)
def test_every_variant_trains(pairs, settings):
    model = build_small_model(**settings)
    # With no warm-up, a higher rate stalls the cosine folds for dozens of steps.
    optimisers = make_optimisers(model, "adam", 5e-4, 0)
    losses = [train_step(model, optimisers, pairs) for _ in range(25)]
    assert losses[-1] < 0.8 * losses[0]
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


def test_a_model_with_more_children_starts_from_its_parent():
    parent = shaken(build_small_model(levels=(8, 16, 32, 64)))
    model = build_small_model(levels=(8, 32, 64, 256))
    model.load_parent_weights(parent)
    children = torch.randn(1, 16, 32)
    torch.testing.assert_close(
        model.folds[0].down(children.repeat_interleave(2, 1)), parent.folds[0].down(children)
    )


@pytest.mark.parametrize(
    "settings",
    [
        *(
            {"levels": "8,16,32"},
            {"levels": "8,12,24,48"},
            {"levels": "64,256,512,4096"},
            {"levels": "0,1,2,4"},
        ),
        *({"regions": "16,32"}, {"regions": "32"}, {"skip": "yes"}, {"fold": "none"}, {"seen": 500}),
        {"emd_weight": 0, "chamfer_weight": 0},
    ],
    ids=str,
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(UsageError):
        build_small_model(**settings)


def test_the_second_half_of_a_code_ignores_proportions(pairs):
    model = build_small_model("sanet-cls").requires_grad_(False)
    shapes = torch.rand(2, 128, 3) * 40
    plain, stretched = model.compute_codes(shapes).chunk(2, 1)
    other_plain, other_stretched = model.compute_codes(shapes * torch.tensor([1, 3, 2])).chunk(2, 1)
    assert (stretched - other_stretched).abs().mean() < 0.1 * (plain - other_plain).abs().mean()
    torch.testing.assert_close(build_small_model("sanet-cls", views="plain").compute_codes(shapes), plain)


def test_the_segmenter_without_skip_attention_is_the_same_network_otherwise(pairs):
    with_skip = build_small_model("sanet-seg").eval()
    without = build_small_model("sanet-seg", skip="none").eval()
    assert {key[:4] for key in with_skip.state_dict().keys() - without.state_dict().keys()} == {"skip"}
    inputs = pairs.scan, torch.randn(3, 128, 3)
    torch.testing.assert_close(with_skip(*inputs), without(*inputs))
    for skip in (with_skip.skip1, with_skip.skip2):
        before = with_skip(*inputs)
        shaken(skip)
        assert not torch.allclose(with_skip(*inputs), before, atol=1e-3)


def test_the_classifier_rebuilds_whole_shapes_from_ones_with_a_hole(pairs):
    model = build_small_model("sanet-cls", hidden=0.5, views="plain")
    recorded_inputs = []
    model.encoder.register_forward_pre_hook(lambda _, inputs: recorded_inputs.extend(inputs[0]))
    model.compute_loss(replace(pairs, scan=pairs.truth))
    for seen, shape in zip(recorded_inputs, pairs.truth, strict=True):
        lost = cdist(shape, seen).min(1) > 0
        assert 0 < lost.sum() <= 64 and torch.equal(seen[: (~lost).sum()], shape[~lost])
        extent = cdist(shape[lost], shape)
        assert (extent[:, lost].max(1) <= extent[:, ~lost].min(1)).any()  # a ball around one of them
    model.compute_codes(pairs.scan)
    assert torch.equal(recorded_inputs[-1], pairs.scan[-1])
