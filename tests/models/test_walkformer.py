"""Each equation of the paper against a direct, slow transcription, in float64."""

import math
from dataclasses import replace

import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torch.nn import functional

from wfcli import ops
from wfcli.models.layers import FeaturePropagation, PointTransformer, SetAbstraction, gather_offsets
from wfcli.models.walkformer import WalkFormer, WalkFormerConfig
from wfcli.models.walkformer.config import FEATURES
from wfcli.models.walkformer.model import Displacement
from wfcli.models.walkformer.paths import RouteTransformer
from wfcli.models.walkformer.walks import PointSelector, similarity_sampling, walk_graph
from wfcli.pairs import Pairs

SMALL = WalkFormerConfig(points=128, moved=64, width=16, group=8, attended=4, sampling_radius=0.25)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def randomise_weights(module):
    """Output layers start at zero, which would hide everything before them."""
    for weight in module.parameters():
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.3)
    return module


def sample_cloud(count=128, batch=1):
    return torch.rand(batch, count, 3) - 0.5


def create_pairs(scan, truth):
    return Pairs(scan, truth)


def test_default_sizes_are_the_papers():
    config = WalkFormerConfig()
    assert (config.points, config.width, config.moved, config.walk_length) == (2048, 128, 1024, 6)
    assert config.radii == (1, 1, 0.1, 0.1, 0.01)
    assert (config.matching_weight, config.emd_weight) == (1, 0)


def test_set_abstraction_is_an_mlp_over_each_group():
    layer = SetAbstraction(5, [8, 12]).double()
    points = sample_cloud(30).double()
    features = torch.randn(1, 30, 5).double()
    groups = ops.ball_query(points[:, :4], points, 0.5, 6)
    actual = layer(features, groups, gather_offsets(points, groups, points[:, :4]))
    joined = torch.cat([layer.of_features.weight, layer.of_offset.weight], 1)
    for i in range(4):
        rows = [torch.cat([features[0, j], points[0, j] - points[0, i]]) for j in groups[0, i]]
        expected = torch.stack([layer.mlp(joined @ row + layer.of_features.bias) for row in rows]).amax(0)
        torch.testing.assert_close(actual[0, i], expected)


def test_point_transformer_weighs_the_neighbours_values():
    layer = PointTransformer(6, 4, 8).double()
    points = sample_cloud(20).double()
    features = torch.randn(1, 20, 6).double()
    near = ops.nearest_indices(points, points, 5)
    actual = layer(features, near, gather_offsets(points, near, points))
    x = layer.enter(features[0])
    for i in range(20):
        codes = {j: layer.position(points[0, j] - points[0, i]) for j in near[0, i].tolist()}
        weights = {j: layer.relation(layer.query(x[i]) - layer.key(x[j]) + codes[j]).exp() for j in codes}
        aggregate = sum(weights[j] * (layer.value(x[j]) + codes[j]) for j in codes) / sum(weights.values())
        torch.testing.assert_close(actual[0, i], features[0, i] + layer.leave(aggregate))


def test_feature_propagation_interpolates_by_inverse_distance():
    layer = FeaturePropagation(4, 2, [6]).double()
    fine_points = sample_cloud(9).double()
    coarse_points = sample_cloud(5).double()
    coarse = torch.randn(1, 5, 4).double()
    fine = torch.randn(1, 9, 2).double()
    actual = layer(coarse, fine, ops.knn(fine_points, coarse_points, 3))
    for i in range(9):
        distances, nearest = (coarse_points[0] - fine_points[0, i]).norm(dim=1).topk(3, largest=False)
        between = (coarse[0, nearest] / distances[:, None]).sum(0) / (1 / distances).sum()
        torch.testing.assert_close(
            actual[0, i], layer.mlp(layer.of_coarse(between) + layer.of_fine(fine[0, i]))
        )


@pytest.mark.parametrize("radius", [0.2, 0.6])
@pytest.mark.parametrize("grouping", ["nearest", "first"])
def test_equation_1_selects_the_point_most_similar_to_its_group(radius, grouping):
    points = sample_cloud(200)
    features = torch.randn(1, 200, 16)
    centroids = ops.fps(points, 40)
    selected = []
    has_no_tie = True
    for centroid in centroids[0]:
        distances = (points[0] - points[0, centroid]).norm(dim=1)
        order = distances.argsort().tolist() if grouping == "nearest" else range(200)
        group = [j for j in order if distances[j] < radius][:8]
        sums = [
            sum(functional.cosine_similarity(features[0, k], features[0, j], 0) for j in group) for k in group
        ]
        has_no_tie &= len(group) != 2
        selected.append(None if len(group) == 2 else group[int(torch.stack(sums).argmax())])  # two always tie
    actual = similarity_sampling(points, features, centroids, radius, 8, grouping)[0].tolist()
    distinct = list(dict.fromkeys(index for index in selected if index is not None))
    assert len(set(actual)) == 40
    assert set(distinct) <= set(actual)
    assert not has_no_tie or actual[: len(distinct)] == distinct


