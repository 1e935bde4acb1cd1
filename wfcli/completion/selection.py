"""The up direction of a predicted object, and the parts of its surface that are added to a scan."""

import torch
from torch import Tensor
from torch.nn import functional

from wfcli.completion.patches import Patches, gather_neighbourhoods
from wfcli.completion.prediction import Prediction

# The norm of the model's up vector. On held-out meshes, shorter vectors often point in a wrong direction.
MIN_UP_CERTAINTY = 0.7
# The cosine of the largest angle by which `refine_up` corrects the model.
MIN_CORRECTION_COSINE = 0.75
# The underside lies within this height of the lowest point, in frame units, and its normals point down.
UNDERSIDE_HEIGHT = 0.15
MAX_UNDERSIDE_COSINE = -0.5
# Surface below MIN_CONFIDENCE is dropped, up to MAX_DROPPED_FRACTION of it. Chosen on held-out meshes.
MIN_CONFIDENCE = 0.3
MAX_DROPPED_FRACTION = 0.25
# An open underside is reported if this fraction of the surface lies this far from the scan.
MIN_HOLE_DISTANCE = 0.05
MIN_HOLE_FRACTION = 0.02


def refine_up(prediction: Prediction) -> Tensor | None:
    """Return the unit up vector, or None if the model is too uncertain.

    The model's estimate is rotated so that flat faces are horizontal or vertical. A known up is unchanged.
    """
    if prediction.up is None or prediction.up.norm() < MIN_UP_CERTAINTY / 2:
        return None
    up = functional.normalize(prediction.up, dim=0)
    if prediction.has_known_up or not len(prediction.patches):
        return up
    normals = prediction.patches.normals[:: len(prediction.patches) // 1000 + 1]
    candidates = torch.cat([up[None], normals * (normals @ up).sign()[:, None]])
    candidates = candidates[candidates @ up > MIN_CORRECTION_COSINE]
    cosines = (candidates @ normals.T).abs().numpy()
    alignment = (cosines > 0.99).mean(1) + 0.5 * (cosines < 0.08).mean(1)
    # A round object has no flat faces, and keeps the model's direction.
    scores = alignment + 0.5 * (candidates @ up).numpy()
    return candidates[scores.argmax()]


def _find_underside(prediction: Prediction) -> Tensor:
    """Mark the patches of the face on which the object rests, if the up direction is certain."""
    patches = prediction.patches
    if prediction.up is None or prediction.up.norm() < MIN_UP_CERTAINTY or not len(patches):
        return torch.zeros_like(patches.areas, dtype=torch.bool)
    up = functional.normalize(prediction.up, dim=0)
    heights = patches.centres @ up
    return (heights < heights.min() + UNDERSIDE_HEIGHT) & (patches.normals @ up < MAX_UNDERSIDE_COSINE)


def select_patches(prediction: Prediction, underside: bool) -> Patches:
    """Return the patches of sufficient confidence, without the underside unless `underside` is true."""
    patches = prediction.patches
    is_kept = torch.ones_like(patches.areas, dtype=torch.bool) if underside else ~_find_underside(prediction)
    if prediction.grid is not None and len(patches):
        is_kept &= patches.confidence >= patches.confidence.quantile(MAX_DROPPED_FRACTION).clamp(
            max=MIN_CONFIDENCE
        )
    return patches[is_kept]


def has_open_underside(prediction: Prediction) -> bool:
    """Whether omitting the underside leaves a noticeable hole."""
    underside = prediction.patches[_find_underside(prediction)]
    if not len(underside):
        return False
    nearest = gather_neighbourhoods(underside.centres, prediction.sample, 1)[:, 0]
    is_missing = (nearest - underside.centres).norm(dim=1) > MIN_HOLE_DISTANCE
    return bool(underside.areas[is_missing].sum() > MIN_HOLE_FRACTION * prediction.patches.areas.sum())
