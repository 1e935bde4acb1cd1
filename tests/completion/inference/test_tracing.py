import numpy as np
import pytest

from wfcli.completion.inference import tracing
from wfcli.pairs import CELL_SIZE, NODE_OFFSETS


def compute_bar_logits(positions):
    """A bar of radius 0.1 from the origin to x = 1.5."""
    return 100 * (0.1 - np.linalg.norm(positions - positions.clip(0, 1.5) * [1, 0, 0], axis=-1))


def trace_bar(lookahead):
    tracer = tracing.SurfaceTracer(np.array([[-0.1, 0, 0]]), lookahead)
    block_counts = []
    while len(tracer.frontier):
        block_counts.append(len(tracer.frontier))
        positions = tracing.compute_block_centres(tracer.frontier)[:, None] + NODE_OFFSETS.numpy()
        tracer.advance(compute_bar_logits(positions))
    return tracer, block_counts


@pytest.mark.parametrize("lookahead", [0, 2])
def test_every_node_near_the_surface_is_evaluated_at_its_position(lookahead):
    tracer, _ = trace_bar(lookahead)
    values, corner = tracer.blend_blocks()
    expected = compute_bar_logits(corner + CELL_SIZE * np.moveaxis(np.indices(values.shape), 0, -1))
    is_evaluated = np.isfinite(values)
    assert not tracer.is_truncated
    assert corner[0] + CELL_SIZE * len(values) > 1.6
    assert is_evaluated[np.abs(expected) < 1].all()
    np.testing.assert_allclose(values[is_evaluated], expected[is_evaluated], atol=1e-3)


def test_lookahead_trades_blocks_for_rounds():
    plain_counts = trace_bar(0)[1]
    assert sum(plain_counts) < 250
    assert len(trace_bar(2)[1]) < len(plain_counts) / 2


def test_a_surface_beyond_the_block_limit_is_truncated(monkeypatch):
    monkeypatch.setattr(tracing, "MAX_BLOCKS", 50)
    tracer, block_counts = trace_bar(0)
    assert tracer.is_truncated
    assert sum(block_counts[:-1]) < 50
