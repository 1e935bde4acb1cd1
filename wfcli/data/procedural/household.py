"""Procedural table-top objects, in arbitrary units."""

import numpy as np

from wfcli.data.procedural.primitives import (
    Parts,
    ShapeRandomGenerator,
    Triangles,
    Vector,
    add_mirror_image,
    make_bent_rod,
    make_lathe,
    make_loft,
    make_rod,
    rotate_part,
)

type Profile = list[tuple[float, float]]  # (radius, height) from the base upward

TABLEWARE_PROBABILITIES = {"can": 0.2, "box": 0.2, "bottle": 0.22, "cup": 0.17, "bowl": 0.1, "pot": 0.11}
OPEN_PROBABILITIES = {"cup": 1, "bowl": 1, "pot": 0.6, "box": 0.1, "can": 0.08}
HANDLE_PROBABILITIES = {"cup": 0.65, "pot": 0.55, "bottle": 0.1}


def _sample_outer_profile(kind: str, rng: ShapeRandomGenerator) -> Profile:
    """Return a profile whose largest radius is about 1."""
    t = np.linspace(0, 1, 7)
    base = rng.uniform(0.6, 1)
    if kind == "bottle":
        height = rng.uniform(2.5, 8)
        shoulder = rng.uniform(0.45, 0.8) * height
        neck = rng.uniform(0.15, 0.65)
        taper_radii = 1 - (1 - neck) * t ** rng.uniform(0.8, 2.5)
        taper_heights = shoulder + (rng.uniform(0.83, 0.95) * height - shoulder) * t
        body = [(rng.uniform(0.85, 1), 0), (1, 0.06 * height), (min(1, rng.uniform(0.8, 1.2)), shoulder / 2)]
        return [*body, *zip(taper_radii, taper_heights, strict=True), (neck * rng.uniform(0.6, 1.15), height)]
    if kind == "bowl":
        radii = 0.6 * base + (1 - 0.6 * base) * t
        heights = rng.uniform(0.25, 1.1) * t ** rng.uniform(1.2, 3.5)
    elif kind == "pot":
        bulge = rng.uniform(0, 0.4) * np.sin(np.pi * t ** rng.uniform(0.6, 1.4))
        radii = base + (rng.uniform(0.5, 1.1) - base) * t + bulge
        heights = rng.uniform(1.2, 4) * t
    elif kind == "cup":
        radii = 1 - (1 - min(1, base + 0.15)) * (1 - t) ** rng.choose(1, 1, 3)
        heights = rng.uniform(1.4, 3.6) * t
    else:
        return [(1, 0), (1, (0.5 if kind == "can" else 0.3) * 12 ** rng.uniform(0, 1))]
    return list(zip(radii, heights, strict=True))


def build_tableware(rng: ShapeRandomGenerator) -> Parts:
    """A can, box, bottle, cup, bowl or pot, with an optional handle and spout."""
    kind = str(rng.generator.choice(list(TABLEWARE_PROBABILITIES), p=list(TABLEWARE_PROBABILITIES.values())))
    roundness = depth = 1.0
    if kind == "box":
        roundness = rng.choose(0, 0, 0.1, 0.2, 0.4)
        depth = rng.uniform(0.15, 1)
    elif kind in ("bottle", "pot") and rng.bernoulli(0.4):
        roundness = rng.uniform(0.4, 1)
        depth = rng.uniform(0.4, 0.95)
    profile = _sample_outer_profile(kind, rng)
    rim_radius, height = profile[-1]
    if rng.bernoulli(OPEN_PROBABILITIES.get(kind, 0)):
        wall = rng.uniform(0.03, 0.1)
        profile += [(radius - wall, min(height, y + wall)) for radius, y in profile[::-1]]
    elif kind == "can" and rng.bernoulli(0.5):
        profile += [(0.93, height), (0.9, height - rng.uniform(0.02, 0.12))]
    radii, heights = zip(*profile, strict=True)
    yield make_lathe(heights, radii, roundness, depth, sides=32)

    if rng.bernoulli(HANDLE_PROBABILITIES.get(kind, 0)):
        angles = np.linspace(-1.7, 1.7, 8)
        x = 0.95 * min(rim_radius, 1) + rng.uniform(0.5, 0.9) * np.cos(angles)
        y = height * (0.55 + rng.uniform(0.22, 0.38) * np.sin(angles))
        handle = make_bent_rod(list(np.column_stack([x, y, 0 * x])), rng.uniform(0.06, 0.13))
        yield handle * [1, 1, rng.uniform(1, 1.8)]
        if kind == "pot" and rng.bernoulli(0.5):
            start = (-0.8, height * rng.uniform(0.2, 0.5), 0)
            end = (-rng.uniform(1.5, 2.4), height * rng.uniform(0.8, 1.1), 0)
            yield make_rod(start, end, rng.uniform(0.15, 0.3), 0.5)


def _make_ellipsoid(centre: Vector, size: Vector) -> Triangles:
    latitudes = np.linspace(-1.45, 1.45, 9)
    return make_lathe(np.sin(latitudes) / 2, np.cos(latitudes) / 2, sides=14) * size + centre


def build_figurine(rng: ShapeRandomGenerator) -> Parts:
    """Overlapping ellipsoids with a flat base, usually mirror-symmetric: toys, statues, fruit and rocks."""
    centre = np.zeros(3)
    size = rng.vector(0.5, 1)
    parts = [_make_ellipsoid(centre, size)]
    is_symmetric = rng.bernoulli(0.75)
    for _ in range(rng.integer(0, 7)):
        direction = rng.generator.normal(size=3) * [rng.bernoulli(0.6), 1, 1]
        position = centre + direction / np.linalg.norm(direction) * size * rng.uniform(0.3, 0.6)
        extent = rng.uniform(0.25, 0.7) * rng.vector(0.5, 1.3)
        part = rotate_part(_make_ellipsoid(position, extent), 0, rng.uniform(-1, 1), position)
        parts.append(add_mirror_image(part) if is_symmetric and position[0] else part)
        if not position[0] and rng.bernoulli(0.5):
            centre = position
            size = extent
    figurine = np.concatenate(parts)
    figurine[..., 1] = np.maximum(figurine[..., 1], figurine[..., 1].min() + rng.uniform(0, 0.15))
    yield figurine


def build_tube(rng: ShapeRandomGenerator) -> Parts:
    """A bent, tapered tube that lies flat: fruit, handles and pipes."""
    t = np.linspace(-1, 1, 15)[:, None]
    angles = np.arange(12) * np.pi / 6
    radius = rng.uniform(0.06, 0.3) * (1 - np.abs(t) ** rng.uniform(2.5, 30)) ** 0.6
    radius = radius * (1 + rng.uniform(-0.3, 0.3) * t)
    curvature = rng.uniform(0.05, 1.4)
    axis_distance = 1 / curvature + radius * np.cos(angles)
    y = radius * np.sin(angles) * rng.uniform(0.6, 1.2)
    yield make_loft(
        np.stack([axis_distance * np.sin(curvature * t), y, axis_distance * np.cos(curvature * t)], -1)
    )
