"""Times every command and public function that takes clouds, from 2,000 to 10 million points. Linux only.

python scripts/scaling.py                                 # everything, as Markdown tables
python scripts/scaling.py --rows 'complete|read' --sizes 1000000 10000000 --data /tmp/inputs
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import wfcli

SIZES = (2_000, 200_000, 1_000_000, 10_000_000)
WARM_UP_SIZE = 2_000  # a first, unreported pass compiles the kernels and loads the libraries
MAX_EMD_POINTS = 20_000
# N/10 stands for a tenth of the points. The inputs are described where they are made.
COMMANDS = (
    "complete object.ply -o out.ply",
    "complete object.ply -o out.ply --mesh out.obj",
    "complete object.ply -o out.ply --preview out.png",
    "complete object.ply -o out.ply --model walkformer",
    "complete survey.laz -o out.laz",
    "complete scene.ply -o out.ply",
    "complete scene.ply -o out.ply --by instance --preview out.png",
    *(f"sample object.ply -o out.ply -n 1000 --method {m}" for m in ("fps", "nss", "mds", "voxel", "random")),
    "sample object.ply -o out.ply -n N/10",
    *(f"sample mesh.ply -o out.ply --method {method}" for method in ("surface", "scan")),
    "sample survey.laz -o out.ply",
    "eval object.ply truth.ply",
    "eval survey.laz survey.laz --input survey.laz",
)


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: float

    def __str__(self) -> str:
        wall, cpu = (
            np.format_float_positional(seconds, 3 if seconds >= 1 else 2, fractional=False, trim="-")
            for seconds in self[:2]
        )
        return f"{wall} ({cpu}), {self.memory / 2**20:,.0f}"


Trial = tuple[str, Callable[[], Cost]]


def project_to_block(directions: np.ndarray) -> np.ndarray:
    """Return points on a dented, rounded block of about 2 x 1.2 x 1, in `directions` from its centre."""
    rounded = directions / ((directions**2) ** 2).sum(1, keepdims=True) ** 0.25
    return rounded * (1 + 0.05 * np.sin(4 * rounded[:, [1, 2, 0]])) * [1, 0.6, 0.5]


def sample_visible_side(point_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the noisy half of the block that faces a scanner, in random order."""
    directions = rng.normal(size=(point_count, 3))
    directions *= np.sign(directions @ [0.5, -0.7, 0.5])[:, None]
    return project_to_block(directions) + rng.normal(0, 0.002, (point_count, 3))


def write_survey(points: np.ndarray, rng: np.random.Generator) -> None:
    """Write `points` in UTM coordinates and scan lines, with standard attributes and an extra one."""
    import laspy

    points = points[np.argsort(np.rint(200 * points[:, 0]) + points[:, 2] / 2)]
    header = laspy.LasHeader(version="1.4", point_format=7)
    header.add_extra_dim(laspy.ExtraBytesParams("reflectance", np.float32))
    header.vlrs.append(laspy.VLR("LASF_Projection", 2112, "", b'PROJCS["UTM 33N",UNIT["metre",1]]\0'))
    header.scales = np.full(3, 1e-4)
    header.offsets = np.array([412_000.0, 5_318_000.0, 300.0])
    survey = laspy.LasData(header)
    survey.x, survey.y, survey.z = (2 * points + header.offsets).T
    colours = 128 + 100 * np.sin(5 * points) + rng.integers(8, size=points.shape)
    survey.red, survey.green, survey.blue = 256 * colours.astype(np.uint16).T
    survey.intensity = 16 * colours[:, 0]
    survey.reflectance = colours[:, 1] / 256
    survey.gps_time = 3e8 + 1e-6 * np.arange(len(points))
    survey.write("survey.laz")


def write_scene(point_count: int, rng: np.random.Generator) -> None:
    """Write 40 x 30 m of terrain, with 70% of the points, and six numbered blocks as large as cars."""
    instance = rng.choice(7, point_count, p=[0.7] + 6 * [0.05]).astype(np.uint8)
    points = rng.random((point_count, 3)) * [40, 30, 0.02]
    for instance_id in range(1, 7):
        position = [10 + 10 * (instance_id % 3), 9 + 12 * (instance_id % 2), 0.7]
        points[instance == instance_id] = (
            sample_visible_side((instance == instance_id).sum(), rng) * [2, 1.5, 1.5] + position
        )
    points[:, 2] += 0.3 * np.sin(points[:, 0] / 9) + 0.01 * points[:, 1]
    wfcli.write(wfcli.Cloud(points.astype(np.float32), {"instance": instance}), "scene.ply")


def write_mesh(point_count: int) -> None:
    """Write the whole block, in about `point_count` triangles."""
    side = round((point_count / 2) ** 0.5) + 1
    polar_angle, azimuth = np.indices((side, side)).reshape(2, -1) / (side - 1) * [[np.pi], [2 * np.pi]]
    directions = np.column_stack(
        [np.sin(polar_angle) * np.cos(azimuth), np.sin(polar_angle) * np.sin(azimuth), np.cos(polar_angle)]
    )
    corners = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1, 1)
    faces = corners + np.array([[0, side, 1], [1, side, side + 1]])
    wfcli.write_mesh(wfcli.Mesh(project_to_block(directions), faces.reshape(-1, 3)), "mesh.ply")


