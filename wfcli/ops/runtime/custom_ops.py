"""The kernels as custom ops, so that `torch.compile` keeps them in its graph. Eager calls skip this."""

import torch
from torch import Tensor
from torch.library import custom_op

from wfcli.ops.runtime.backends import run_kernel


@custom_op("wfcli::knn", mutates_args=())
def knn(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    return run_kernel("knn", queries, points, k)


@custom_op("wfcli::chamfer", mutates_args=())
def chamfer(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return run_kernel("chamfer", a, b)


@custom_op("wfcli::ball_query", mutates_args=())
def ball_query(queries: Tensor, points: Tensor, squared_radius: float, k: int) -> Tensor:
    return run_kernel("ball_query", queries, points, squared_radius, k)


@custom_op("wfcli::fps", mutates_args=())
def fps(points: Tensor, n: int) -> Tensor:
    return run_kernel("fps", points, n)


@custom_op("wfcli::emd", mutates_args=())
def emd(a: Tensor, b: Tensor, lengths: Tensor, tolerance: float) -> Tensor:
    return run_kernel("emd", a, b, lengths, tolerance)


def _allocate_indices(cloud: Tensor, *shape: int) -> Tensor:
    return cloud.new_empty(cloud.shape[0], *shape, dtype=torch.int64)


def _allocate_neighbours(queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
    return queries.new_empty(*queries.shape[:2], k), _allocate_indices(queries, queries.shape[1], k)


knn.register_fake(lambda queries, points, k: _allocate_neighbours(queries, k))
chamfer.register_fake(lambda a, b: (*_allocate_neighbours(a, 1), *_allocate_neighbours(b, 1)))
ball_query.register_fake(lambda queries, points, squared_radius, k: _allocate_neighbours(queries, k)[1])
fps.register_fake(lambda points, n: _allocate_indices(points, n))
emd.register_fake(lambda a, b, lengths, tolerance: _allocate_indices(a, a.shape[1]))
