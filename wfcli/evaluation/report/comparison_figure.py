"""The comparison figure: a row for each case, with the input, each method and the ground truth."""

import warnings
from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from wfcli.data.datasets.samples import Points
from wfcli.evaluation.cases import Case
from wfcli.evaluation.metrics.completion import compute_nearest_distances
from wfcli.evaluation.report.columns import HIGHER_IS_BETTER, Column
from wfcli.evaluation.report.scores import Row
from wfcli.evaluation.report.tables import format_score
from wfcli.formatting import escape_control_characters
from wfcli.io.atomic_write import write_atomically
from wfcli.viz.renderer import NEW_COLOUR
from wfcli.viz.shaded_view import ShadedView
from wfcli.viz.view_selection import choose_display_indices

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_DISPLAYED_POINTS = 60_000
MAX_ERROR_PERCENT = 5  # of the ground truth's diagonal: the top of the colour scale
MAX_FRAMED_ERROR_PERCENT = 25  # so that one diverged prediction does not shrink the whole row
AZIMUTH = 75  # degrees from the scanned side, which shows both the scanned and the added surface
COLOUR_MAP = "turbo"
REFERENCE_COLOUR = (190, 194, 200)
MAX_LABEL_LENGTH = 26
PANEL_PIXELS = 380
# The layout is in inches, and one pixel of a panel is one pixel of the PNG.
DPI = 200
_PANEL_SIZE = PANEL_PIXELS / DPI
_TEXT_MARGIN = 0.3
_ROW_HEIGHT = _PANEL_SIZE + 0.2
_COLOUR_BAR_HEIGHT = 0.65


@dataclass(frozen=True)
class ScoredCloud:
    points: Points
    scores: Row


@dataclass(frozen=True)
class PredictionPanel:
    points: Points
    error_percent: NDArray[np.float64] | None  # None without ground truth
    score: float

    def select_framed_points(self) -> Points:
        if self.error_percent is None:
            return self.points
        return self.points[self.error_percent < MAX_FRAMED_ERROR_PERCENT]


@dataclass(frozen=True)
class FigureRow:
    name: str
    cost: float  # the methods' mean score, negated if higher is better
    scan: Points | None
    predictions: Sequence[PredictionPanel | None]  # None where a method failed
    ground_truth: Points | None
    up: Points | None


def _subsample(points: Points) -> Points:
    return points[choose_display_indices(len(points), MAX_DISPLAYED_POINTS)]


def _format_label(text: str) -> str:
    text = escape_control_characters(text).encode("utf-8", "replace").decode()
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[:12]}…{text[13 - MAX_LABEL_LENGTH :]}"


def render_row(row: FigureRow) -> list[Image.Image | None]:
    """Render the row's clouds through one camera."""
    from matplotlib import colormaps

    framed = [points for points in (row.scan, row.ground_truth) if points is not None]
    framed += [panel.select_framed_points() for panel in row.predictions if panel]
    view = ShadedView([points for points in framed if len(points)], row.up, PANEL_PIXELS, AZIMUTH)
    layers: list[tuple[Points, ArrayLike] | None] = []
    if row.scan is not None:
        layers.append((row.scan, REFERENCE_COLOUR))
    for panel in row.predictions:
        if panel is None:
            layers.append(None)
        elif panel.error_percent is None:
            layers.append((panel.points, NEW_COLOUR))
        else:
            colours = colormaps[COLOUR_MAP](panel.error_percent / MAX_ERROR_PERCENT, bytes=True)
            layers.append((panel.points, colours[:, :3]))
    if row.ground_truth is not None:
        layers.append((row.ground_truth, REFERENCE_COLOUR))
    return [view.render_image([layer]) if layer else None for layer in layers]


