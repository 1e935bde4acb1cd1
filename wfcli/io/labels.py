"""3D boxes: KITTI's object and tracking labels, rows in the lidar's frame, and PCN's eight corners."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from wfcli.errors import UsageError
from wfcli.formatting import format_count
from wfcli.io.decoding import open_text
from wfcli.io.errors import FormatError, check_readable, wrap_file_errors

type BoxesInput = str | PathLike[str] | ArrayLike
type Row = tuple[int, list[str]]  # the line number and the cells

# Cells in a row. A detector's results have a score as one more column.
_OBJECT_WIDTHS = (15, 16)
_TRACKING_WIDTHS = (17, 18)
_LIDAR_WIDTHS = (7, 8, 9)
_RECTIFICATION_KEYS = ("R0_rect", "R_rect")
_LIDAR_KEYS = ("Tr_velo_to_cam", "Tr_velo_cam")
_CALIBRATION_KEY = re.compile(r"(P\d|[A-Z]\w*_\w+|[RT]|calib_time):?")
_LIDAR_HEADER = ["x", "y", "z", "dx", "dy", "dz"]


@dataclass(frozen=True)
class Box:
    """In the coordinates of the cloud."""

    id: int  # the track, or else the box's index in its file
    label: str | None
    centre: np.ndarray
    axes: np.ndarray  # (3, 3): the columns are the directions of length, width and height
    size: np.ndarray  # length, width and height


def load_boxes(
    boxes: BoxesInput, calib: str | PathLike[str] | None = None, frame: int | None = None
) -> list[Box]:
    """Return the boxes of a file, of rows of `x y z dx dy dz heading [class]`, or of (B, 8, 3) corners."""
    if isinstance(boxes, str | PathLike):
        return read_boxes(boxes, calib, frame)
    table = np.asarray(boxes.tolist() if hasattr(boxes, "tolist") else boxes, object)
    if not table.size:
        return []
    rows = [(index, list(map(str, row))) for index, row in enumerate(table.reshape(-1, *table.shape[-1:]), 1)]
    try:
        if table.shape[-2:] == (8, 3):
            return _parse_corners(_parse_table(rows))
        if table.ndim in (1, 2) and table.shape[-1] in _LIDAR_WIDTHS:
            return [_parse_lidar_box(index, row) for index, row in enumerate(rows)]
    except FormatError as error:
        raise UsageError(f"`boxes`: {error}") from None
    raise UsageError(f"`boxes` has shape {table.shape}; expected (B, 7), (B, 8) or (B, 8, 3)")


def read_boxes(
    labels: str | PathLike[str], calib: str | PathLike[str] | None = None, frame: int | None = None
) -> list[Box]:
    """Read a file of boxes. KITTI's labels need `calib`, and tracking labels of several frames `frame`."""
    path = Path(labels)
    with wrap_file_errors(path):
        if path.suffix.lower() == ".label":
            raise FormatError("holds a label for each point, not boxes; pass it as `mask`")
        rows = _read_rows(path)
        if rows and [cell.lower() for cell in rows[0][1][:6]] == _LIDAR_HEADER:
            rows = rows[1:]
        if not rows:
            return []
        if all(len(cells) == 3 for _, cells in rows):
            return _parse_corners(_parse_table(rows))
        layouts = (_OBJECT_WIDTHS, _TRACKING_WIDTHS, _LIDAR_WIDTHS)
        widths = next((layout for layout in layouts if len(rows[0][1]) in layout), ())
        for line_number, cells in rows:
            if len(cells) not in widths:
                raise FormatError(
                    f"line {line_number} has {format_count(len(cells), 'value')}; expected 15 in KITTI's "
                    "object labels, 17 in its tracking labels, 7 or 8 in x y z dx dy dz heading [class], "
                    "or 3 for a corner"
                )
        if widths == _LIDAR_WIDTHS:
            return [_parse_lidar_box(index, row) for index, row in enumerate(rows)]
        numbered_rows = _select_frame(rows, frame) if widths == _TRACKING_WIDTHS else list(enumerate(rows))
        if calib is None:
            raise FormatError("KITTI's labels are in the camera's coordinates; give `calib` as well")
        to_lidar = _read_camera_to_lidar(Path(calib))
        return [
            _parse_kitti_box(box_id, row, to_lidar)
            for box_id, row in numbered_rows
            if row[1][0].lower() != "dontcare"
        ]


def read_corners(path: Path) -> np.ndarray:
    """Return the (8, 3) corners of one box, in the file's order."""
    with wrap_file_errors(path):
        rows = _read_rows(path)
        if [len(cells) for _, cells in rows] != 8 * [3]:
            raise FormatError("expected 8 rows of x y z")
        return _parse_table(rows)


def looks_like_labels(line: str) -> bool:
    """Whether a line comes from one of KITTI's label or calibration files, which are mostly numbers."""
    cells = line.split()
    word_indices = [index for index, cell in enumerate(cells) if cell[0].isalpha() and cell.lower() != "nan"]
    if len(cells) in _TRACKING_WIDTHS:
        return word_indices == [2]
    is_calibration = len(cells) in (10, 13) and _CALIBRATION_KEY.fullmatch(cells[0])
    return word_indices == [0] and bool(len(cells) in _OBJECT_WIDTHS or is_calibration)


