"""A field of logits on a dense grid, and the surface that it implies. Lengths are in frame units."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from wfcli.completion.interpolation import interpolate_trilinear
from wfcli.completion.patches import Patches
from wfcli.pairs import SOLID_GROWTH

# In frame units, an object's diagonal is about 1.25.
GROWTH = 1.25 * SOLID_GROWTH
CONFIDENCE_DISTANCE = 0.025
# A logistic regression, fitted on held-out meshes by scripts/calibrate.py.
CONFIDENCE_WEIGHTS = (0.42, -0.61)
CONFIDENCE_BIAS = -0.84


@dataclass(frozen=True)
class Grid:
    """The logit of lying inside the dilated solid, at the nodes `corner + cell * index`."""

    values: Tensor  # (X, Y, Z)
    corner: Tensor  # (3,)
    cell: float
    growth: float = GROWTH  # the zero level lies this far outside the true surface

    def to_positions(self, indices: Tensor) -> Tensor:
        return self.corner + self.cell * indices.to(self.corner.dtype)

    def to_indices(self, positions: Tensor) -> Tensor:
        return (positions - self.corner) / self.cell

    def _interpolate_channels(self, channels: Tensor, positions: Tensor) -> Tensor:
        """Return (Q, C) trilinear samples of (X, Y, Z, C) `channels`."""
        return torch.from_numpy(interpolate_trilinear(channels.numpy(), self.to_indices(positions).numpy()))

    def interpolate(self, positions: Tensor) -> Tensor:
        """Return the (Q,) logits at (Q, 3) `positions`."""
        return self._interpolate_channels(self.values[..., None], positions)[:, 0]

    @cached_property
    def _gradient(self) -> Tensor:
        return torch.stack(torch.gradient(self.values, spacing=self.cell), -1)

    def compute_normals(self, positions: Tensor) -> Tensor:
        """Return outward unit normals at `positions` near the zero level."""
        return -functional.normalize(self._interpolate_channels(self._gradient, positions) + 1e-9, dim=-1)

    def _erode(self, dilated: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Move points from the zero level to the true surface. Return them with their normals.

        They move by `growth`, but not past the middle of a thin part, which would turn it inside out.
        The middle is the maximum of a parabola through the logits along the normal.
        """
        normals = -functional.normalize(gradient + 1e-9, dim=-1)
        linear_logits = (gradient.norm(dim=-1) * self.growth).clamp(min=1e-6)
        curvature = 1 - self.interpolate(dilated - self.growth * normals) / linear_logits
        depths = self.growth / (2 * curvature).clamp(1, 2)
        return dilated - depths[:, None] * normals, normals

    def project_to_surface(self, points: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        """Move `points` that lie near the true surface onto it. Return them with the normals there."""
        dilated = points + self.growth * normals
        value = self.interpolate(dilated)[:, None]
        gradient = self._interpolate_channels(self._gradient, dilated)
        slope = gradient.norm(dim=-1, keepdim=True).clamp(min=1e-6)
        newton_step = (value / slope).clamp(-self.cell / 2, self.cell / 2)
        return self._erode(dilated - newton_step * gradient / slope, gradient)

    def compute_confidence_features(self, positions: Tensor, normals: Tensor) -> Tensor:
        """Return (Q, 2): the logits just inside and just outside the zero level at surface `positions`."""
        inner = self.interpolate(positions + (self.growth - CONFIDENCE_DISTANCE) * normals)
        outer = self.interpolate(positions + (self.growth + CONFIDENCE_DISTANCE) * normals)
        return torch.stack([inner.clamp(-2, 5), outer.clamp(-5, 1)], 1)

    def compute_confidence(self, positions: Tensor, normals: Tensor) -> Tensor:
        """Return the probability that the true surface is within 2% of the diagonal of `positions`."""
        features = self.compute_confidence_features(positions, normals)
        return (features @ features.new_tensor(CONFIDENCE_WEIGHTS) + CONFIDENCE_BIAS).sigmoid()

    def extract_patches(self) -> Patches:
        """Return a patch of the true surface for each edge of the grid that the zero level crosses."""
        is_inside = self.values > 0
        crossings = []
        edge_directions = []
        for axis, step in enumerate(torch.eye(3, dtype=torch.long, device=is_inside.device)):
            starts = is_inside.diff(dim=axis).nonzero()
            start_values = self.values[starts.unbind(1)]
            end_values = self.values[(starts + step).unbind(1)]
            crossings.append(starts + step * (start_values / (start_values - end_values))[:, None])
            edge_directions.append(step.expand_as(starts))
        dilated = self.to_positions(torch.cat(crossings))
        centres, normals = self._erode(dilated, self._interpolate_channels(self._gradient, dilated))
        axes = self.cell * torch.cat(edge_directions).to(centres.dtype)
        # The density of crossings along an axis is proportional to the normal's component along it.
        areas = self.cell * (normals * axes).sum(-1).abs().clamp(min=1e-3 * self.cell)
        return Patches(centres, normals, areas, self.compute_confidence(centres, normals), axes)
