"""Lidar sweeps and surveys: without labels, with boxes and with groups."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

import wfcli
from tests.completion.scene.streets import CARS, SENSOR, Block, get_ground_height, scan_street
from wfcli.completion.scene.graph import build_graph
from wfcli.completion.scene.support import find_supports
from wfcli.io.labels import read_boxes


def measure_far_side_gap(car, points):
    """Return the largest distance from the lower part of the two hidden faces to `points`."""
    far_x, far_y = -np.sign(car.to_local(np.zeros(3))[:2])
    steps = np.linspace(-0.8, 0.8, 9)
    faces = [(far_x, step, -0.3) for step in steps] + [(step, far_y, -0.3) for step in steps]
    return KDTree(car.to_local(points)).query(faces * car.size / 2)[0].max()


def summarise_instances(segmentation):
    return [(len(instance.indices), instance.skip_reason) for instance in segmentation.instances]


def test_cars_are_completed_and_all_else_is_unchanged():
    points, _ = scan_street()
    result = wfcli.complete_objects(points, viewpoint=SENSOR, mesh=True)
    scanned, added = np.split(result.cloud().points, [len(points)])
    assert np.array_equal(scanned, points)
    assert (added[:, 2] > get_ground_height(added) - 0.02).all()
    assert np.minimum(*(car.compute_distance(added) for car in CARS)).max() < 0.3
    reasons = [entry["left_alone"] for entry in result.objects()]
    assert (reasons.count(None), reasons.count("wall")) == (2, 2)
    for car in CARS:
        assert measure_far_side_gap(car, points) > 1 > 0.3 > measure_far_side_gap(car, added)
        entry = min(result.objects(), key=lambda entry: np.linalg.norm(entry["centre"] - car.centre))
        assert entry["extent"][:2] == pytest.approx(car.size[:2], rel=0.1)
        assert abs(entry["axes"][0] @ car.axes[:, 0]) > 0.99
        assert entry["evidence"]["free_space"] == {"source": "range image"}
    mesh = result.mesh()
    expected_volume = sum(car.size.prod() for car in CARS)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(expected_volume, rel=0.3)


def test_sweep_gives_the_same_objects_at_any_scale(segment):
    points = scan_street()[0] - SENSOR
    expected = segment(points)
    assert [item.evidence.sources["viewpoint"] for item in expected.instances if not item.skip_reason] == [
        "origin"
    ] * 2
    for scale in (0.03, 12, 39.37, 1000):
        assert summarise_instances(segment(points * scale)) == summarise_instances(expected)


def test_known_unit_limits_the_size_of_an_object(segment):
    points, _ = scan_street([*CARS, Block(-10, 9, 0, 7, 6, 1.2)])
    reasons = [reason for _, reason in summarise_instances(segment(points, units="m"))]
    assert (reasons.count(None), reasons.count("too large")) == (2, 1)
    assert "too large" not in dict(summarise_instances(segment(points, units="ft"))).values()


def test_walls_of_a_room_are_left_alone(segment):
    rng = np.random.default_rng(0)
    scan = wfcli.read("examples/scan.ply").points[::6]
    room = [rng.uniform(0, corner, (8000, 3)) for corner in [(4, 4, 0.01), (4, 0.01, 2.5), (0.01, 4, 2.5)]]
    furniture = (scan - scan.min(0))[:, [0, 2, 1]] / np.ptp(scan, axis=0).max() + [1.7, 1.7, 0]
    (instance,) = [item for item in segment(np.vstack([furniture, *room])).instances if not item.skip_reason]
    assert len(instance.indices) > 0.8 * len(furniture)
    assert (instance.indices < len(furniture)).mean() > 0.97


def test_foliage_is_left_alone(segment):
    rng = np.random.default_rng(0)
    bush = rng.normal(0, 0.35, (2500, 3)).clip(-0.8, 0.8) + np.array([5, -4, 0.9])
    instances = segment(np.vstack([bush, scan_street(CARS)[0]])).instances
    assert [item.skip_reason for item in instances if (item.indices < 2500).mean() > 0.5] == ["vegetation"]


def test_terrain_follows_hills_and_runs_under_objects():
    points, labels = scan_street()
    true_heights = points[:, 2] - get_ground_height(points)
    points[:, 2] += 0.5 * np.sin(points[:, 0] / 7) * np.cos(points[:, 1] / 9)
    is_reflection = np.arange(len(points)) % 500 == 0
    points[is_reflection, 2] -= 2
    graph = build_graph(points, None, 30_000)
    supports = find_supports(graph, np.eye(3)[2], np.zeros(len(graph.points), bool))
    assert supports.is_support[graph.node_indices[labels == 0]].mean() > 0.97
    is_on_car = ~is_reflection & np.isin(labels, [1, 2])
    errors = supports.compute_clearance(graph.node_indices[is_on_car]) - true_heights[is_on_car]
    assert np.quantile(np.abs(errors), 0.9) < 0.15


@pytest.mark.parametrize("model", ["surface", "walkformer"])
def test_boxes_contain_their_new_points_and_share_an_exact_count(model):
    boxes = [block.get_corners() for block in (CARS[0], Block(0, 30, 0, 4, 2, 1.5), CARS[1])]
    result = wfcli.complete_objects(scan_street()[0], model, boxes=boxes, points=1501)
    first, empty, second = result.objects()
    assert (empty["left_alone"], empty["points"], empty["extent"]) == ("too few points", 0, None)
    assert first["new_points"] + second["new_points"] == 1501
    for car, added in zip(
        CARS, np.split(result.cloud(only_new=True).points, [first["new_points"]]), strict=True
    ):
        assert car.compute_distance(added).max() < 1e-3


def test_box_gives_the_length_of_a_car_seen_from_behind():
    car = Block(12, 0, 0, 4.5, 1.8, 1.9)
    points, labels = scan_street([car])
    assert np.ptp(points[labels == 1, 0]) < 0.2
    added = wfcli.complete(points, boxes=[[*car.centre, *car.size, 0]], only_new=True).points
    assert np.ptp(added, axis=0)[:2] == pytest.approx(car.size[:2], rel=0.1)
    assert measure_far_side_gap(Block(12, 1e-6, 0, 4.5, 1.8, 1.9), added) < 0.4


def test_groups_skip_the_background_and_pass_on_their_value(segment):
    points, labels = scan_street()
    survey = wfcli.Cloud(points, {"scalar_Instance": labels.astype(np.float32)})
    result = wfcli.complete_objects(survey, by="instance", skip=["2.0"])
    reasons = {entry["id"]: entry["left_alone"] for entry in result.objects()}
    assert reasons == {0: "ground", 1: None, 2: "skipped", 3: "wall", 4: "wall", 5: "too few points"}
    added = result.cloud(only_new=True)
    assert set(added.attributes["scalar_Instance"]) == set(added.object_ids) == {1}
    assert np.quantile(CARS[0].compute_distance(added.points), 0.9) < 0.3
    selected = segment(survey, by="instance", only=[4]).instances
    assert [instance.id for instance in selected if not instance.skip_reason] == [4]


def test_semantic_kitti_labels_give_instances_and_classes(segment, tmp_path):
    points, labels = scan_street(CARS)
    np.array([40, 7 << 16 | 252, 7 << 16 | 18], "<u4")[labels].tofile(tmp_path / "0.label")
    instances = segment(points, mask=tmp_path / "0.label", only=["Car"]).instances
    assert [(item.id, item.label, item.skip_reason) for item in instances] == [
        (7, "truck", "skipped"),
        (7, "car", None),
    ]
    assert set(labels[instances[1].indices]) == {1}


def test_options_without_effect_are_named(segment, caplog):
    points, labels = scan_street(CARS)
    survey = wfcli.Cloud(points, {"id": labels})
    segment(survey, by="id", skip=["0"], only=[1])
    assert not caplog.messages
    segment(survey, by="id", skip=["O"], only=[1])
    segment(survey, boxes=[[*CARS[0].centre, 4, 2, 2, 0, "Car"]], only=["Cra"])
    segment(survey, boxes=[[0, 90, 0, 4, 2, 2, 0]])
    segment(survey, boxes=[])
    for message, expected in zip(
        caplog.messages, ["'O'", "'Cra'", "no box contains", "has no box"], strict=True
    ):
        assert expected in message


def test_field_with_too_many_values_is_rejected(segment):
    cloud = wfcli.Cloud(np.random.default_rng(0).random((200_000, 3)), {"id": np.arange(200_000)})
    with pytest.raises(wfcli.WfError, match="id has 200,000 distinct values"):
        segment(cloud, by="id")


def test_real_cars_are_found_without_their_labels(segment, test_data):
    directory = test_data / "kitti" / "object"
    cloud = wfcli.read(directory / "velodyne" / "000010.bin")
    instances = segment(cloud).instances
    car_count = 0
    for box in read_boxes(directory / "label_2" / "000010.txt", directory / "calib" / "000010.txt"):
        is_inside = (np.abs((cloud.points - box.centre) @ box.axes) < box.size / 2 + 0.1).all(1)
        if box.label == "Car" and is_inside.sum() >= 150:
            car_count += 1
            instance = max(instances, key=lambda instance: is_inside[instance.indices].sum())
            assert instance.skip_reason is None
            assert is_inside[instance.indices].mean() > 0.85
    assert car_count == 4
    assert sum(not instance.skip_reason for instance in instances) <= 20


def test_real_site_gains_almost_nothing(test_data):
    cloud = wfcli.read(test_data / "scenes" / "lone-star.copc.laz")
    result = wfcli.complete_objects(cloud)
    assert result.segmentation.kind == "scene"
    assert (KDTree(cloud.points[::4]).query(result.new.points)[0] > 1).sum() < 0.01 * len(cloud)
