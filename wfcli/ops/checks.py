"""Checks of shapes and counts, shared by the torch and numpy entry points. They never read tensor values."""

from collections.abc import Sequence

from wfcli.errors import UsageError
from wfcli.formatting import format_count

# Kernels store point indices, and the indices of a tree's 2N nodes, in int32.
MAX_POINTS = 2**30 - 1
# The run time of EMD is at least quadratic in the point count: hours at this limit.
MAX_EMD_POINTS = 2**20
# Before float64 clouds are cast to float32, they are centred on the median of this many of their points.
CENTRE_SAMPLE_SIZE = 64


def check_shape(name: str, shape: Sequence[int], batched: bool = True, any_dimension: bool = False) -> None:
    """Require a non-empty (batch, points, 3) shape. `any_dimension` allows any positive last size."""
    axis_names = ["points", "channels" if any_dimension else "3"]
    if batched:
        axis_names.insert(0, "batch")
    if len(shape) != len(axis_names) or not (shape[-1] > 0 if any_dimension else shape[-1] == 3):
        raise UsageError(f"`{name}` has shape {tuple(shape)}; expected ({', '.join(axis_names)})")
    if batched and shape[0] == 0:
        raise UsageError(f"`{name}` has shape {tuple(shape)}; expected a batch size of at least 1")
    if shape[-2] == 0:
        raise UsageError(f"`{name}` has shape {tuple(shape)}: an empty cloud has no distances")
    if shape[-2] > MAX_POINTS:
        raise UsageError(
            f"`{name}` has {shape[-2]:,} points; split it into clouds of {MAX_POINTS:,} or fewer"
        )


def check_count(name: str, count: int, point_count: int) -> None:
    """Require an integer `count` from 1 to `point_count`."""
    if isinstance(count, float) or not 1 <= count <= point_count:
        limit = format_count(point_count, "point")
        raise UsageError(f"{name} = {count}: choose from 1 to the cloud's {limit}")
