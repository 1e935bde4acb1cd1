"""Procedural furniture and containers. Dimensions are in metres; the front faces +z."""

import numpy as np

from wfcli.data.procedural.primitives import (
    Parts,
    ShapeRandomGenerator,
    add_mirror_image,
    copy_around_axis,
    copy_to_corners,
    join_parts,
    make_bent_rod,
    make_block,
    make_lathe,
    make_rod,
    make_wheel,
    rotate_part,
)


def _build_legs(rng: ShapeRandomGenerator, width: float, depth: float, height: float) -> Parts:
    radius = rng.uniform(0.01, 0.032)
    square = rng.bernoulli(0.6)
    inset = radius + rng.choose(0, 0, rng.uniform(0, 0.06))
    splay = rng.choose(0, 0, rng.uniform(0, 0.15)) * height
    x = width / 2 - inset
    z = depth / 2 - inset
    yield copy_to_corners(
        make_rod(
            (x, height, z), (x + splay, 0, z + splay), radius, rng.choose(1, rng.uniform(0.5, 1)), square
        )
    )
    if rng.bernoulli(0.5):
        apron = rng.uniform(0.03, 0.1)
        yield add_mirror_image(make_block((x, height - apron / 2, 0), (0.02, apron, 2 * z)))
        yield from (make_block((0, height - apron / 2, side), (2 * x, apron, 0.02)) for side in (z, -z))
    if rng.bernoulli(0.4):
        fraction = rng.choose(0.03, rng.uniform(0.2, 0.6), rng.uniform(0.2, 0.6))
        x = x + splay * (1 - fraction)
        y = height * fraction
        z = z + splay * (1 - fraction)
        yield add_mirror_image(make_rod((x, y, -z), (x, y, z), radius * 0.7, square=square))
        for side in [(), (0,), (z, -z)][rng.integer(0, 2)]:
            yield make_rod((-x, y, side), (x, y, side), radius * 0.7, square=square)


def _build_pedestal(rng: ShapeRandomGenerator, extent: float, height: float, foot_name: str = "leg") -> Parts:
    radius = rng.uniform(0.02, 0.06)
    yield make_rod((0, 0.03, 0), (0, height, 0), radius, square=rng.bernoulli(0.3))
    yield foot_name
    if rng.bernoulli(0.5):
        yield make_lathe(
            [0, 0.015, rng.uniform(0.02, 0.1)], [extent, extent, radius], rng.choose(0, 1, 1, 1), sides=24
        )
    else:
        foot = make_rod(
            (0, rng.uniform(0.03, 0.2), 0), (extent, 0.04, 0), rng.uniform(0.012, 0.03), square=True
        )
        castor = make_block((extent, 0.025, 0), (0.05, 0.05, 0.05))
        yield copy_around_axis(np.concatenate([foot, castor]), rng.integer(3, 5))


def _build_stand(rng: ShapeRandomGenerator, width: float, depth: float, height: float) -> Parts:
    """Whatever holds up a seat or a table top."""
    kind = rng.uniform(0, 1)
    x = width / 2 - 0.02
    z = depth / 2 - 0.02
    if kind < 0.62:
        yield from _build_legs(rng, width, depth, height)
    elif kind < 0.84:
        yield from _build_pedestal(rng, min(width, depth) * rng.uniform(0.3, 0.6), height)
    elif kind < 0.92:
        sled = [(x, height, z), (x, 0.01, z), (x, 0.01, -z), (rng.choose(0, x), 0.01, -z)]
        yield add_mirror_image(
            make_bent_rod(
                sled if rng.bernoulli(0.5) else [*sled[:3], (x, height, -z)], rng.uniform(0.01, 0.02)
            )
        )
    else:
        yield add_mirror_image(
            make_block((x, height / 2, 0), (rng.uniform(0.02, 0.06), height, depth * rng.uniform(0.6, 1)))
        )


