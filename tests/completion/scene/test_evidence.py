"""Where an object's evidence comes from."""

import numpy as np
import pytest

import wfcli
from tests.completion.scene.streets import SENSOR, scan_street
from tests.completion.scene.tabletops import CAN, INTRINSICS, render_frame
from wfcli.completion.inputs import load_input
from wfcli.completion.scene.evidence.neighbours import OccupiedRegions
from wfcli.completion.scene.instances import Instance


def sample_hemisphere(count=2000):
    directions = np.random.default_rng(0).normal(size=(count, 3))
    directions[:, 2] = np.abs(directions[:, 2])
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def describe_evidence(segment, scan, **keywords):
    return segment(scan, scene=False, **keywords).instances[0].evidence.to_json()


def test_viewpoint_comes_from_the_option_the_file_or_the_origin(segment):
    depth, mask = render_frame([CAN])
    points = load_input(depth, camera=INTRINSICS).cloud.points[mask.ravel() > 0]
    assert describe_evidence(segment, points) == {"viewpoint": {"source": "origin", "value": [0, 0, 0]}}
    assert describe_evidence(segment, points, viewpoint="none") == {}
    assert describe_evidence(segment, points + 1) == {}
    cloud = wfcli.Cloud(points + 1, viewpoints=np.ones(3))
    assert describe_evidence(segment, cloud) == {"viewpoint": {"source": "file", "value": [1, 1, 1]}}
    assert describe_evidence(segment, cloud, viewpoint=(1, 2, 3), up=(0, -1, 0)) == {
        "viewpoint": {"source": "option", "value": [1, 2, 3]},
        "up": {"source": "option", "value": [0, -1, 0]},
    }


def test_each_point_keeps_its_station_when_rows_are_excluded(segment):
    points = np.vstack([np.zeros((500, 3)), sample_hemisphere()])
    viewpoints = np.where(points[:, :1] > 0, [5.0, 0, 3], [-5.0, 0, 3])
    (instance,) = segment(wfcli.Cloud(points, viewpoints=viewpoints)).instances
    assert np.array_equal(instance.evidence.viewpoint, viewpoints[500:])


def test_origin_is_the_viewpoint_of_a_sweep_only_in_the_sensors_frame(segment):
    points = scan_street()[0]
    points += np.random.default_rng(0).normal(0, 0.02, points.shape)  # as motion compensation does
    assert describe_evidence(segment, points - SENSOR)["viewpoint"]["source"] == "origin"
    assert describe_evidence(segment, points) == {}


@pytest.mark.parametrize("kind", ["outward", "inward", "unoriented", "constant"])
def test_only_outward_normals_are_evidence(segment, kind):
    points = sample_hemisphere()
    signs = np.random.default_rng(1).choice([-1, 1], (len(points), 1))
    normals = {
        "outward": 3 * points,
        "inward": -points,
        "unoriented": signs * points,
        "constant": 0 * points + [0, 0, 1],
    }
    cloud = wfcli.Cloud(points + 5, dict(zip(("nx", "ny", "nz"), normals[kind].T, strict=True)))
    actual = segment(cloud).instances[0].evidence.normals
    assert actual == (pytest.approx(points) if kind == "outward" else None)


def test_neighbour_excludes_its_completed_volume_but_never_the_objects_own_scan():
    shell = sample_hemisphere()
    clouds = [shell, shell + np.array([2.2, 0, 0]), 0.3 * shell, shell + 50]
    instances = [Instance(index, np.arange(2000) + 2000 * index) for index in range(4)]
    regions = OccupiedRegions(instances, np.vstack(clouds))
    probes = np.array([[0, 0, 0.6], [0, 0, -0.6], [2.2, 0, 0.5]])
    assert (regions.add_neighbours(1).compute_signed_distance(probes) > 0).tolist() == [False, True, True]
    regions.record_completion(0, -shell)
    assert (regions.add_neighbours(1).compute_signed_distance(probes) > 0).tolist() == [False, False, True]
    assert (regions.add_neighbours(2).compute_signed_distance(clouds[2]) >= 0).mean() > 0.98
    assert not regions.add_neighbours(3).neighbours
