"""One clean depth view of each object, for evaluation and for `wf sample --method scan`."""

import torch
from torch import Tensor

from wfcli.data.random_generator import BatchRandomGenerator
from wfcli.data.scanner.cameras import FAR_DEPTH, Cameras

DEFAULT_IMAGE_SIZE = 144
MAX_NOISE = 0.004  # standard deviation along the ray, in diagonals


def scan_plain_view(
    triangles: Tensor, count: int, rng: BatchRandomGenerator, image_size: int = DEFAULT_IMAGE_SIZE
) -> Tensor:
    """Return (B, count, 3) points in random order, with exact duplicates if fewer pixels see the object.

    The (B, T, 3, 3) triangles are centred, with a diagonal of 1 and +y up. The view is from above the
    horizon, and has depth noise but no holes or outliers. An object seen exactly edge-on gives NaN.
    """
    rng = rng.with_default_shape(1, 1)
    distance = rng.log_uniform(0.85, 3)
    cameras = Cameras(rng.uniform(0, 0.85), distance, torch.ones_like(distance), image_size, rng)
    depth = cameras.render(triangles)
    is_object = depth < FAR_DEPTH
    noise = MAX_NOISE * rng.uniform(0, 1) ** 2 * rng.normal(image_size, image_size)
    pixels = rng.sample_indices(is_object.flatten(1), count)
    return cameras.back_project(torch.where(is_object, depth + noise, torch.nan), pixels)[0]
