"""Pinhole camera intrinsics, as Open3D, BOP, ROS and most depth-camera tools store them."""

import json
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wfcli.errors import UsageError
from wfcli.io.decoding import open_text
from wfcli.io.errors import FormatError, check_readable, wrap_file_errors

type CameraInput = str | PathLike[str] | Mapping[str, Any] | ArrayLike

CAMERA_SUFFIXES = (".json", ".txt")
MAX_FILE_BYTES = 2**26
_MATRIX_KEYS = ("intrinsic_matrix", "cam_K", "K", "k")
_PRINCIPAL_POINT_KEYS = (("cx", "cy"), ("x_offset", "y_offset"), ("ppx", "ppy"))
_SIZE_KEYS = (("width", "height"), ("img_width", "img_height"))
_DISTORTION_KEYS = ("D", "d", "coeffs", "dist_coeffs", "distortion_coefficients")
_MAX_DISTORTION = 0.01  # as a fraction of the distance from the principal point
_EXPECTED_KEYS = "intrinsic_matrix, cam_K, K, or fx, fy, cx and cy"
# BOP's `depth_scale` is millimetres per unit. A larger value than this can only be units per metre.
_MAX_BOP_DEPTH_SCALE = 100


@dataclass(frozen=True)
class Intrinsics:
    """In pixels. The centre of the first pixel is (0, 0)."""

    fx: float
    fy: float
    cx: float
    cy: float
    skew: float = 0.0
    size: tuple[int, int] | None = None  # width and height
    depth_scale: float | None = None  # units per metre


def load_intrinsics(camera: CameraInput, frame: int | None = None) -> Intrinsics:
    """Return the intrinsics of a file, a mapping with a JSON file's keys, or a 3 x 3 matrix.

    `frame` selects the entry of BOP's scene_camera.json.
    """
    if isinstance(camera, str | PathLike):
        path = Path(camera)
        with wrap_file_errors(path):
            return _parse_intrinsics(_read_camera_file(path), frame)
    try:
        return _parse_intrinsics(camera, frame)
    except FormatError as error:
        raise UsageError(f"`camera`: {error}") from None


def _read_camera_file(path: Path) -> Any:
    check_readable(path)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FormatError(f"is over {MAX_FILE_BYTES:,} bytes; expected camera intrinsics")
    with open_text(path) as stream:
        text = stream.read()
    if path.suffix.lower() != ".json" and not text.lstrip().startswith(("{", "[")):
        lines = (line.partition("#")[0] for line in text.splitlines())
        cells = " ".join(lines).replace(",", " ").replace(";", " ").split()
        try:
            return [float(cell) for cell in cells]
        except ValueError:
            raise FormatError(
                f"unsupported camera format; expected JSON with {_EXPECTED_KEYS}, "
                "or text with only the 9 numbers of a 3 x 3 matrix"
            ) from None
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"invalid JSON ({error})") from None


def _parse_intrinsics(camera: Any, frame: int | None) -> Intrinsics:
    if not isinstance(camera, Mapping):
        return Intrinsics(*_parse_matrix(camera))
    if camera and all(str(key).isdecimal() for key in camera):
        entries = {int(key): entry for key, entry in camera.items()}
        if frame is None and len(entries) == 1:
            frame = next(iter(entries))
        if frame not in entries:
            raise FormatError("has one camera for each frame, and none for this image's name; give `frame`")
        return _parse_intrinsics(entries[frame], None)

    matrix_key = next((key for key in _MATRIX_KEYS if key in camera), None)
    principal_point = _find_key_pair(camera, _PRINCIPAL_POINT_KEYS)
    if matrix_key:
        matrix = camera[matrix_key]
    elif principal_point and "fx" in camera and "fy" in camera:
        matrix = [camera["fx"], 0, principal_point[0], 0, camera["fy"], principal_point[1], 0, 0, 1]
    else:
        raise FormatError(f"has no intrinsics; expected {_EXPECTED_KEYS}")

    size = None
    if size_values := _find_key_pair(camera, _SIZE_KEYS):
        width, height = _parse_numbers(size_values, 2, "a width and a height")
        size = int(width), int(height)
    depth_scale = camera.get("depth_scale")
    if depth_scale is not None:
        depth_scale = _parse_numbers(depth_scale, 1, "a number for depth_scale")[0]
        if depth_scale <= 0:
            raise FormatError(f"depth_scale is {depth_scale:g}; expected a positive number")
        if matrix_key == "cam_K" and depth_scale < _MAX_BOP_DEPTH_SCALE:
            depth_scale = 1000 / depth_scale
    intrinsics = Intrinsics(*_parse_matrix(matrix), size, depth_scale)
    for key in _DISTORTION_KEYS:
        if key in camera:
            _check_distortion(key, camera[key], intrinsics)
    return intrinsics


def _check_distortion(key: str, values: Any, intrinsics: Intrinsics) -> None:
    """Refuse significant radial distortion: a file does not say whether its image is already undistorted.

    `values` are in OpenCV's order: k1, k2, p1, p2, k3, k4, k5, k6.
    """
    if isinstance(values, Mapping):  # As in the calibration files of ROS and OpenCV.
        values = values.get("data")
    if values is None:
        return
    coefficients = _parse_numbers(values, -1, f"a list of numbers for {key}")
    k1, k2, _, _, k3, k4, k5, k6 = [*coefficients, *[0.0] * 8][:8]
    with np.errstate(all="ignore"):
        squared_radius = np.square([intrinsics.cx / intrinsics.fx, intrinsics.cy / intrinsics.fy]).sum()
        factor = np.polyval([k3, k2, k1, 1], squared_radius) / np.polyval([k6, k5, k4, 1], squared_radius)
    if abs(factor - 1) > _MAX_DISTORTION:
        raise FormatError(
            f"the lens distortion in {key} moves the image's corners by {abs(factor - 1):.0%}; undistort the "
            f"image if it is raw, and give the undistorted image's intrinsics without {key}"
        )


def _find_key_pair(camera: Mapping[str, Any], pairs: tuple[tuple[str, str], ...]) -> list[Any] | None:
    return next(([camera[a], camera[b]] for a, b in pairs if a in camera and b in camera), None)


def _parse_numbers(values: Any, count: int, expected: str) -> list[float]:
    try:
        return np.asarray_chkfinite(values, np.float64).reshape(count).tolist()
    except (TypeError, ValueError, OverflowError):
        raise FormatError(
            f"expected {expected}, not {textwrap.shorten(str(values), 60, placeholder=' ...')}"
        ) from None


def _parse_matrix(values: Any) -> tuple[float, float, float, float, float]:
    """Return fx, fy, cx, cy and the skew. The zeros tell row-major order from column-major order."""
    matrix = np.reshape(_parse_numbers(values, 9, "a 3 x 3 matrix of finite numbers"), (3, 3))
    if np.tril(matrix, -1).any():
        matrix = matrix.T
    if np.tril(matrix, -1).any() or matrix[2, 2] != 1 or min(matrix[0, 0], matrix[1, 1]) <= 0:
        raise FormatError("expected the intrinsic matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], fx, fy > 0")
    return matrix[0, 0], matrix[1, 1], matrix[0, 2], matrix[1, 2], matrix[0, 1]
