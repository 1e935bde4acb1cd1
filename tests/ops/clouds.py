"""Seeded clouds, typical and degenerate."""

import torch

KINDS = [
    "uniform",
    "lattice",
    "clustered",
    "flat",
    "line",
    "duplicated",
    "identical",
    "sphere",
    "outlier",
    "multiscale",
]


def make_cloud(batch_size, point_count, seed=0, kind="uniform"):
    generator = torch.Generator().manual_seed(seed)
    points = torch.rand(batch_size, point_count, 3, generator=generator) - 0.5
    if kind == "lattice":  # Many distances are tied.
        points = (points * 8).round() / 8
    elif kind == "clustered":
        points = (points * 2).round() + 1e-4 * torch.randn(points.shape, generator=generator)
    elif kind == "flat":
        points[..., 1] = 0.25
    elif kind == "line":
        points[..., :2] = 0
    elif kind == "duplicated":
        points = points[:, torch.randint(point_count // 10 + 1, (point_count,), generator=generator)]
    elif kind == "identical":
        points = points[:, :1].repeat(1, point_count, 1)
    elif kind == "sphere":
        points = points / points.norm(dim=2, keepdim=True)
    elif kind == "outlier":
        points[:, point_count // 2] = 1e9
    elif kind == "multiscale":  # Gives a very deep tree.
        points = points * 2.0 ** -torch.randint(60, (batch_size, point_count, 1), generator=generator)
    else:
        assert kind == "uniform"
    return points


def add_non_finite_rows(points):
    """Return a copy with NaN or an infinity in rows 0, 3, 4 and the last."""
    points = points.clone()
    points[:, 0, 1] = torch.nan
    points[:, 3] = torch.inf
    points[:, 4, 0] = -torch.inf
    points[:, -1, 2] = torch.nan
    return points
