"""Reading and writing files. Each baseline also goes between the file and an N x 3 float64 array."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import laspy
import numpy as np
import pye57
import torch
from plyfile import PlyData, PlyElement

from wfcli import io
from wfcli.benchmarks.clouds import generate_cloud_pair
from wfcli.benchmarks.harness import BenchmarkConfig, Case, Implementation
from wfcli.io.atomic_write import write_atomically

DEFAULT_POINTS = 10_000_000
# plyfile takes minutes over ten million rows of text, and both sides' times grow in step with the rows.
MAX_ASCII_POINTS = 200_000
MAX_SAMPLED_POINTS = 1_000_000
SAMPLE_COUNT = 2048
FPSAMPLE_SCRIPT = """
import sys, fpsample, numpy, plyfile
v = plyfile.PlyData.read(sys.argv[1])["vertex"].data
indices = fpsample.bucket_fps_kdline_sampling(numpy.c_[v["x"], v["y"], v["z"]], int(sys.argv[3]), 7, 0)
plyfile.PlyData([plyfile.PlyElement.describe(v[indices], "vertex")]).write(sys.argv[2])
"""

Reader = Callable[[Path], np.ndarray]
Writer = Callable[[np.ndarray, Path], object]


def generate_cases(config: BenchmarkConfig) -> Iterator[Case]:
    count = config.points or DEFAULT_POINTS
    cpu_config = replace(config, device=torch.device("cpu"))
    points = (100 * generate_cloud_pair(cpu_config, 1, count)[0][0].numpy()).astype(np.float64)
    with TemporaryDirectory() as name:
        directory = Path(name)
        yield from _generate_format_cases(
            "binary PLY", directory / "a.ply", points, "numpy", _read_ply_with_numpy, _write_ply_with_numpy
        )
        yield from _generate_format_cases(
            ".bin", directory / "a.bin", points, "numpy", _read_bin_with_numpy, _write_bin_with_numpy
        )
        for format_name in ("LAS", "LAZ"):
            yield from _generate_las_cases(format_name, directory / f"a.{format_name.lower()}", points)
        yield from _generate_e57_cases(directory / "a.e57", points)
        ascii_points = points[:MAX_ASCII_POINTS]
        path = directory / "a.ply"
        # Nine digits hold a float32. plyfile writes 18, which take any reader longer to parse.
        np.savetxt(
            path, ascii_points, "%.9g", header=_format_ply_header("ascii", len(ascii_points)), comments=""
        )
        yield _make_read_case("ASCII PLY of 9 digits", path, "plyfile", _read_with_plyfile)
        yield from _generate_format_cases(
            "ASCII PLY", path, ascii_points, "plyfile", _read_with_plyfile, _write_ascii_with_plyfile
        )
        yield _make_command_case(directory, points[:MAX_SAMPLED_POINTS])


def _make_read_case(format_name: str, path: Path, baseline: str, read: Reader) -> Case:
    points = read(path)
    return Case(
        f"read {format_name}, {len(points):,} points",
        [Implementation("wf", partial(io.read, path))],
        [Implementation(baseline, partial(read, path))],
        lambda cloud: np.array_equal(cloud.points, points),
        baseline,
        (len(points), "points"),
    )


def _generate_format_cases(
    format_name: str, path: Path, points: np.ndarray, baseline: str, read: Reader, write: Writer
) -> Iterator[Case]:
    """wf reads what the baseline writes, and the baseline reads what wf writes."""
    write(points, path)
    yield _make_read_case(format_name, path, baseline, read)
    points = read(path)
    target = path.with_stem("b")

    def write_with_baseline() -> None:
        # Atomically like wf, because truncating a large file and replacing it take different times.
        with write_atomically(target) as temporary_path:
            write(points, temporary_path)

    yield Case(
        f"write {format_name}, {len(points):,} points",
        [Implementation("wf", partial(io.write, io.read(path), target))],
        [Implementation(baseline, write_with_baseline)],
        lambda _: np.array_equal(read(target), points),
        baseline,
        (len(points), "points"),
    )
    path.unlink()
    target.unlink()


def _read_ply_with_numpy(path: Path) -> np.ndarray:
    with path.open("rb") as stream:
        while stream.readline() not in (b"end_header\n", b""):
            pass
        return np.fromfile(stream, "<f4").reshape(-1, 3).astype(np.float64)


def _format_ply_header(encoding: str, count: int) -> str:
    properties = "".join(f"property float {axis}\n" for axis in "xyz")
    return f"ply\nformat {encoding} 1.0\nelement vertex {count}\n{properties}end_header"


def _write_ply_with_numpy(points: np.ndarray, path: Path) -> None:
    with path.open("wb") as stream:
        stream.write(f"{_format_ply_header('binary_little_endian', len(points))}\n".encode())
        points.astype("<f4").tofile(stream)


def _read_bin_with_numpy(path: Path) -> np.ndarray:
    return np.fromfile(path, "<f4").reshape(-1, 4)[:, :3].astype(np.float64)


def _write_bin_with_numpy(points: np.ndarray, path: Path) -> None:
    rows = np.zeros((len(points), 4), "<f4")
    rows[:, :3] = points
    rows.tofile(path)


def _generate_las_cases(format_name: str, path: Path, points: np.ndarray) -> Iterator[Case]:
    backend = laspy.LazBackend.LazrsParallel
    las = laspy.create(point_format=7, file_version="1.4")
    las.header.scales = np.full(3, 0.001)
    las.header.offsets = np.array([500_000.0, 5_000_000.0, 0.0])
    las.xyz = points + las.header.offsets
    las.gps_time = np.arange(len(points)) * 1e-5
    las.intensity = las.red = las.green = las.blue = (las.Z & 0xFFF).astype(np.uint16)
    las.return_number = las.number_of_returns = np.ones(len(points), np.uint8)

    def write_las(coordinates: np.ndarray, target: Path) -> None:
        las.x, las.y, las.z = coordinates.T
        las.write(target, laz_backend=backend if format_name == "LAZ" else None)

    def read_las(file: Path) -> np.ndarray:
        return laspy.read(file, laz_backend=backend).xyz

    return _generate_format_cases(format_name, path, las.xyz, "laspy, parallel", read_las, write_las)


def _generate_e57_cases(path: Path, points: np.ndarray) -> Iterator[Case]:
    """One scan with a translation, intensity and colour."""
    axis_names = [f"cartesian{axis}" for axis in "XYZ"]
    translation = np.array([500_000.0, 5_000_000.0, 0.0])
    levels = (np.arange(len(points)) % 256).astype(np.uint8)
    attributes: dict[str, np.ndarray] = dict.fromkeys(("colorRed", "colorGreen", "colorBlue"), levels)
    attributes["intensity"] = levels / np.float32(255)
    attributes["cartesianInvalidState"] = np.zeros(len(points), np.int8)

    def write_scan(coordinates: np.ndarray, target: Path) -> None:
        columns = dict(zip(axis_names, (coordinates - translation).T, strict=True))
        with pye57.E57(str(target), "w") as file:
            file.write_scan_raw(columns | attributes, translation=translation)

    def read_scan(source: Path) -> np.ndarray:
        with pye57.E57(str(source)) as file:
            scan = file.read_scan(0, intensity=True, colors=True)
        return np.column_stack([scan[name] for name in axis_names])

    return _generate_format_cases("E57", path, points + translation, "pye57", read_scan, write_scan)


def _read_with_plyfile(path: Path) -> np.ndarray:
    vertices = PlyData.read(path)["vertex"]
    return np.stack([vertices[axis] for axis in "xyz"], axis=1, dtype=np.float64)


def _write_ascii_with_plyfile(points: np.ndarray, path: Path) -> None:
    vertices = points.astype("f4").view([(axis, "f4") for axis in "xyz"])[:, 0]
    PlyData([PlyElement.describe(vertices, "vertex")], text=True).write(path)


def _make_command_case(directory: Path, points: np.ndarray) -> Case:
    source = directory / "a.ply"
    target = directory / "b.ply"
    n = min(SAMPLE_COUNT, len(points))
    _write_ply_with_numpy(points, source)

    def run_python(*arguments: object) -> None:
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)

    def check_output(_: None) -> bool:
        from wfcli.ops.reference import fps

        expected = fps(torch.from_numpy(points)[None], min(n, 8))[0].numpy()
        actual = _read_with_plyfile(target)
        return len(actual) == n and np.array_equal(actual[: len(expected)], points[expected])

    script = partial(run_python, "-c", FPSAMPLE_SCRIPT, source, target, n)
    skip_reason = "needs 128 points" if len(points) < 128 else None
    return Case(
        f"wf sample with start-up, {len(points):,} points to {n:,}",
        [Implementation("wf", partial(run_python, "-m", "wfcli", "sample", source, "-o", target, "-n", n))],
        [Implementation("plyfile and fpsample", script, required_module="fpsample", skip_reason=skip_reason)],
        check_output,
        "the reference, on the first indices",
    )
