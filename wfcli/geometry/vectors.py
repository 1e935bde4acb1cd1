"""Reductions of (N, 3) arrays. numpy's `sum`, `mean` and `norm` take several times as long on short rows."""

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]


def dot_rows(first: Array, second: Array) -> Array:
    return np.einsum("...i,...i->...", first, second)


def compute_lengths(vectors: Array) -> Array:
    return np.sqrt(dot_rows(vectors, vectors))


def normalise_rows(vectors: Array) -> Array:
    """Return `vectors` at unit length. A zero vector stays zero."""
    lengths = compute_lengths(vectors)
    return vectors / lengths.clip(min=np.finfo(lengths.dtype).tiny)[..., None]


def compute_centroid(points: Array) -> Array:
    return np.einsum("ij->j", points) / len(points)


def build_upright_axes(up: Array) -> Array:
    """Return a rotation whose columns are two horizontal directions and the unit vector `up`."""
    x, y, z = up
    cross_matrix = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    first = cross_matrix[:, np.abs(up).argmin()]
    first = first / np.sqrt(first @ first)
    return np.column_stack([first, cross_matrix @ first, up])
