"""Chooses the scale and offset of each axis of a new LAS file, whose coordinates are int32."""

import logging
from pathlib import Path

import numpy as np

from wfcli.io.cloud import Cloud
from wfcli.io.errors import FormatError
from wfcli.io.precision import estimate_size, find_decimal_step
from wfcli.io.records import compute_bounds

log = logging.getLogger(__name__)

# An offset is a multiple of this many steps.
_OFFSET_STEP_COUNT = 1e6
_MAX_STEP_COUNT = 2**32 - 2 * _OFFSET_STEP_COUNT
# The largest accepted rounding error of a measured point, relative to the cloud's size without outliers.
_MAX_RELATIVE_ERROR = 1e-5


def choose_scales_and_offsets(cloud: Cloud, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A scale is the coordinates' decimal step if they have one, and otherwise as fine as int32 allows.

    Raise FormatError if the scales would move measured points significantly.
    """
    points = cloud.points
    if not len(points):
        return np.full(3, 0.001), np.zeros(3)
    step = find_decimal_step(points) or 0
    measured = points
    measured_step = step
    if (synthetic := cloud.synthetic) is not None and not synthetic.all():
        measured = points[~synthetic]
        measured_step = find_decimal_step(measured) or 0
    sizes = np.full(3, estimate_size(points))
    if cloud.crs and cloud.crs.in_degrees:  # Angles need a much finer scale than heights.
        sizes[:2] = estimate_size(points[:, :2])

    minima, maxima = compute_bounds(points)
    magnitudes = np.abs([minima, maxima]).max(axis=0)
    extents = maxima - minima
    sizes = np.where(sizes > 0, sizes, extents.max())
    scales = np.array(
        [_choose_scale(max(extents[i], sizes[i]), magnitudes[i], step, measured_step) for i in range(3)]
    )
    offset_steps = scales * _OFFSET_STEP_COUNT
    offsets = np.rint((minima + maxima) / 2 / offset_steps) * offset_steps + 0.0  # Turns -0.0 into 0.0.
    if (minima <= 0).all() and (maxima >= 0).all():  # Missing returns stay at exactly 0, 0, 0.
        offsets[magnitudes < scales * (2**31 - 1)] = 0

    for axis, scale in enumerate(scales):
        max_error = _MAX_RELATIVE_ERROR * sizes[axis]
        if scale <= measured_step or (not measured_step and scale / 2 <= max_error):
            continue
        values = measured[:, axis] - offsets[axis]
        error = np.abs(np.rint(values / scale) * scale - values).max()
        if error <= magnitudes[axis] * 2.0**-40:  # Comparable to float64's own resolution.
            continue
        loss = (
            f"{'xyz'[axis]} spans {minima[axis]:.10g} to {maxima[axis]:.10g}, so LAS needs a scale of "
            f"{scale:g}, which moves measured points by up to {error:.2g}"
        )
        if error > max_error:
            raise FormatError(f"{loss}; write .ply or .e57, or remove the outlying points")
        log.warning("%s: %s; .ply keeps every digit", path, loss)
    return scales, offsets


def _choose_scale(extent: float, magnitude: float, step: float, measured_step: float) -> float:
    """`step` and `measured_step` are the decimal steps of all points and of the measured ones, or 0."""
    # The scale stays coarser than float64's resolution, and the cloud can still double in size.
    min_scale = max(magnitude * 2.0**-44, 1e-30)
    scale = 10.0 ** np.ceil(np.log10(max(extent / 2**31, min_scale)))
    if step >= scale:
        # Points on a coarse grid may later be joined by points that are not on it.
        return max(scale, min(step, 10.0 ** np.floor(np.log10(max(extent, step) * 1e-4))))
    if max(extent / _MAX_STEP_COUNT, min_scale) <= measured_step < scale:
        return measured_step
    return scale