def make_inputs(directory: Path, point_count: int) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    with chdir(directory):
        rng = np.random.default_rng(point_count)
        scan = sample_visible_side(point_count, rng)
        wfcli.write(scan.astype(np.float32), "object.ply")
        wfcli.write(project_to_block(rng.normal(size=(point_count, 3))).astype(np.float32), "truth.ply")
        write_survey(scan, rng)
        write_scene(point_count, rng)
        write_mesh(point_count)


def measure_command(line: str, point_count: int) -> Cost:
    arguments = [*line.replace("N/10", str(point_count // 10)).split(), "--device", "cpu"]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "wfcli", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"wf {line} failed at {point_count:,} points")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss)


def generate_command_trials(point_count: int) -> Iterator[Trial]:
    return ((f"wf {line}", partial(measure_command, line, point_count)) for line in COMMANDS)


def generate_calls(point_count: int) -> Iterator[tuple[str, Callable[[], object]]]:
    import torch

    from wfcli import ops

    cloud, survey, scene = map(wfcli.read, ("object.ply", "survey.laz", "scene.ply"))
    mesh = wfcli.read_mesh("mesh.ply")
    for name, input_cloud in (("object.ply", cloud), ("survey.laz", survey)):
        yield f"read({name})", partial(wfcli.read, name)
        yield f"write({name})", partial(wfcli.write, input_cloud, f"out{Path(name).suffix}")
    yield "read_mesh(mesh.ply)", partial(wfcli.read_mesh, "mesh.ply")
    yield "write_mesh(mesh.ply)", partial(wfcli.write_mesh, mesh, "out.ply")
    yield "complete(object)", partial(wfcli.complete, cloud, device="cpu")
    yield "complete_objects(scene)", partial(wfcli.complete_objects, scene, device="cpu")
    yield "reconstruct(object)", partial(wfcli.reconstruct, cloud, device="cpu")
    yield "sample(survey, 1000)", partial(wfcli.sample, survey, 1000)

    a, b = (torch.from_numpy(loaded.points).float()[None] for loaded in (cloud, wfcli.read("truth.ply")))
    tenth = a[:, : point_count // 10]
    shuffled = torch.randperm(point_count)[None]
    yield "ops.fps(a, N/10)", partial(ops.fps, a, point_count // 10)
    yield "ops.mds(a, N/100)", partial(ops.mds, a, point_count // 100)
    yield "ops.knn(a, a, 8)", partial(ops.knn, a, a, 8)
    yield "ops.nearest_indices(a, b, 1)", partial(ops.nearest_indices, a, b, 1)
    yield "ops.ball_query(N/10 of a, a, 32)", partial(ops.ball_query, tenth, a, 8 / point_count**0.5, 32)
    yield "ops.chamfer(a, b)", partial(ops.chamfer, a, b)
    yield "ops.gather(a, all)", partial(ops.gather, a, shuffled)
    if point_count <= MAX_EMD_POINTS:
        yield "ops.emd(a, b)", partial(ops.emd, a, b)
        yield "ops.emd_matching(a, b)", partial(ops.emd_matching, a, b)


def measure_function(call: Callable[[], object]) -> Cost:
    import torch

    from wfcli.benchmarks.machine import track_peak_memory

    get_peak_bytes = track_peak_memory(torch.device("cpu"))
    wall = time.perf_counter()
    cpu = time.process_time()
    call()
    return Cost(time.perf_counter() - wall, time.process_time() - cpu, get_peak_bytes() or 0)


def generate_function_trials(point_count: int) -> Iterator[Trial]:
    return ((f"wfcli.{name}", partial(measure_function, call)) for name, call in generate_calls(point_count))


def run_trials(trials: Iterable[Trial], rows: str, directory: Path) -> dict[str, Cost]:
    costs = {}
    with chdir(directory):
        for name, measure in trials:
            if re.search(rows, name):
                costs[name] = measure()
                print(f"{name}, {directory.name} points: {costs[name]}", file=sys.stderr)
                for output in Path().glob("out.*"):
                    output.unlink()
    return costs


def print_table(heading: str, columns: dict[int, dict[str, Cost]]) -> None:
    print(f"\n| {heading} | {' | '.join(f'{size:,}' for size in columns)} |\n|---|{'--:|' * len(columns)}")
    for name in {name: None for column in columns.values() for name in column}:
        cells = (str(column.get(name, "")) for column in columns.values())
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", default="", help="a regular expression that the rows' names must match")
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--data", type=Path, help="keep the inputs in this directory, and use them again")
    options = parser.parse_args()
    print("Seconds of wall time (of CPU time), and peak MiB: a command's own, or what a function adds.")
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = (options.data or Path(temporary_directory)).resolve()
        # In another process, because a command's peak memory starts from that of the process that runs it.
        with multiprocessing.Pool(1) as pool:
            missing_sizes = [
                size for size in {WARM_UP_SIZE, *options.sizes} if not (root / f"{size}/mesh.ply").exists()
            ]
            pool.starmap(make_inputs, [(root / str(size), size) for size in missing_sizes])
        for heading, trials in (("Command", generate_command_trials), ("Function", generate_function_trials)):
            sizes = [WARM_UP_SIZE, *options.sizes]
            _, *columns = (run_trials(trials(size), options.rows, root / str(size)) for size in sizes)
            print_table(heading, dict(zip(options.sizes, columns, strict=True)))


if __name__ == "__main__":
    main()
