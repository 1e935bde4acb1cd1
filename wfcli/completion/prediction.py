"""A predicted surface, its agreement with the scan, and the enforcement of evidence on it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from wfcli import ops
from wfcli.completion.field import Grid
from wfcli.completion.patches import Patches
from wfcli.completion.topology import MAX_LOGIT, remove_cavities_and_fragments
from wfcli.geometry.evidence import Array, Evidence
from wfcli.geometry.frame import Frame
from wfcli.geometry.outliers import InlierSample

# Lengths are in frame units, in which an object's diagonal is about 1.25.
# Logits fall by this much per unit of length toward the boundary of the space that an object may fill.
CONSTRAINT_SLOPE = 100
# The surface is cut this far inside that boundary, so that interpolation errors do not cross it.
CONSTRAINT_MARGIN = 0.003
AGREEMENT_DISTANCE = 0.03
# A surface has diverged if more than MAX_DISTANT_FRACTION of it lies beyond MAX_RADIUS.
MAX_RADIUS = 1.6
MAX_DISTANT_FRACTION = 0.05


@dataclass(frozen=True)
class Prediction:
    """All tensors are on the CPU and in frame coordinates; `frame.to_input` converts them back."""

    frame: Frame
    pool: Tensor  # (N, 3): a random sample of the scan's distinct inliers
    sample: Tensor  # (N, 3): a smaller sample, in farthest-point order
    patches: Patches
    grid: Grid | None = None  # None for a point model
    up: Tensor | None = None  # (3,); its norm is the certainty
    has_known_up: bool = False  # whether `up` comes from the evidence
    is_truncated: bool = False  # whether the surface exceeded the evaluator's limit
    inliers: InlierSample | None = None
    base_plane: Array | None = None  # (4,), in input coordinates: the support that the scan's rim implies
    constraints: Evidence | None = None  # what `constrain_prediction` enforced

    def get_surface_points(self) -> Array:
        """Return the (M, 3) centres of the patches, in input coordinates."""
        return self.frame.to_input(self.patches.centres[None])[0].numpy()


@dataclass(frozen=True)
class Agreement:
    """How well a prediction explains its scan, and how certain it is. All fractions are from 0 to 1."""

    scan_fraction: float  # of the scan that lies on the predicted surface
    confidence: float  # the mean over the surface that the scan lacks
    is_bounded: bool  # false if the surface is empty or has diverged

    @property
    def score(self) -> float:
        """An estimate of the fraction of the new surface that is correct."""
        return self.confidence * self.scan_fraction * self.is_bounded


def gather_in_frame(points: Array, indices: np.ndarray, frame: Frame) -> Tensor:
    """Return `points[indices]` in frame coordinates."""
    return frame.to_frame(torch.from_numpy(points.take(indices, axis=0))[None])[0]


def apply_known_up(prediction: Prediction, evidence: Evidence) -> Prediction:
    """Return `prediction` with the up direction of `evidence`, if that has one."""
    if evidence.up is None:
        return prediction
    up = torch.tensor(evidence.up, dtype=torch.float64) @ prediction.frame.axes[0]
    return replace(prediction, up=up.float(), has_known_up=True)


def add_base_plane(evidence: Evidence, plane: Array | None) -> Evidence:
    """Return `evidence` with `plane`, which is a `Prediction.base_plane`, as its support."""
    if plane is None:
        return evidence
    sources = evidence.sources | {"support": "open base"}
    if evidence.up is None:
        sources["up"] = "open base"
    return replace(evidence, up=plane[:3], support_height=-float(plane[3]), sources=sources)


def compute_clearance(positions: Tensor, frame: Frame, evidence: Evidence) -> Tensor:
    """Return `evidence.compute_signed_distance` of (Q, 3) `positions`, all in frame units."""
    distances = evidence.compute_signed_distance(frame.to_input(positions[None])[0].numpy())
    return torch.from_numpy(distances * float(frame.scale)).float()


def _constrain_grid(grid: Grid, prediction: Prediction, evidence: Evidence) -> Grid:
    from scipy import ndimage

    values = grid.values.clone()
    # Outside nodes matter only next to the solid, where they position the zero level.
    nodes = torch.from_numpy(ndimage.maximum_filter(values.numpy() > 0, 3)).nonzero()
    clearance = compute_clearance(grid.to_positions(nodes), prediction.frame, evidence)
    limits = (CONSTRAINT_SLOPE * (clearance + grid.growth - CONSTRAINT_MARGIN)).clamp(min=-MAX_LOGIT)
    values[nodes.unbind(1)] = values[nodes.unbind(1)].minimum(limits)
    closed = remove_cavities_and_fragments(values.numpy(), grid.to_indices(prediction.sample).numpy())
    return replace(grid, values=torch.from_numpy(closed))


def constrain_prediction(prediction: Prediction, evidence: Evidence) -> Prediction:
    """Return `prediction` cut to the space that `evidence` allows the object to fill. It may be empty."""
    prediction = apply_known_up(prediction, evidence)
    if not evidence.has_constraints:
        return prediction
    grid = prediction.grid and _constrain_grid(prediction.grid, prediction, evidence)
    patches = grid.extract_patches() if grid else prediction.patches
    patches = patches[compute_clearance(patches.centres, prediction.frame, evidence) >= 0]
    return replace(prediction, grid=grid, patches=patches, constraints=evidence)


def measure_agreement(prediction: Prediction) -> Agreement:
    patches = prediction.patches
    if not len(patches):
        return Agreement(0.0, 0.0, False)
    from_scan, from_surface = ops.chamfer(prediction.sample[None], patches.centres[None])
    scan_fraction = (from_scan < AGREEMENT_DISTANCE**2).float().mean()
    is_new = from_surface[0] > AGREEMENT_DISTANCE**2
    new = patches[is_new] if is_new.any() else patches
    confidence = new.confidence @ new.areas / new.areas.sum()
    max_radius = max(MAX_RADIUS, float(prediction.sample.norm(dim=1).max()))
    distant_fraction = (patches.centres.norm(dim=1) > max_radius).float().mean()
    is_bounded = not prediction.is_truncated and bool(distant_fraction <= MAX_DISTANT_FRACTION)
    return Agreement(float(scan_fraction), float(confidence), is_bounded)
