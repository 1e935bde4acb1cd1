"""Procedural vehicles. Dimensions are in metres; the front faces +z."""

import numpy as np

from wfcli.data.procedural.primitives import (
    Parts,
    ShapeRandomGenerator,
    Triangles,
    add_mirror_image,
    make_bent_rod,
    make_block,
    make_hull,
    make_rod,
    make_torus,
    make_wheel,
    rotate_part,
)


def build_car(rng: ShapeRandomGenerator) -> Parts:
    length = rng.uniform(3.4, 5.2)
    width = rng.uniform(1.55, 2)
    radius = rng.uniform(0.28, 0.4)
    floor = radius * rng.uniform(0.55, 0.9)
    belt = rng.uniform(0.8, 1.15)
    roof = belt + rng.uniform(0.42, 0.8)
    roundness = rng.uniform(0.2, 0.5)
    stations = np.array([-0.5, -0.47, -0.36, 0.2, 0.38, 0.47, 0.5]) * length
    tops = (
        np.array([rng.uniform(0.7, 0.95), 0.97, 1, 1, rng.uniform(0.85, 0.97), rng.uniform(0.72, 0.85), 0.65])
        * belt
    )
    widths = np.array([rng.uniform(0.65, 0.9), 0.93, 1, 1, 0.98, 0.88, rng.uniform(0.55, 0.8)]) * width
    yield make_hull(stations, floor + np.array([0.15, 0.05, 0, 0, 0, 0.02, 0.1]), tops, widths, roundness)
    tail = rng.choose(-0.48, -0.48, rng.uniform(-0.4, -0.3), rng.uniform(-0.4, -0.3), -0.15)
    screen = rng.uniform(0.2, 0.34)
    cabin = np.array([tail, tail + rng.uniform(0.04, 0.17), screen - rng.uniform(0.14, 0.2), screen]) * length
    heights = [belt - 0.05, roof - 0.04, roof, belt - 0.05]
    yield make_hull(cabin, [belt - 0.25] * 4, heights, [width * 0.97] * 4, roundness, rng.uniform(0.12, 0.3))
    for z in (rng.uniform(0.27, 0.33), -rng.uniform(0.26, 0.33)):
        yield add_mirror_image(make_wheel((width / 2 - 0.11, radius, z * length), radius, 0.24))
    yield add_mirror_image(make_block((width / 2 + 0.05, belt + 0.05, cabin[3] - 0.35), (0.2, 0.12, 0.08)))


def build_truck(rng: ShapeRandomGenerator) -> Parts:
    length = rng.uniform(4.5, 11)
    width = rng.uniform(1.9, 2.5)
    radius = rng.uniform(0.35, 0.52)
    roof = rng.uniform(2, 3.2)
    nose = length / 2
    cab = length if rng.bernoulli(0.4) else rng.uniform(1.7, 2.6)
    stations = [nose - cab, nose - rng.uniform(0.6, 1.4), nose - 0.3, nose]
    tops = [roof, roof, roof * rng.uniform(0.55, 0.95), roof * 0.5]
    yield make_hull(
        stations, [radius * 0.8] * 4, tops, [width] * 3 + [width * 0.9], 0.2, rng.uniform(0, 0.12)
    )
    if cab < length:
        load = rng.choose(rng.uniform(0.3, 0.9), rng.uniform(1.5, 2.6))
        yield make_block((0, radius * 1.5, 0), (width * 0.6, radius, length * 0.95))
        size = (width, load, length - cab - 0.2)
        yield make_block((0, 2 * radius + load / 2, -cab / 2), size, rng.choose(0, 0, 0.5))
    for z in [nose - 1, -nose * 0.6, -nose * 0.6 + 2.2 * radius][: rng.integer(2, 3)]:
        yield add_mirror_image(make_wheel((width / 2 - 0.14, radius, z), radius, 0.32))


def _build_handlebar(rng: ShapeRandomGenerator, head: tuple[float, float, float], radius: float) -> Triangles:
    _, y, z = head
    extent = rng.uniform(0.22, 0.38)
    rise = rng.uniform(-0.03, 0.12)
    sweep = rng.uniform(0, 0.18)
    return add_mirror_image(
        make_bent_rod([head, (extent / 2, y + rise, z), (extent, y + rise, z - sweep)], radius)
    )


def build_bicycle(rng: ShapeRandomGenerator) -> Parts:
    radius = rng.uniform(0.22, 0.35)
    tyre = rng.uniform(0.015, 0.035)
    tube = rng.uniform(0.014, 0.028)
    rear = (0, radius, -rng.uniform(0.48, 0.56))
    front = (0, radius, rng.uniform(0.48, 0.58))
    crank = (0, radius - 0.05, -0.1)
    seat = (0, rng.uniform(0.65, 0.85), -0.26)
    head = (0, rng.uniform(0.75, 0.9), 0.37)
    saddle = (0, seat[1] + rng.uniform(0.08, 0.22), -0.3)
    stem = (0, head[1] + rng.uniform(0.08, 0.22), 0.35)
    yield from (make_torus(hub, radius - tyre, tyre) for hub in (rear, front))
    yield from (make_wheel(hub, rng.uniform(0.03, 0.08), 0.1) for hub in (rear, front))
    yield make_bent_rod([saddle, crank, head, (0, seat[1] * rng.uniform(0.65, 1), -0.24)], tube)
    yield add_mirror_image(make_bent_rod([seat, (0.06, *rear[1:]), crank], tube * 0.6))
    yield add_mirror_image(make_bent_rod([stem, (0.04, head[1] - 0.15, 0.4), (0.05, *front[1:])], tube * 0.8))
    yield _build_handlebar(rng, stem, 0.015)
    yield make_block(saddle, (rng.uniform(0.12, 0.22), 0.06, 0.27), 0.7)
    yield make_wheel((0.05, *crank[1:]), 0.1, 0.015)
    pedal = make_bent_rod([(0.07, 0, 0), (0.08, 0.17, 0), (0.18, 0.17, 0)], 0.015)
    yield rotate_part(np.concatenate([pedal, -pedal]), 0, rng.uniform(0, np.pi)) + crank
    if rng.bernoulli(0.3):
        yield make_block((0, 2 * radius + 0.05, rear[2]), (0.15, 0.03, 0.4))


