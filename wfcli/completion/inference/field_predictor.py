"""Predicts solids with a field model. Lengths are in frame units.

The first stage is one pass over the scan. If its solid reveals an up direction or a mirror plane, a
second stage runs in a new frame with that evidence, and otherwise in the same frame. It decodes only the
blocks where the first is uncertain, and averages the probabilities of all passes there.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wfcli.completion.field import Grid
from wfcli.completion.inference.base_plane import find_base_plane
from wfcli.completion.inference.passes import Pass, decode_blocks, encode_passes
from wfcli.completion.inference.preprocessing import PreparedScan, extend_scan, prepare_scan
from wfcli.completion.inference.symmetry import find_mirror_image
from wfcli.completion.inference.tracing import Indices, SurfaceTracer, compute_block_centres
from wfcli.completion.prediction import Prediction, add_base_plane, measure_agreement
from wfcli.completion.selection import refine_up
from wfcli.completion.topology import fill_unevaluated_nodes, remove_cavities_and_fragments
from wfcli.geometry.vectors import Array
from wfcli.models.base import FieldModel
from wfcli.pairs import CELL_SIZE, NODE_OFFSETS, SOLID_GROWTH

# Few training queries lie beyond TRAINED_RADIUS, where logits drift toward 0 and need a penalty.
TRAINED_RADIUS = 1.1
FAR_SLOPE = 3.0
# A scan within this distance of a plane is flat.
FLAT_THICKNESS = 0.012
FLAT_SLOPE = 100
DEFAULT_PASS_COUNT = 2
# By device type. On CUDA, a round costs the same for any number of blocks.
LOOKAHEAD = {"cpu": 0, "mps": 0, "cuda": 2}


@dataclass(frozen=True)
class FieldSettings:
    """Chosen on held-out meshes with scripts/calibrate.py."""

    logit_offset: float = 0.4  # added to every logit: above 0, the solid includes less likely regions
    growth: float = 0.010  # from the zero level to the true surface, as a fraction of the diagonal
    min_up_certainty: float = 0.5  # for a second stage with the estimated up direction
    min_mirror_support: float = 0.15  # for a second stage with the mirror image
    sufficient_confidence: float = 0.88  # above which only a mirror image justifies a second pass
    min_uncertainty: float = 0.15  # of a block, from 0 to 1, for the second stage to decode it again


# Checkpoints of format 1 were trained on other queries, and need no corrections.
POINTWISE_SETTINGS = FieldSettings(logit_offset=0, growth=SOLID_GROWTH)


@dataclass(frozen=True)
class Stage:
    """A scan in one frame, with the passes to run over it."""

    scan: PreparedScan
    pass_indices: range = range(1)
    previous: Prediction | None = None  # of the first stage, if this is the second
    base_plane: Array | None = None


def _find_sheet_normal(scan: PreparedScan) -> Tensor | None:
    """Return the normal of a flat scan if no evidence tells on which side of it the object lies."""
    if scan.batch.directions.any() or scan.evidence.has_constraints:
        return None
    normal = torch.linalg.eigh(scan.sample.T @ scan.sample).eigenvectors[:, 0]
    return normal if (scan.sample @ normal).abs().quantile(0.98) < FLAT_THICKNESS else None


class Frontier(NamedTuple):
    """The blocks of one round of tracing."""

    positions: Tensor  # (Q, 216, 3): their nodes
    probabilities: Tensor  # (Q, 216): the first stage's, or zeros in that stage
    rows: Indices  # of the blocks that the network must decode
    indices: Indices  # the block indices of those rows


class StageField:
    """The logits of one stage, traced along their zero level."""

    def __init__(self, stage: Stage, passes: list[Pass], settings: FieldSettings, lookahead: int) -> None:
        self.stage = stage
        self.passes = passes
        self.settings = settings
        self.sheet_normal = _find_sheet_normal(stage.scan)
        self.tracer = SurfaceTracer(stage.scan.sample.numpy(), lookahead)

    def _interpolate_previous(self, previous: Prediction, positions: Tensor) -> Tensor:
        assert previous.grid is not None
        queries = previous.frame.to_frame(self.stage.scan.frame.to_input(positions.view(1, -1, 3)))[0]
        return previous.grid.interpolate(queries).view(positions.shape[:2])

    def inspect_frontier(self) -> Frontier:
        """Return the frontier with what the first stage predicts there."""
        indices = self.tracer.frontier
        positions = torch.from_numpy(compute_block_centres(indices))[:, None] + NODE_OFFSETS
        if self.stage.previous is None:
            return Frontier(positions, torch.zeros_like(positions[..., 0]), np.arange(len(indices)), indices)
        probabilities = self._interpolate_previous(self.stage.previous, positions).sigmoid()
        uncertainty = (4 * probabilities * (1 - probabilities)).mean(1)
        rows = np.flatnonzero(uncertainty.numpy() >= self.settings.min_uncertainty)
        return Frontier(positions, probabilities, rows, indices[rows])

    def advance(self, frontier: Frontier) -> None:
        """Combine the decoded logits of the frontier's blocks, and move the frontier."""
        positions = frontier.positions
        indices = frontier.indices.tolist()
        blocks = [[scan_pass.logits[index] for index in indices] for scan_pass in self.passes]
        shape = (len(self.passes), len(indices), len(NODE_OFFSETS))
        logits = torch.from_numpy(np.array(blocks, np.float32)).view(shape) + self.settings.logit_offset
        logits -= FAR_SLOPE * (positions[frontier.rows].norm(dim=-1) - TRAINED_RADIUS).relu()
        weight = 1 if self.stage.previous is None else len(self.passes) / (1 + len(self.passes))
        probabilities = frontier.probabilities
        probabilities[frontier.rows] = probabilities[frontier.rows].lerp(logits.sigmoid().mean(0), weight)
        logits = probabilities.logit(eps=1e-5)
        if self.sheet_normal is not None:
            heights = (positions @ self.sheet_normal).abs()
            logits = logits.minimum(FLAT_SLOPE * (FLAT_THICKNESS + SOLID_GROWTH - heights))
        self.tracer.advance(logits.numpy())

    def build_prediction(self) -> Prediction:
        scan = self.stage.scan
        values, corner = self.tracer.blend_blocks()
        scan_indices = (scan.sample.numpy() - corner) / CELL_SIZE
        values = remove_cavities_and_fragments(fill_unevaluated_nodes(values), scan_indices)
        is_inside = values > 0
        extents = [is_inside.any(axes).sum() * CELL_SIZE for axes in ((1, 2), (0, 2), (0, 1))]
        growth = self.settings.growth * math.hypot(*extents)
        grid = Grid(torch.from_numpy(values), torch.from_numpy(corner), CELL_SIZE, growth)
        up = torch.stack([scan_pass.up for scan_pass in self.passes]).mean(0)
        if (previous := self.stage.previous) is not None and scan.batch.up.any():
            # The network repeats the up that it is given, so only the first stage's certainty counts.
            assert previous.up is not None
            up = scan.batch.up[0] * previous.up.norm()
        prediction = scan.create_prediction(grid.extract_patches())
        return replace(
            prediction,
            grid=grid,
            up=up,
            is_truncated=self.tracer.is_truncated,
            base_plane=self.stage.base_plane,
        )


