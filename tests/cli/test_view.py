"""`wf view` and `--preview NAME.html`. The browser tests skip without Chromium and playwright."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

import wfcli
from tests.cli.files import list_files, write_clouds
from wfcli.cli.batch import review
from wfcli.viz.review import page as page_module

MAP_ORIGIN = np.array([512_345.678, 5_412_345.678, 250.0])
MARKUP_NAME = "<img src=x onerror=document.title='injected'>$name&amp;<!--"


def write_result(path, confidence, origin=(0, 0, 0)):
    """Write a green sphere whose half with x > 0 is synthetic, with confidences up to `confidence`."""
    directions = np.random.default_rng(0).normal(size=(2000, 3))
    directions[:, 0] = np.abs(directions[:, 0]) * np.repeat([-1, 1], 1000)
    points = directions / np.linalg.norm(directions, axis=1, keepdims=True) + origin
    levels = {"red": 0, "green": 200, "blue": 0}
    cloud = wfcli.Cloud(points[:1000], {name: np.full(1000, level, "u1") for name, level in levels.items()})
    Path(path).parent.mkdir(exist_ok=True)
    confidences = np.repeat([confidence / 2, confidence], [400, 600])
    wfcli.write(cloud.with_new_points(points[1000:], np.zeros(1000), confidence=confidences), path)
    return points


def read_json_element(path, element_id):
    return json.loads(re.search(f'id="{element_id}">(.*?)</script>', Path(path).read_text("utf-8"))[1])


def test_gallery_lists_failures_and_then_the_least_confident(run_command):
    write_result("in/good.ply", 0.9)
    write_result("in/poor.ply", 0.3)
    write_clouds("in/a-plain.xyz")
    Path("in/damaged.ply").write_text("ply\n")
    assert run_command("view in -o review.html").status == 1
    entries = read_json_element("review.html", "manifest")["entries"]
    assert [Path(entry["name"]).stem for entry in entries] == ["damaged", "poor", "good", "a-plain"]
    assert entries[1]["figures"]["confidence"] == "0.24"
    assert [path.name for path in Path().glob("review*")] == ["review.html"]


def test_thinned_map_coordinates_keep_their_precision(run_command, monkeypatch):
    monkeypatch.setattr(review, "MAX_DISPLAY_POINTS", 500)
    expected = write_result("map.ply", 0.8, MAP_ORIGIN)
    assert run_command("view map.ply -o review.html").status == 0
    (entry,) = read_json_element("review.html", "manifest")["entries"]
    payload = read_json_element("review.html", entry["geometry"])
    positions = np.frombuffer(base64.b64decode(payload["positions"]), "<f4").reshape(-1, 3)
    actual = positions @ np.array(payload["toFile"]) + payload["origin"]
    assert "500 of 2,000 points" in entry["note"]
    assert len(actual) == 500
    assert np.abs(actual[:, None] - expected).max(axis=2).min(axis=1).max() < 1e-6


def test_page_reports_points_outside_the_view(run_command):
    wfcli.write(np.vstack([np.random.default_rng(0).random((99, 3)), [[1e30, 0, 0]]]), "a.ply")
    assert run_command("view a.ply -o review.html").status == 0
    assert (
        "Too distant to show: 1 point." in read_json_element("review.html", "manifest")["entries"][0]["note"]
    )


def test_page_replaces_only_a_page_of_the_same_inputs(run_command, monkeypatch):
    monkeypatch.setattr(page_module, "MAX_EMBEDDED_BYTES", 0)
    write_clouds("a/1.ply", "a/2.ply", "b/1.ply")
    assert run_command("view a -o review.html").status == 0
    Path("review.html-data/notes.js").write_text("kept")
    write_clouds("a/2.ply", "a/3.ply", point_count=9)
    assert run_command("view a -o review.html").status == 0
    assert len(list_files("review.html-data")) == 4
    assert run_command("view b -o review.html").status == 2
    assert run_command("view b -o review.html --overwrite").status == 0
    assert list_files("review.html-data") == ["notes.js"]


def test_html_preview_of_a_batch_includes_skipped_outputs(run_command):
    write_clouds("in/a.ply")
    command = "sample in -o out --skip-existing --preview out/review.html"
    assert run_command(command).status == 0
    write_clouds("in/b.ply")
    assert run_command(command).status == 0
    entries = read_json_element("out/review.html", "manifest")["entries"]
    assert [Path(entry["name"]) for entry in entries] == [Path("out/a.ply"), Path("out/b.ply")]


def test_page_discloses_no_absolute_path(run_command):
    for name in ("north/a.ply", "south/a.ply"):
        write_result(name, 0.5)
    Path("south/broken.ply").write_text("not a cloud")
    run_command(
        f"view {Path('north').resolve().as_posix()} {Path('south').resolve().as_posix()} -o page.html"
    )
    text = Path("page.html").read_text("utf-8")
    assert "broken.ply" in text and "north" in text
    assert Path.cwd().name not in text


def test_view_and_info_import_no_torch(run_command):
    write_result("a.ply", 0.5)
    code = """import sys, wfcli.cli.main as main
