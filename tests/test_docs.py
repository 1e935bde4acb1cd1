"""Runs the README's examples as printed, and those of the other pages on miniatures of their inputs."""

import json
import re
import runpy
import shlex
import shutil
from itertools import pairwise
from pathlib import Path
from string import Template

import numpy as np
import pytest
import trimesh
from PIL import Image

import wfcli
from tests import miniatures
from tests.completion.scene import tabletops
from tests.completion.scene.streets import CARS, scan_street
from wfcli.cli.main import run

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("wfcli/weights/*.md"))]
# Setting up, scripts that take minutes, and examples that have tests of their own.
NOT_RUN = (
    "python3.14 -m venv",
    ".venv/bin/pip",
    "pip ",
    "uv ",
    "scripts/",
    "python scripts/",
    "python examples/depth_to_meshes.py",  # tests/completion/scene/test_frames.py runs it
    "OMP_NUM_THREADS=",
)
BRIEF = miniatures.BRIEF | {"batch": 2, "epoch_pairs": 2, "validation_pairs": 1, "validations": 1}
# Settings that shrink the input of a shipped model, and none of its layers.
SMALL_INPUTS = {
    "walkformer": {"points": 256, "moved": 128},
    "surface": {"points": 256, "tokens": 16, "queries": 8},
}


def read_code_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """The input files that the docs assume."""
    root = tmp_path_factory.mktemp("example_files")

    def write_copies(cloud, *names):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            wfcli.write(cloud, root / name)

    shutil.copytree(ROOT / "examples", root / "examples")
    scan = wfcli.sample(wfcli.read(ROOT / "examples/scan.ply"), 2500, method="random")
    write_copies(scan, "scan.ply", "scan.laz", "scan.pcd", "scans/a.ply", "extra.pcd")
    write_copies(scan, "truth.ply", "predictions/a.ply", "truths/a.ply")
    points, owners = scan_street(CARS[:1])
    write_copies(points, "velodyne/000010.bin", "000010.bin", "street.laz")
    write_copies(wfcli.Cloud(points, {"instance": owners.astype(np.uint16)}), "survey.laz")
    car = CARS[0]
    (x, y, z) = CARS[0].centre
    label = f"Car 0 0 0 0 0 0 0 {car.height} {car.width} {car.length} {-y} {car.height / 2 - z} {x}"
    calibration = "R0_rect: 1 0 0 0 1 0 0 0 1\nTr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
    for directory, text in [("label_2", f"{label} {-car.heading - np.pi / 2}\n"), ("calib", calibration)]:
        (root / directory).mkdir()
        (root / directory / "000010.txt").write_text(text)
    for directory in ("my-meshes", "MESHES", "meshes"):
        (root / directory).mkdir(exist_ok=True)  # The file system may ignore case.
        for size in (1, 2):
            trimesh.creation.box((1, size, 3)).export(root / directory / f"{size}.obj")
    depth, mask = tabletops.render_frame([tabletops.CAN])
    Image.fromarray(depth).save(root / "depth.png")
    Image.fromarray(mask).save(root / "mask.png")
    Image.fromarray(200 * mask).convert("RGB").save(root / "photo.jpg")
    (root / "camera.json").write_text(json.dumps({"cam_K": tabletops.INTRINSICS.ravel().tolist()}))
    (root / "captures/0001").mkdir(parents=True)
    for name in ("depth.png", "mask.png", "camera.json"):
        shutil.copy(root / name, root / "captures/0001")
    shutil.copy(root / "meshes/1.obj", root / "chair.obj")
    for name in ("a", "b"):
        write_copies(
            miniatures.create_shape(name), f"my-pairs/complete/{name}.ply", f"mine/complete/{name}.ply"
        )
        write_copies(miniatures.create_view(name), f"my-pairs/partial/{name}.ply", f"mine/partial/{name}.ply")
    for name in ("completion3d", "pcn", "kitti", "modelnet40", "shapenetpart", "objects"):
        (root / "data" / name).mkdir(parents=True)
        getattr(miniatures, f"write_{name}")(root / "data" / name)
    return root


def remove_options(arguments, *options):
    return [
        argument
        for before, argument in zip(["", *arguments], arguments, strict=False)
        if not {before, argument} & set(options)
    ]


