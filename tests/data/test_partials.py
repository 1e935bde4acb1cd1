import numpy as np
import torch
from scipy.spatial import KDTree

from tests.data.datasets.helpers import CPU
from wfcli.data.partials import crop_clouds, select_visible_points
from wfcli.data.random_generator import BatchRandomGenerator


def test_crop_removes_the_nearest_points_and_view_removes_occluded_points():
    ball = np.random.default_rng(0).normal(size=(4000, 3))
    ball /= np.linalg.norm(ball, axis=1, keepdims=True)
    remaining = crop_clouds(torch.tensor(ball)[None], torch.ones(1, 3), torch.tensor([[1000]]))[0].numpy()
    expected = np.delete(ball, KDTree(ball).query([1, 1, 1], 1000)[1], 0)
    np.testing.assert_array_equal(np.unique(remaining, axis=0), np.unique(expected, axis=0))
    visible = select_visible_points(
        torch.tensor(ball).float()[None], BatchRandomGenerator([0], 1, CPU), torch.tensor([[4000]])
    )[0].unique(dim=0)
    assert 0.35 < len(visible) / 4000 < 0.6
    assert (visible @ visible.mean(0) > -0.15).float().mean() > 0.98
