"""Times MMD on procedural cars, and checks some results against the exhaustive search.

python -m tests.evaluation.metrics.time_mmd CLOUDS REFERENCES POINTS CHECKED
"""

import sys
import time
from itertools import count, islice
from unittest import mock

import torch

from wfcli import ops
from wfcli.data.batches import stack_shapes
from wfcli.data.datasets.shapes import get_procedural_shape
from wfcli.data.random_generator import BatchRandomGenerator
from wfcli.data.scanner.occupancy import Solids
from wfcli.devices import choose_device
from wfcli.evaluation.metrics.mmd import compute_mmd


def sample_cars(car_count, point_count, device):
    shapes = (get_procedural_shape(0, 0, index) for index in count())
    cars = islice((shape for shape in shapes if shape.category == "car"), car_count)
    clouds = []
    for index, car in enumerate(cars):
        rng = BatchRandomGenerator([index], 1, device)
        clouds.append(Solids(stack_shapes([car], device)).sample_surface(point_count, rng).points)
    return torch.cat(clouds)


def main(cloud_count, reference_count, point_count, checked_count):
    device = choose_device()
    clock = time.process_time if device.type == "cpu" else time.perf_counter
    cars = sample_cars(cloud_count + reference_count, point_count, device)
    references = cars[cloud_count:]
    noise = 0.005 * BatchRandomGenerator([0], cloud_count, device).normal(point_count, 3)
    clouds = (cars[:cloud_count] + noise).unbind()
    compute_mmd(clouds[:1], references[:2])  # Loads the kernels.

    compute_chamfer = ops.chamfer_l2
    pair_counts = []

    def count_and_compute_chamfer(a, b):
        pair_counts.append(len(a))
        return compute_chamfer(a, b)

    start = clock()
    with mock.patch.object(ops, "chamfer_l2", count_and_compute_chamfer):
        actual = compute_mmd(clouds, references)
    pruned_seconds = clock() - start
    start = clock()
    expected = [
        min(compute_chamfer(cloud.expand_as(chunk), chunk).min().item() for chunk in references.split(64))
        for cloud in clouds[:checked_count]
    ]
    exhaustive_seconds = clock() - start
    torch.testing.assert_close(actual[:checked_count], expected, rtol=1e-6, atol=0)
    sys.stdout.write(
        f"{device}: {pruned_seconds:.1f} s for {sum(pair_counts) / cloud_count / reference_count:.1%} "
        f"of the pairs; the exhaustive search took {exhaustive_seconds:.1f} s for {checked_count} clouds\n"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
