import numpy as np
import pytest
import torch

from wfcli import ops
from wfcli.errors import UsageError
from wfcli.ops import reference

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def points():
    return torch.rand(2, 500, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 1, 0.05])


@pytest.mark.parametrize("n", [20, 250, 500])
def test_each_sample_is_the_least_dense_candidate(points, n):
    actual = ops.mds(points.to(DEVICE), n)
    assert actual.device.type == DEVICE
    for cloud, indices, pool in zip(
        points.double(), actual.cpu(), reference.fps(points, min(8 * n, 500)), strict=True
    ):
        spacing = 0.6 * np.median(torch.cdist(cloud[pool[:n]], cloud[pool[:n]]).sort().values[:, 1])
        density = torch.full((500,), torch.inf).double().index_fill(0, pool, 0)
        assert indices[0] == 0
        for index in indices:
            assert density[index] < density.min() + 1e-5
            exponent = (cloud - cloud[index]).square().sum(1) / (5 * spacing**2)
            density += (-exponent).exp() * (exponent < 9)
            density[index] = torch.inf


def test_map_coordinates_and_half_precision(points):
    points = points.bfloat16().requires_grad_()
    shifted = points.double() + torch.tensor([5e5, 5e6, 0])
    assert torch.equal(ops.mds(shifted, 50), ops.mds(points.double(), 50))
    assert torch.equal(ops.mds(points, 50), ops.mds(points.float(), 50))


@pytest.mark.parametrize("n", [1, 2, 100, 500])
@pytest.mark.parametrize("defect", ["none", "copies", "identical", "not finite"])
def test_indices_are_distinct_for_degenerate_clouds(points, n, defect):
    points = points[:, torch.arange(500) % {"copies": 80, "identical": 1}.get(defect, 500)]
    if defect == "not finite":
        points[:, 3] = torch.nan
        points[:, 7] = torch.inf
    assert [len(indices.unique()) for indices in ops.mds(points, n)] == [n, n]


def test_n_above_the_point_count_is_rejected(points):
    with pytest.raises(UsageError, match="n = 501"):
        ops.mds(points, 501)
