"""Depth frames of a table in a room."""

import runpy

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import wfcli
from tests.completion.scene import tabletops
from tests.completion.scene.tabletops import (
    CAN,
    INTRINSICS,
    OBJECTS,
    ROOM,
    UP,
    Bowl,
    Solid,
    convert_to_world,
    render_frame,
)
from wfcli.completion.inputs import load_input


def get_candidates(segmentation):
    return [instance for instance in segmentation.instances if not instance.skip_reason]


def match_instances(segmentation, labels):
    """Return the instance of each label from 1, and check that there is exactly one for each."""
    candidates = get_candidates(segmentation)
    by_label = {np.bincount(labels[instance.indices]).argmax(): instance for instance in candidates}
    assert len(candidates) == len(by_label)
    assert sorted(by_label) == list(range(1, labels.max() + 1))
    for label, instance in by_label.items():
        overlap = (labels[instance.indices] == label).sum()
        assert overlap > 0.85 * max(len(instance.indices), (labels == label).sum())
    return [by_label[label] for label in sorted(by_label)]


def get_support_elevation(instance):
    """Return the world z of the support plane."""
    return convert_to_world(instance.evidence.up * instance.evidence.support_height)[2]


@pytest.fixture(scope="module")
def completed():
    return wfcli.complete_objects(render_frame()[0], camera=INTRINSICS, underside=True)


def test_each_object_is_completed_to_its_true_shape(completed):
    entries = [entry for entry in completed.objects() if not entry["left_alone"]]
    assert len(entries) == len(OBJECTS)
    counts = np.cumsum([entry["new_points"] for entry in entries])
    for entry, points in zip(entries, np.split(completed.cloud(only_new=True).points, counts), strict=False):
        centre = convert_to_world(entry["centre"])
        solid = min(OBJECTS, key=lambda solid: np.linalg.norm(solid.centre - centre))
        assert centre == pytest.approx(solid.centre, abs=0.01)
        assert entry["extent"] == pytest.approx(solid.size, rel=0.15)
        assert np.quantile(np.abs(solid.compute_signed_distance(convert_to_world(points))), 0.9) < 0.008
        sources = {name: value["source"] for name, value in entry["evidence"].items() if name != "neighbours"}
        assert sources == {
            "viewpoint": "camera",
            "up": "support",
            "support": "scene",
            "free_space": "depth image",
        }


def test_nothing_is_added_in_free_space_under_the_table_or_inside_a_neighbour(completed):
    points = completed.cloud(only_new=True).points
    columns, rows = np.rint(points @ INTRINSICS[:2].T / points[:, 2:]).astype(int).T
    depth = ndimage.minimum_filter(render_frame()[0], 3) / 1000
    assert (points[:, 2] > depth[rows, columns] - 0.005).all()
    world = convert_to_world(points)
    assert world[:, 2].min() > -0.001
    assert min(solid.compute_signed_distance(world).min() for solid in OBJECTS) > -0.015


def test_hidden_object_is_completed_behind_its_occluder(completed):
    box = tabletops.HIDDEN_BOX
    corner = box.centre + Rotation.from_euler("z", box.heading).apply(
        np.multiply(box.size, [-0.4, -0.5, -0.3])
    )
    scanned, added = np.split(convert_to_world(completed.cloud().points), [len(completed.input_cloud)])
    assert KDTree(scanned).query(corner)[0] > 0.02
    assert KDTree(added).query(corner)[0] < 0.006


def test_touching_and_stacked_objects_are_split(segment):
    touching = [Solid((0.1, 0, 0), (0.1, 0.1, 0.15)), Solid((0.21, -0.04, 0), (0.12, 0.1, 0.09))]
    stack = [
        Solid((-0.15, 0, 0), (0.2, 0.16, 0.08), 0.3),
        Solid((-0.15, 0, 0.08), (0.07, 0.07, 0.1), 0, True),
    ]
    depth, mask = render_frame(touching + stack)
    *standing, stacked = match_instances(segment(depth, camera=INTRINSICS), mask.ravel())
    assert [get_support_elevation(instance) for instance in standing] == pytest.approx([0, 0, 0], abs=0.002)
    assert stacked.evidence.support_height is None
    assert stacked.evidence.up @ UP > 0.999