class CaseFigure:
    """Keeps all cases up to `max_rows`, and beyond that the best and the worst by `metric`."""

    def __init__(self, labels: Sequence[str], metric: Column, max_rows: int) -> None:
        self.labels = labels
        self.metric = metric
        self.max_rows = max_rows
        self.rows: list[FigureRow] = []  # the best first

    def add(self, case: Case, predictions: Sequence[ScoredCloud | None]) -> None:
        scores = [prediction.scores[self.metric.key] for prediction in predictions if prediction]
        if not scores:
            return
        cost = -fmean(scores) if self.metric.key in HIGHER_IS_BETTER else fmean(scores)
        middle = self.max_rows // 2
        if len(self.rows) == self.max_rows:
            is_among_best = middle > 0 and cost < self.rows[middle - 1].cost
            if not is_among_best and cost <= self.rows[middle].cost:
                return
        row = FigureRow(
            case.name,
            cost,
            None if case.scan is None else _subsample(case.scan),
            [self._create_panel(case, prediction) if prediction else None for prediction in predictions],
            None if case.ground_truth is None else _subsample(case.ground_truth),
            case.up,
        )
        insort(self.rows, row, key=lambda row: row.cost)
        if len(self.rows) > self.max_rows:
            del self.rows[middle]

    def _create_panel(self, case: Case, prediction: ScoredCloud) -> PredictionPanel:
        points = _subsample(prediction.points)
        error_percent = None
        if case.ground_truth is not None:
            error_percent = 100 * compute_nearest_distances(points, case.ground_truth) / case.diagonal
        return PredictionPanel(points, error_percent, prediction.scores[self.metric.key])

    def write(self, paths: Sequence[Path]) -> None:
        """Write the figure in the format of each path's extension."""
        import matplotlib

        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rcdefaults()
            # Publishers reject the default Type 3 fonts. A file name that contains $ is not a formula.
            matplotlib.rcParams.update({"pdf.fonttype": 42, "text.parse_math": False, "font.size": 8})
            warnings.filterwarnings("ignore", r"Glyph \d+ .* missing|Matplotlib currently does not support")
            figure = self._draw_figure()
            for path in paths:
                with write_atomically(path) as temporary_path:
                    figure.savefig(temporary_path, dpi=DPI)

    def _draw_figure(self) -> "Figure":
        from matplotlib.figure import Figure

        has_scan = self.rows[0].scan is not None
        has_ground_truth = self.rows[0].ground_truth is not None
        titles = [
            *(["Input"] if has_scan else []),
            *self.labels,
            *(["Ground truth"] if has_ground_truth else []),
        ]
        width = _TEXT_MARGIN + len(titles) * _PANEL_SIZE
        height = _TEXT_MARGIN + len(self.rows) * _ROW_HEIGHT + (_COLOUR_BAR_HEIGHT if has_ground_truth else 0)
        figure = Figure((width, height))
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
        axes.set_axis_off()
        lefts = _TEXT_MARGIN + _PANEL_SIZE * np.arange(len(titles))
        for left, title in zip(lefts, titles, strict=True):
            axes.text(left + _PANEL_SIZE / 2, _TEXT_MARGIN - 0.08, _format_label(title), ha="center", size=9)
        for index, row in enumerate(self.rows):
            top = _TEXT_MARGIN + index * _ROW_HEIGHT
            bottom = top + _PANEL_SIZE
            axes.axhline(top - 0.01, color="0.85", linewidth=0.5)
            name = _format_label(row.name)
            axes.text(_TEXT_MARGIN / 2, (top + bottom) / 2, name, rotation=90, ha="center", va="center")
            for left, image in zip(lefts, render_row(row), strict=True):
                if image:
                    extent = (left, left + _PANEL_SIZE, bottom, top)
                    axes.imshow(image, extent=extent, aspect="auto", interpolation="none")
            for left, panel in zip(lefts[int(has_scan) :], row.predictions, strict=False):
                axes.text(left + _PANEL_SIZE / 2, bottom, self._format_caption(panel), ha="center", va="top")
        if has_ground_truth:
            _draw_colour_bar(figure, width, height)
        return figure

    def _format_caption(self, panel: PredictionPanel | None) -> str:
        return (
            f"{self.metric.title} {format_score(panel.score, self.metric.multiplier)}" if panel else "failed"
        )


def _draw_colour_bar(figure: "Figure", width: float, height: float) -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    bar_width = 3 / width
    axes = figure.add_axes((0.5 - bar_width / 2, 0.45 / height, bar_width, 0.1 / height))
    colours = ScalarMappable(Normalize(0, MAX_ERROR_PERCENT), COLOUR_MAP)
    label = "Distance to the ground truth (% of its diagonal)"
    figure.colorbar(colours, axes, orientation="horizontal", extend="max", label=label)