def build_motorcycle(rng: ShapeRandomGenerator) -> Parts:
    scooter = rng.bernoulli(0.5)
    radius = rng.uniform(0.2, 0.27) if scooter else rng.uniform(0.28, 0.35)
    base = rng.uniform(0.6, 0.78)
    seat = rng.uniform(0.7, 0.85)
    width = rng.uniform(0.3, 0.5)
    head = (0, rng.uniform(0.95, 1.1), base - 0.28)
    yield from (make_wheel((0, radius, z), radius, rng.uniform(0.1, 0.17)) for z in (base, -base))
    yield add_mirror_image(make_rod((0.08, radius, base), (0.06, *head[1:]), 0.03))
    yield _build_handlebar(rng, head, 0.022)
    yield make_block((0, head[1] - 0.05, head[2] + 0.08), (rng.uniform(0.18, 0.4), 0.18, 0.2), 0.7)
    yield make_block((0, 2 * radius, base), (0.2, 0.14, radius * 1.9), 0.8)
    yield make_block((0, seat, -base * 0.55), (width * 0.8, 0.16, rng.uniform(0.6, 0.9)), 0.5)
    stations = [-base - rng.uniform(0.2, 0.35), -base, -base / 2, 0]
    bottoms = [seat - 0.2, radius * rng.uniform(1, 2), radius, 0.22]
    yield make_hull(stations, bottoms, [seat - 0.05] * 4, np.array([0.4, 0.9, 1, 0.7]) * width, 0.6)
    if scooter:
        yield make_block((0, 0.24, 0.1), (width, 0.12, 0.7), 0.3)
        shield = (0, 0.6, base - 0.26)
        yield rotate_part(
            make_block(shield, (width * 1.1, 0.8, rng.uniform(0.12, 0.35)), 0.6), 0, -0.15, shield
        )
    else:
        yield make_block((0, seat + 0.02, 0.15), (width * 0.85, 0.28, 0.55), 0.8)
        yield make_block((0, 0.42, 0.08), (width, 0.45, 0.55), 0.4)
    yield make_rod((0.17, 0.28, -0.2), (0.2, rng.uniform(0.3, 0.5), -base - 0.2), rng.uniform(0.03, 0.06))
    if rng.bernoulli(0.3):
        yield make_block((0, seat + 0.2, -base - 0.2), (0.42, 0.3, 0.38), 0.5)


def _build_wing(rng: ShapeRandomGenerator, span: float, chord: float) -> Triangles:
    wing = make_block((0.5, 0, 0), (1, 0.1 * chord, chord))
    outward = wing[..., 0].copy()
    wing[..., 1:] *= (1 - rng.uniform(0, 0.75) * outward)[..., None]
    return wing * (span, 1, 1) + outward[..., None] * span * np.array(
        [0, rng.uniform(0, 0.1), -rng.uniform(0, 0.7)]
    )


def build_aircraft(rng: ShapeRandomGenerator) -> Parts:
    girth = np.array([0.2, 0.7, 1, 1, 0.7, 0.1]) * rng.uniform(0.4, 0.8)
    yield "body"
    yield make_hull([-5, -3, -1, 2.8, 4.2, 5], -girth, girth, 2 * girth, 1)
    span = rng.uniform(3, 6.5)
    root = np.array([0, rng.uniform(-0.4, 0.4), rng.uniform(-0.5, 1.5)])
    yield "wing"
    yield add_mirror_image(_build_wing(rng, span, rng.uniform(1.2, 3)) + root)
    tail = np.array([0, 0, -4.2])
    yield "tail"
    yield add_mirror_image(_build_wing(rng, span * 0.35, 1) + tail)
    yield _build_wing(rng, rng.uniform(1.2, 2), 1.3)[..., [1, 0, 2]] + tail
    if rng.bernoulli(0.5):
        yield "engine"
        yield add_mirror_image(make_block(root + np.array([span * 0.35, -0.35, 0.3]), (0.55, 0.55, 1.4), 0.6))


def build_boat(rng: ShapeRandomGenerator) -> Parts:
    beam = rng.uniform(1.5, 3.6)
    deck = rng.uniform(0.8, 1.6)
    widths = np.array([rng.uniform(0.4, 0.9), 1, 1, 0.6, 0.05]) * beam * 0.6
    yield make_hull([-5, -2.5, 1, 3.6, 5], [0.2, 0, 0, 0.2, deck * 0.8], [deck] * 5, widths, 0.4, -0.7)
    for level in range(rng.integer(0, 3)):
        size = np.array([beam * 0.7, 0.7, rng.uniform(2, 5)]) * (1 - 0.2 * level)
        yield make_block((0, deck + 0.3 + 0.55 * level, rng.uniform(-1.5, 0)), size, rng.choose(0, 0.3))
    if rng.bernoulli(0.4):
        yield make_rod((0, deck, 0.5), (0, rng.uniform(3, 9), 0.5), 0.08)