def _build_backrest(rng: ShapeRandomGenerator, width: float, height: float, softness: float) -> Parts:
    thickness = rng.uniform(0.015, 0.04) + softness * rng.uniform(0, 0.25)
    clearance = rng.choose(0, rng.uniform(0.1, 0.6)) * height
    x = width / 2 - 0.015
    if clearance or rng.bernoulli(0.5):
        yield add_mirror_image(
            make_rod(
                (x, -0.03, 0), (x, height * 0.95, 0), rng.uniform(0.01, 0.025), square=rng.bernoulli(0.6)
            )
        )
    if softness or rng.bernoulli(0.4):
        panel = make_block(
            (0, (height + clearance) / 2, 0), (width, height - clearance, thickness), softness or 0.2
        )
        panel[..., 2] += rng.uniform(0, 1) * (panel[..., 0] ** 2 - x**2)
        yield panel
        return
    rail = rng.uniform(0.03, 0.12)
    yield make_block((0, height - rail / 2, 0), (width, rail, thickness))
    for fraction in np.linspace(0, 1, rng.integer(3, 7))[1:-1] if rng.bernoulli(0.6) else ():
        yield make_block((width * (fraction - 0.5), height / 2, 0), (rail * 0.4, height, 0.015))
    for fraction in np.linspace(0, 1, rng.integer(2, 4))[1:-1]:
        yield make_block((0, height * fraction, 0), (width, rail * 0.7, 0.015))


def build_chair(rng: ShapeRandomGenerator) -> Parts:
    width = rng.uniform(0.9, 1.8) if rng.bernoulli(0.12) else rng.uniform(0.38, 0.62)
    depth = rng.uniform(0.38, 0.58)
    height = rng.uniform(0.55, 0.8) if rng.bernoulli(0.12) else rng.uniform(0.33, 0.48)
    softness = rng.choose(0, rng.uniform(0.2, 0.5))
    thickness = rng.uniform(0.02, 0.05) + softness * rng.uniform(0, 0.25)
    yield "seat"
    yield make_block((0, height + thickness / 2, 0), (width, thickness, depth), softness)
    yield "leg"
    yield from _build_stand(rng, width, depth, height + 0.01)
    if rng.bernoulli(0.1):
        return
    back = join_parts(_build_backrest(rng, width, rng.uniform(0.28, 0.68), softness))
    yield "back"
    yield rotate_part(back, 0, -rng.uniform(0, 0.3)) + np.array([0, height + thickness / 2, 0.02 - depth / 2])
    if rng.bernoulli(0.4):
        x = width / 2 + 0.01
        y = height + rng.uniform(0.18, 0.28)
        z = depth * rng.uniform(0.2, 0.48)
        yield "arm"
        yield add_mirror_image(
            make_block((x, y, (z - depth / 2) / 2), (rng.uniform(0.03, 0.08), 0.03, z + depth / 2 + 0.04))
        )
        yield add_mirror_image(
            make_rod((x, height, z), (x, y, z), rng.uniform(0.01, 0.022), square=rng.bernoulli(0.5))
        )


def build_table(rng: ShapeRandomGenerator) -> Parts:
    depth = rng.uniform(0.45, 1.1)
    height = rng.choose(rng.uniform(0.3, 0.6), 0.72, 0.72)
    thickness = rng.uniform(0.02, 0.06)
    width = depth * rng.choose(1, rng.uniform(1, 1.5), rng.uniform(1, 2.5))
    roundness = rng.choose(0, 0, 0, 0.2, 1)
    yield "top"
    yield make_lathe([height, height + thickness], [width / 2] * 2, roundness, depth / width, 24)
    inside = 1 - 0.3 * roundness
    yield "leg"
    yield from _build_stand(rng, width * inside, depth * inside, height)
    yield "storage"
    if rng.bernoulli(0.12):
        yield make_block(
            (0, height * rng.uniform(0.2, 0.5), 0), (width * inside - 0.04, 0.02, depth * inside - 0.04)
        )
    elif not roundness and rng.bernoulli(0.2):
        size = (width * rng.uniform(0.25, 0.35), height * rng.choose(1, rng.uniform(0.3, 0.9)), depth * 0.95)
        drawers = make_block(((width - size[0]) / 2, height - size[1] / 2, 0), size)
        yield add_mirror_image(drawers) if rng.bernoulli(0.5) else drawers


