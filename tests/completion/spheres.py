"""Analytic fields, mostly of a sphere at the origin, whose surfaces are known."""

import numpy as np
import torch

from wfcli.completion.field import GROWTH, Grid
from wfcli.completion.prediction import Prediction
from wfcli.geometry.frame import Frame
from wfcli.geometry.outliers import select_inliers

RADIUS = 0.4


def sample_sphere(count, radius=RADIUS):
    directions = np.random.default_rng(0).normal(size=(count, 3))
    return radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def sample_upper_hemisphere(count):
    points = sample_sphere(count)
    points[:, 2] = np.abs(points[:, 2])
    return points


def create_grid(compute_depth, slope=100):
    """`compute_depth` maps (Q, 3) positions to their signed distances inside the true surface."""
    axis = torch.arange(50) * 0.02 - 0.487
    logits = slope * (compute_depth(torch.cartesian_prod(axis, axis, axis)) + GROWTH)
    return Grid(logits.clamp(-8, 8).view(50, 50, 50), axis[:1].repeat(3), 0.02)


def create_sphere_grid(radius=RADIUS, slope=100):
    return create_grid(lambda positions: radius - positions.norm(dim=1), slope)


def create_prediction(scan, grid=None):
    grid = grid or create_sphere_grid()
    inliers = select_inliers(scan, 2048)
    pool = torch.from_numpy(scan[inliers.indices]).float()
    sample = torch.from_numpy(scan[inliers.farthest_indices]).float()
    frame = Frame.identity(torch.device("cpu"))
    return Prediction(frame, pool, sample, grid.extract_patches(), grid, inliers=inliers)
