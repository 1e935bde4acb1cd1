"""Reads images as arrays, and back-projects a depth image to an organised cloud."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from wfcli.errors import UsageError
from wfcli.io.cloud import Cloud, Grid, Source
from wfcli.io.depth.intrinsics import CameraInput, Intrinsics, load_intrinsics
from wfcli.io.errors import FormatError, check_readable, wrap_file_errors, wrap_parser_errors

type ImageInput = str | PathLike[str] | ArrayLike

DEPTH_IMAGE_SUFFIXES = (".png", ".tif", ".tiff")
DEPTH_SUFFIXES = (*DEPTH_IMAGE_SUFFIXES, ".npy")
COLOR_SUFFIXES = (".jpg", ".jpeg", *DEPTH_SUFFIXES)
DEFAULT_DEPTH_SCALE = 1000.0
MAX_PIXELS = 50_000_000
MAX_CHANNELS = 4
# In metres. A median depth outside this range indicates a wrong depth scale.
MIN_MEDIAN_DEPTH = 0.02
MAX_MEDIAN_DEPTH = 200.0
# In image sizes. A camera that states no image size must have its principal point this near the centre.
MAX_PRINCIPAL_POINT_OFFSET = 0.15
MIN_FOCAL_LENGTH = 0.1  # in image widths: a field of view of 157 degrees


@contextmanager
def open_image(image: ImageInput, keyword: str, mode: str | None = None) -> Iterator[np.ndarray]:
    """Yield the pixels of a file or array. A FormatError in the block names the file, or else `keyword`.

    `mode` is the Pillow mode to convert an image file to.
    """
    if isinstance(image, str | PathLike):
        with wrap_file_errors(Path(image)):
            yield _check_numeric(_read_pixels(Path(image), mode))
        return
    try:
        pixels = image.detach().cpu() if hasattr(image, "detach") else image
        yield _check_numeric(np.asarray(pixels))
    except FormatError as error:
        raise UsageError(f"`{keyword}`: {error}") from None


def load_depth_cloud(
    depth: ImageInput,
    camera: CameraInput,
    *,
    color: ImageInput | None = None,
    depth_scale: float | None = None,
    frame: int | None = None,
) -> Cloud:
    """Return the measured pixels in row-major order, in metres, with x right, y down and z forward.

    `depth_scale` is in units per metre, and overrides the camera's. `frame` is as in `load_intrinsics`.
    """
    intrinsics = load_intrinsics(camera, frame)
    with open_image(depth, "scan") as pixels:
        values = _extract_depth_channel(pixels)
        height, width = values.shape
        _check_camera(intrinsics, width, height)
        indices = np.flatnonzero(_is_measured(values))
        if not len(indices):
            raise FormatError("no pixel has a positive depth")
        measured = values.ravel()[indices].astype(np.float64)
        z = measured / _choose_depth_scale(measured, depth_scale, intrinsics.depth_scale)
    rows, columns = np.divmod(indices, width)
    y = (rows - intrinsics.cy) / intrinsics.fy
    x = (columns - intrinsics.cx - intrinsics.skew * y) / intrinsics.fx
    points = np.column_stack([x * z, y * z, z]).astype(np.float32)
    grid = Grid(height, width, indices)
    attributes = {} if color is None else _load_colors(color, grid)
    source = Source(coordinate_type=points.dtype)
    return Cloud(points, attributes, source, viewpoints=np.zeros(3), grid=grid)


def check_image_size(pixels: np.ndarray, grid: Grid) -> None:
    """Raise FormatError unless `pixels` has one pixel for each cell of `grid`."""
    if pixels.ndim == 3 and pixels.shape[2] > MAX_CHANNELS:
        raise FormatError(
            f"has shape {pixels.shape}; expected one image of shape ({grid.height}, {grid.width}), "
            "not a stack of images"
        )
    if pixels.shape[:2] != (grid.height, grid.width):
        actual = " x ".join(map(str, pixels.shape[1::-1]))
        raise FormatError(f"has {actual} pixels, but the depth image has {grid.width} x {grid.height}")


def _read_pixels(path: Path, mode: str | None) -> np.ndarray:
    check_readable(path)
    if path.suffix.lower() == ".npy":
        with wrap_parser_errors("a NumPy array"):
            array = np.load(path, mmap_mode="r")
            _check_pixel_count(int(np.prod(array.shape[:2])))
            return np.array(array)
    from PIL import Image

    with wrap_parser_errors("an image"), Image.open(path) as image:
        _check_pixel_count(image.width * image.height)
        return np.asarray(image.convert(mode) if mode else image)


def _check_pixel_count(pixel_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise FormatError(f"has {pixel_count:,} pixels, and the limit is {MAX_PIXELS:,}")


def _check_numeric(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind not in "biuf" or not pixels.ndim:
        raise FormatError(f"expected an array of numbers, not {pixels.dtype} of shape {pixels.shape}")
    return pixels


def _extract_depth_channel(pixels: np.ndarray) -> np.ndarray:
    values = pixels.squeeze()
    if values.ndim != 2 or min(values.shape) <= 4:
        raise FormatError(f"has shape {pixels.shape}; `camera` needs a depth image with one channel")
    if values.dtype.itemsize == 1:
        raise FormatError("has 8 bits per pixel; expected 16-bit or floating-point depth values")
    return values


def _is_measured(values: np.ndarray) -> np.ndarray:
    """Drivers mark a missing depth with 0, a non-finite value or the maximum of the integer type."""
    maximum = np.inf if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    return (values > 0) & (values < maximum)


def _check_camera(intrinsics: Intrinsics, width: int, height: int) -> None:
    actual = f"has {width} x {height} pixels"
    if intrinsics.size is None:
        offset = max(abs(intrinsics.cx / width - 0.5), abs(intrinsics.cy / height - 0.5))
        if offset > MAX_PRINCIPAL_POINT_OFFSET:
            raise FormatError(
                f"{actual}, but the principal point of `camera` is ({intrinsics.cx:g}, {intrinsics.cy:g}), "
                "as for another resolution; for a cropped image, add width and height to the camera"
            )
    elif intrinsics.size != (width, height):
        raise FormatError(f"{actual}, but `camera` is for {intrinsics.size[0]} x {intrinsics.size[1]}")
    if min(intrinsics.fx, intrinsics.fy) < MIN_FOCAL_LENGTH * width:
        raise FormatError(f"{actual}, but `camera` has a focal length of {intrinsics.fx:g}; expected pixels")


def _choose_depth_scale(measured: np.ndarray, option: float | None, camera_scale: float | None) -> float:
    """Return units per metre. Fractional values are in metres, unless `option` says otherwise."""
    if option is not None:
        candidates = [option]
    elif (measured == np.round(measured)).all():
        candidates = [camera_scale or DEFAULT_DEPTH_SCALE]
    else:
        candidates = [camera_scale, 1.0] if camera_scale else [1.0]
    median = float(np.median(measured))
    for scale in candidates:
        if MIN_MEDIAN_DEPTH * scale <= median <= MAX_MEDIAN_DEPTH * scale:
            return scale
    advice = "such as 1000 for millimetres"
    if candidates[0] < 1 and MIN_MEDIAN_DEPTH <= median * candidates[0] <= MAX_MEDIAN_DEPTH:
        advice = f"which is the reciprocal, {1 / candidates[0]:g}, if {candidates[0]:g} is metres per unit"
    raise FormatError(
        f"a depth scale of {candidates[0]:g} gives a median depth of {median / candidates[0]:.3g} m; "
        f"set `depth_scale` to the image's units per metre, {advice}"
    )


def _load_colors(color: ImageInput, grid: Grid) -> dict[str, np.ndarray]:
    with open_image(color, "color", "RGB") as pixels:
        if pixels.ndim != 3 or pixels.shape[2] not in (3, 4):
            raise FormatError(f"has shape {pixels.shape}; expected (height, width, 3)")
        check_image_size(pixels, grid)
        colors = pixels.reshape(-1, pixels.shape[2])[grid.indices, :3]
        if colors.dtype.kind == "f" and colors.max() <= 1:
            colors = np.rint(colors * 255)
        if not 0 <= colors.min() <= colors.max() <= 255:
            raise FormatError("expected colours from 0 to 255, or floating-point colours from 0 to 1")
    return dict(zip(("red", "green", "blue"), colors.T.astype(np.uint8, order="C"), strict=True))
