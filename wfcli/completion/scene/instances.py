"""One object of a file, with what is known about it before the model has seen it."""

from dataclasses import dataclass, field
from enum import StrEnum

from wfcli.completion.scene.graph import Indices
from wfcli.geometry.evidence import Array, Evidence


class SkipReason(StrEnum):
    """Why an object is not completed: the values of `left_alone` in JSON."""

    TOO_FEW_POINTS = "too few points"
    TOO_LARGE = "too large"
    TOO_LOW = "too low"
    OFF_THE_GROUND = "off the ground"
    OUT_OF_VIEW = "out of view"
    WALL = "wall"
    GROUND = "ground"
    VEGETATION = "vegetation"
    UNEXPLAINED = "unexplained"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Instance:
    id: int | float | str
    indices: Indices  # ascending, into the scan's points
    label: str | None = None
    skip_reason: SkipReason | None = None
    evidence: Evidence = field(default_factory=Evidence)
    # Points with the object's label that lie on the background or are flying pixels. Not in `indices`.
    rejected_count: int = 0

    def select_points(self, points: Array) -> Array:
        """Return the object's rows of `points`; not a copy, if it has them all."""
        return points if len(self.indices) == len(points) else points.take(self.indices, axis=0)