def build_sofa(rng: ShapeRandomGenerator) -> Parts:
    seats = rng.integer(1, 3)
    softness = rng.choose(0, 0.1, 0.2, 0.2, 0.3, 0.4)
    width = seats * rng.uniform(0.5, 0.75)
    depth = rng.uniform(0.65, 1)
    lift = rng.choose(0, rng.uniform(0.02, 0.18))
    seat = rng.uniform(0.36, 0.48)
    top = rng.uniform(0.62, 1.05)
    back = rng.uniform(0.12, 0.3)
    arm = rng.uniform(0.07, 0.28)
    yield make_block((0, (lift + seat - 0.08) / 2, 0), (width, seat - 0.08 - lift, depth), min(softness, 0.1))
    rest = make_block(
        (0, (top + lift) / 2, (back - depth) / 2), (width + arm, top - lift, back), softness / 2
    )
    rest[..., 2] -= rng.choose(0, rng.uniform(0, 0.2)) * rest[..., 1]
    yield rest
    cushions = int(rng.choose(1, seats))
    pillows = rng.bernoulli(0.5)
    for x in ((np.arange(cushions) + 0.5) / cushions - 0.5) * width:
        yield make_block((x, seat - 0.07, 0.02), (width / cushions, 0.16, depth), softness)
        if pillows:
            centre = (x, (seat + top) / 2, back - depth / 2)
            yield rotate_part(
                make_block(centre, (width / cushions, top - seat + 0.1, 0.2), 0.4), 0, -0.25, centre
            )
    if rng.bernoulli(0.8):
        high = min(top, seat + rng.uniform(0.08, 0.35))
        yield add_mirror_image(
            make_block(((width + arm) / 2, (high + lift) / 2, 0), (arm, high - lift, depth), softness)
        )
        if rng.bernoulli(0.25):
            x = width / 2 + arm * 0.65
            yield add_mirror_image(
                make_rod((x, high - 0.05, -depth / 2), (x, high - 0.05, depth / 2), arm * 0.65)
            )
    if seats == 3 and rng.bernoulli(0.2):
        yield make_block(
            (width / 3, (lift + seat) / 2, depth * 0.8), (width / 3, seat - lift, depth), softness
        )
    if lift:
        x = width / 2 - 0.03
        z = depth / 2 - 0.06
        yield copy_to_corners(
            make_rod((x, 0, z), (x, lift + 0.05, z), rng.uniform(0.015, 0.04), square=rng.bernoulli(0.5))
        )


def build_bed(rng: ShapeRandomGenerator) -> Parts:
    width = rng.uniform(0.9, 1.9)
    lift = rng.choose(0, rng.uniform(0.05, 0.3))
    top = rng.uniform(0.45, 0.65)
    yield make_block((0, (lift + top - 0.15) / 2, 0), (width + rng.uniform(0, 0.15), top - 0.15 - lift, 2.05))
    yield make_block((0, top - 0.12, 0), (width, 0.24, 2), 0.2)
    yield copy_to_corners(make_block((width / 2 - 0.04, lift / 2, 0.96), (0.07, lift, 0.07)))
    for z, high in [(-1.03, rng.uniform(0.7, 1.3)), (1.03, rng.uniform(0.4, 0.9))][: rng.integer(1, 2)]:
        yield make_block((0, (lift + high) / 2, z), (width + 0.1, high - lift, rng.uniform(0.03, 0.1)))
    yield add_mirror_image(
        make_block((width / 4 if width > 1.2 else 0, top + 0.04, -0.75), (0.6, 0.14, 0.4), 0.6)
    )


def build_cabinet(rng: ShapeRandomGenerator) -> Parts:
    """Also shelves and boxy appliances."""
    width = rng.uniform(0.4, 1.6)
    height = rng.uniform(0.4, 2)
    depth = rng.uniform(0.3, 0.75)
    lift = rng.choose(0, 0, rng.uniform(0.04, 0.3))
    rows = rng.integer(1, 5)
    middle = lift + height / 2
    if rng.bernoulli(0.25):
        yield add_mirror_image(make_block((width / 2, middle, 0), (0.03, height, depth)))
        yield make_block((0, middle, -depth / 2), (width, height, 0.02))
        yield from (
            make_block((0, y, 0), (width, 0.03, depth)) for y in np.linspace(0, height, rows + 1) + lift
        )
    else:
        yield make_block((0, middle, 0), (width, height, depth), rng.choose(0, 0, 0.1, 0.2))
        handle = (width * rng.uniform(0.05, 0.6), 0.025, 0.06)
        for y in lift + (np.arange(rows) + 0.5) / rows * height:
            yield make_block((0, y, depth / 2), (width * 0.92, height / rows * 0.9, 0.03))
            yield make_block((0, y, depth / 2 + 0.02), handle)
    if rng.bernoulli(0.4):
        yield make_block((0, lift + height, 0), (width + 0.06, 0.04, depth + 0.06))
    yield copy_to_corners(make_block((width / 2 - 0.04, lift / 2, depth / 2 - 0.04), (0.05, lift, 0.05)))


