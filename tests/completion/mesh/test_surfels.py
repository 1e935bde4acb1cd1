import numpy as np

from wfcli.completion.mesh.surfels import choose_outward_signs, choose_signs


def test_one_wrong_edge_does_not_invert_a_body_with_noisy_votes():
    """Two chains of consistent nodes, whose votes are positive on average, share one inconsistent edge."""
    edges = np.column_stack([np.arange(1999), np.arange(1, 2000)])
    agreement = np.ones(1999)
    agreement[999] = -0.6
    votes = np.random.default_rng(0).normal(0.3, 0.5, 2000)
    assert (choose_signs(edges, agreement, votes) < 0).sum() == 1000
    assert (choose_outward_signs(edges, agreement, votes) > 0).all()
