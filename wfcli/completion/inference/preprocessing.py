"""Converts a scan and its evidence to a network's input. All tensors are on the CPU."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wfcli.completion.patches import Patches
from wfcli.completion.prediction import Prediction, gather_in_frame
from wfcli.geometry.evidence import Array, DepthImage, Evidence
from wfcli.geometry.frame import Frame
from wfcli.geometry.outliers import POOL_POINTS, InlierSample, select_inliers
from wfcli.geometry.subsampling import sample_farthest_points
from wfcli.pairs import ScanBatch

# As in training, the free space is eroded along and across the rays. Both are in frame units.
FREE_SPACE_MARGIN = 0.03
FREE_SPACE_RADIUS = 0.012
# All free-space images have this size, so that scans can share a batch.
FREE_SPACE_PIXELS = 192


@dataclass(frozen=True)
class PreparedScan:
    """One scan in its frame."""

    frame: Frame
    batch: ScanBatch  # of size 1; its points repeat if the scan has too few
    distinct_count: int  # of the batch's points
    inliers: InlierSample
    evidence: Evidence

    @property
    def sample(self) -> Tensor:
        """(N, 3): the distinct points of the batch, in farthest-point order."""
        return self.batch.points[0, : self.distinct_count]

    def create_prediction(self, patches: Patches) -> Prediction:
        """Return a prediction of `patches` with the measured points, which exclude a mirror image."""
        inliers = self.inliers
        pool = gather_in_frame(inliers.points, inliers.indices[:POOL_POINTS], self.frame)
        sample = gather_in_frame(inliers.points, inliers.farthest_indices, self.frame)
        return Prediction(self.frame, pool, sample, patches, inliers=inliers)


def _compute_directions(points: Array, indices: np.ndarray, evidence: Evidence) -> Tensor:
    """Return unit vectors from `points[indices]` toward their sensors, or their normals, or zeros."""
    directions = np.zeros((len(indices), 3))
    if evidence.viewpoint is not None:
        directions = np.broadcast_to(evidence.viewpoint, points.shape)[indices] - points[indices]
    elif evidence.normals is not None:
        directions = evidence.normals[indices]
    return functional.normalize(torch.tensor(directions, dtype=torch.float64), eps=1e-300).nan_to_num(0, 0, 0)


def _convert_free_space(image: DepthImage | None, frame: Frame) -> tuple[Tensor, Tensor]:
    """Return the `projection` and the `free_depth` of a ScanBatch, without the batch dimension."""
    if image is None or not image.depth.size:
        return torch.zeros(3, 4), torch.zeros(FREE_SPACE_PIXELS, FREE_SPACE_PIXELS)
    from scipy import ndimage

    scale = float(frame.scale)
    linear = image.projection[:, :3]
    translation = linear @ frame.centre[0, 0].numpy() + image.projection[:, 3]
    projection = np.column_stack([linear @ frame.axes[0].numpy(), translation * scale])
    stride = math.ceil(max(image.depth.shape) / FREE_SPACE_PIXELS)
    projection[:2] /= stride

    radius = round(FREE_SPACE_RADIUS * image.focal_length / max(projection[2, 3], 0.1))
    depth = ndimage.minimum_filter(image.depth, 2 * max(radius, stride) + 1)
    depth = depth[(stride - 1) // 2 :: stride, (stride - 1) // 2 :: stride] if stride > 1 else depth
    # The network extends the border of the image outward, so this padding changes no lookup.
    depth = np.pad(depth, [(0, FREE_SPACE_PIXELS - size) for size in depth.shape], mode="edge")
    return torch.from_numpy(projection), torch.from_numpy(depth * scale - FREE_SPACE_MARGIN)


def _build_batch(
    points: Tensor, directions: Tensor, evidence: Evidence, point_count: int, as_is: bool
) -> tuple[Frame, ScanBatch]:
    """Fit the frame to (N, 3) float64 `points` in farthest-point order, and move everything into it."""
    rows = torch.arange(point_count) % len(points)
    up = torch.tensor(np.zeros(3) if evidence.up is None else evidence.up, dtype=torch.float64)
    frame = Frame.identity(points.device) if as_is else Frame.fit(points[rows][None], up[None])
    support = torch.zeros(2)
    if evidence.up is not None and evidence.support_height is not None:
        height = evidence.support_height - float(frame.centre[0, 0] @ up)
        support = torch.tensor([1, height * float(frame.scale)])
    fields = (
        frame.to_frame(points[rows][None])[0],
        directions[rows] @ frame.axes[0],
        up @ frame.axes[0],
        support,
        *_convert_free_space(evidence.depth_image, frame),
    )
    return frame, ScanBatch(*(field[None].float() for field in fields))


def prepare_scan(
    points: Array, point_count: int, evidence: Evidence | None = None, seed: int = 0, as_is: bool = False
) -> PreparedScan:
    """Drop the outliers of (N, 3) `points`, sample `point_count` of the rest, and fit the frame to them.

    With `as_is`, the frame is the identity.
    """
    evidence = evidence or Evidence()
    inliers = select_inliers(points, point_count, seed)
    indices = inliers.farthest_indices
    sample = torch.tensor(points[indices], dtype=torch.float64)
    directions = _compute_directions(points, indices, evidence)
    frame, batch = _build_batch(sample, directions, evidence, point_count, as_is)
    return PreparedScan(frame, batch, len(indices), inliers, evidence)


def extend_scan(
    scan: PreparedScan,
    up: Tensor | None = None,
    oriented_points: Tensor | None = None,
    evidence: Evidence | None = None,
) -> PreparedScan:
    """Return `scan` in a new frame, with inferred evidence. The arguments are in the old frame.

    `up` is a (3,) unit vector. `oriented_points` is (M, 6): additional points and their directions.
    `evidence`, which is in input coordinates, replaces that of `scan`.
    """
    axes = scan.frame.axes[0]
    evidence = evidence or scan.evidence
    if up is not None:
        evidence = replace(evidence, up=(axes @ up.double()).numpy())
    point_count = scan.batch.points.shape[1]
    merged = torch.cat([scan.sample, scan.batch.directions[0, : scan.distinct_count]], 1)
    if oriented_points is not None:
        merged = torch.cat([merged, oriented_points])
        merged = merged[sample_farthest_points(merged[:, :3].numpy(), point_count)]
    points = scan.frame.to_input(merged[None, :, :3])[0]
    frame, batch = _build_batch(points, merged[:, 3:].double() @ axes.T, evidence, point_count, as_is=False)
    return PreparedScan(frame, batch, len(points), scan.inliers, scan.evidence)
