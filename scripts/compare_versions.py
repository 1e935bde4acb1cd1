"""Times the jobs that users wait for, in this checkout and in an earlier commit, in one run. Linux only.

python scripts/compare_versions.py                        # the simulated scans in examples/
python scripts/compare_versions.py --objects scans/ --lidar 000010.bin --frame frame/ --rows 'object|lidar'

Each cell is the median wall time in seconds, on the CPU. The versions alternate, because a machine's speed
drifts. Each timed run follows one that is not counted.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from scaling import sample_visible_side, write_scene

import wfcli
from wfcli.benchmarks.files import FPSAMPLE_SCRIPT

ROOT = Path(__file__).resolve().parents[1]
RELEASE_COMMIT = "8b1d158"
BATCH_FILE_COUNT = 40
BATCH_POINT_COUNT = 2048

# Each of these runs after `import wfcli`, with its inputs in `paths`, and defines `run`.
COMPLETE_CLOUDS = """
scans = [wfcli.read(path) for path in paths]
run = lambda: [wfcli.complete(scan, device="cpu") for scan in scans]
"""
COMPLETE_FRAME = """
depth, camera, *mask = paths
options = {"camera": camera, "mask": mask[0] if mask else None, "device": "cpu"}
run = lambda: wfcli.write(wfcli.complete(depth, **options), "frame.ply")
"""
TIMER = """
import sys, timeit, wfcli
paths = sys.argv[1:]
{}
print(timeit.repeat(run, number=1, repeat=2)[1])
"""


@dataclass(frozen=True)
class Version:
    """A source tree, and how to run it."""

    directory: Path
    environment: dict[str, str] = field(default_factory=dict)

    def run_python(self, *arguments: str | Path) -> str:
        environment = os.environ | {"PYTHONPATH": str(self.directory)} | self.environment
        result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(f"{self.directory}: {result.stderr}")
        return result.stdout

    def time_call(self, code: str, paths: list[Path]) -> float:
        return float(self.run_python("-c", TIMER.format(code), *paths))

    def time_process(self, *arguments: str) -> float:
        for _ in range(2):
            shutil.rmtree("out", ignore_errors=True)
            Path("out.ply").unlink(missing_ok=True)
            start = time.perf_counter()
            self.run_python(*arguments)
        return time.perf_counter() - start

    def time_command(self, line: str) -> float:
        return self.time_process("-m", "wfcli", *line.split(), "--device", "cpu")

    def time_batch(self) -> float:
        """Return the time for each file of a directory beyond the first."""
        extra = self.time_command("complete batch -o out/") - self.time_command(
            "complete batch/0.ply -o out/"
        )
        return extra / (len(list(Path("batch").glob("*.ply"))) - 1)


def _spin() -> None:
    while True:
        pass


@contextmanager
def occupy_one_core() -> Iterator[None]:
    process = multiprocessing.Process(target=_spin, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()


def write_batch(paths: list[Path], file_count: int) -> None:
    rng = np.random.default_rng(0)
    Path("batch").mkdir(exist_ok=True)
    for index in range(file_count):
        points = wfcli.read(paths[index % len(paths)]).points
        wfcli.write(rng.permutation(points)[:BATCH_POINT_COUNT], f"batch/{index}.ply")


def list_rows(
    options: argparse.Namespace, ours: Version, old: Version
) -> dict[str, Callable[[], list[float]]]:
    """Return the functions that give our time and the baseline's, by the name of their row."""
    objects = sorted(options.objects.glob("*.ply")) if options.objects else [ROOT / "examples/scan.ply"]
    frame = [options.frame / name for name in ("depth.png", "camera.json", "mask.png")]

    def time_clouds(paths: list[Path]) -> list[float]:
        return [version.time_call(COMPLETE_CLOUDS, paths) / len(paths) for version in (ours, old)]

    def time_batch() -> list[float]:
        write_batch(objects, options.files)
        return [ours.time_batch(), old.time_batch()]

    def time_busy_batch() -> list[float]:
        write_batch(objects, options.files)
        with occupy_one_core():
            return [
                ours.time_batch(),
                Version(ROOT, {"OMP_NUM_THREADS": "1"}).time_batch(),
            ]

    def time_sampling() -> list[float]:
        wfcli.write(
            sample_visible_side(1_000_000, np.random.default_rng(0)).astype(np.float32), "million.ply"
        )
        return [
            ours.time_command("sample million.ply -o out.ply -n 2048"),
            ours.time_process("-c", FPSAMPLE_SCRIPT, "million.ply", "out.ply", "2048"),
        ]

    def time_scene() -> list[float]:
        write_scene(10_000_000, np.random.default_rng(0))
        return [version.time_command("complete scene.ply -o out.ply") for version in (ours, old)]

    return {
        "An object, in Python": partial(time_clouds, objects),
        "A lidar frame without labels, in Python": partial(time_clouds, [options.lidar]),
        "A depth frame, read and written in Python": lambda: [
            ours.time_call(COMPLETE_FRAME, [path for path in frame if path.exists()])
        ],
        "Each further small scan of a directory": time_batch,
        "The same with one core busy, against one thread": time_busy_batch,
        "`wf sample`, 1 M points to 2,048, against a script": time_sampling,
        "`wf complete`, a scene of 10 M points": time_scene,
    }


def parse_options() -> argparse.Namespace:
    def resolve_path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--baseline", default=RELEASE_COMMIT, help="a commit; the default is release 0.1.0")
    parser.add_argument("--rows", default="", help="a regular expression that the rows' names must match")
    parser.add_argument("--repeat", type=int, default=3, help="the number of counted runs")
    parser.add_argument("--files", type=int, default=BATCH_FILE_COUNT, help="the size of the directory")
    parser.add_argument("--objects", type=resolve_path, help="a directory of PLY scans")
    parser.add_argument("--lidar", type=resolve_path, default=ROOT / "examples/street.laz")
    parser.add_argument(
        "--frame",
        type=resolve_path,
        default=ROOT / "examples",
        help="a directory with depth.png, camera.json and optionally mask.png",
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        subprocess.run(
            ["git", "-C", ROOT, "archive", "-o", Path.cwd() / "old.tar", options.baseline], check=True
        )
        shutil.unpack_archive("old.tar", "old", filter="data")
        rows = list_rows(options, Version(ROOT), Version(Path.cwd() / "old"))
        print("| Job | Seconds | Baseline | Speed-up |\n|---|--:|--:|--:|")
        for name, measure in rows.items():
            if re.search(options.rows, name):
                seconds, *baseline = np.median([measure() for _ in range(options.repeat)], axis=0)
                comparison = f"{baseline[0]:.3g} | {baseline[0] / seconds:.2f}x" if baseline else "|"
                print(f"| {name} | {seconds:.3g} | {comparison} |", flush=True)


if __name__ == "__main__":
    main()
