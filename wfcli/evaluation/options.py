"""The options of an evaluation."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from pathlib import Path

from numpy.typing import ArrayLike

from wfcli.choices import DEFAULT_DATASET
from wfcli.data.datasets.samples import Points
from wfcli.errors import UsageError

# Receives the fraction that is done and a short description of the current step.
type Progress = Callable[[float, str], None]

MAX_FIGURE_ROWS = 64


def ignore_progress(fraction: float, description: str) -> None:
    """The default `Progress`."""


@dataclass(frozen=True)
class EvaluationOptions:
    """The fields are the options of `wf eval`. If no method is given, the default model is scored."""

    dataset: str = DEFAULT_DATASET
    data: Path | None = None
    _: KW_ONLY
    models: Sequence[str | PathLike[str]] = ()
    predictions: Sequence[Path] = ()  # directories of other tools' outputs
    # Methods by name. Each maps a scan's (N, 3) array to the completed cloud, in the same coordinates.
    functions: Mapping[str, Callable[[Points], ArrayLike]] = field(default_factory=dict)
    split: str | None = None
    metrics: str | None = None
    categories: Sequence[str] = ()
    points: int | None = None
    threshold: float | None = None
    evidence: str | None = None
    references: Path | None = None  # the PCN dataset, whose cars MMD searches
    columns: int | str | None = None
    save: Path | None = None
    save_inputs: Path | None = None
    report: Path | None = None
    figure_rows: int = 12
    batch_size: int = 32
    seed: int = 0
    device: str = "auto"
    overwrite: bool = False

    def __post_init__(self) -> None:
        for keyword in ("data", "references", "save", "save_inputs", "report"):
            if (path := getattr(self, keyword)) is not None:
                object.__setattr__(self, keyword, Path(path))
        for keyword in ("models", "predictions", "categories"):
            if isinstance(value := getattr(self, keyword), str | PathLike):
                object.__setattr__(self, keyword, [value])
        if self.threshold is not None and not 0 < self.threshold < math.inf:
            raise UsageError(f"`threshold={self.threshold}`: expected a finite number above 0")
        if not 0 <= self.figure_rows <= MAX_FIGURE_ROWS:
            raise UsageError(f"`figure_rows={self.figure_rows}`: expected 0 to {MAX_FIGURE_ROWS}")
        if self.batch_size < 1:
            raise UsageError(f"`batch_size={self.batch_size}`: expected at least 1")

    @property
    def is_export_only(self) -> bool:
        """Whether only the inputs are written, and no method is scored."""
        needs_method = self.models or self.predictions or self.functions or self.save or self.report
        return self.save_inputs is not None and not needs_method

    def reject_keywords(self, keywords: Sequence[str], subject: str) -> None:
        """Raise `UsageError` if any of `keywords` is set, because it has no effect on `subject`."""
        if ignored := [keyword for keyword in keywords if getattr(self, keyword)]:
            raise UsageError(f"`{ignored[0]}` does not apply to {subject}; omit it")