print(main.run(["view", "a.ply", "-o", "a.html"]), main.run(["info", "a.ply"]), "torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("0 0 False\n")


@pytest.fixture
def page():
    """A browser tab, which must raise no error and request nothing from the network."""
    sync_api = pytest.importorskip("playwright.sync_api")
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("needs Chromium")
    flags = ["--enable-unsafe-swiftshader", "--use-angle=swiftshader", "--disable-quic"]
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=flags)
        page = browser.new_page(viewport={"width": 700, "height": 520}, offline=True)
        page.set_default_timeout(300_000)
        errors = []
        urls = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        yield page
        browser.close()
    assert errors == []
    assert {url.split(":")[0] for url in urls} <= {"file", "data", "blob"}


def wait_for_status(page, text):
    page.locator("#status", has_text=text).wait_for()


def wait_until_still(page):
    previous = None
    for _ in range(50):
        page.wait_for_timeout(200)
        if (current := page.locator("#plot").screenshot()) == previous:
            return
        previous = current
    pytest.fail("the plot is still changing after 50 screenshots")


def capture_colour_masks(page):
    """Return the plot's orange, blue and green pixels."""
    red, green, blue = np.asarray(Image.open(io.BytesIO(page.locator("#plot").screenshot())), int).T[:3]
    return red > blue + 60, blue > red + 30, green > np.maximum(red, blue) + 100


@pytest.mark.skipif(os.name != "posix", reason="Windows forbids markup characters in names")
def test_browser_shows_filters_and_navigates(run_command, monkeypatch, page):
    monkeypatch.setattr(page_module, "MAX_EMBEDDED_BYTES", 0)
    write_result(f"in/{MARKUP_NAME}.ply", 0.8, MAP_ORIGIN)
    Path("in/table.csv").write_text("x,y,z,</script><img src=x>\n1,2,3,4\n2,3,5,6\n")
    sphere = trimesh.creation.icosphere(1)
    wfcli.write_mesh(
        wfcli.Mesh(sphere.vertices, sphere.faces, synthetic=sphere.vertices[:, 2] > 0.5), "in/mesh.ply"
    )
    assert run_command("view in -o 'my #1.html'").status == 0
    page.goto(Path("my #1.html").absolute().as_uri())
    assert page.locator(".card").count() == 3

    page.get_by_text(MARKUP_NAME).click()
    wait_for_status(page, "1,000 measured and 1,000 synthetic points")
    orange, blue, _ = capture_colour_masks(page)
    assert min(orange.sum(), blue.sum()) > 1000
    page.uncheck("#show-measured")
    page.fill("#min-confidence", "0.5")
    wait_for_status(page, " 0 measured and 600 synthetic")
    filtered, blue, _ = capture_colour_masks(page)
    assert not blue.any()
    assert filtered.sum() > 500

    page.mouse.move(500, 260)
    page.mouse.down()
    # Drag at the speed of a hand: an instantaneous drag does not register reliably.
    for x in range(510, 601, 10):
        page.wait_for_timeout(50)
        page.mouse.move(x, 260)
    page.mouse.up()
    wait_until_still(page)  # The camera eases toward its new position.
    orbited = capture_colour_masks(page)[0]
    assert (orbited & filtered).sum() < 0.6 * filtered.sum()
    page.select_option("#colour-mode", "colours")
    page.check("#show-measured")
    wait_for_status(page, "1,000 measured")
    green = capture_colour_masks(page)[2]
    assert (green & orbited).sum() > 0.8 * orbited.sum()  # The camera has not moved.

    page.mouse.move(495, 260, steps=2)
    coordinates = page.locator("#coordinates", has_text="x ").inner_text().split()[1::2]
    assert np.linalg.norm(np.array(coordinates, float) - MAP_ORIGIN) == pytest.approx(1, abs=1e-4)

    page.click("#next")
    wait_for_status(page, "synthetic faces")
    assert capture_colour_masks(page)[1].sum() > 10_000
    page.uncheck("#show-measured")
    wait_for_status(page, " 0 measured")
    assert capture_colour_masks(page)[0].sum() > 10_000
    page.click("#next")
    wait_for_status(page, "0 synthetic points")
    assert "</script><img src=x>" in page.inner_text("#figures")
    page.click("#back")
    page.fill("#search", "MESH")
    assert page.locator(".card").count() == 1
    assert page.title() == "wf view"
