import subprocess
import sys

import numpy as np
import pytest

import wfcli
from tests.completion.scene.streets import scan_street, transform_randomly
from wfcli.completion.scene.detection import detect_scene
from wfcli.completion.scene.evidence.sensor import Sensor


def sample_disc(rng, radius, height, count):
    angles = rng.uniform(0, 2 * np.pi, count)
    distances = radius * np.sqrt(rng.random(count))
    return np.column_stack([distances * np.cos(angles), distances * np.sin(angles), np.full(count, height)])


def sample_tube(rng, radius, top, count):
    angles = rng.uniform(0, 2 * np.pi, count)
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), rng.uniform(0, top, count)])


def detect(points):
    return detect_scene(points, Sensor(), None, is_scene=False)


@pytest.mark.parametrize("seed", range(2))
def test_ground_is_found_in_any_pose_and_unit(seed):
    rng = np.random.default_rng(seed)
    barrel = np.vstack([sample_tube(rng, 0.3, 1, 20_000), sample_disc(rng, 1.2, 0, 3000)])
    for scene in (scan_street(seed=seed)[0], barrel):
        points, up = transform_randomly(scene, rng)
        assert detect(points).up @ up > 0.995


@pytest.mark.parametrize("seed", range(3))
def test_planes_of_one_object_are_not_ground(seed):
    rng = np.random.default_rng(seed)
    # From above, a wide top hides the upper part of its pedestal.
    pedestal = [sample_tube(rng, 0.06, 0.35, 800), sample_disc(rng, 0.2, 0, 500)]
    table = np.vstack([sample_disc(rng, 0.7, 0.75, 6000), *pedestal])
    legs = [
        sample_tube(rng, 0.03, 0.4, 300) + np.array([x, y, 0]) for x in (-0.45, 0.45) for y in (-0.45, 0.45)
    ]
    low_table = np.vstack([rng.uniform([-0.5, -0.5, 0.4], [0.5, 0.5, 0.4], (6000, 3)), *legs])
    tray = np.vstack([sample_disc(rng, 1, 0, 6000), sample_tube(rng, 1, 0.15, 2000)])
    line = np.outer(rng.random(500), [1, 2, 3])
    for points in (table, low_table, tray, sample_disc(rng, 1, 0, 3000), line, np.ones((500, 3))):
        assert detect(transform_randomly(points, rng)[0]) is None


@pytest.mark.parametrize("scale", [1, 5, 60, 1000])
def test_object_on_a_floor_is_found_at_any_scale(segment, scale):
    rng = np.random.default_rng(0)
    floor = rng.uniform([-1, -1, -0.003], [1, 1, 0.003], (5000, 3))
    segmentation = segment(np.vstack([sample_tube(rng, 0.3, 0.8, 2000), floor]) * scale)
    (barrel,) = segmentation.instances
    assert (segmentation.kind, barrel.skip_reason) == ("scene", None)
    assert len(barrel.indices) > 1800
    assert barrel.indices.max() < 2000
    assert barrel.evidence.support_height / scale == pytest.approx(0, abs=0.003)


def test_object_that_the_boundary_of_a_survey_cuts_is_left_alone(segment):
    rng = np.random.default_rng(0)
    barrel = sample_tube(rng, 0.3, 0.5, 2000)
    points = np.vstack(
        [barrel, barrel + np.array([1.5, 0, 0]), rng.uniform([-2, -2, 0], [2, 2, 0.004], (9000, 3))]
    )
    whole, cut = segment(points[points[:, 0] < 1.55]).instances
    assert (whole.skip_reason, cut.skip_reason) == (None, "out of view")


def test_part_that_floats_above_an_object_belongs_to_it(segment):
    rng = np.random.default_rng(0)
    floor = rng.uniform([-1, -1, -0.002], [1, 1, 0.002], (20_000, 3))
    stool = np.vstack([sample_tube(rng, 0.2, 0.45, 2800), sample_disc(rng, 0.2, 0.45, 600)])
    backrest = rng.uniform([-0.2, 0.18, 0.62], [0.2, 0.19, 0.85], (500, 3))
    (chair,) = segment(np.vstack([backrest, stool, floor])).instances
    assert chair.skip_reason is None
    assert (chair.indices < 500).sum() == 500


def test_small_object_on_a_large_plane_is_found(segment):
    rng = np.random.default_rng(0)
    floor = rng.uniform([-12, -12, -0.005], [12, 12, 0.005], (40_000, 3))
    (barrel,) = segment(np.vstack([sample_tube(rng, 0.5, 1.2, 600), floor])).instances
    assert barrel.skip_reason is None
    assert (barrel.indices < 600).mean() > 0.95


@pytest.mark.parametrize("distance", [6, 1000])
def test_distant_objects_without_a_support_are_separate(segment, distance):
    points = wfcli.read("examples/scan.ply").points
    first, second = segment(np.vstack([points, 0.7 * points[::3] + distance])).instances
    assert np.array_equal(first.indices, np.arange(len(points)))
    assert (len(second.indices), first.skip_reason, second.skip_reason) == (len(points[::3]), None, None)


def test_real_objects_are_not_scenes(test_data):
    rng = np.random.default_rng(0)
    paths = sorted(test_data.glob("redwood/*/*.ply"))
    assert len(paths) == 12
    for path, outlier_fraction in zip(paths, [0, 0.03, 0.25] * 4, strict=True):
        assert detect(transform_randomly(wfcli.read(path).points, rng, outlier_fraction)[0]) is None, path


def test_real_frames_are_scenes_without_their_grid_order_or_viewpoint(test_data):
    rng = np.random.default_rng(0)
    points = wfcli.read(test_data / "scenes" / "mug.pcd").points
    assert detect(transform_randomly(rng.permutation(points)[:40_000], rng, 0)[0]) is not None


def test_one_object_is_analysed_without_scipy():
    script = """
import sys, wfcli
from wfcli.completion.inputs import load_input
from wfcli.completion.options import CompletionOptions
from wfcli.completion.scene.scan import prepare_input
from wfcli.completion.scene.segmentation import is_scene_scan
assert not is_scene_scan(prepare_input(load_input(wfcli.read("examples/scan.ply")), CompletionOptions()))
assert not {"scipy.sparse", "scipy.ndimage"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_real_sweeps_are_scenes_in_any_pose(test_data):
    rng = np.random.default_rng(0)
    paths = sorted(test_data.glob("kitti/object/velodyne/*.bin"))
    assert len(paths) == 4
    for path in paths:
        points, up = transform_randomly(wfcli.read(path).points, rng, 0.001)
        assert detect(points).up @ up > 0.99, path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("keywords", [{}, {"up": (0, 0, 1)}, {"viewpoint": (0, 0, 0)}])
def test_degenerate_scenes_have_no_objects(segment, keywords):
    rng = np.random.default_rng(0)
    plane = np.indices((40, 40, 1)).reshape(3, -1).T.astype(float)
    line = np.outer(np.arange(500.0), [1, 0, 0])
    far_outlier = np.vstack([plane, [1e30, 0, 0]])
    for points in (
        plane,
        line,
        plane[:, ::-1],
        np.repeat(np.eye(3), 500, axis=0),
        rng.random((20, 3)),
        far_outlier,
    ):
        instances = segment(points, scene=True, **keywords).instances
        assert all(instance.skip_reason for instance in instances)
