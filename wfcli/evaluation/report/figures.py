"""The image of validation cases that training writes. It does not need matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from wfcli.data.datasets.samples import Points
from wfcli.viz.renderer import NEW_COLOUR, SCAN_COLOUR, TEXT_COLOUR, write_png
from wfcli.viz.shaded_view import ShadedView

PANEL_SIZE = 380
CAPTION_HEIGHT = 30


@dataclass(frozen=True)
class CaseClouds:
    scan: Points
    prediction: Points
    ground_truth: Points
    up: Points | None = None


def write_case_figure(path: Path, cases: Sequence[tuple[str, CaseClouds]]) -> None:
    """Write a row for each captioned case: scan, prediction and ground truth, through one camera."""
    row_height = CAPTION_HEIGHT + PANEL_SIZE
    image = Image.new("RGB", (3 * PANEL_SIZE, len(cases) * row_height), "white")
    font = ImageFont.load_default(16)
    for row, (caption, case) in enumerate(cases):
        view = ShadedView([case.scan, case.ground_truth], case.up, PANEL_SIZE)
        layers = [(case.scan, SCAN_COLOUR), (case.prediction, NEW_COLOUR), (case.ground_truth, SCAN_COLOUR)]
        titles = [f"{caption}: scan", "prediction", "ground truth"]
        for column, (title, layer) in enumerate(zip(titles, layers, strict=True)):
            left = column * PANEL_SIZE
            top = row * row_height + CAPTION_HEIGHT
            image.paste(view.render_image([layer]), (left, top))
            ImageDraw.Draw(image).text((left + PANEL_SIZE / 2, top - 6), title, TEXT_COLOUR, font, "ms")
    write_png(image, path)