def test_chair_is_one_object(segment):
    legs = [Solid((x, 0.8 + y, -0.75), (0.04, 0.04, 0.4)) for x in (-0.18, 0.18) for y in (-0.18, 0.18)]
    chair = [Solid((0, 0.8, -0.35), (0.4, 0.4, 0.04)), Solid((0, 0.98, -0.31), (0.4, 0.04, 0.4)), *legs]
    depth, mask = render_frame(chair, [tabletops.FLOOR])
    match_instances(segment(depth, camera=INTRINSICS), np.minimum(mask[depth > 0], 1))


@pytest.mark.parametrize(
    "vessel", [Bowl((0, -0.1, 0.1), 0.12, 0.04), Bowl((0, 0.1, 0.06), 0.07, 0.08)], ids=["bowl", "cup"]
)
def test_vessel_is_one_object_with_its_bottom(segment, vessel):
    depth, mask = render_frame([vessel])
    match_instances(segment(depth, camera=INTRINSICS), mask.ravel())


@pytest.mark.parametrize("step", [0, 0.05])
def test_parts_on_either_side_of_an_occluder_are_one_object_if_they_are_coplanar(segment, step):
    halves = [Solid((-0.06, 0.1, 0), (0.12, 0.06, 0.1)), Solid((0.06, 0.1 + step, 0), (0.12, 0.06, 0.1))]
    depth, mask = render_frame([Solid((0, -0.08, 0), (0.05, 0.04, 0.3)), *halves])
    match_instances(segment(depth, camera=INTRINSICS), mask.ravel().clip(max=3 if step else 2))


def test_each_object_rests_on_its_own_support(segment):
    shelf = Solid((0, 0.25, 0.12), (0.9, 0.25, 0.02))
    depth, mask = render_frame([CAN, Solid((-0.1, 0.25, 0.14), (0.08, 0.06, 0.08), 0.5)], [*ROOM, shelf])
    instances = match_instances(segment(depth, camera=INTRINSICS), mask.ravel())
    assert [get_support_elevation(instance) for instance in instances] == pytest.approx([0, 0.14], abs=0.002)


def test_wall_bounds_an_object_that_stands_against_it(segment):
    depth, mask = render_frame(
        [Solid((0, 0.25, 0), (0.16, 0.1, 0.15))], [tabletops.TABLE, Solid((0, 0.35, -1), (5, 0.1, 3))]
    )
    for keywords in ({}, {"mask": mask}):
        (instance,) = get_candidates(segment(depth, camera=INTRINSICS, **keywords))
        hidden = (
            np.array([[0, 0.28, 0.05], [0, 0.32, 0.03]]) - tabletops.CAMERA_POSITION
        ) @ tabletops.CAMERA_AXES
        assert np.sign(instance.evidence.compute_signed_distance(hidden)).tolist() == [1, -1]


def test_bare_table_and_walls_are_left_alone(segment):
    segmentation = segment(render_frame([])[0], camera=INTRINSICS)
    assert (segmentation.kind, get_candidates(segmentation)) == ("scene", [])


def test_upside_down_camera_finds_the_table(segment):
    depth, mask = render_frame()
    segmentation = segment(depth[::-1, ::-1], camera=INTRINSICS)
    match_instances(segmentation, mask[::-1, ::-1].ravel())
    assert segmentation.up @ (UP * [-1, -1, 1]) > 0.999


