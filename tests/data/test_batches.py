import numpy as np
import pytest
import torch
from scipy.spatial import Delaunay, cKDTree

from tests.data.analytic_shapes import CPU, CUBE, SPHERE, create_shapes
from wfcli.data.batches import draw_pairs, select_shapes
from wfcli.data.datasets.shapes import Shape, load_shapes
from wfcli.data.procedural.primitives import make_lathe
from wfcli.models.evidence_features import probe_free_space
from wfcli.pairs import NODE_OFFSETS, PairSizes

SIZES = PairSizes(256, 2048, 64, block_size=6, has_evidence=True)


@pytest.fixture(scope="module")
def sphere_pairs():
    return draw_pairs(create_shapes(SPHERE, 32), SIZES, [1], CPU)


def test_pairs_depend_only_on_the_key_and_share_a_frame():
    shapes = select_shapes([], 1, 8, 0, 0)
    pairs = draw_pairs(shapes, SIZES, [1], CPU)
    # The batch's last rows have several views, so the second shard spans both scanners.
    for rows in (slice(0, 3), slice(3, 8)):
        shard = draw_pairs(shapes, SIZES, [1], CPU, rows=rows)
        torch.testing.assert_close(vars(shard), vars(pairs.select(rows)), atol=1e-3, rtol=0)
    assert not torch.equal(pairs.scan, draw_pairs(shapes, SIZES, [2], CPU).scan)
    assert (pairs.scan.square().sum(-1).mean(1).sqrt() * 3).log().abs().max() < 0.11
    distances = [cKDTree(truth).query(scan)[0] for scan, truth in zip(pairs.scan, pairs.truth, strict=True)]
    assert np.median(distances) < 0.02


def test_labels_match_the_convex_hull_of_the_ground_truth(sphere_pairs):
    for row in range(4):
        nodes = (sphere_pairs.queries[row, :, None] + NODE_OFFSETS).flatten(0, 1)
        expected = Delaunay(sphere_pairs.truth[row]).find_simplex(nodes) >= 0
        assert 0.1 < expected.mean() < 0.6
        actual = sphere_pairs.inside[row].flatten().numpy()
        assert actual[expected].mean() > 0.995
        # The solid is dilated, so the two may disagree only next to the surface.
        assert cKDTree(sphere_pairs.truth[row]).query(nodes[actual != expected])[0].max() < 0.08


def test_evidence_is_dropped_at_random_and_agrees_with_the_ground_truth(sphere_pairs):
    evidence = sphere_pairs.evidence
    has_up = evidence.up.any(1)
    has_support = evidence.support[:, 0] > 0
    for is_known in (
        has_up,
        has_support,
        evidence.directions.any(2).any(1),
        evidence.free_depth.any(2).any(1),
    ):
        assert 3 < is_known.sum() < 28
    assert evidence.up[has_up, 0].min() > 0.9999
    assert (evidence.up * sphere_pairs.up).sum(1)[has_up].min() > 0.99
    lowest = (sphere_pairs.truth @ evidence.up[..., None]).amin((1, 2))
    assert (lowest - evidence.support[:, 1])[has_support].abs().median() < 0.03
    is_free = probe_free_space(sphere_pairs.queries, NODE_OFFSETS, evidence.projection, evidence.free_depth)
    assert is_free.float().mean() > 0.01
    assert sphere_pairs.inside[is_free].float().mean() < 0.03


def test_upright_categories_are_rarely_overturned():
    cone = Shape("", "lamp", np.float32(make_lathe([0, 5], [1, 0])))
    pairs = draw_pairs([cone] * 12, PairSizes(64, 512), [1], CPU)
    heights = (pairs.truth - pairs.truth.mean(1, keepdim=True)) @ pairs.up[..., None]
    assert (heights.amax(1) > -1.5 * heights.amin(1)).sum() >= 10


def test_a_sliver_gives_finite_pairs():
    sliver = create_shapes([[[0, 0, 0], [1, 0, 0], [1, 0, 0.002]]], 16)
    pairs = draw_pairs(sliver, PairSizes(64, 64, 64, has_evidence=True), [0], CPU)
    assert all(tensor.isfinite().all() for tensor in (pairs.truth, pairs.queries, *pairs.evidence))


def test_meshes_are_selected_by_weight():
    meshes = [Shape(name, "", np.float32(CUBE), weight) for name, weight in [("light", 1), ("heavy", 3)]]
    names = [shape.name for shape in select_shapes(meshes, 0.2, 1000, 0, 0)]
    assert [names.count("light"), names.count("heavy")] == pytest.approx([200, 600], abs=45)


def test_training_never_draws_a_held_out_shape():
    shapes = load_shapes(None).held_out
    held_out = {shape.triangles.tobytes() for shape in shapes if shape.category != "primitive"}
    assert not held_out & {shape.triangles.tobytes() for shape in select_shapes([], 1, 500, 0, 0)}
