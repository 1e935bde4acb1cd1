"""The solids that procedural shapes are assembled from.

Each function returns triangles, (T, 3, 3). Winding is arbitrary and parts may overlap: the scanner
only asks what can be seen from outside. Shapes have +y up, and x = 0 is their mirror plane.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

Triangles = NDArray[np.float64]
# What a family of shapes yields. A string labels the part that the following solids belong to.
Parts = Iterator[Triangles | str]
Vector = Sequence[float] | NDArray[np.float64]


@cache
def _get_lattice_faces(rows: int, columns: int) -> NDArray[np.int64]:
    """Triangles of a rows x columns lattice whose rows are closed loops."""
    here = np.arange((rows - 1) * columns).reshape(rows - 1, columns)
    beside = np.roll(here, -1, axis=1)
    corners = [here, beside, beside + columns, here, beside + columns, here + columns]
    return np.stack(corners, axis=-1).reshape(-1, 3)


def make_loft(loops: NDArray[np.float64]) -> Triangles:
    """Connect (rows, columns, 3) closed loops with triangles."""
    return loops.reshape(-1, 3)[_get_lattice_faces(*loops.shape[:2])]


@cache
def _get_outline(sides: int, roundness: float) -> NDArray[np.float64]:
    """A superellipse in the xz plane that touches the unit square: 1 is a circle, 0 the square."""
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    circle = np.stack([np.cos(angles), np.zeros(sides), np.sin(angles)], axis=1)
    outline = np.sign(circle) * np.abs(circle) ** roundness
    return outline / np.abs(outline).max()


def make_lathe(
    heights: Vector, radii: Vector, roundness: float = 1.0, depth: float = 1.0, sides: int = 16
) -> Triangles:
    """A profile swept about the y axis and capped; `depth` stretches it along z."""
    outline = _get_outline(sides if roundness else 4, round(roundness, 1)) * (1, 0, depth)
    loops = np.array([0, *radii, 0])[:, None, None] * outline
    loops[..., 1] = np.array([heights[0], *heights, heights[-1]])[:, None]
    return make_loft(loops)


@cache
def _get_unit_block(roundness: float) -> Triangles:
    if not roundness:
        return make_lathe([-0.5, 0.5], [0.5, 0.5], 0)
    latitudes = np.linspace(-1.4, 1.4, 6)
    heights = np.sign(latitudes) * np.abs(np.sin(latitudes)) ** roundness
    radii = np.cos(latitudes) ** roundness
    return make_lathe(heights / heights.max() / 2, radii / radii.max() / 2, roundness)


def make_block(centre: Vector, size: Vector, roundness: float = 0.0) -> Triangles:
    """A box at roundness 0, a cushion at about 0.3, an ellipsoid at 1."""
    return _get_unit_block(round(roundness, 1)) * size + centre


def make_rod(
    start: Vector, end: Vector, radius: float, taper: float = 1.0, square: bool = False
) -> Triangles:
    """A bar between two points, `taper` times as thick at the end."""
    along = np.subtract(end, start, dtype=float)
    length = float(np.linalg.norm(along)) + 1e-9
    x, y, z = along / length
    across = np.array([-x * y, 1 - y * y, -y * z] if abs(x) > 0.9 else [1 - x * x, -x * y, -x * z])
    a, b, c = across / np.linalg.norm(across)
    axes = np.array([[a, b, c], [x, y, z], [b * z - c * y, c * x - a * z, a * y - b * x]])
    return make_lathe([0, length], [radius, radius * taper], 0 if square else 1, sides=8) @ axes + start


def make_bent_rod(path: Sequence[Vector], radius: float, square: bool = False) -> Triangles:
    return np.concatenate(
        [make_rod(path[i], path[i + 1], radius, square=square) for i in range(len(path) - 1)]
    )


def make_torus(centre: Vector, radius: float, thickness: float) -> Triangles:
    """A torus about the x axis, as a tyre is."""
    around = np.linspace(0, 2 * np.pi, 21)[:, None]
    tube = np.arange(6) * np.pi / 3
    extent = radius + thickness * np.cos(tube)
    loops = np.broadcast_arrays(thickness * np.sin(tube), extent * np.cos(around), extent * np.sin(around))
    return make_loft(np.stack(loops, axis=-1)) + centre


def make_wheel(centre: Vector, radius: float, width: float) -> Triangles:
    profile = make_lathe(np.array([-0.5, -0.3, 0.3, 0.5]) * width, np.array([0.8, 1, 1, 0.8]) * radius)
    return profile[..., [1, 0, 2]] + centre


def make_hull(
    stations: Vector, bottoms: Vector, tops: Vector, widths: Vector, roundness: float, tumble: float = 0.0
) -> Triangles:
    """Cross-sections strung along z, as in a car or a boat; `tumble` narrows them towards the top."""
    across, _, upward = _get_outline(16, round(roundness, 1)).T
    z, low, high, width = (
        np.array([row[0], *row, row[-1]])[:, None] for row in (stations, bottoms, tops, widths)
    )
    open_ends = np.array([0, *np.ones(len(stations)), 0])[:, None]
    x = open_ends * width / 2 * across * (1 - tumble * (upward + 1) / 2)
    y = (low + high) / 2 + open_ends * (high - low) / 2 * upward
    return make_loft(np.stack(np.broadcast_arrays(x, y, z), axis=-1))


def rotate_part(part: Triangles, axis: int, angle: float, pivot: Vector = (0, 0, 0)) -> Triangles:
    first = (axis + 1) % 3
    second = (axis + 2) % 3
    matrix = np.eye(3)
    matrix[first, first] = matrix[second, second] = np.cos(angle)
    matrix[first, second] = np.sin(angle)
    matrix[second, first] = -np.sin(angle)
    return (part - pivot) @ matrix + pivot


def join_parts(parts: Parts) -> Triangles:
    return np.concatenate([part for part in parts if not isinstance(part, str)])


def add_mirror_image(part: Triangles) -> Triangles:
    """The part and its mirror image."""
    return np.concatenate([part, part * (-1, 1, 1)])


def copy_to_corners(part: Triangles) -> Triangles:
    """The part at all four corners."""
    return add_mirror_image(np.concatenate([part, part * (1, 1, -1)]))


def copy_around_axis(part: Triangles, count: int) -> Triangles:
    """Copies of the part, evenly spaced about the y axis."""
    return np.concatenate([rotate_part(part, 1, 2 * np.pi * index / count) for index in range(count)])


class ShapeRandomGenerator:
    """The random choices that define one shape."""

    def __init__(self, seed: Sequence[int]) -> None:
        self.generator = np.random.default_rng(seed)

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.generator.random()

    def bernoulli(self, probability: float) -> bool:
        return self.generator.random() < probability

    def integer(self, low: int, high: int) -> int:
        """Both bounds are inclusive."""
        return int(self.uniform(low, high + 1))

    def choose(self, *choices: float) -> float:
        return choices[self.integer(0, len(choices) - 1)]

    def vector(self, low: float, high: float, size: int = 3) -> NDArray[np.float64]:
        return self.generator.uniform(low, high, size)
