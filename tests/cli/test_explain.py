import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from wfcli.cli.main import run
from wfcli.completion.explain import BLUE, RED
from wfcli.viz.panels import CAPTION_HEIGHT, PANEL_SIZE, Panel, PanelRenderer
from wfcli.viz.renderer import NEW_COLOUR, PointLayer

SCAN = Path(__file__).parents[2] / "examples" / "scan.ply"


def count_pixels(path, colour):
    """Return, for each panel, the number of pixels with about the hue of `colour`."""
    pixels = 255 - np.asarray(Image.open(path), float)
    expected = 255 - np.array(colour, float)
    lengths = np.linalg.norm(pixels, axis=2)
    is_match = (pixels @ expected > 0.995 * lengths * np.linalg.norm(expected)) & (lengths > 60)
    column_count = is_match.shape[1] // PANEL_SIZE
    return is_match.reshape(-1, PANEL_SIZE + CAPTION_HEIGHT, column_count, PANEL_SIZE).sum((1, 3))


def run_complete(*arguments):
    return run(["complete", "--passes", "1", *map(str, arguments)])


def test_the_figures_of_walkformer_do_not_change_the_result(tmp_path):
    figures = tmp_path / "figures"
    assert run_complete(SCAN, "-o", tmp_path / "a.ply", "--model", "walkformer", "--explain", figures) == 0
    assert run_complete(SCAN, "-o", tmp_path / "b.ply", "--model", "walkformer") == 0
    assert (tmp_path / "a.ply").read_bytes() == (tmp_path / "b.ply").read_bytes()
    assert sorted(path.stem for path in figures.iterdir()) == ["starts", "steps", "walks"]
    assert (count_pixels(figures / "steps.png", NEW_COLOUR).ravel() > 500).tolist() == [False] + [True] * 5
    assert (count_pixels(figures / "starts.png", RED).ravel() > 500).tolist() == [True] * 8 + [False]


def test_each_scan_of_a_directory_gets_the_figures_of_sanet(tmp_path, capsys):
    (tmp_path / "in").mkdir()
    shutil.copy(SCAN, tmp_path / "in" / "é [1].ply")
    arguments = [
        tmp_path / "in",
        "-o",
        tmp_path / "out",
        "--model",
        "sanet",
        "--explain",
        tmp_path / "figures",
    ]
    assert run_complete(*arguments) == 0
    directory = tmp_path / "figures" / "é [1].ply-explained"
    assert (count_pixels(directory / "attention.png", RED) > 20).all()
    descendants = count_pixels(directory / "folding.png", BLUE)
    assert descendants.shape == (2, 4)
    assert (descendants > 20).all()
    assert descendants[0, 3] > 4 * descendants[0, 0]
    assert run_complete(*arguments, "--skip-existing") == 0
    assert "1 already there" in capsys.readouterr().err


@pytest.mark.parametrize(("model", "directory"), [("surface", "figures"), ("walkformer", "figures.png")])
def test_an_invalid_request_is_refused_before_anything_is_written(tmp_path, model, directory):
    assert (
        run_complete(SCAN, "-o", tmp_path / "a.ply", "--model", model, "--explain", tmp_path / directory) == 2
    )
    assert not list(tmp_path.iterdir())


def test_a_point_of_the_plane_is_drawn_at_its_position():
    cloud = np.random.default_rng(0).random((50, 3))
    panel = Panel("", [PointLayer(np.array([[1.0, 1.0]]), (0, 0, 0), 3)])
    rows, columns = np.nonzero(np.asarray(PanelRenderer(cloud, cloud).render_grid([[panel]]))[..., 0] < 128)
    assert rows.mean() - CAPTION_HEIGHT == pytest.approx(PANEL_SIZE - columns.mean(), abs=2)
    assert columns.mean() > 0.9 * PANEL_SIZE
