"""Turns sparsely evaluated logits into one closed solid."""

import numpy as np
from numpy.typing import NDArray

from wfcli.geometry.kernels.components import label_components

type Floats = NDArray[np.float32]

MAX_LOGIT = 8.0
# A component of the solid is kept if it touches this fraction of the scan.
MIN_CONTACT_FRACTION = 0.002
# If no node is likelier inside than outside, as for a few points, the maximum is raised to this logit.
MIN_PEAK_LOGIT = 0.5


def label_regions(mask: NDArray[np.bool_]) -> tuple[NDArray[np.int32], int]:
    """Return what `scipy.ndimage.label` does for a 3D `mask`, without its slow import."""
    is_start = mask.copy()
    is_start[..., 1:] &= ~mask[..., :-1]
    runs = is_start.cumsum(dtype=np.int32).reshape(mask.shape) * mask
    edges = []
    for lower, upper in (np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:]):
        # Two adjacent runs overlap where the later one starts.
        is_overlap = mask[lower] & mask[upper] & (is_start[lower] | is_start[upper])
        edges.append(np.column_stack([runs[lower][is_overlap], runs[upper][is_overlap]]))
    sources, targets = np.concatenate(edges).T.astype(np.intp)
    roots = label_components(np.ones(runs.max() + 1, bool), sources, targets[:, None])
    labels = np.unique_inverse(roots).inverse_indices.astype(np.int32)
    return labels.take(runs), int(labels.max())


def fill_unevaluated_nodes(values: Floats) -> Floats:
    """Return `values` with each region of NaN saturated, with the sign of the nodes that surround it."""
    is_unevaluated = np.isnan(values)
    known = np.where(is_unevaluated, 0, values).clip(-MAX_LOGIT, MAX_LOGIT)
    known += max(MIN_PEAK_LOGIT - np.nanmax(values), 0) * ~is_unevaluated
    labels, region_count = label_regions(is_unevaluated)
    is_boundary = is_unevaluated[1:] != is_unevaluated[:-1]
    regions = labels[1:][is_boundary] + labels[:-1][is_boundary]
    votes = np.bincount(regions, known[1:][is_boundary] + known[:-1][is_boundary], region_count + 1)
    saturated = np.where(votes > 0, MAX_LOGIT, -MAX_LOGIT).astype(np.float32)
    saturated[0] = 0
    saturated[labels[0, 0, 0]] = -MAX_LOGIT
    return (known + saturated[labels]).astype(np.float32, copy=False)


def remove_cavities_and_fragments(values: Floats, scan_indices: Floats) -> Floats:
    """Return `values` without enclosed cavities, and without components that do not touch the scan.

    `scan_indices` is (N, 3): the scan in fractional node indices. The border of `values` is negative.
    """
    exterior = label_regions(values <= 0)[0]
    is_solid = exterior != exterior[0, 0, 0]
    values = np.where(is_solid & (values <= 0), np.float32(MAX_LOGIT), values)
    labels, component_count = label_regions(is_solid)
    if component_count < 2:
        return values

    cells = scan_indices.clip(0, np.array(values.shape) - 2).astype(np.intp)
    corners = cells[:, None] + np.indices((2, 2, 2)).reshape(3, -1).T
    touched = labels[corners[..., 0], corners[..., 1], corners[..., 2]].max(1)
    is_kept = np.bincount(touched, minlength=component_count + 1) > MIN_CONTACT_FRACTION * len(cells)
    if not is_kept[1:].any():
        is_kept[1 + np.bincount(labels.ravel())[1:].argmax()] = True
    is_kept[0] = True
    return np.where(is_kept[labels], values, -values)