def test_frame_gives_the_same_objects_as_a_cloud_in_any_unit_or_pose(segment):
    depth, mask = render_frame()
    points = load_input(depth, camera=INTRINSICS).cloud.points
    expected = match_instances(segment(points), mask.ravel())
    for scale in (0.03, 39.37, 1000):
        actual = match_instances(segment(points * scale), mask.ravel())
        assert [len(item.indices) for item in actual] == pytest.approx(
            [len(item.indices) for item in expected], abs=5
        )
    world = convert_to_world(points)
    for instance in match_instances(segment(world.reshape(*depth.shape, 3)), mask.ravel()):
        assert instance.evidence.viewpoint == pytest.approx(tabletops.CAMERA_POSITION, abs=1e-4)
    match_instances(segment(world, viewpoint=tuple(tabletops.CAMERA_POSITION)), mask.ravel())


def test_cropped_table_in_world_coordinates_gets_its_viewpoint(segment):
    depth, mask = render_frame(background=[tabletops.TABLE])
    world = convert_to_world(load_input(depth, camera=INTRINSICS).cloud.points)
    for instance in match_instances(segment(world), mask[depth > 0]):
        assert instance.evidence.viewpoint == pytest.approx(tabletops.CAMERA_POSITION, abs=0.005)
        assert instance.evidence.to_json()["viewpoint"]["source"] == "rays"


def test_mask_spill_and_flying_pixels_are_no_part_of_an_object(segment):
    depth, mask = render_frame()
    is_silhouette = ndimage.morphological_gradient(depth, 3) > 100
    depth = np.where(is_silhouette & (mask == 0), ndimage.uniform_filter(depth, 3), depth)
    spilled = np.where(mask > 0, mask, ndimage.maximum_filter(mask, 7))
    world = convert_to_world(load_input(depth, camera=INTRINSICS).cloud.points)
    instances = segment(depth, camera=INTRINSICS, mask=10 * spilled).instances
    assert [instance.id for instance in instances] == [10, 20, 30, 40]
    for label, (solid, instance) in enumerate(zip(OBJECTS, instances, strict=True), 1):
        assert solid.compute_signed_distance(world[spilled.ravel() == label]).max() > 0.03
        assert np.quantile(solid.compute_signed_distance(world[instance.indices]), 0.995) < 0.01
        assert len(instance.indices) > 0.9 * (mask == label).sum()
        assert len(instance.indices) + instance.rejected_count == (spilled == label).sum()


@pytest.mark.parametrize(("name", "expected_count"), [("milk", 3), ("mug", 1)])
def test_real_organised_clouds_give_the_objects_on_their_table(segment, test_data, name, expected_count):
    cloud = wfcli.read(test_data / "scenes" / f"{name}.pcd")
    candidates = get_candidates(segment(cloud))
    sizes = [
        np.ptp(cloud.points[item.indices], axis=0).max() for item in candidates if len(item.indices) > 2000
    ]
    assert len(sizes) == expected_count
    assert 0.08 < min(sizes) <= max(sizes) < 0.3


def test_example_writes_one_mesh_for_each_object(tmp_path, monkeypatch):
    np.save(tmp_path / "depth.npy", render_frame([CAN])[0])
    np.savetxt(tmp_path / "camera.txt", INTRINSICS)
    monkeypatch.setattr(
        "sys.argv", ["", *(str(tmp_path / name) for name in ("depth.npy", "camera.txt", "out"))]
    )
    runpy.run_path("examples/depth_to_meshes.py")
    (path,) = (tmp_path / "out").iterdir()
    distances = CAN.compute_signed_distance(convert_to_world(wfcli.read_mesh(path).vertices))
    assert np.quantile(np.abs(distances), 0.95) < 0.006


@pytest.mark.filterwarnings("error")
def test_frames_without_a_background_or_without_objects(segment):
    depth, mask = render_frame([CAN])
    assert segment(depth * (mask > 0), camera=INTRINSICS).kind == "object"
    (instance,) = get_candidates(segment(depth * (mask > 0), camera=INTRINSICS, mask=mask))
    assert len(instance.indices) == (mask > 0).sum()
    assert not segment(depth, camera=INTRINSICS, mask=0 * mask).instances
    assert not get_candidates(segment(np.full_like(depth, 900), camera=INTRINSICS))
