"""Each kernel except `mds` in a few lines of plain torch: the specification, and the baseline of `wf bench`.

They take finite float32 or float64 clouds, check nothing, and hold all (B, Q, N) distances at once.
"""

import torch
from torch import Tensor


def squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """Return (B, Q, N). The kernels round exactly as this sum does, so they agree on every tie."""
    distances = (queries[:, :, None, 0] - points[:, None, :, 0]).square()
    for axis in range(1, points.shape[2]):
        distances = distances + (queries[:, :, None, axis] - points[:, None, :, axis]).square()
    return distances


def knn(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    distances, indices = squared_distances(queries, points).sort(dim=2, stable=True)
    return distances[..., :k], indices[..., :k]


def chamfer(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    distances = squared_distances(a, b)
    return distances.min(dim=2).values, distances.min(dim=1).values


def ball_query(queries: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    distances = squared_distances(queries, points)
    count = points.shape[1]
    inside = torch.where(distances < radius * radius, torch.arange(count, device=points.device), count)
    hits = inside.topk(min(k, count), dim=2, largest=False).values
    hits = torch.nn.functional.pad(hits, (0, k - hits.shape[2]), value=count)
    fill_index = torch.where(hits[..., :1] < count, hits[..., :1], distances.argmin(dim=2, keepdim=True))
    return torch.where(hits < count, hits, fill_index)


def fps(points: Tensor, n: int, start: int = 0) -> Tensor:
    distances = torch.full_like(points[..., 0], torch.inf)
    indices = [torch.full_like(distances[:, :1], start, dtype=torch.int64)]
    for _ in range(n - 1):
        sample = points.take_along_dim(indices[-1][..., None], dim=1)
        distances = distances.minimum(squared_distances(sample, points)[:, 0]).scatter(1, indices[-1], -1)
        indices.append(distances.argmax(dim=1, keepdim=True))
    return torch.cat(indices, dim=1)


def emd(a: Tensor, b: Tensor) -> Tensor:
    """Exact. torch has no assignment solver, so scipy finds the matching."""
    from scipy.optimize import linear_sum_assignment

    costs = squared_distances(a.detach().double(), b.detach().double()).sqrt().cpu()
    matching = torch.stack([torch.from_numpy(linear_sum_assignment(cost.numpy())[1]) for cost in costs])
    return (a - b.take_along_dim(matching.to(b.device)[..., None], dim=1)).norm(dim=2).mean(dim=1)


def rasterize(triangles: Tensor, cameras: Tensor, size: int) -> Tensor:
    """Equal to `grow` = 0, from the barycentric coordinates of every pixel centre in every triangle."""
    projected = torch.nn.functional.pad(triangles, (0, 1), value=1)[:, None] @ cameras.mT[:, :, None]
    corners = projected / projected[..., 3:]
    rows, columns = torch.cartesian_prod(*2 * [torch.arange(size).to(triangles) + 0.5]).T
    pixels = torch.stack([columns, rows, torch.ones_like(rows)])
    weights = torch.linalg.solve_ex(corners[..., [0, 1, 3]].mT, pixels.expand(*corners.shape[:3], -1, -1))[0]
    covered = (weights >= 0).all(-2) & (projected[..., 3:] > 0).all(-2)
    depths = torch.where(covered, (weights * corners[..., 2:3]).sum(-2), torch.inf)
    return depths.amin(2).unflatten(-1, (size, size))
