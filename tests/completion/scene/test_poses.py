"""Sensor poses from files, written here without `wfcli`, up to each object's evidence."""

import numpy as np
import pye57
import pytest
from scipy.spatial.transform import Rotation

import wfcli
from tests.completion.scene.streets import CARS, SENSOR, scan_street

ROTATION = Rotation.from_euler("zx", [70, 2], degrees=True)
QUATERNION = ROTATION.as_quat(scalar_first=True)
OFFSET = np.array([4100.0, -5300.0, 30.0])  # of the street's origin in the file
POSITION = SENSOR + OFFSET


@pytest.fixture(scope="module")
def local_points():
    """A sweep in the sensor's frame, which is rotated and not level."""
    return ROTATION.apply(scan_street(CARS)[0][::2] - SENSOR, inverse=True)


def write_pcd(path, points):
    pose = " ".join(map(str, [*POSITION, *QUATERNION]))
    header = (
        f"VERSION 0.7\nFIELDS x y z\nSIZE 8 8 8\nTYPE F F F\nCOUNT 1 1 1\nWIDTH {len(points)}\nHEIGHT 1\n"
        f"VIEWPOINT {pose}\nPOINTS {len(points)}\nDATA binary\n"
    )
    path.write_bytes(header.encode() + np.ascontiguousarray(points).tobytes())


def write_world_pcd(path, points):
    write_pcd(path, ROTATION.apply(points) + POSITION)


def write_ptx(path, points):
    axes = ROTATION.as_matrix().T
    matrix = np.column_stack([[*axes, POSITION], [0, 0, 0, 1]])
    header = "\n".join(" ".join(map(str, row)) for row in [[len(points)], [1], POSITION, *axes, *matrix])
    np.savetxt(path, np.column_stack([points, np.full(len(points), 0.5)]), "%.4f", header=header, comments="")


def write_e57(path, points, positions=(POSITION,)):
    with pye57.E57(str(path), mode="w") as file:
        for station_points, position in zip(np.split(points, len(positions)), positions, strict=True):
            fields = {f"cartesian{axis}": station_points[:, index].copy() for index, axis in enumerate("XYZ")}
            file.write_scan_raw(fields, rotation=QUATERNION, translation=position)


def check_evidence(instance, car, viewpoint, to_file):
    """The viewpoint is the sensor's, the car's inside is allowed, and the space before it is not."""
    evidence = instance.evidence
    assert np.abs(evidence.viewpoint - to_file(viewpoint)).max() < 1e-3
    probes = to_file(np.array([car.centre, (car.centre + viewpoint) / 2]))
    assert np.sign(evidence.compute_signed_distance(probes)).tolist() == [1, -1]


def get_candidates(segment, cloud):
    return [instance for instance in segment(cloud).instances if not instance.skip_reason]


@pytest.mark.parametrize(
    ("suffix", "write"), [("pcd", write_world_pcd), ("ptx", write_ptx), ("e57", write_e57)]
)
def test_pose_of_a_file_is_the_viewpoint_of_its_objects(segment, tmp_path, local_points, suffix, write):
    write(tmp_path / f"scan.{suffix}", local_points)
    cloud = wfcli.read(tmp_path / f"scan.{suffix}")
    instances = sorted(get_candidates(segment, cloud), key=lambda item: -cloud.points[item.indices[0], 0])
    for instance, car in zip(instances, CARS, strict=True):
        assert instance.evidence.sources["viewpoint"] == "file"
        check_evidence(instance, car, SENSOR, lambda points: points + OFFSET)


def test_pcd_in_the_sensors_frame_is_seen_from_its_origin(segment, tmp_path, local_points):
    write_pcd(tmp_path / "scan.pcd", local_points)
    instances = get_candidates(segment, wfcli.read(tmp_path / "scan.pcd"))
    assert [instance.evidence.viewpoint.tolist() for instance in instances] == [[0, 0, 0]] * 2


def test_each_station_of_an_e57_file_constrains_its_own_objects(segment, tmp_path):
    points = ROTATION.apply(scan_street(CARS[:1])[0] - SENSOR, inverse=True)
    points = points[np.linalg.norm(points, axis=1) < 14]
    shifts = np.array([[0, 0, 0], [0, 22, 0]])
    write_e57(tmp_path / "scan.e57", np.vstack([points, points]), POSITION + shifts)
    cloud = wfcli.read(tmp_path / "scan.e57")
    instances = sorted(get_candidates(segment, cloud), key=lambda item: item.indices[0])
    for instance, shift in zip(instances, shifts, strict=True):
        check_evidence(instance, CARS[0], SENSOR, lambda points, shift=shift: points + OFFSET + shift)
