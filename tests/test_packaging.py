import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGED_SUFFIXES = (".py", ".typed", ".cu", ".md", ".safetensors", ".html", ".css", ".js")


def build_package(kind, source, directory):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", directory], cwd=source, check=True
    )
    (built,) = directory.iterdir()
    return built


def test_a_wheel_built_from_the_sdist_holds_the_weights_their_cards_and_the_kernels(tmp_path):
    pytest.importorskip("hatchling")
    with tarfile.open(build_package("sdist", ROOT, tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    (source,) = (tmp_path / "source").iterdir()
    with zipfile.ZipFile(build_package("wheel", source, tmp_path / "wheel")) as wheel:
        sizes = {entry.filename: entry.file_size for entry in wheel.infolist()}
    files = [path for path in ROOT.glob("wfcli/**/*") if path.suffix in PACKAGED_SUFFIXES]
    assert {name: size for name, size in sizes.items() if ".dist-info/" not in name} == {
        path.relative_to(ROOT).as_posix(): path.stat().st_size for path in files
    }
    required = ["weights/surface.safetensors", "weights/surface.md", "weights/CREDITS.md", "ops/cuda/knn.cu"]
    assert {f"wfcli/{name}" for name in required} <= sizes.keys()
    assert {Path(name).name for name in sizes if ".dist-info/licenses/" in name} == {"LICENSE", "CREDITS.md"}
