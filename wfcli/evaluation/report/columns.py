"""The title and definition of each metric, for tables and JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from wfcli.errors import UsageError
from wfcli.evaluation.metrics.distances import EMD_POINTS, EMD_TOLERANCE


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    multiplier: int  # for tables; JSON and CSV hold the unmultiplied value
    definition: str


_EMD_DEFINITION = (
    f"mean distance, unsquared, of a one-to-one matching within {EMD_TOLERANCE:.1%} of the optimum; "
    f"FPS first reduces both clouds to an equal count of at most {EMD_POINTS:,}"
)
_ALL_COLUMNS = [
    Column("cd_l1", "CD-L1", 1000, "half the sum of the two mean nearest-point distances, unsquared"),
    Column("cd_l2", "CD-L2", 10_000, "the sum of the two mean squared nearest-point distances"),
    Column("emd", "EMD", 100, _EMD_DEFINITION),
    Column("fscore", "F-score", 1, "harmonic mean of precision and recall at a distance of {}; 1 is best"),
    Column("dcd", "DCD", 1, "density-aware Chamfer distance, with alpha 1000 and lambda 1, at unit size"),
    Column("fidelity", "fidelity", 1000, "mean squared distance from the input, unpadded, to the prediction"),
    Column("mmd", "MMD", 1000, "the minimum CD-L2 between the prediction and any car of PCN's three splits"),
    Column(
        "consistency", "consistency", 1000, "CD-L2 of one car in consecutive frames; mean of the cars' means"
    ),
    Column("scan_cd", "scan's CD", 1, "the CD of the scan without completion"),
    Column("cd", "CD", 1, "Chamfer distance, unsquared, x100; lower is better"),
    Column("fill", "fill", 1, "F-score at 0.02 of what was added against what was missing; 1 is best"),
    Column(
        "roughness",
        "roughness",
        1,
        "of the added points; 0 on a plane, about 0.16 for points that fill a volume",
    ),
    Column("mm", "CD mm", 1, "Chamfer distance, unsquared, in millimetres"),
    Column("f10", "F@10mm", 1, "F-score of the whole completion at 10 mm; 1 is best"),
    Column("piou", "pIoU", 100, "intersection over union, averaged over a shape's parts, then over shapes"),
    Column("mpiou", "mpIoU", 100, "the mean of the categories' pIoU"),
    Column("accuracy", "accuracy", 100, "the fraction of shapes that an SVM classifies correctly by code"),
    Column("class_accuracy", "by class", 100, "the mean of the categories' accuracy"),
]
COLUMNS = {column.key: column for column in _ALL_COLUMNS}
HIGHER_IS_BETTER = frozenset(["fscore", "fill", "f10", "piou", "mpiou", "accuracy", "class_accuracy"])


def get_columns(keys: Iterable[str], threshold: float | str | None = None) -> list[Column]:
    """Return the columns of `keys`, with `threshold` in the F-score's definition."""
    return [replace(COLUMNS[key], definition=COLUMNS[key].definition.format(threshold)) for key in keys]


def parse_names(keyword: str, text: str, supported: Sequence[str], subject: str) -> list[str]:
    """Return the comma-separated names in `text`, in the order of `supported`. "all" selects all."""
    names = [name.strip().lower().replace("-", "_") for name in text.split(",")]
    if unknown := [name for name in names if name not in (*supported, "all")]:
        raise UsageError(
            f"`{keyword}={unknown[0]!r}`: for {subject}, choose from {', '.join(supported)} or all"
        )
    return [name for name in supported if name in names or "all" in names]


def parse_metrics(
    text: str | None, defaults: Sequence[str], supported: Sequence[str], subject: str
) -> list[str]:
    return list(defaults) if text is None else parse_names("metrics", text, supported, subject)
