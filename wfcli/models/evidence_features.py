"""The input features of `surface`: the scan points and the evidence around a position."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from wfcli import ops
from wfcli.models.layers import FourierFeatures, max_pool
from wfcli.pairs import ScanBatch

POINT_FEATURE_COUNT = 64
SUMMARY_FEATURE_COUNT = 32
NODE_KERNEL_WIDTH = 0.012
# Lower scores would give denormal weights, on which arithmetic is many times slower.
MIN_SCORE = -30


def probe_free_space(centres: Tensor, probes: Tensor, projection: Tensor, free_depth: Tensor) -> Tensor:
    """Return (B, Q, P): whether each of the (B, Q, 3) centres plus each (P, 3) offset was observed empty.

    Positions outside the image take the depth of the nearest border pixel.
    """
    # Elementwise products, because autocast would round a matrix product to bfloat16.
    x, y, z = (centres[:, :, None, axis] + probes[:, axis] for axis in range(3))
    matrix_rows = projection[..., None, None].unbind(1)
    column, row, depth = (m[:, 0] * x + m[:, 1] * y + m[:, 2] * z + m[:, 3] for m in matrix_rows)
    depth = depth.clamp(min=1e-6)
    height, width = free_depth.shape[1:]
    pixel = (row / depth).clamp(0, height - 1).long() * width + (column / depth).clamp(0, width - 1).long()
    return depth < free_depth.flatten(1).gather(1, pixel.flatten(1)).view_as(depth)


def compute_node_features(offsets: Tensor, nodes: Tensor) -> Tensor:
    """Return (B, Q, 5, P): the direction and the proximity of the scan from each node of a block.

    The (B, Q, K, 3) `offsets` of the scan points and the (3, P) `nodes` are relative to the block's centre.
    The nodes are the last dimension, because a CPU vectorises along it.
    """
    with torch.autocast(offsets.device.type, enabled=False):
        # A softmax of the negative squared distances. A node's own squared norm cancels in it.
        keys = torch.cat([offsets, -0.5 * _dot(offsets, offsets)], -1) / NODE_KERNEL_WIDTH**2
        scores = keys @ functional.pad(nodes, (0, 0, 0, 1), value=1)
        weights = scores.sub_(scores.amax(-2, keepdim=True)).clamp_(min=MIN_SCORE).exp_()
        toward_scan = offsets.mT @ weights / weights.sum(-2, keepdim=True) - nodes
    distance = toward_scan.square().sum(-2, keepdim=True).sqrt()
    direction = toward_scan * (2 / (distance + 0.015) * (-distance / 0.06).exp())
    return torch.cat([direction, (-distance / 0.012).exp(), (-distance / 0.035).exp()], -2)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)


class PatchEmbedding(nn.Module):
    """Embeds a position with its nearest scan points and the evidence around it.

    The constant factors bring each feature to a magnitude near 1. Trained weights depend on them, and on
    the order of the features.
    """

    probes: Tensor

    def __init__(self, width: int, probes: Tensor) -> None:
        super().__init__()
        self.register_buffer("probes", probes.clone(), persistent=False)
        self.point_mlp = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, POINT_FEATURE_COUNT))
        self.feature_projection = nn.Linear(POINT_FEATURE_COUNT + SUMMARY_FEATURE_COUNT + len(probes), width)
        self.position_encoding = FourierFeatures(width)

    def forward(self, scan: ScanBatch, centres: Tensor, indices: Tensor) -> Tensor:
        """Return (B, Q, width) features. `indices` (B, Q, K) are each centre's neighbours, nearest first."""
        offsets = ops.gather(scan.points, indices) - centres[:, :, None]
        directions = ops.gather(scan.directions, indices)
        distance = offsets.norm(dim=-1, keepdim=True)
        scaled = offsets / (0.04 + 0.25 * distance)
        along_ray = _dot(scaled, directions)
        point_inputs = torch.cat([scaled, directions, along_ray, (distance + 0.005).log() / 2 + 1.5], -1)
        centred = offsets - offsets.mean(2, keepdim=True)
        covariance = (centred[..., None] * centred[..., None, :]).mean(2).flatten(2)
        shape = [
            max_pool(self.point_mlp(point_inputs), 2),
            3 * functional.normalize(covariance, dim=-1, eps=1e-7),
            scaled.mean(2),
        ]

        up = scan.up[:, None].expand_as(centres)
        direction = directions.mean(2)
        orientation = [
            2 * direction,
            2 * up,
            along_ray.mean(2),
            3 * _dot(centres, direction),
            2 * _dot(direction, up),
            _dot(direction, direction),
            _dot(up, up),
        ]
        proximity = [2 * (-distance[:, :, 0] / scale).exp() for scale in (0.015, 0.05, 0.2)]
        proximity.append(3 * distance[:, :, -1])

        has_support = scan.support[:, None, :1].expand(-1, centres.shape[1], -1)
        height = _dot(centres, up) - scan.support[:, None, 1:]
        support = [has_support, 3 * has_support * height]
        support += [2 * has_support * (height / scale).tanh() for scale in (0.03, 0.08, 0.2)]

        is_free = probe_free_space(centres, self.probes, scan.projection, scan.free_depth)
        features = torch.cat(
            [*shape, *orientation, *proximity, *support, 0.7 * is_free.to(centres.dtype)], -1
        )
        return (self.feature_projection(features) + self.position_encoding(centres)).float()
