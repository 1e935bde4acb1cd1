import pytest
import torch
from torch.nn import functional

from tests.data.analytic_shapes import RADIUS, SPHERE, create_rng, stack_copies
from wfcli.data.scanner.multi_view import scan_multi_view
from wfcli.data.scanner.occupancy import Solids
from wfcli.data.scanner.plain_view import scan_plain_view
from wfcli.data.scanner.single_view import scan_single_view


@pytest.fixture(scope="module")
def views():
    """Scans of a sphere. The second half counts as street objects."""
    return scan_single_view(stack_copies(SPHERE, 48), torch.arange(48) >= 24, 4096, create_rng(48))


def test_a_plain_view_lies_on_one_side_of_the_surface():
    scans = scan_plain_view(stack_copies(SPHERE, 4), 2000, create_rng(4))
    assert (scans.norm(dim=-1) - RADIUS).abs().mean() < 3e-3
    assert (scans @ functional.normalize(scans.mean(1), dim=-1)[..., None]).min() > 0


def test_single_views_have_the_errors_of_real_sensors(views):
    errors = (views.points.norm(dim=-1) - RADIUS).abs()
    median_errors = errors.median(1).values
    assert median_errors.min() < 0.001 < 0.006 < median_errors.max()
    assert median_errors.median() < 0.006
    has_floor_points = (errors > 0.05).float().mean(1) > 0.02
    assert 0 < has_floor_points.sum() < 12


def test_directions_point_at_the_projection_centre(views):
    camera_centres = torch.linalg.solve(views.projection[..., :3], -views.projection[..., 3])
    expected = functional.normalize(camera_centres[:, None] - views.points, dim=-1)
    torch.testing.assert_close(views.directions, expected, atol=1e-4, rtol=0)


def test_resolution_ranges_from_lidar_rings_to_dense_images(views):
    counts = torch.tensor([len(scan.unique(dim=0)) for scan in views.points])
    assert counts[24:].min() < 300
    assert counts.max() == 4096


def test_free_space_lies_in_front_of_the_object(views):
    def compute_free_fraction(points):
        column, row, depth = (functional.pad(points, (0, 1), value=1) @ views.projection.mT).unbind(-1)
        images = torch.arange(len(points))[:, None]
        free_depth = views.free_depth[
            images, (row / depth).long().clamp(0, 175), (column / depth).long().clamp(0, 175)
        ]
        return (depth < free_depth).float().mean()

    interior = 0.9 * RADIUS * functional.normalize(create_rng(48).normal(500, 3), dim=-1)
    assert compute_free_fraction(interior) < 0.01
    assert compute_free_fraction(views.points + 0.15 * views.directions) > 0.6


def test_merged_views_range_from_partial_to_whole_and_face_outward():
    views = scan_multi_view(Solids(stack_copies(SPHERE, 32)), 1024, create_rng(32))
    probes = RADIUS * functional.normalize(create_rng(32).normal(300, 3), dim=-1)
    coverage = (torch.cdist(probes, views.points).amin(2) < 0.05).float().mean(1)
    assert coverage.min() < 0.6 and coverage.max() > 0.98
    assert ((views.directions * views.points).sum(-1) > 0).float().mean() > 0.97
