"""The settings of a training run, and the named recipes that choose them."""

from dataclasses import dataclass
from typing import Any, Literal

from wfcli.data.datasets.registry import BENCHMARKS
from wfcli.errors import UsageError
from wfcli.models.config import Fraction, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt


@dataclass(frozen=True)
class Training:
    batch: PositiveInt = 32  # summed over all processes
    optimiser: Literal["muon", "adam"] = "muon"
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.05
    frozen: str = ""  # comma-separated layers that are not updated
    epoch_pairs: PositiveInt = (
        8192  # The scanner never repeats a pair, so its epoch is only a unit of length.
    )
    procedural_share: Fraction = 0.0  # of the pairs, when the dataset is meshes
    mirror: Fraction = 0.0  # the probability of negating x, and that of negating z
    scale_jitter: NonNegativeFloat = 0.0
    noise: NonNegativeFloat = 0.0  # the standard deviation added to the coordinates of labelled shapes
    fewest_points: NonNegativeInt = 0  # if not 0, scans are subsampled at random, down to this count
    validation_pairs: PositiveInt = 64
    validations: PositiveInt = 10  # in a run
    select_by: str = "loss"  # the validation metric that selects the checkpoint
    pictured: NonNegativeInt = 4  # validation pairs in the figure
    save_minutes: NonNegativeFloat = 2.0
    compile: Literal["auto", "yes", "no"] = "auto"


# Under the paper's loss the points barely move in a short run; EMD pulls them into the missing part.
_FAST_WALKFORMER = {"emd_weight": 3.0, "matching_weight": 0.3, "learning_rate": 1e-3}
# The gradient of a squared distance vanishes near the surface, which slows a short run.
_FAST_SANET = {"batch": 64, "chamfer": "l1", "chamfer_weight": 2.0, "seed_weight": 0.5}
# Fine-tuning on PCN's cars. KITTI's are far sparser, and normalised to be about a tenth larger.
_KITTI = {"batch": 64, "optimiser": "adam", "learning_rate": 1e-4, "fewest_points": 16, "scale_jitter": 0.15}
# Neither paper names an optimiser. This is that of PMP-Net and PointNet++, which they build on.
_ADAM = {"optimiser": "adam", "learning_rate": 1e-3, "weight_decay": 0.0}
_PAPER_SANET = _ADAM | {"chamfer": "l2", "chamfer_weight": 10.0, "seed_weight": 0.0}
# Eq. 10 sums over half as many points as each term of Eq. 9, and our loss takes means.
_PAPER_WALKFORMER = _ADAM | {"emd_weight": 0.0, "matching_weight": 0.5, "backtracking": "yes"}
# The classifier of the paper is the completion network without skip-attention.
_PAPER_CLASSIFIER_SIZES = {"regions": (512, 256), "code": 512, "levels": (64, 256, 512, 1024)}
RECIPES: dict[tuple[str, str], dict[str, Any]] = {
    ("walkformer", "fast"): _FAST_WALKFORMER,
    ("walkformer", "paper"): _PAPER_WALKFORMER,
    ("walkformer", "kitti"): _KITTI | {"batch": 32},
    ("sanet", "fast"): _FAST_SANET,
    ("sanet", "paper"): _PAPER_SANET,
    ("sanet", "kitti"): _KITTI,
    ("sanet-seg", "fast"): {"noise": 0.01, "mirror": 0.5, "scale_jitter": 0.15},
    ("sanet-seg", "paper"): _ADAM | {"noise": 0.01},
    ("sanet-cls", "fast"): _FAST_SANET | {"mirror": 0.5},
    ("sanet-cls", "paper"): _PAPER_SANET | {"views": "plain"},
    ("surface", "fast"): {"batch": 256, "learning_rate": 1.5e-3, "weight_decay": 0.1},
    ("leap", "fast"): {"batch": 128},
    ("leap", "kitti"): _KITTI,
}
# A CPU gains nothing from a large batch, and a short run learns more from many small steps.
# Compiled for a CPU, the papers' gathers are slower than torch's own.
CPU_SETTINGS: dict[str, dict[str, Any]] = {
    "walkformer": {"batch": 6, "compile": "no"},
    "sanet": {"batch": 16, "compile": "no"},
    "sanet-seg": {"batch": 8, "compile": "no"},
    "sanet-cls": {"batch": 16, "compile": "no"},
    "surface": {"batch": 16},
    "leap": {"batch": 8},
}
# The size of a new `surface` on a CPU: 4.3 M parameters in place of 17.2 M.
SMALL_SURFACE = {
    **{"width": 192, "blocks": 8, "expansion": 4},
    **{"head_width": 128, "head_blocks": 2, "head_expansion": 2, "queries": 256},
}
# A trained `surface` degrades at the full rate, above all with the small batch of a CPU.
SURFACE_FINE_TUNING = {"cpu": {"learning_rate": 7.5e-5, "queries": 256}, "cuda": {"learning_rate": 3e-4}}


def get_recipe_settings(
    model: str, recipe: str, dataset: str, frame: str, is_cpu: bool, is_fine_tuning: bool
) -> dict[str, Any]:
    if (model, recipe) not in RECIPES:
        choices = " or ".join(name for owner, name in RECIPES if owner == model)
        raise UsageError(f"`recipe={recipe}`: for {model}, choose {choices}")
    settings: dict[str, Any] = {}
    if benchmark := BENCHMARKS.get(dataset):
        if model == "leap":
            settings["outputs"] = benchmark.points[0]
        # Neither paper mentions mirroring.
        if benchmark.mirrored and frame == "dataset" and recipe != "paper":
            settings["mirror"] = 0.5
        if recipe == "paper":
            settings["batch"] = 16
        if not is_cpu:
            settings |= {"validation_pairs": 800, "validations": 40}
    settings |= RECIPES[model, recipe]
    if (model, recipe) == ("sanet-cls", "paper") and not is_fine_tuning:
        settings |= _PAPER_CLASSIFIER_SIZES
    if is_cpu:
        settings |= CPU_SETTINGS[model]
    if model == "surface" and is_fine_tuning:
        settings |= SURFACE_FINE_TUNING["cpu" if is_cpu else "cuda"]
    elif model == "surface" and is_cpu:
        settings |= SMALL_SURFACE
    if frame == "scan":  # This frame varies the scale by itself.
        settings.pop("scale_jitter", None)
    return settings