class FieldPredictor:
    def __init__(self, model: FieldModel, settings: FieldSettings | None = None) -> None:
        self.model = model
        self.uses_evidence = model.uses_evidence
        self.settings = settings or (FieldSettings() if model.uses_evidence else POINTWISE_SETTINGS)

    def predict(self, scans: Sequence[PreparedScan], pass_count: int | None) -> list[Prediction]:
        """Average `pass_count` passes over each scan; by default two, or one if that is confident."""
        predictions = self._run_stages([Stage(scan) for scan in scans])
        if pass_count == 1:
            return predictions
        stages = {}
        for index, (scan, prediction) in enumerate(zip(scans, predictions, strict=True)):
            if stage := self._plan_refinement(scan, prediction, pass_count):
                stages[index] = stage
        for index, prediction in zip(stages, self._run_stages(list(stages.values())), strict=True):
            predictions[index] = prediction
        return predictions

    def _plan_refinement(
        self, scan: PreparedScan, prediction: Prediction, pass_count: int | None
    ) -> Stage | None:
        """Return the stage that follows the first `prediction`, if one is needed."""
        assert prediction.grid is not None and prediction.up is not None
        settings = self.settings
        directions = scan.batch.directions[0, : scan.distinct_count]
        image = find_mirror_image(
            scan.sample, directions, prediction.grid, prediction.up, settings.min_mirror_support
        )
        evidence = scan.evidence
        if (
            self.uses_evidence
            and not evidence.has_constraints
            and (plane := find_base_plane(prediction, evidence.up)) is not None
        ):
            # The first stage may have invented a body below the plane, so it is left out of the mean.
            extended = extend_scan(scan, None, image, add_base_plane(evidence, plane))
            return Stage(extended, range((pass_count or DEFAULT_PASS_COUNT) - 1), base_plane=plane)
        if pass_count is None:
            if image is None and measure_agreement(prediction).score > settings.sufficient_confidence:
                return None
            pass_count = DEFAULT_PASS_COUNT
        up = None
        if self.uses_evidence and evidence.up is None and prediction.up.norm() > settings.min_up_certainty:
            up = refine_up(prediction)
        if up is None and image is None:
            return Stage(scan, range(1, pass_count), prediction)
        return Stage(extend_scan(scan, up, image), range(pass_count - 1), prediction)

    def _run_stages(self, stages: Sequence[Stage]) -> list[Prediction]:
        """Run the passes of each stage, and trace the surface of their mean."""
        requests = [(stage.scan.batch, index) for stage in stages for index in stage.pass_indices]
        passes = iter(encode_passes(self.model, requests))
        lookahead = LOOKAHEAD[self.model.device.type]
        fields = [
            StageField(stage, list(islice(passes, len(stage.pass_indices))), self.settings, lookahead)
            for stage in stages
        ]
        while frontiers := {each: each.inspect_frontier() for each in fields if len(each.tracer.frontier)}:
            blocks = [(scan_pass, frontiers[each].indices) for each in frontiers for scan_pass in each.passes]
            decode_blocks(self.model, blocks)
            for each, frontier in frontiers.items():
                each.advance(frontier)
        return [each.build_prediction() for each in fields]

    def predict_in_frame(self, scans: Tensor, count: int) -> Sequence[Tensor]:
        """Return at least `count` points on the predicted surface of each of (B, N, 3) `scans`."""
        clouds = scans.double().cpu().numpy()
        prepared = [prepare_scan(cloud, self.model.sizes.scan, as_is=True) for cloud in clouds]
        surfaces = [prediction.patches.centres.to(scans.device) for prediction in self.predict(prepared, 1)]
        return [surface.repeat(math.ceil(count / len(surface)), 1) for surface in surfaces]
