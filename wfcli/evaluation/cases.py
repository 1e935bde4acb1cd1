"""A case is one scan with its ground truth. This module builds cases from shapes and clouds."""

import os
import zlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from wfcli.data.batches import stack_shapes
from wfcli.data.datasets.samples import Points, Source
from wfcli.data.datasets.shapes import Shape
from wfcli.data.partials import select_visible_points
from wfcli.data.random_generator import BatchRandomGenerator
from wfcli.data.scanner.occupancy import Solids
from wfcli.data.scanner.plain_view import scan_plain_view
from wfcli.evaluation.metrics.completion import SCORED_POINTS
from wfcli.geometry.evidence import Evidence

Y_UP = np.array([0.0, 1.0, 0.0])
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Case:
    name: str
    category: str
    scan: Points | None  # None only for files that are scored without their input
    ground_truth: Points | None
    source: Source | None = None  # of the scan, if it is stored
    up: Points | None = None  # for figures only
    evidence: Evidence = field(default_factory=Evidence)  # what a model may use
    unit: float = 1.0  # the length that distances are divided by
    level: str | None = None  # the difficulty of a ShapeNet-55 crop

    @cached_property
    def diagonal(self) -> float:
        """The diagonal of the ground truth's bounding box, or of the scan's; 1 for a single point."""
        points = self.scan if self.ground_truth is None else self.ground_truth
        assert points is not None
        return float(np.linalg.norm(np.ptp(points, axis=0))) or 1.0

    def to_file_frame(self, points: Points) -> Points:
        return self.source.to_file_frame(points) if self.source else points

    def to_dataset_frame(self, points: Points) -> Points:
        return self.source.to_dataset_frame(points) if self.source else points


def _remove_duplicates(points: torch.Tensor) -> Points:
    return np.unique(points.numpy(), axis=0).astype(np.float64)


def scan_shape(shape: Shape, seed: int) -> Case:
    """Return one depth view of `shape` at a diagonal of 1. It runs on the CPU, so all devices agree."""
    rng = BatchRandomGenerator([seed, zlib.crc32(shape.triangles.tobytes())], 1, _CPU)
    triangles = stack_shapes([shape], _CPU)
    scan = scan_plain_view(triangles, 4 * SCORED_POINTS, rng, 320)[0]
    ground_truth = Solids(triangles).sample_surface(2 * SCORED_POINTS, rng).points[0]
    return Case(
        shape.name, shape.category, _remove_duplicates(scan), _remove_duplicates(ground_truth), up=Y_UP
    )


def scan_cloud(name: str, points: Points, seed: int) -> Points:
    """Return the `points` that are visible from a direction that `name` and `seed` determine."""
    rng = BatchRandomGenerator([seed, zlib.crc32(os.fsencode(name))], 1, _CPU)
    centre = points.mean(0)
    centred = torch.from_numpy(points - centre).float()[None]
    return _remove_duplicates(select_visible_points(centred, rng, torch.tensor([[len(points)]]))[0]) + centre
