"""The cars that PCN extracted from a KITTI drive. They have boxes and tracks, but no ground truth."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from wfcli.data.datasets.samples import Points, Sample, Source, list_clouds_by_name, list_relative_files
from wfcli.errors import FileError
from wfcli.io.errors import wrap_file_errors
from wfcli.io.labels import read_corners


@dataclass(frozen=True)
class BoxedCar(Source):
    """A car in its box's frame, as the papers use it: length 1, forward +x, up +y, and so mirrored."""

    box_path: Path

    def _read_frame(self) -> tuple[Points, Points, float]:
        """Return the box's centre, axes and length."""
        corners = read_corners(self.box_path)
        forward = (corners[3] - corners[0])[:2]
        length = float(np.hypot(*forward))
        if not length:
            raise FileError(self.box_path, "the box has zero length")
        cosine, sine = forward / length
        axes = np.array([[cosine, sine, 0], [0, 0, 1], [-sine, cosine, 0]])
        return (corners.min(0) + corners.max(0)) / 2, axes, length

    def read(self) -> Points:
        return self.to_dataset_frame(super().read())

    def to_dataset_frame(self, points: Points) -> Points:
        centre, axes, length = self._read_frame()
        return (points - centre) @ axes.T / length

    def to_file_frame(self, points: Points) -> Points:
        centre, axes, length = self._read_frame()
        return points * length @ axes + centre


def list_kitti_cars(root: Path, split: str, point_count: int) -> list[Sample]:
    return [
        Sample(name, "car", (BoxedCar(path, root / "bboxes" / f"{name}.txt"),), None)
        for name, path in list_clouds_by_name(root / "cars").items()
    ]


def read_tracks(root: Path) -> list[list[tuple[str, str]]]:
    """Return, for each car, the pairs of its cloud names in consecutive frames.

    The number after `car_` is an index within one frame, so only the tracklets identify a car.
    """
    tracks = []
    for relative_path in list_relative_files(root / "tracklets", {".txt"}):
        path = root / "tracklets" / relative_path
        with wrap_file_errors(path):
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        entries = sorted((int(match[1]), match[0]) for match in re.finditer(r"frame_(\d+)_car_\d+", text))
        tracks.append(
            [
                (name, next_name)
                for (frame, name), (next_frame, next_name) in pairwise(entries)
                if next_frame == frame + 1
            ]
        )
    return tracks