@pytest.mark.parametrize("distinct", [1, 3, 50])
def test_starting_points_are_distinct_in_a_padded_scan(distinct):
    points = sample_cloud(distinct, batch=2)[:, torch.arange(128) % distinct]
    for row in WalkFormer(SMALL).select_starting_points(points, 100):
        assert len(row.unique()) == 100


def test_the_walk_graph_has_no_self_loops_even_among_duplicates():
    points = sample_cloud(10)[:, torch.arange(40) % 10]
    graph = walk_graph(points, 3)[0]
    for node in range(40):
        assert sorted(graph[node].tolist()) == [other for other in range(node % 10, 40, 10) if other != node]


def slow_walk(selector, features, graph, start, gumbel=None):
    """Eq. 2 to 4, with the one-hot vector written out."""
    nodes = [start]
    walk = [features[start]]
    for hop in range(SMALL.walk_length - 1):
        here = nodes[-1]
        options = graph[nodes[-1]].tolist()
        alpha = torch.stack([selector.beta(features[here]) @ selector.gamma(features[j]) for j in options])
        alpha = alpha / math.sqrt(SMALL.width)
        if hop and selector.config.backtracking == "no":
            alpha = alpha + torch.tensor([-math.inf if j == nodes[-2] else 0 for j in options])
        soft = (alpha + (0 if gumbel is None else gumbel[hop])).softmax(0)
        one_hot = functional.one_hot(soft.argmax(), len(options)) + soft - soft.detach()
        walk.append((one_hot[:, None] * features[options]).sum(0))
        nodes.append(options[soft.argmax()])
    return torch.stack(walk), nodes


@pytest.mark.parametrize("backtracking", ["no", "yes"])
def test_equations_2_to_4_follow_the_best_scored_neighbour(backtracking):
    selector = PointSelector(replace(SMALL, backtracking=backtracking)).eval()
    features = torch.randn(1, 60, 16)
    graph = walk_graph(sample_cloud(60), 8)
    walks, paths = selector(features, graph, torch.arange(20)[None])
    for start in range(20):
        walk, nodes = slow_walk(selector, features[0], graph[0], start)
        assert paths[0, start].tolist() == nodes
        torch.testing.assert_close(walks[0, start], walk)
    assert (paths[..., 2:] == paths[..., :-2]).any() == (backtracking == "yes")


def test_equation_4_has_the_straight_through_gradient_in_training():
    selector = PointSelector(SMALL).train()
    graph = walk_graph(sample_cloud(60), 8)
    features = torch.randn(1, 60, 16, requires_grad=True)
    probe = torch.randn(5, 6, 16)
    torch.manual_seed(1)
    actual = selector(features, graph, torch.arange(5)[None])[0][0]
    torch.manual_seed(1)
    gumbel = torch.stack([-(-torch.rand(5, 8).log()).log() for _ in range(5)], 1)
    expected = torch.stack([slow_walk(selector, features[0], graph[0], i, gumbel[i])[0] for i in range(5)])
    torch.testing.assert_close(actual, expected)
    inputs = [features, selector.beta.weight, selector.gamma.weight]
    gradients = [torch.autograd.grad((walks * probe).sum(), inputs) for walks in (actual, expected)]
    assert gradients[0][1].abs().max() > 0.01
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_equations_5_and_6_attend_to_the_previous_walks():
    route = RouteTransformer(16).double()
    (walks, previous) = torch.randn(2, 1, 10, 6, 16).double()
    near = torch.stack([torch.randperm(10)[:4] for _ in range(10)])[None]
    actual = route(walks, previous, near)
    joined = torch.cat([route.of_current.weight, route.of_previous.weight], 1)
    for i in range(10):
        around = near[0, i].tolist()
        a = {
            j: route.relation(route.query(walks[0, i, 0]) - route.key(previous[0, j, 0])).exp()
            for j in around
        }
        v = {
            j: torch.cat([walks[0, i], previous[0, j]], 1) @ joined.T + route.of_current.bias for j in around
        }
        torch.testing.assert_close(
            actual[0, i], route.mlp(sum(a[j] / sum(a.values()) * v[j] for j in around))
        )


