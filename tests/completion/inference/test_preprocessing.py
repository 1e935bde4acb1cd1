import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from wfcli.completion.inference.preprocessing import extend_scan, prepare_scan
from wfcli.geometry.evidence import DepthImage, Evidence
from wfcli.models.evidence_features import probe_free_space

POINTS = np.random.default_rng(0).random((6000, 3)) ** 2 * (0.5, 0.3, 0.2) + (0, 0, 2)
POINTS[np.arange(6000), np.arange(6000) % 2] = 0
UP = np.array([0, -0.8, -0.6])


def convert_to_input(scan):
    return scan.frame.to_input(scan.batch.points)[0].numpy()


def test_the_input_depends_neither_on_pose_nor_on_units_nor_on_order():
    rotation = Rotation.random(rng=0).as_matrix()
    offset = np.array([6e5, 5e6, 300])
    moved = np.random.default_rng(1).permutation(POINTS) @ rotation * 1000 + offset
    moved_evidence = Evidence(offset, up=UP @ rotation, support_height=-1500 + offset @ (UP @ rotation))
    actual = prepare_scan(moved, 512, moved_evidence).batch
    expected = prepare_scan(POINTS, 512, Evidence(np.zeros(3), up=UP, support_height=-1.5)).batch
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("field", ["viewpoint", "normals"])
def test_per_point_evidence_follows_its_point(field):
    def compute_directions(points):
        directions = np.sin(40 * points) + 0.1
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)

    values = compute_directions(POINTS) + (POINTS if field == "viewpoint" else 0)
    scan = prepare_scan(POINTS, 512, Evidence(**{field: values}))
    for prepared in (scan, extend_scan(scan, torch.tensor([0.0, 0.6, 0.8]))):
        actual = prepared.batch.directions[0].double() @ prepared.frame.axes[0].T
        np.testing.assert_allclose(actual, compute_directions(convert_to_input(prepared)), atol=1e-3)


def test_the_support_is_at_its_height_along_the_first_axis():
    scan = prepare_scan(POINTS, 512, Evidence(up=UP, support_height=-1.5))
    torch.testing.assert_close(scan.batch.up[0], torch.tensor([1.0, 0, 0]))
    on_support = scan.frame.to_frame(torch.from_numpy(-1.5 * UP)[None, None])
    torch.testing.assert_close(scan.batch.support[0], torch.tensor([1, on_support[0, 0, 0]]))


@pytest.mark.parametrize("size", [100, 601])
def test_the_network_finds_the_free_space_of_a_depth_image(size):
    """The left half of the image sees a wall at depth 2, and the right half has no measurement."""
    depth = np.zeros((size, size), np.float32)
    depth[:, : size // 2] = 2
    projection = np.array([[size, 0, size / 2, 0], [0, size, size / 2, 0], [0, 0, 1, 0]])
    scan = prepare_scan(POINTS, 512, Evidence(depth_image=DepthImage(depth, projection)))
    positions = torch.tensor([[[-0.1, 0.2, 1.9], [-0.1, 0.2, 2.01], [0.02, 0.2, 1.9]]])
    batch = scan.batch
    is_free = probe_free_space(
        scan.frame.to_frame(positions), torch.zeros(1, 3), batch.projection, batch.free_depth
    )
    assert is_free.flatten().tolist() == [True, False, False]