def format_settings(settings):
    return [argument for key, value in settings.items() for argument in ("--set", f"{key}={value}")]


def shorten_command(arguments):
    """The same command with a tiny model and budget. Later settings override earlier ones."""
    option = dict(pairwise(arguments))
    if arguments[0] == "bench":
        return [*remove_options(arguments, "--points", "--batch"), "--points", "256", "--seconds", "0"]
    if arguments[0] != "train":
        return arguments
    arguments = remove_options(arguments, "--minutes", "--epochs")
    if "--resume" in arguments:
        return arguments + ["--epochs", "2"] * ("--epochs" in option)
    if "--init" in option:  # Its layers are the parent's.
        sizes = SMALL_INPUTS.get(option["--init"], {})
        return [*arguments, "--epochs", "1", *format_settings(BRIEF | sizes)]
    return [
        *arguments,
        "--epochs",
        "1",
        *format_settings(BRIEF | miniatures.TINY[option.get("--model", "walkformer")]),
    ]


def run_ablations(arguments):
    script = runpy.run_path(str(ROOT / "examples/ablations.py"))
    script["parse"](arguments)
    tiny = miniatures.TINY[arguments[0]] | {"batch": 2}
    tiny = {key: value for key, value in tiny.items() if key != "moved"}
    brief = [
        "--pairs",
        "2",
        "--held-out",
        "1",
        "--seeds",
        "0",
        "--tables",
        "5" if arguments[0] == "sanet" else "6",
    ]
    script["main"](remove_options(arguments, "--minutes", "--pairs") + brief + format_settings(tiny))


def run_shell(block):
    variables = {}
    for line in re.split(r"\n| && ", block.replace("\\\n", "").strip()):
        if line.startswith(NOT_RUN):
            continue
        arguments = shlex.split(Template(line).substitute(variables), comments=True)
        if "=" in arguments[0]:
            variables.update([arguments[0].split("=", 1)])
        elif arguments[:2] == ["python", "examples/ablations.py"]:
            run_ablations(arguments[2:])
        else:
            program = "wfcli" if arguments[0] == "torchrun" else "wf"
            start = [Path(argument).name for argument in arguments].index(program) + 1
            assert run(shorten_command(arguments[start:])) == 0, line


def run_page(page):
    names = {"wfcli": wfcli}
    for language, block in read_code_blocks(page):
        if language == "python":
            exec(block, names)
        elif language == "sh":
            run_shell(block)
        else:
            assert not block.startswith("wf "), "mark commands as sh, so that they are run"


def test_readme_examples_complete_every_object(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    run_page(README)

    for name, object_count in [("armchair.ply", 1), ("table.ply", 4), ("street.laz", 3)]:
        new_point_counts = [count for _, count in wfcli.io.read_provenance(name)["result"]["objects"]]
        assert sum(count > 500 for count in new_point_counts) == object_count, name
    assert not trimesh.load("examples/statue.ply").is_watertight
    assert trimesh.load("statue.stl").is_watertight
    previews = {path.name for path in tmp_path.glob("*.png")}
    assert previews == {path.name for path in ROOT.glob("docs/images/*")}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != README and read_code_blocks(page)], ids=lambda page: page.name
)
def test_the_examples_run(page, example_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "example_files"))
    monkeypatch.setenv("WF_DATA", "data")
    if page.name == "metrics.md":  # It continues from training.md.
        Path("runs/pcn").mkdir(parents=True)
        miniatures.write_checkpoint(Path("runs/pcn/model.safetensors"))
    if page.name in ("metrics.md", "viewing.md"):  # These read the output of an earlier page.
        shutil.copy("scan.ply", "out.ply")
    run_page(page)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_cited_source_files_exist(page):
    """A path may be relative to any directory, as in a table of one package's files."""
    directories = ("wfcli", "tests", "scripts", "examples")
    source_paths = [path.as_posix() for name in directories for path in (ROOT / name).rglob("*.py")]
    for cited_path in re.findall(r"`([\w/]+\.py)\b", page.read_text(encoding="utf-8")):
        assert any(path.endswith(f"/{cited_path}") for path in source_paths), cited_path