def test_the_query_of_equation_5_matters():
    route = RouteTransformer(16)
    (walks, previous) = torch.randn(2, 1, 10, 6, 16)
    near = torch.arange(4).expand(1, 10, 4)
    other_start = walks.clone()
    other_start[:, :, 0] = torch.randn(1, 10, 16)
    # Later nodes of a walk hear of its start through the attention alone.
    change = route(walks, previous, near) - route(other_start, previous, near)
    assert change[:, :, 1:].abs().max() > 0.01


def test_equations_7_and_8_give_the_displacement():
    head = randomise_weights(Displacement(16, FEATURES[SMALL.features]))
    walks = torch.randn(1, 7, 6, 16)
    joined = torch.cat([head.of_relative.weight, head.of_start.weight], 1)
    for i, (start, *others) in enumerate(walks[0]):
        rows = [head.activation(joined @ torch.cat([x - start, start]) + head.of_start.bias) for x in others]
        expected = torch.tanh(0.15 * head.out(head.mlp(torch.stack(rows).amax(0))))
        torch.testing.assert_close(head(walks)[0, i], expected)


def test_each_of_five_steps_moves_only_its_starting_points_within_its_radius():
    model = randomise_weights(WalkFormer(SMALL)).eval()
    before = sample_cloud(batch=2)
    stages = model.deform(before)
    assert len(stages) == 5
    for stage, radius in zip(stages, SMALL.radii, strict=True):
        after = stage.after
        moved = stage.moved
        changed = (after != before).any(-1)
        assert changed.sum(1).tolist() == [64, 64]
        assert radius / 100 < (after - before).abs().max() <= radius
        assert {*map(tuple, after[changed].tolist())} == {*map(tuple, moved.flatten(0, 1).tolist())}
        before = after


@pytest.mark.parametrize("emd_weight", [0, 2])
def test_equations_9_to_12_give_the_loss(emd_weight):
    model = randomise_weights(WalkFormer(replace(SMALL, emd_weight=emd_weight, matching_weight=0.5))).eval()
    scan = sample_cloud()
    truth = sample_cloud()

    def emd(a, b):
        costs = torch.cdist(a, b).detach()
        return costs[linear_sum_assignment(costs)].mean()

    torch.manual_seed(1)
    stages = model.deform(scan)
    paper = 0
    for stage in stages:
        whole = stage.after
        moved = stage.moved
        distances = torch.cdist(whole[0].double(), truth[0].double())
        paper += distances.amin(1).mean() + distances.amin(0).mean()
        paper += 0.5 * torch.cdist(moved[0].double(), truth[0].double()).amin(1).mean()
    unseen = truth[0, torch.cdist(truth[0], scan[0]).amin(1).topk(64).indices]
    transport = emd(stages[0].moved[0], unseen) + sum(emd(stages[i].after[0], truth[0]) for i in (1, 4))
    torch.manual_seed(1)
    beyond_paper = model.compute_loss(create_pairs(scan, truth)) - paper
    assert emd_weight * transport - 1e-4 <= beyond_paper <= 1.1 * emd_weight * transport + 1e-4


def test_equation_13_lets_duplicates_part_and_draws_differ():
    model = randomise_weights(WalkFormer(SMALL)).eval()
    points = sample_cloud(16)[:, torch.arange(128) % 16]
    first, second = model(points.repeat(2, 1, 1))
    assert len(first.unique(dim=0)) > 64
    assert not torch.equal(first, second)


def test_every_weight_gets_a_gradient():
    model = randomise_weights(WalkFormer(SMALL))
    model.compute_loss(create_pairs(sample_cloud(), sample_cloud())).backward()
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []


def test_identical_clouds_give_no_loss_and_finite_gradients():
    model = WalkFormer(replace(SMALL, radii=(1.0, 0.1)))
    points = sample_cloud()
    loss = model.compute_loss(create_pairs(points, points))
    loss.backward()
    assert loss < 1e-4
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_added_steps_start_by_moving_nothing():
    parent = randomise_weights(WalkFormer(replace(SMALL, radii=(1.0,))))
    model = WalkFormer(SMALL)
    points = sample_cloud()
    model.load_parent_weights(parent)
    results = []
    for network in (parent, model):
        torch.manual_seed(1)
        results.append(network.eval()(points))
    assert torch.equal(*results)
    assert not torch.equal(results[0], points)
