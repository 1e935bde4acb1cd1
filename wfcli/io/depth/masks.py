"""Instance masks: an image for an organised cloud, one value for each point, or SemanticKITTI's labels."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from wfcli.io.cloud import Cloud
from wfcli.io.depth.images import DEPTH_SUFFIXES, ImageInput, check_image_size, open_image
from wfcli.io.errors import FormatError, check_readable, wrap_file_errors

MASK_SUFFIXES = (*DEPTH_SUFFIXES, ".label")
MIN_INTERPOLATED_VALUES = 4
# An interpolated value has both a smaller and a larger neighbour at this fraction of its pixels.
MIN_GRADIENT_FRACTION = 0.9
# The SemanticKITTI classes that have instances. A moving object has the name of its static class.
_SEMANTIC_KITTI_CLASSES = {
    "car": (10, 252),
    "bicycle": (11,),
    "bus": (13, 257),
    "motorcycle": (15,),
    "on-rails": (16, 256),
    "truck": (18, 258),
    "other-vehicle": (20, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
}
_CLASS_NAMES = {number: name for name, numbers in _SEMANTIC_KITTI_CLASSES.items() for number in numbers}


@dataclass(frozen=True)
class Mask:
    values: np.ndarray  # (N,) integers, one for each point; 0 is the background
    is_semantic_kitti: bool = False  # the high 16 bits are the instance, and the low 16 bits the class

    def decode_value(self, value: int) -> tuple[int, str | None]:
        """Return the id and the class name of the object with this mask value."""
        if not self.is_semantic_kitti:
            return value, None
        instance_id, class_id = divmod(value, 2**16)
        return instance_id, _CLASS_NAMES.get(class_id, str(class_id))


def load_mask(mask: ImageInput, cloud: Cloud) -> Mask:
    """Return the value of `mask` at each point of `cloud`. An RGB image gives 0xRRGGBB."""
    if isinstance(mask, str | PathLike):
        path = Path(mask)
        with wrap_file_errors(path):
            if path.suffix.lower() == ".label":
                return _read_semantic_kitti(path, len(cloud))
            if path.suffix.lower() in (".jpg", ".jpeg"):
                raise FormatError("JPEG compression changes mask values; expected PNG, TIFF or .npy")
    with open_image(mask, "mask") as pixels:
        if not (np.isfinite(pixels).all() and (pixels == np.round(pixels)).all()):
            raise FormatError("has fractional values; expected an integer id for each object")
        if pixels.shape in ((len(cloud),), (len(cloud), 1)):
            return Mask(pixels.ravel().astype(np.int64))
        if cloud.grid is None or pixels.ndim not in (2, 3):
            raise FormatError(
                f"has shape {pixels.shape}; expected one value for each of {len(cloud):,} points, "
                "or an image for a depth image or an organised cloud"
            )
        check_image_size(pixels, cloud.grid)
        ids = _decode_ids(np.atleast_3d(pixels))
        _reject_interpolated_ids(ids)
    return Mask(ids.ravel()[cloud.grid.indices])


def _decode_ids(pixels: np.ndarray) -> np.ndarray:
    channels = pixels[..., :3].astype(np.int64)
    if channels.shape[2] < 3 or (channels == channels[..., :1]).all():
        return channels[..., 0]
    return channels @ [2**16, 2**8, 1]


def _reject_interpolated_ids(ids: np.ndarray) -> None:
    """Raise FormatError if most values of the image `ids` occur only in gradients between uniform regions."""
    from scipy import ndimage

    values, pixel_counts = np.unique(ids, return_counts=True)
    if len(values) < MIN_INTERPOLATED_VALUES:
        return
    lower = ndimage.minimum_filter(ids, 3)
    upper = ndimage.maximum_filter(ids, 3)
    has_interior = np.isin(values, ids[lower == upper])
    gradient_ids = ids[(lower < ids) & (ids < upper)]
    gradient_counts = np.bincount(np.searchsorted(values, gradient_ids), minlength=len(values))
    count = int((~has_interior & (gradient_counts >= MIN_GRADIENT_FRACTION * pixel_counts)).sum())
    if has_interior.sum() >= 2 and count >= max(MIN_INTERPOLATED_VALUES, len(values) / 2):
        raise FormatError(
            f"{count:,} of its {len(values):,} values occur only along edges, so they are interpolated "
            "and not ids; resize with nearest-neighbour interpolation, or threshold the mask"
        )


def _read_semantic_kitti(path: Path, point_count: int) -> Mask:
    check_readable(path)
    if (byte_count := path.stat().st_size) != 4 * point_count:
        raise FormatError(f"has {byte_count:,} bytes; expected 4 for each of {point_count:,} points")
    labels = np.fromfile(path, "<u4")
    return Mask(np.where(labels >> 16 > 0, labels, 0), is_semantic_kitti=True)
