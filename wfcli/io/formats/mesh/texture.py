"""Colours that vary within a face or between adjacent faces: materials, face colours and texture images."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import BinaryIO, Literal

import numpy as np

log = logging.getLogger(__name__)

type WrapMode = Literal["repeat", "clamp", "mirror"]

NO_IMAGE = -1
# Barycentric weights of a face's three corners, moved inward so that they stay on their side of a UV seam.
_CORNER_WEIGHTS = 0.001 + 0.997 * np.eye(3)


def convert_unit_colors(values: np.ndarray) -> np.ndarray:
    """Convert colours in [0, 1] to uint8."""
    return np.rint(255 * np.nan_to_num(values).clip(0, 1)).astype(np.uint8)


def decode_srgb(values: np.ndarray) -> np.ndarray:
    """Convert sRGB in [0, 1] to linear light."""
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def encode_srgb(values: np.ndarray) -> np.ndarray:
    """Convert linear light in [0, 1] to sRGB."""
    return np.where(values <= 0.0031308, values * 12.92, 1.055 * np.abs(values) ** (1 / 2.4) - 0.055)


@dataclass(frozen=True, eq=False)
class TextureImage:
    pixels: np.ndarray  # (H, W, 3) uint8
    wrap_modes: tuple[WrapMode, WrapMode] = ("repeat", "repeat")  # along u and v

    def sample_colors(self, uv: np.ndarray) -> np.ndarray:
        """Return the nearest pixel to each of the (N, 2) coordinates. (0, 0) is the top left corner."""
        height, width = self.pixels.shape[:2]
        columns = _wrap_coordinates(uv[:, 0], width, self.wrap_modes[0])
        rows = _wrap_coordinates(uv[:, 1], height, self.wrap_modes[1])
        return self.pixels[rows, columns]


def _wrap_coordinates(coordinates: np.ndarray, size: int, mode: WrapMode) -> np.ndarray:
    coordinates = np.nan_to_num(coordinates, posinf=0, neginf=0)
    if mode == "repeat":
        coordinates = coordinates % 1
    elif mode == "mirror":
        coordinates = 1 - np.abs(coordinates % 2 - 1)
    return (coordinates * size).clip(0, size - 1).astype(np.intp)


def find_referenced_file(name: str, referrer: Path) -> Path | None:
    """Resolve a file name in `referrer`, which may have Windows separators or another machine's directory."""
    relative = PureWindowsPath(name.strip('"'))
    candidates = [referrer.parent / relative.name]
    if not relative.anchor:
        candidates.insert(0, referrer.parent / relative.as_posix())
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if path is None:
        log.warning("%s: %s was not found, so its colours are omitted", referrer, name)
    return path


def read_pixels(source: Path | BinaryIO, mesh_path: Path) -> np.ndarray | None:
    """Decode an image to (H, W, 3) uint8. Log a warning and return None if it cannot be decoded."""
    from PIL import Image

    try:
        with Image.open(source) as image:
            return np.asarray(image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        log.warning("%s: a texture image cannot be decoded, so its colours are omitted", mesh_path)
        return None


@dataclass(frozen=True, eq=False)
class Texture:
    """The colour of a point is the interpolated `corner_colors` times the pixel of the face's image."""

    corner_colors: np.ndarray  # (F, 3, 3) uint8
    corner_uv: np.ndarray  # (F, 3, 2) float32
    image_indices: np.ndarray  # (F,), into `images`, or NO_IMAGE
    images: Sequence[TextureImage] = ()

    @classmethod
    def from_face_colors(cls, face_colors: np.ndarray) -> "Texture":
        face_count = len(face_colors)
        corner_colors = np.broadcast_to(face_colors[:, None], (face_count, 3, 3))
        corner_uv = np.broadcast_to(np.float32(0), (face_count, 3, 2))
        return cls(corner_colors, corner_uv, np.full(face_count, NO_IMAGE))

    def select_faces(self, indices: np.ndarray) -> "Texture":
        return replace(
            self,
            corner_colors=self.corner_colors[indices],
            corner_uv=self.corner_uv[indices],
            image_indices=self.image_indices[indices],
        )

    def sample_colors(self, face_indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return (N, 3) uint8 colours at the (N, 3) barycentric `weights` of the given faces."""
        colors = np.einsum("nc,nck->nk", weights, self.corner_colors[face_indices]) / 255
        uv = np.einsum("nc,nck->nk", weights, self.corner_uv[face_indices])
        image_indices = self.image_indices[face_indices]
        for index, image in enumerate(self.images):
            mask = image_indices == index
            colors[mask] *= image.sample_colors(uv[mask]) / 255
        return convert_unit_colors(colors)

    def compute_vertex_colors(self, faces: np.ndarray, vertex_count: int) -> np.ndarray:
        """Return the mean colour of the face corners at each vertex."""
        totals = np.zeros((vertex_count, 3))
        face_indices = np.arange(len(faces))
        for corner, weights in enumerate(_CORNER_WEIGHTS):
            colors = self.sample_colors(face_indices, np.broadcast_to(weights, faces.shape))
            np.add.at(totals, faces[:, corner], colors)
        counts = np.bincount(faces.ravel(), minlength=vertex_count).clip(min=1)
        return np.rint(totals / counts[:, None]).astype(np.uint8)