def _read_rows(path: Path) -> list[Row]:
    if not path.is_file() or path.stat().st_size:  # An empty file is a frame without objects.
        check_readable(path)
    with open_text(path) as stream:
        lines = stream.readlines()
    rows = (re.findall(r'[^\s,;"]+', line.partition("#")[0]) for line in lines)
    return [(line_number, cells) for line_number, cells in enumerate(rows, 1) if cells]


def _parse_numbers(cells: list[str], line_number: int) -> np.ndarray:
    try:
        return np.asarray_chkfinite(cells, np.float64)
    except ValueError:
        text = " ".join(cells)[:80]
        raise FormatError(f"line {line_number}: expected finite numbers, not {text!r}") from None


def _parse_table(rows: list[Row]) -> np.ndarray:
    return np.array([_parse_numbers(cells, line_number) for line_number, cells in rows])


def _select_frame(rows: list[Row], frame: int | None) -> list[tuple[int, Row]]:
    """Return the track and the row, in the layout of object labels, of each label of `frame`."""
    keys = [_parse_numbers(cells[:2], line_number) for line_number, cells in rows]
    if frame is None and len({key[0] for key in keys}) > 1:
        raise FormatError("labels several frames, and the cloud's name is not a number; give `frame`")
    return [
        (int(track), (line_number, cells[2:]))
        for (row_frame, track), (line_number, cells) in zip(keys, rows, strict=True)
        if frame in (None, row_frame)
    ]


def _read_camera_to_lidar(path: Path) -> np.ndarray:
    """Return the (4, 4) transform from the rectified camera frame to the lidar's."""
    with wrap_file_errors(path):
        entries = {cells[0].rstrip(":"): (line_number, cells[1:]) for line_number, cells in _read_rows(path)}
        to_camera = np.eye(4)
        for keys, column_count in ((_RECTIFICATION_KEYS, 3), (_LIDAR_KEYS, 4)):
            if not (key := next((key for key in keys if key in entries), None)):
                raise FormatError(f"not a KITTI calibration: it has no {' or '.join(keys)}")
            line_number, cells = entries[key]
            if len(cells) != 3 * column_count:
                actual = format_count(len(cells), "value")
                raise FormatError(f"line {line_number}: {key} has {actual}, not {3 * column_count}")
            transform = np.eye(4)
            transform[:3, :column_count] = _parse_numbers(cells, line_number).reshape(3, column_count)
            if not np.allclose(transform[:3, :3] @ transform[:3, :3].T, np.eye(3), atol=0.05):
                raise FormatError(f"line {line_number}: {key} is not a rotation")
            to_camera = to_camera @ transform
    return np.linalg.inv(to_camera)


def _check_size(size: np.ndarray, line_number: int, label: str | None) -> None:
    if size.min() <= 0:
        raise FormatError(
            f"line {line_number}: the {label or 'object'} has no 3D box: a size is not positive"
        )


def _parse_kitti_box(box_id: int, row: Row, to_lidar: np.ndarray) -> Box:
    line_number, cells = row
    height, width, length, x, y, z, rotation = _parse_numbers(cells[8:15], line_number)
    size = np.array([length, width, height])
    _check_size(size, line_number, cells[0])
    # The camera's y points down, and the position is that of the bottom face.
    centre = to_lidar @ [x, y - height / 2, z, 1]
    along = to_lidar[:3, :3] @ [np.cos(rotation), 0, -np.sin(rotation)]
    return Box(box_id, cells[0], centre[:3], _build_axes(along, -to_lidar[:3, 1]), size)


def _parse_lidar_box(box_id: int, row: Row) -> Box:
    """The position is the box's centre, and the heading is in radians from +x toward +y."""
    line_number, cells = row
    centre, size, (heading,) = np.split(_parse_numbers(cells[:7], line_number), [3, 6])
    label = cells[7].removesuffix(".0") if len(cells) > 7 else None
    _check_size(size, line_number, label)
    if abs(heading) > 4 * np.pi:
        raise FormatError(f"line {line_number}: the heading is {heading:g}; expected radians")
    along = np.array([np.cos(heading), np.sin(heading), 0])
    return Box(box_id, label, centre, _build_axes(along, np.array([0.0, 0.0, 1.0])), size)


def _parse_corners(corners: np.ndarray) -> list[Box]:
    if len(corners) % 8:
        raise FormatError(f"has {format_count(len(corners), 'corner')}, but a box has 8")
    boxes = []
    for box_id, box in enumerate(corners.reshape(-1, 8, 3)):
        edges = box[[3, 1, 4]] - box[0]
        size = np.linalg.norm(edges, axis=1)
        bottom = np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) @ edges[:2]
        error = np.abs(box[0] + np.vstack([bottom, bottom + edges[2]]) - box).max()
        if error > 0.02 * size.max() or not abs(np.linalg.det(edges)) > 0.99 * size.prod():
            raise FormatError("the corners do not go round a box's bottom and then round its top")
        # Some tools list the top first.
        up = edges[2] if edges[2, 2] >= 0 else -edges[2]
        order = [0, 1, 2] if size[0] >= size[1] else [1, 0, 2]
        boxes.append(Box(box_id, None, box.mean(0), _build_axes(edges[order[0]], up), size[order]))
    return boxes


def _build_axes(along: np.ndarray, up: np.ndarray) -> np.ndarray:
    across = np.cross(up, along)
    axes = np.column_stack([np.cross(across, up), across, up])
    return axes / np.linalg.norm(axes, axis=0)
