"""One input of a completion: a cloud, a mesh or a depth image, with its labels. This needs no torch."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from wfcli.errors import UsageError
from wfcli.io import Cloud, Mesh
from wfcli.io.cloud import as_cloud
from wfcli.io.depth.images import DEPTH_IMAGE_SUFFIXES, ImageInput, load_depth_cloud
from wfcli.io.depth.intrinsics import CameraInput
from wfcli.io.depth.masks import Mask, load_mask
from wfcli.io.labels import Box, BoxesInput, load_boxes

log = logging.getLogger(__name__)

type ScanSource = Cloud | Mesh | ArrayLike | PathLike[str]

MIN_IMAGE_SIDE = 16
FRAME_NAME_LENGTH = 6  # KITTI names a frame's files by six digits, and a sequence's by four


@dataclass(frozen=True)
class ScanInput:
    cloud: Cloud
    boxes: Sequence[Box] | None = None
    mask: Mask | None = None
    surface: Mesh | None = None  # the mesh whose vertices are `cloud`
    metres_per_unit: float | None = None  # if the kind of input defines it
    needs_mesh: bool = False


def load_input(
    scan: ScanSource,
    *,
    surface: Mesh | None = None,
    camera: CameraInput | None = None,
    depth_scale: float | None = None,
    color: ImageInput | None = None,
    mask: ImageInput | None = None,
    boxes: BoxesInput | None = None,
    calib: str | PathLike[str] | None = None,
    frame: int | None = None,
    needs_mesh: bool = False,
) -> ScanInput:
    """Return `scan` with its labels. With `camera`, it is a depth image, as an array or a path."""
    metres_per_unit = None
    if camera is not None:
        cloud = load_depth_cloud(scan, camera, color=color, depth_scale=depth_scale, frame=frame)  # type: ignore[arg-type]
        metres_per_unit = 1.0
    elif isinstance(scan, Mesh):
        cloud = scan.get_vertex_cloud()
        surface = scan if len(scan.faces) else None
    else:
        _check_is_one_cloud(scan)
        cloud = as_cloud(scan)  # type: ignore[arg-type]
    for path in (boxes, calib, mask):
        _warn_of_other_frame(path, frame)
    return ScanInput(
        cloud=cloud,
        boxes=None if boxes is None else load_boxes(boxes, calib, frame),
        mask=None if mask is None else load_mask(mask, cloud),
        surface=surface,
        metres_per_unit=metres_per_unit,
        needs_mesh=needs_mesh,
    )


def _check_is_one_cloud(scan: ScanSource) -> None:
    if isinstance(scan, str | PathLike) and Path(scan).suffix.lower() in DEPTH_IMAGE_SUFFIXES:
        raise UsageError(f"{scan}: a depth image needs `camera`")
    if isinstance(scan, str | PathLike):
        raise UsageError(f"`scan` is the path {scan}; open it with `wfcli.read` or `wfcli.read_mesh` first")
    shape = tuple(getattr(scan, "shape", ()))
    sides = [size for size in shape if size != 1]
    if len(sides) == 2 and min(sides) >= MIN_IMAGE_SIDE:
        raise UsageError(f"`scan` has shape {shape}, not N x 3; a depth image needs `camera`")
    if shape[2:] == (3,) and min(shape[:2]) < MIN_IMAGE_SIDE:
        raise UsageError(f"`scan` has shape {shape}, which is a batch; complete each N x 3 cloud by itself")


def _warn_of_other_frame(path: object, frame: int | None) -> None:
    stem = Path(path).stem if isinstance(path, str | PathLike) else ""
    if frame is not None and len(stem) == FRAME_NAME_LENGTH and stem.isdecimal() and int(stem) != frame:
        log.warning("%s is named for frame %d, but the input is frame %d", path, int(stem), frame)
