"""The two papers' ablation tables: the settings that make each row, and the figures printed for it.

None of the figures was measured by wf. They are CD-L2 x10^4 and EMD x10^2.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

# Both papers' clouds have this many points. For a model of another size, point counts scale in proportion.
PAPER_POINTS = 2048
POINT_COUNT_KEYS = ("moved", "seen")


class Variant(NamedTuple):
    name: str
    settings: dict[str, Any]  # empty for the paper's own model
    cd_l2: float
    emd: float | None = None

    def scale_settings(self, point_count: int) -> dict[str, Any]:
        """Return the settings for a model of `point_count` points."""
        keys = [key for key in POINT_COUNT_KEYS if key in self.settings]
        scaled = {key: self.settings[key] * point_count // PAPER_POINTS for key in keys}
        return self.settings | scaled


@dataclass(frozen=True)
class Ablation:
    title: str
    variants: list[Variant]
    retrains: bool = True  # If not, every row scores the weights of the paper's own model.


_WALKFORMER = {
    6: Ablation(
        "sampling",
        [
            Variant("FPS", {"sampler": "fps"}, 6.86, 2.91),
            Variant("MDS", {"sampler": "mds"}, 6.72, 2.73),
            Variant("NSS, half moved", {}, 6.59, 2.75),
            Variant("NSS, a quarter moved", {"moved": 512}, 6.55, 2.94),
            Variant("NSS, all moved", {"moved": 2048}, 6.98, 2.88),
        ],
    ),
    # The paper does not give the loss of the first five rows; here they keep its own model's.
    7: Ablation(
        "Route Transformer and loss",
        [
            Variant("NoPath", {"path": "none"}, 6.84, 2.83),
            Variant("Con", {"path": "concat"}, 6.94, 2.87),
            Variant("Add", {"path": "add"}, 7.05, 2.92),
            Variant("GRU", {"path": "gru"}, 6.79, 2.85),
            Variant("RPA", {"path": "rpa"}, 6.73, 2.79),
            Variant("Baseline", {"matching_weight": 0}, 6.77, 2.82),
            Variant("Baseline with PM", {}, 6.59, 2.75),
            Variant("Baseline with PMD", {"matching_weight": 0, "moving_weight": 0.1}, 6.72, 2.82),
        ],
    ),
    8: Ablation(
        "input features",
        [
            Variant("f_i", {"path": "none", "features": "start"}, 7.11, 3.04),
            Variant("f_j, f_i", {"path": "none", "features": "neighbours"}, 7.19, 3.02),
            Variant("f_q, f_i", {"path": "none", "features": "walk"}, 7.04, 2.98),
            Variant("f_j - f_i, f_i", {"path": "none", "features": "relative_neighbours"}, 7.16, 3.10),
            Variant("f_q - f_i, f_i", {"path": "none"}, 6.84, 2.83),
            Variant("f_j - f_i, f_q - f_i, f_i", {"path": "none", "features": "relative_both"}, 6.97, 2.95),
        ],
    ),
}
_SANET = {
    3: Ablation(
        "attention",
        [
            Variant("No-skip", {"skip": "none"}, 2.31),
            Variant("Skip-L", {"skip": "learnable"}, 2.25),
            Variant("Fold-C", {"fold": "cosine"}, 2.34),
            Variant("SA-Net", {}, 2.18),
        ],
    ),
    4: Ablation(
        "loss",
        [
            Variant("SA-Net-EMD", {"chamfer_weight": 0}, 2.39, 3.06),
            Variant("SA-Net-CD", {"emd_weight": 0}, 2.23, 4.58),
            Variant("SA-Net", {}, 2.18, 3.02),
        ],
    ),
    5: Ablation(
        "input points",
        [
            Variant("All", {}, 2.18),
            Variant("A half", {"seen": 1024}, 2.28),
            Variant("A quarter", {"seen": 512}, 2.45),
            Variant("An eighth", {"seen": 256}, 3.31),
        ],
        retrains=False,
    ),
}
# By model and the table's number in its paper.
ABLATIONS = {"walkformer": _WALKFORMER, "sanet": _SANET}
PUBLISHED_ON = {"walkformer": "Completion3D", "sanet": "ShapeNet's planes"}
