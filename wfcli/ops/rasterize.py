"""Depth maps of triangle soups, for the virtual scanner."""

from torch import Tensor

from wfcli.ops.runtime.backends import run_kernel


def rasterize(triangles: Tensor, cameras: Tensor, size: int, grow: float) -> Tensor:
    """Return depth maps (B, V, size, size) of `triangles` (B, T, 3, 3) through `cameras` (B, V, 4, 4).

    A camera maps (x, y, z, 1) to (column, row, depth, 1) times some w. A pixel holds the smallest depth
    within `grow` pixels of its centre along each axis, or infinity. A triangle is skipped if it is
    a single point, or if w is not positive at one of its corners.
    """
    return run_kernel("rasterize", triangles.float(), cameras.float(), size, float(grow))
