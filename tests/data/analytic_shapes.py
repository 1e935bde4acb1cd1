"""Shapes whose surface and interior are known in closed form."""

import numpy as np
import torch
import trimesh

from wfcli.data.batches import stack_shapes
from wfcli.data.datasets.shapes import Shape
from wfcli.data.random_generator import BatchRandomGenerator

CPU = torch.device("cpu")
RADIUS = 0.5 / 3**0.5  # of a sphere, and half the side of a cube, whose bounding box has a diagonal of 1
SPHERE = trimesh.creation.icosphere(3).triangles
CUBE = trimesh.creation.box().triangles


def create_shapes(triangles, count=1):
    return [Shape("", "", np.float32(triangles))] * count


def stack_copies(triangles, count=1):
    return stack_shapes(create_shapes(triangles, count), CPU)


def create_rng(batch_size=1):
    return BatchRandomGenerator([0], batch_size, CPU)
