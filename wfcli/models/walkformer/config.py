"""WalkFormer's settings. The defaults are the paper's model; its ablations are the other choices."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from wfcli.errors import UsageError
from wfcli.models.config import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, check_minimum


class Features(NamedTuple):
    """What Eq. 7 joins to a starting point's own feature."""

    neighbours: bool = False
    walk: bool = False
    relative: bool = False  # each less the starting point's


FEATURES = {  # Table 8
    "start": Features(),
    "neighbours": Features(neighbours=True),
    "walk": Features(walk=True),
    "relative_neighbours": Features(neighbours=True, relative=True),
    "relative_walk": Features(walk=True, relative=True),
    "relative_both": Features(neighbours=True, walk=True, relative=True),
}


@dataclass(frozen=True)
class WalkFormerConfig:
    points: PositiveInt = 2048
    moved: PositiveInt = 1024
    radii: tuple[NonNegativeFloat, ...] = (1.0, 1.0, 0.1, 0.1, 0.01)  # one for each step
    width: PositiveInt = 128
    noise_channels: NonNegativeInt = 8
    group: PositiveInt = 32  # points in each group of the encoder's set abstractions
    attended: PositiveInt = 16  # neighbours in the encoder's point transformers
    sampling_radius: PositiveFloat = 0.05
    # Which points of its ball form a centroid's group in Eq. 1: the nearest, or those of lowest index.
    grouping: Literal["nearest", "first"] = "nearest"
    neighbours: PositiveInt = 8  # for sampling, the walk graph and the Route Transformer
    walk_length: PositiveInt = 6
    backtracking: Literal["no", "yes"] = "no"  # whether a walk may return to its previous node
    temperature: PositiveFloat = 1.0
    matching_weight: NonNegativeFloat = 1.0
    emd_weight: NonNegativeFloat = 0.0  # not in the paper; applies to the first two steps and the last
    moving_weight: NonNegativeFloat = 0.0  # of PMP-Net's point moving distance
    sampler: Literal["nss", "fps", "mds"] = "nss"  # Table 6
    path: Literal["route", "none", "concat", "add", "gru", "rpa"] = "route"  # Table 7
    features: Literal[
        "start", "neighbours", "walk", "relative_neighbours", "relative_walk", "relative_both"
    ] = "relative_walk"  # Table 8

    def __post_init__(self) -> None:
        check_minimum(self, width=2, neighbours=2, walk_length=2, moved=self.neighbours + 1)
        check_minimum(self, points=max(48, 16 * self.attended, self.moved, 4 * self.group))
        if not self.radii:
            raise UsageError("radii is empty: expected one radius for each step")
        if self.path != "none" and not FEATURES[self.features].walk:
            raise UsageError(f"features={self.features} takes no walks to pass between steps; set path=none")