def build_container(rng: ShapeRandomGenerator) -> Parts:
    """Bins, barrels, crates and planters."""
    radius = rng.uniform(0.2, 0.5)
    height = rng.uniform(0.4, 1.2)
    taper = rng.choose(1, rng.uniform(0.65, 1))
    section = (rng.choose(0, 0.2, 0.3, 0.5, 1, 1), rng.choose(1, rng.uniform(0.7, 1.4)))
    heights = [0, height / 2, height]
    radii = [taper, (1 + taper) / 2 * rng.choose(1, 1, rng.uniform(1, 1.2)), 1]
    if rng.bernoulli(0.25):
        yield make_lathe([*heights, height, 0.04], np.array([*radii, 0.93, taper * 0.93]) * radius, *section)
    else:
        yield make_lathe(heights, np.array(radii) * radius, *section)
        lip = radius * rng.uniform(1, 1.14)
        lid = height + np.array([-rng.uniform(0.02, 0.1), 0, rng.uniform(0.01, 0.15)])
        yield make_lathe(lid, [lip, lip, lip * rng.uniform(0.4, 0.95)], *section)
    rear = -radius * section[1]
    if rng.bernoulli(0.3):
        size = rng.uniform(0.07, 0.15)
        yield add_mirror_image(make_wheel((radius * taper + 0.02, size - 0.01, rear * taper), size, 0.06))
        yield make_rod((-radius * 0.7, height, rear - 0.07), (radius * 0.7, height, rear - 0.07), 0.02)
    elif rng.bernoulli(0.3):
        yield add_mirror_image(make_block((radius, height * 0.85, 0), (0.12, 0.04, 0.2)))


def build_vessel(rng: ShapeRandomGenerator) -> Parts:
    """Vases, bottles, bollards, hydrants and whatever else a lathe can make."""
    knots = rng.integer(3, 7)
    heights = np.linspace(0, 1, 14)
    radii = np.interp(heights, np.linspace(0, 1, knots), rng.vector(0.2, 1, knots)) * rng.uniform(0.12, 0.6)
    if rng.bernoulli(0.3):
        yield make_lathe([*heights, *heights[:0:-2]], [*radii, *radii[:0:-2] * 0.88])
    else:
        yield make_lathe(heights, radii, rng.choose(1, 1, 1, 0.4, 0))
    if rng.bernoulli(0.3):
        extent = radii.max() + rng.uniform(0.08, 0.2)
        grip = make_bent_rod(
            [(radii[4], 0.3, 0), (extent, 0.4, 0), (extent, 0.7, 0), (radii[10], 0.77, 0)], 0.025
        )
        yield add_mirror_image(grip) if rng.bernoulli(0.4) else grip


def build_lamp(rng: ShapeRandomGenerator) -> Parts:
    """Also signs and screens: a head on a post."""
    height = rng.uniform(0.25, 1.6)
    extent = rng.choose(0, 0, rng.uniform(0.1, 0.5))
    yield "pole"
    yield from _build_pedestal(rng, rng.uniform(0.1, 0.25), height, "base")
    yield "pole"
    yield make_rod((0, height, 0), (0, height + extent / 2, extent), 0.015)
    radius = rng.uniform(0.1, 0.3)
    tall = rng.uniform(0.12, 0.4)
    top = radius * rng.uniform(0.3, 1)
    heads = [
        make_lathe([tall / 2, 0, tall, tall / 2], [radius * 0.3, radius, top, top * 0.3]),
        make_block((0, radius, 0), (2 * radius,) * 3, 1),
        make_block((0, tall, 0), (radius * 3, tall * 2, rng.uniform(0.02, 0.1))),
    ]
    yield "shade"
    yield heads[rng.integer(0, 2)] + np.array([0, height + extent / 2 - 0.05, extent])
