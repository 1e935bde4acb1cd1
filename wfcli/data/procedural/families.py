"""An unbounded, indexed series of shapes that needs no download."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from wfcli.data.procedural import furniture, household, vehicles
from wfcli.data.procedural.primitives import (
    Parts,
    ShapeRandomGenerator,
    Triangles,
    add_mirror_image,
    copy_around_axis,
    join_parts,
    make_bent_rod,
    make_block,
    make_lathe,
    make_rod,
    rotate_part,
)


def _build_limb(
    rng: ShapeRandomGenerator, joint: np.ndarray, length: float, radius: float, swing: float
) -> Triangles:
    down = np.array([0, -length / 2, 0])
    middle = joint + down + rng.vector(-swing, swing) * length
    end = middle + down + rng.vector(-swing, swing) * length
    tip = make_block(end + np.array([0, 0, radius / 2]), np.array([1.6, 1.4, 3]) * radius, 0.7)
    return np.concatenate(
        [make_rod(joint, middle, radius, 0.8), make_rod(middle, end, radius * 0.8, 0.7), tip]
    )


def build_person(rng: ShapeRandomGenerator) -> Parts:
    hip = rng.uniform(0.7, 0.95)
    chest = rng.uniform(0.5, 0.65)
    girth = rng.uniform(0.85, 1.4)
    yield make_block((0, hip + chest / 2 - 0.04, 0), (0.38 * girth, chest + 0.15, 0.24 * girth), 0.6)
    yield make_block((0, hip + chest + 0.13, 0.02), np.array([0.17, 0.25, 0.2]) * rng.uniform(1, 1.3), 1)
    for side in (-girth, girth):
        yield _build_limb(rng, np.array([0.1 * side, hip, 0]), hip, 0.09 * girth, 0.07)
        yield _build_limb(rng, np.array([0.22 * side, hip + chest - 0.05, 0]), 0.62, 0.052 * girth, 0.2)


def build_animal(rng: ShapeRandomGenerator) -> Parts:
    width = rng.uniform(0.25, 0.55)
    legs = rng.uniform(0.2, 0.75)
    yield make_block((0, legs + width * 0.4, 0), (width, width * rng.uniform(1, 1.3), 1), rng.uniform(0.6, 1))
    for z in (0.33, -0.33):
        yield add_mirror_image(
            _build_limb(rng, np.array([width * 0.3, legs + 0.1, z]), legs + 0.1, width * 0.2, 0.05)
        )
    shoulder = np.array([0, legs + width * 0.6, 0.35])
    head = shoulder + np.array([0, rng.uniform(0, 0.45), rng.uniform(0.2, 0.35)])
    yield make_rod(shoulder, head, width * 0.35, 0.7)
    yield make_block(head, np.array([0.2, 0.22, rng.uniform(0.22, 0.4)]) * rng.uniform(0.8, 1.4), 0.8)
    yield make_rod(
        shoulder * (1, 1, -1), (0, legs * rng.uniform(0.5, 1.8), -rng.uniform(0.55, 0.9)), 0.04, 0.5
    )


def build_plant(rng: ShapeRandomGenerator) -> Parts:
    trunk = rng.uniform(0.2, 1)
    crown = rng.uniform(0.25, 0.6)
    yield make_rod((0, 0, 0), (0, trunk + crown, 0), rng.uniform(0.02, 0.08), 0.6)
    if rng.bernoulli(0.5):
        yield make_lathe(
            [0, rng.uniform(0.2, 0.4)], [rng.uniform(0.1, 0.18), rng.uniform(0.16, 0.25)], rng.choose(0, 1, 1)
        )
    kind = rng.integer(0, 2)
    for level in range(rng.integer(2, 5)):
        if kind == 0:
            centre = rng.vector(-0.6, 0.6) * crown + (0, trunk + crown, 0)
            yield make_block(centre, rng.vector(0.9, 1.7) * crown, 1)
        elif kind == 1:
            yield make_lathe(trunk + crown * np.array([level, level + 1.6]) * 0.6, [crown * 0.8**level, 0.02])
        else:
            leaf = rotate_part(
                make_block((crown / 2, 0, 0), (crown, 0.01, crown / 4)), 2, rng.uniform(-0.3, 1.2)
            )
            yield rotate_part(copy_around_axis(leaf, 5), 1, level) + np.array(
                [0, trunk + crown * level / 4, 0]
            )


def build_tool(rng: ShapeRandomGenerator) -> Parts:
    """A head on a handle."""
    yield make_rod((0, 0, 0), (0, 0, 1), rng.uniform(0.02, 0.06), rng.uniform(0.6, 1.2), rng.bernoulli(0.3))
    size = (rng.uniform(0.15, 0.5), rng.choose(0.02, rng.uniform(0.05, 0.2)), rng.uniform(0.1, 0.6))
    yield make_block((rng.choose(0, size[0] / 3), 0, 1), size, rng.choose(0, 0.4, 1))
    if rng.bernoulli(0.4):
        yield make_block((0, 0, 0.1), (0.12, 0.1, rng.uniform(0.2, 0.4)), 0.5)


def build_primitive(rng: ShapeRandomGenerator) -> Parts:
    """Boxes, balls, cylinders and cones, which are also what people try first."""
    if rng.bernoulli(0.65):
        size = np.ones(3) if rng.bernoulli(0.3) else rng.vector(0.15, 1)
        yield make_block((0, 0, 0), size, rng.choose(0, 0, 0, 0.2, 0.5, 1, 1))
    else:
        solid = make_lathe([0, rng.uniform(0.3, 4)], [1, rng.choose(1, 1, rng.uniform(0, 1))], sides=24)
        yield rotate_part(solid, 0, rng.choose(0, 0, np.pi / 2))


def build_assembly(rng: ShapeRandomGenerator) -> Parts:
    """Parts stuck onto one another, usually symmetrically: machines, and generic objects."""
    symmetric = rng.bernoulli(0.8)
    centre = np.zeros(3)
    size = rng.vector(0.3, 1)
    yield make_block(centre, size, rng.choose(0, 0, 0.2, 0.5, 1))
    for _ in range(rng.integer(1, 7)):
        anchor = centre + np.clip(rng.vector(-0.8, 0.8), -0.5, 0.5) * size
        anchor[0] *= rng.choose(0, 1)
        if rng.bernoulli(0.3):
            elbow = anchor + np.eye(3)[rng.integer(0, 2)] * rng.uniform(-0.7, 0.7)
            part = make_bent_rod([anchor, elbow, elbow + rng.vector(-0.3, 0.3)], rng.uniform(0.015, 0.09))
        else:
            extent = rng.vector(0.2, 0.85) ** 2
            part = make_block(anchor, extent, rng.choose(0, 0, 0.3, 1))
            part = rotate_part(part, rng.integer(0, 2), rng.choose(0, 0, rng.uniform(-0.8, 0.8)), anchor)
            if rng.bernoulli(0.4):
                centre = anchor
                size = extent
        yield add_mirror_image(part) if symmetric and anchor[0] else part


# Each category with its builder and its sampling weight.
FAMILIES: dict[str, tuple[Callable[[ShapeRandomGenerator], Parts], int]] = {
    "chair": (furniture.build_chair, 17),
    "table": (furniture.build_table, 11),
    "sofa": (furniture.build_sofa, 12),
    "bed": (furniture.build_bed, 2),
    "cabinet": (furniture.build_cabinet, 5),
    "container": (furniture.build_container, 9),
    "vessel": (furniture.build_vessel, 4),
    "lamp": (furniture.build_lamp, 3),
    "car": (vehicles.build_car, 9),
    "truck": (vehicles.build_truck, 2),
    "bicycle": (vehicles.build_bicycle, 3),
    "motorcycle": (vehicles.build_motorcycle, 5),
    "aircraft": (vehicles.build_aircraft, 1),
    "boat": (vehicles.build_boat, 1),
    "person": (build_person, 3),
    "animal": (build_animal, 2),
    "plant": (build_plant, 2),
    "tool": (build_tool, 1),
    "primitive": (build_primitive, 4),
    "assembly": (build_assembly, 6),
    "tableware": (household.build_tableware, 38),
    "figurine": (household.build_figurine, 16),
    "tube": (household.build_tube, 3),
}
_WEIGHTED_CATEGORIES = [category for category, (_, weight) in FAMILIES.items() for _ in range(weight)]


def generate_shape(*key: int) -> tuple[str, Triangles]:
    """Return the category and the triangles of the shape that `key` seeds."""
    rng = ShapeRandomGenerator(key)
    category = _WEIGHTED_CATEGORIES[rng.integer(0, len(_WEIGHTED_CATEGORIES) - 1)]
    build_shape, _ = FAMILIES[category]
    return category, join_parts(build_shape(rng))


# The families that name their parts, under ShapeNetPart's categories and in its order of parts.
PART_FAMILIES = {
    "airplane": (vehicles.build_aircraft, ("body", "wing", "tail", "engine")),
    "chair": (furniture.build_chair, ("back", "seat", "leg", "arm")),
    "lamp": (furniture.build_lamp, ("base", "shade", "canopy", "pole")),
    "table": (furniture.build_table, ("top", "leg", "storage")),
}


def generate_labelled_shape(category: str, key: Sequence[int]) -> tuple[Triangles, NDArray[np.int64]]:
    """The triangles, and the part that each belongs to."""
    family, names = PART_FAMILIES[category]
    solids = []
    parts = []
    part = 0
    for item in family(ShapeRandomGenerator(key)):
        if isinstance(item, str):
            part = names.index(item)
        else:
            solids.append(item)
            parts += [part] * len(item)
    return np.concatenate(solids), np.array(parts)
