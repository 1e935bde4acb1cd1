"""Scans merged from several views, and whole surfaces with holes. Lengths are in diagonals of the object."""

import torch
from torch import Tensor
from torch.nn import functional

from wfcli import ops
from wfcli.data.random_generator import BatchRandomGenerator
from wfcli.data.scanner.depth_sensor import IMAGE_SIZE
from wfcli.data.scanner.occupancy import Solids
from wfcli.data.scanner.single_view import Views

# Cumulative probabilities: two to four views, then all views from above, then the whole surface.
FEW_VIEWS = 0.4
UPPER_VIEWS = 0.65
# Scans of a higher kind carry normals in place of view directions.
MIN_KIND_WITH_NORMALS = 0.55
HOLE_COUNT = 8
MIN_KEPT_FRACTION = 0.12


def _sample_damage(points: Tensor, ripple: Tensor, rng: BatchRandomGenerator) -> Tensor:
    """Return (B, N): the points that holes, a cutting plane and the removed base take away."""
    radii = rng.uniform(-0.1, 0.12, HOLE_COUNT).clamp(min=0) * rng.bernoulli(0.7)
    radii[:, :1] += rng.uniform(0.05, 0.25) * rng.bernoulli(0.4)
    distances = (points[:, :, None] - points[:, None, :HOLE_COUNT]).norm(dim=-1) * (1 + 0.3 * ripple)
    in_hole = (distances < radii[:, None]).any(-1)
    along = (points @ rng.normal(3, 1))[..., 0]
    cut_position = along.mean(1, keepdim=True) + along.std(1, keepdim=True) * rng.uniform(0, 1.5)
    is_cut = rng.bernoulli(0.25) & (along > cut_position)
    heights = points[..., 1] - points[..., 1].amin(1, keepdim=True)
    in_base = rng.bernoulli(0.55) & (heights < rng.log_uniform(0.003, 0.08))
    return rng.bernoulli(0.85) & (in_hole | is_cut | in_base)


def scan_multi_view(solids: Solids, count: int, rng: BatchRandomGenerator) -> Views:
    rng = rng.with_default_shape(1)
    points, normals, _, visibility = solids.sample_surface(count, rng)
    directions = solids.view_directions
    is_from_below = directions[:, 1] < 0
    kind = rng.uniform(0, 1)
    rank = (rng.uniform(0, 1, len(directions)) + 0.7 * is_from_below).argsort(1).argsort(1)
    is_used = torch.where(
        kind < FEW_VIEWS, rank < rng.uniform(1.5, 4), ~is_from_below | (kind >= UPPER_VIEWS)
    )
    incidence, best_view = (visibility * is_used[:, None]).max(-1)
    is_kept = (incidence > rng.uniform(0.1, 0.45)) | (kind >= UPPER_VIEWS)

    ripple = (points @ (25 * rng.normal(3, 4))).sin().mean(-1, keepdim=True)
    is_kept &= ~_sample_damage(points, ripple, rng)
    is_kept |= is_kept.float().mean(1, keepdim=True) < MIN_KEPT_FRACTION
    points = points + normals * rng.log_uniform(0.0003, 0.006, 1, 1) * (
        0.5 * rng.normal(count, 1) + 2 * ripple
    )

    jittered = functional.normalize(directions + 0.15 * rng.normal(len(directions), 3), dim=-1)
    has_normals = (kind >= MIN_KIND_WITH_NORMALS)[..., None]
    point_directions = torch.where(has_normals, normals, ops.gather(jittered, best_view))
    selected = rng.sample_indices(is_kept, count)
    return Views(
        ops.gather(points, selected),
        ops.gather(point_directions, selected),
        projection=points.new_zeros(len(points), 3, 4),
        free_depth=points.new_zeros(len(points), IMAGE_SIZE, IMAGE_SIZE),
        has_floor=torch.ones_like(kind, dtype=torch.bool),
    )
