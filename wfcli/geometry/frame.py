"""The scan frame: a position, axes and a scale derived from a partial cloud alone.

Training and inference call the same `Frame.fit`, so a model sees a user's scan exactly as it saw
its training scans, whatever the pose and the units.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

FITTED_POINTS = 512
RMS_RADIUS = 1 / 3
# The covariance is raised to the power 2**SQUARING_COUNT, which separates eigenvalues 2e-7 apart.
SQUARING_COUNT = 28


def _find_major_axis(covariance: Tensor) -> Tensor:
    """Return the (B, 3) dominant eigenvectors by power iteration; `eigh` synchronises with the host."""
    # The shift leaves the eigenvectors unchanged, and gives a zero matrix a valid axis.
    power = covariance + 1e-3 * torch.eye(3, dtype=covariance.dtype, device=covariance.device)
    for _ in range(SQUARING_COUNT // 4):
        power = torch.linalg.matrix_power(power, 16)
        power = power / power.abs().amax((1, 2), keepdim=True)
    largest_row = power.diagonal(dim1=1, dim2=2).argmax(1)
    return functional.normalize(power.take_along_dim(largest_row[:, None, None], 1)[:, 0], dim=1)


def _find_major_axis_across(axis: Tensor, covariance: Tensor) -> Tensor:
    """Return the (B, 3) directions of greatest variance among those perpendicular to `axis`."""
    identity = torch.eye(3, dtype=axis.dtype, device=axis.device)
    u = functional.normalize(torch.linalg.cross(axis, identity[axis.abs().argmin(1)]), dim=1)
    v = torch.linalg.cross(axis, u)
    basis = torch.stack([u, v], -1)
    planar = basis.mT @ covariance @ basis
    angle = torch.atan2(2 * planar[:, 0, 1], planar[:, 0, 0] - planar[:, 1, 1])[:, None] / 2
    return u * angle.cos() + v * angle.sin()


def _orient_by_skew(axis: Tensor, offsets: Tensor) -> Tensor:
    """Return the (B, 3) `axis` with the sign along which `offsets` have a non-negative third moment."""
    skew = (offsets @ axis[..., None]).pow(3).sum(1)
    return torch.where(skew < 0, -axis, axis)


@dataclass(frozen=True)
class Frame:
    """One similarity transform per cloud of a batch, in float64."""

    centre: Tensor  # (B, 1, 3)
    axes: Tensor  # (B, 3, 3), orthonormal columns
    scale: Tensor  # (B, 1, 1), frame units per input unit

    @staticmethod
    def fit(points: Tensor, up: Tensor | None = None) -> "Frame":
        """Fit a frame to each cloud, without synchronising with the host.

        `points` is (B, N, 3) in farthest-point order, which makes the fit independent of density.
        `up` is (B, 3), and zero where unknown. The first axis is `up` where it is known, and the
        major axis elsewhere. The second is the direction of greatest variance across the first.
        """
        sample = points[:, :FITTED_POINTS].double()
        centre = sample.mean(1, keepdim=True)
        offsets = sample - centre
        # Dividing by the extent first keeps the squares within the range of float64.
        extent = offsets.abs().amax((1, 2), keepdim=True).clamp(min=torch.finfo(torch.float64).tiny)
        radius = extent * (offsets / extent).square().sum(-1, keepdim=True).mean(1, keepdim=True).sqrt()
        radius = torch.where(radius > 0, radius, 1)
        offsets = offsets / radius
        covariance = offsets.mT @ offsets / offsets.shape[1]

        first = _orient_by_skew(_find_major_axis(covariance), offsets)
        if up is not None:
            first = torch.where(up.any(1, keepdim=True), functional.normalize(up.double(), dim=1), first)
        second = _orient_by_skew(_find_major_axis_across(first, covariance), offsets)
        axes = torch.stack([first, second, torch.linalg.cross(first, second)], -1)
        return Frame(centre, axes, RMS_RADIUS / radius)

    @staticmethod
    def identity(device: torch.device) -> "Frame":
        axes = torch.eye(3, dtype=torch.float64, device=device)[None]
        return Frame(axes.new_zeros(1, 1, 3), axes, axes.new_ones(1, 1, 1))

    def to_frame(self, points: Tensor) -> Tensor:
        """Convert (B, N, 3) points from input coordinates to the frame's, in float32."""
        return ((points.double() - self.centre) @ self.axes * self.scale).float()

    def to_input(self, points: Tensor) -> Tensor:
        """Convert (B, N, 3) points from the frame's coordinates to the input's, in float64."""
        return points.double() / self.scale @ self.axes.mT + self.centre
