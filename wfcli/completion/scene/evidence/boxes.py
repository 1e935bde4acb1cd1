"""Objects in labelled boxes, and what a box implies about the sides that the sensor did not see."""

from dataclasses import replace

import numpy as np

from wfcli.completion.scene.instances import Instance
from wfcli.geometry.boxes import OrientedBox
from wfcli.geometry.evidence import Array, Evidence
from wfcli.io.labels import Box
from wfcli.ops import cpu

# Fractions of a box's height. The lowest part contains the road, and windows lie above the lower body.
ROAD_HEIGHT = 0.1
LOWER_BODY_HEIGHT = 0.55
# Multiples of a box's height.
MIN_VEHICLE_LENGTH = 1.3
MIN_VEHICLE_WIDTH = 0.6
# Fractions of a box's width.
LABEL_TOLERANCE = 0.05  # points this far outside a box belong to its object
MIN_MIRROR_DISTANCE = 0.12  # of a mirrored point from all others


def select_box_instance(label: Box, points: Array, axis_scale: Array) -> Instance:
    """Return the object in `label`. `points` are the file's times `axis_scale`."""
    box = OrientedBox(label.centre * axis_scale, label.axes, label.size * axis_scale)
    candidates = np.flatnonzero(np.abs(points[:, 0] - box.centre[0]) < np.linalg.norm(box.size))
    up = box.axes[:, 2]
    support_height = float(box.centre @ up - box.size[2] / 2)
    is_inside = box.compute_signed_distance(points[candidates]) >= -LABEL_TOLERANCE * box.size[1]
    is_inside &= points[candidates] @ up > support_height + ROAD_HEIGHT * box.size[2]
    sources = dict.fromkeys(("up", "support", "box"), "box")
    evidence = Evidence(up=up, support_height=support_height, box=box, sources=sources)
    return Instance(label.id, candidates[is_inside], label.label, evidence=evidence)


def add_mirror_images(points: Array, evidence: Evidence) -> tuple[Array, Evidence]:
    """Return the model's input for an object: with a box, also the points that symmetry implies.

    Road users are symmetric from left to right. Front and back differ, but a box is tight, so the lower
    body reaches both ends. That gives the length of a car seen from behind.
    """
    if (box := evidence.box) is None:
        return points, evidence
    viewpoint = np.zeros(3) if evidence.viewpoint is None else evidence.viewpoint
    # (N, 2, 3): each point and its viewpoint.
    rays = np.stack([box.to_local(points), box.to_local(np.broadcast_to(viewpoint, points.shape))], axis=1)
    for signs, max_height in (((1, -1, 1), np.inf), ((-1, 1, 1), (LOWER_BODY_HEIGHT - 0.5) * box.size[2])):
        images = rays[rays[:, 0, 2] < max_height] * signs
        if len(images):
            is_new = cpu.knn(images[:, 0], rays[:, 0], 1)[0][:, 0] > (MIN_MIRROR_DISTANCE * box.size[1]) ** 2
            rays = np.concatenate([rays, images[is_new]])
    rays = np.concatenate([rays, _sample_hidden_sides(rays[: len(points), 0], box.size)])
    viewpoints = None if evidence.viewpoint is None else box.to_world(rays[:, 1])
    return box.to_world(rays[:, 0]), replace(evidence, viewpoint=viewpoints, normals=None)


def _sample_hidden_sides(points: Array, size: Array) -> Array:
    """Return (M, 2, 3) points and viewpoints on the lower sides of a vehicle that shows only an end.

    `points` are in the coordinates of the box. A rider's box is too narrow to count as a vehicle's.
    """
    length, width, height = size
    is_vehicle = length > MIN_VEHICLE_LENGTH * height and width > MIN_VEHICLE_WIDTH * height
    if not is_vehicle or np.ptp(np.quantile(points[:, 0], [0.02, 0.98])) > length / 2:
        return np.empty((0, 2, 3))
    x = np.linspace(-0.4, 0.4, 24) * length
    y = np.array([-1, 1]) * max(np.quantile(np.abs(points[:, 1]), 0.98), 0.45 * width)
    z = (np.linspace(2 * ROAD_HEIGHT, LOWER_BODY_HEIGHT, 5) - 0.5) * height
    sides = np.stack(np.meshgrid(x, y, z), axis=-1).reshape(-1, 3)
    return np.stack([sides, sides * [0, 10, 0]], axis=1)
