"""Neighbour Similarity Sampling makes a real choice in the shipped WalkFormer."""

import numpy as np
import pytest
import torch

import wfcli
from wfcli import ops
from wfcli.geometry.frame import Frame
from wfcli.models.walkformer.walks import similarity_sampling
from wfcli.ops import cpu


@pytest.fixture(scope="module", params=["05117", "07136"])
def points(request, test_data):
    """2,048 points of a real scan, in farthest-point order."""
    scan = wfcli.read(test_data / "redwood" / "partial" / f"{request.param}.ply").points
    return scan[cpu.fps(scan, 2048)]


@torch.no_grad()
def test_the_first_step_follows_its_features_and_differs_from_fps(points):
    model = wfcli.load_model("walkformer")
    scan = torch.from_numpy(points)[None]
    scan = Frame.fit(scan).to_frame(scan)
    features, starts = model.steps[0].sample(scan, 1024, torch.Generator().manual_seed(0))
    centroids = ops.fps(scan, 1024)
    assert np.isin(starts, centroids).mean() <= 0.9
    other_starts = similarity_sampling(scan, features.flip(1), centroids, model.config.sampling_radius, 8)
    assert np.isin(starts, other_starts).mean() <= 0.9


def test_the_sampling_method_differs_from_fps(points):
    cloud = wfcli.Cloud(points, {"index": np.arange(2048)})
    actual, farthest = (wfcli.sample(cloud, 1024, method).attributes["index"] for method in ("nss", "fps"))
    assert np.isin(actual, farthest).mean() <= 0.9
