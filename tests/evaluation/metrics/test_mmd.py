from unittest import mock

import numpy as np
import pytest
import torch

from tests import miniatures
from tests.evaluation.helpers import compute_cd_l2
from wfcli import ops
from wfcli.evaluation.metrics import mmd


def create_clouds(names, point_count):
    return torch.tensor(np.stack([miniatures.create_shape(str(name), point_count) for name in names]))


@pytest.mark.parametrize("seed", range(6))
def test_mmd_equals_the_exhaustive_search_and_its_bounds_hold(seed, monkeypatch):
    monkeypatch.setitem(mmd.CANDIDATES_PER_BATCH, "cpu", [1, 16][seed % 2])
    references = create_clouds([(seed, index) for index in range(35)], 150)
    clouds = list(create_clouds([(seed, index) for index in range(33, 39)], 200))
    clouds[1][0] = 40.0  # an outlier
    clouds[2] += 5  # outside the lattice
    clouds[3] = clouds[3][:1]
    clouds[4] = clouds[4][:77]
    if seed == 2:
        references[..., 2] = 0
    exhaustive = torch.stack([ops.chamfer_l2(cloud.expand(35, -1, -1), references) for cloud in clouds])
    assert (mmd.compute_lower_bounds(clouds, references) <= exhaustive).all()
    assert mmd.compute_mmd(clouds, references) == pytest.approx(exhaustive.amin(1).tolist(), rel=1e-6)
    expected = min(compute_cd_l2(clouds[0].numpy(), reference.numpy()) for reference in references)
    assert exhaustive[0].min() == pytest.approx(expected, rel=1e-5)


def test_mmd_evaluates_few_of_the_pairs():
    clouds = create_clouds(range(120), 400)
    with mock.patch.object(ops, "chamfer_l2", wraps=ops.chamfer_l2) as chamfer:
        mmd.compute_mmd(clouds[:30].unbind(), clouds[30:])
    assert 30 <= chamfer.call_count < 0.15 * 30 * 90
