import os

import numpy as np
import pytest

import wfcli
from tests.completion.scene.streets import Block
from wfcli.errors import FileError
from wfcli.io.labels import load_boxes, read_boxes

# The camera's x, y and z are the lidar's -y, -z and x, and the lidar is 0.3 behind it.
CALIB = (
    "P0: 1 0 0 0 0 1 0 0 0 0 1 0\nR0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 -0.3\n"
)
CAR = "Car 0.00 0 1.95 354 185 549 294 1.40 1.70 4.00 -2.00 1.60 10.00 0.50"
IGNORED = "DontCare -1 -1 -10 737 163 790 197 -1 -1 -1 -1000 -1000 -1000 -10"


@pytest.fixture
def read_labels(tmp_path):
    def read_labels(labels, calib=CALIB, frame=None):
        (tmp_path / "labels.txt").write_bytes(labels.encode())
        (tmp_path / "calib.txt").write_bytes((calib or "").encode())
        return read_boxes(tmp_path / "labels.txt", calib and tmp_path / "calib.txt", frame)

    return read_labels


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n\n" + text.replace(" ", "\t").replace("\n", "\t\n \n"),
        lambda text: (
            text.replace("R0_rect:", "R_rect").replace("_to_cam:", "_cam").replace("0.50", "0.50 0.9")
        ),
    ],
)
def test_a_label_lands_in_the_lidars_frame_however_it_was_transform(read_labels, transform):
    (box,) = read_labels(transform(f"{IGNORED}\n{CAR}\n"), transform(CALIB))
    heading = -0.5 - np.pi / 2
    assert (box.id, box.label) == (1, "Car")
    np.testing.assert_allclose(box.centre, [10.3, 2, -0.9])
    np.testing.assert_allclose(box.size, [4, 1.7, 1.4])
    np.testing.assert_allclose(
        box.axes.T[::2], [[np.cos(heading), np.sin(heading), 0], [0, 0, 1]], atol=1e-12
    )


def test_tracking_labels_give_the_frames_tracks(read_labels):
    labels = f"0 -1 {IGNORED}\n0 4 {CAR}\n1 4 {CAR}\n1 9 {CAR}\n"
    assert [[box.id for box in read_labels(labels, frame=frame)] for frame in range(3)] == [[4], [4, 9], []]
    assert read_labels("") == []


@pytest.mark.parametrize("seed", range(5))
def test_corners_give_their_box(read_labels, seed):
    rng = np.random.default_rng(seed)
    block = Block(*rng.uniform(-50, 50, 3), *np.sort(rng.uniform(0.5, 5, 3))[::-1])
    (box,) = read_labels("\n".join(" ".join(map(str, corner)) for corner in block.get_corners()), None)
    np.testing.assert_allclose([box.centre, box.size], [block.centre, block.size])
    np.testing.assert_allclose(box.axes, block.axes, atol=1e-9)


@pytest.mark.parametrize(
    ("labels", "calib", "expected"),
    [
        (CAR, None, "labels.txt: .*`calib`"),
        (f"{CAR}\n{CAR[:30]}", CALIB, "labels.txt: line 2 has 8 values"),
        (CAR.replace("10.00", "far"), CALIB, "labels.txt: line 1: expected finite"),
        (CAR.replace("1.70", "-1"), CALIB, "labels.txt: line 1: the Car has no 3D box"),
        (f"0 0 {CAR}\n1 0 {CAR}", CALIB, "labels.txt: .*`frame`"),
        ("1 2 3 4 5 6 90", None, "labels.txt: line 1: the heading is 90; expected radians"),
        ("1 2 3 4 0 6 0 Van", None, "labels.txt: line 1: the Van has no 3D box"),
        ("1 2 3\n" * 7, None, "labels.txt: has 7 corners"),
        ("1 2 3\n" * 8, None, "labels.txt: the corners do not"),
        (CAR, CAR, "calib.txt: .*no R0_rect"),
        (CAR, CALIB[:-8], "calib.txt: line 3: Tr_velo_to_cam has 10 values"),
        (CAR, CALIB.replace("-1", "0"), "calib.txt: line 3: .*rotation"),
    ],
)
def test_errors_name_the_file_and_the_cause(read_labels, labels, calib, expected):
    with pytest.raises(FileError, match=expected):
        read_labels(labels, calib)


def test_real_boxes_contain_the_points_that_project_into_their_image_boxes(test_data):
    directory = test_data / "kitti" / "tracking"
    labels, calib = directory / "label_02" / "0001.txt", directory / "calib" / "0001.txt"
    matrices = {
        key: np.array(values, float) for key, *values in map(str.split, calib.read_text().splitlines())
    }
    points = wfcli.read(directory / "velodyne" / "0001" / "000001.bin").points
    rows = {int(row[1]): row for row in map(str.split, labels.read_text().splitlines()) if row[0] == "1"}
    boxes = read_boxes(labels, calib, 1)
    assert len(boxes) == 7
    for box in boxes[1:4]:
        inside = points[(np.abs((points - box.centre) @ box.axes) < box.size / 2).all(1)]
        camera = matrices["R_rect"].reshape(3, 3) @ matrices["Tr_velo_cam"].reshape(3, 4)
        x, y, depth = matrices["P2:"].reshape(3, 4)[:, :3] @ camera @ np.c_[inside, np.ones(len(inside))].T
        left, top, right, bottom = map(float, rows[box.id][6:10])
        assert len(inside) > 50
        assert left - 8 < (x / depth).min() < (x / depth).max() < right + 8
        assert top - 8 < (y / depth).min() < (y / depth).max() < bottom + 8


def test_rows_in_the_lidar_frame_give_the_same_box_from_text_and_arrays(read_labels):
    block = Block(10, 4, 0.4, 4.2, 1.8, 1.5)
    row = [*block.centre.tolist(), 4.2, 1.8, 1.5, 0.4]
    (from_text,) = read_labels("x,y,z,dx,dy,dz,heading,class\n" + ",".join(map(str, [*row, "Vehicle"])), None)
    boxes = [
        from_text,
        *load_boxes(np.array([[*row, 2]])),
        *load_boxes(row),
        *load_boxes(block.get_corners()),
    ]
    assert [box.label for box in boxes] == ["Vehicle", "2", None, None]
    for box in boxes:
        np.testing.assert_allclose(
            [box.centre, box.size, *box.axes], [block.centre, block.size, *block.axes], atol=1e-9
        )


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "boxes.txt")
    with pytest.raises(FileError, match=r"boxes\.txt"):
        read_boxes(tmp_path / "boxes.txt")
