from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.completion.spheres import RADIUS, create_grid, create_sphere_grid, sample_sphere
from wfcli.completion.field import GROWTH
from wfcli.completion.patches import fit_patches


@pytest.mark.parametrize("radius", [0.1, 0.4])
def test_patches_cover_the_true_surface(radius):
    patches = create_sphere_grid(radius).extract_patches()
    assert (patches.centres.norm(dim=1) - radius).abs().max() < 1e-3
    assert (patches.normals * patches.centres).sum(1).min() > 0.98 * radius
    assert patches.areas.sum() == pytest.approx(4 * np.pi * (radius + GROWTH) ** 2, rel=0.02)


def test_projection_moves_nearby_points_onto_the_surface():
    points = torch.from_numpy(sample_sphere(500, RADIUS + 0.005)).float()
    projected, _ = create_sphere_grid().project_to_surface(points, points / points.norm(dim=1, keepdim=True))
    assert (projected.norm(dim=1) - RADIUS).abs().max() < 1e-3


def test_confidence_increases_with_the_slope_of_the_field():
    confidences = [create_sphere_grid(slope=slope).extract_patches().confidence for slope in (8, 40, 200)]
    assert confidences[0].max() < 0.45 < confidences[1].min()
    assert confidences[1].max() < 0.9 < confidences[2].min()


def test_erosion_stops_at_the_middle_of_a_thin_sheet():
    sheet = create_grid(lambda positions: 0.025 - GROWTH - 40 * positions[:, 2] ** 2)
    patches = replace(sheet, growth=0.04).extract_patches()
    # Eroding by the whole growth would put each side 0.015 beyond the middle.
    assert (patches.centres[:, 2] * patches.normals[:, 2]).min() > -0.008


def test_fitted_patches_smooth_a_noisy_cloud():
    cloud = sample_sphere(8000) * np.random.default_rng(1).normal(1, 0.03, (8000, 1))
    centres = fit_patches(torch.from_numpy(cloud).float()).centres
    assert (centres.norm(dim=1) - RADIUS).std() < 0.5 * 0.03 * RADIUS
