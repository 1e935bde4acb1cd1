"""Keeps the objects of a scene out of each other."""

from dataclasses import replace

import numpy as np

from wfcli.completion.scene.instances import Instance
from wfcli.geometry.boxes import fit_box_axes
from wfcli.geometry.evidence import Array, Evidence
from wfcli.geometry.kernels.distances import compute_polytope_distance
from wfcli.geometry.planes import fit_polytope

MAX_POINTS = 2000
OUTLIER_FRACTION = 0.01
MAX_GROWTH = 2.0  # of an object's radius by its completion


class OccupiedRegions:
    """A convex region for each object: around its scan at first, and around its completion afterwards."""

    def __init__(self, instances: list[Instance], points: Array) -> None:
        self._instances = instances
        self._samples = [points[item.indices[:: len(item.indices) // MAX_POINTS + 1]] for item in instances]
        self._centres = np.array([sample.mean(0) for sample in self._samples])
        self._radii = np.array([np.linalg.norm(sample.std(0)) * 2 for sample in self._samples])
        self._polytopes = [self._fit_region(index, sample) for index, sample in enumerate(self._samples)]

    def add_neighbours(self, index: int) -> Evidence:
        """Return the evidence of the object at `index`, with the regions that it could reach."""
        distances = np.linalg.norm(self._centres - self._centres[index], axis=1)
        is_near = distances < MAX_GROWTH * self._radii[index] + self._radii
        is_near[index] = False
        neighbours = []
        for planes in (self._polytopes[other] for other in np.flatnonzero(is_near)):
            # A concave neighbour's region may contain this scan, as a bowl's does a cup: shrink it.
            depth = -np.quantile(compute_polytope_distance(planes, self._samples[index]), OUTLIER_FRACTION)
            neighbours.append(planes + np.array([0, 0, 0, max(depth, 0)]))
        evidence = self._instances[index].evidence
        sources = evidence.sources | {"neighbours": "scene"}
        return replace(evidence, neighbours=(*evidence.neighbours, *neighbours), sources=sources)

    def record_completion(self, index: int, surface: Array) -> None:
        """Extend the region of the object at `index` to the (M, 3) points of its predicted `surface`."""
        sample = surface[:: len(surface) // MAX_POINTS + 1]
        self._polytopes[index] = self._fit_region(index, np.vstack([self._samples[index], sample]))

    def _fit_region(self, index: int, points: Array) -> Array:
        axes = fit_box_axes(points[:: len(points) // 250 + 1], self._instances[index].evidence.up)
        return fit_polytope(points, axes, OUTLIER_FRACTION / 10)
