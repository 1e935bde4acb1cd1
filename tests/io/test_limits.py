"""Input past a size limit is rejected in one line, before its points are read."""

import os
import re
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch

import wfcli
from tests.io import test_damage
from wfcli import io, ops
from wfcli.errors import FileError, UsageError, WfError

MEMORY_LIMITED_SCRIPT = """
import resource, sys, h5py, laspy, torch
from wfcli.cli.main import run
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, resource.getrlimit(resource.RLIMIT_AS)[1]))
print(*[run(line.split()) for line in sys.argv[1:]])
"""
FILE_NAMES = ["a.ply", "ascii.ply", "a.pcd", "ascii.pcd", "a.las", "a.laz", "a.bin", "a.npy", "a.pts", "a.h5"]

path = test_damage.path


def write_sparse_file(path, count):
    """Write a valid header and a sparse body of `count` points."""
    encoding = "ascii" if path.stem == "ascii" else "binary"
    row_bytes = 12
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            file.create_dataset("data", (count, 3), "f4", dcpl=settings, fill_time="never")
        return
    if path.suffix == ".npy":
        np.lib.format.open_memmap(path, "w+", np.float32, (count, 3))
        return
    if path.suffix in (".las", ".laz"):
        io.write(np.eye(3), path)
        header = bytearray(path.read_bytes())
        row_bytes = 30
        header[247:255] = count.to_bytes(8, "little")
    elif path.suffix == ".ply":
        properties = "".join(f"property float {axis}\n" for axis in "xyz")
        encoding = encoding.replace("binary", "binary_little_endian")
        header = f"ply\nformat {encoding} 1.0\nelement vertex {count}\n{properties}end_header\n".encode()
    elif path.suffix == ".pcd":
        header = f"FIELDS x y z\nPOINTS {count}\nDATA {encoding}\n".encode()
    elif path.suffix == ".pts":
        header = f"{count}\n".encode() + b"1 2 3\n" * 200
    else:
        header = b""
        row_bytes = 16
    with path.open("wb") as stream:
        stream.write(header)
        stream.truncate(len(header) + count * row_bytes)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_rejection_needs_no_memory(tmp_path):
    expected = {}
    for name in FILE_NAMES:
        write_sparse_file(tmp_path / name, 2**32)
        expected[f"sample {name} -o out.ply"] = (
            f"{name}: has 4,294,967,296 points, and the limit is 4,294,967,295"
        )
    expected["sample a.npy -o out.ply"] = (
        "a.npy: not enough memory"  # Mapping it counts against the memory limit.
    )
    write_sparse_file(tmp_path / "b.ply", 2**30)
    for line in ("sample b.ply -o out.ply -n 5", "eval b.ply b.ply", "complete b.ply -o out.ply"):
        expected[line] = "b.ply: has 1,073,741,824 points, and the limit is 1,073,741,823"
    # Within the limit, and its records would fit under the memory limit, but not with their coordinates.
    write_sparse_file(tmp_path / "c.ply", 50_000_000)
    expected["sample c.ply -o out.ply"] = "c.ply: not enough memory"
    expected["complete a.laz -o out.ply"] = "a.laz: has 4,294,967,296 points, and the limit is"
    usage = {
        "complete b.ply -o out.ply --points 10000001": "from 0 to 10,000,000",
        "sample b.ply -o out.ply --method surface -n 134217728": "at most 134,217,727 points",
        "sample b.ply -o out.ply --method scan -n 4194305": "at most 4,194,304 points",
    }
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *expected, *usage],
        cwd=tmp_path,
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
    )
    for line, fragment in zip(process.stderr.splitlines(), (expected | usage).values(), strict=True):
        assert fragment in line
    assert process.stdout.split() == ["1"] * len(expected) + ["2"] * len(usage)
    assert not (tmp_path / "out.ply").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_complete_rejects_from_the_header_without_importing_torch(tmp_path):
    write_sparse_file(tmp_path / "b.ply", 2**30)
    code = MEMORY_LIMITED_SCRIPT.replace(", torch", "") + "print('torch' in sys.modules)"
    command = [sys.executable, "-c", code, "complete b.ply -o out.ply"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert "b.ply: has 1,073,741,824 points, and the limit is 1,073,741,823" in process.stderr
    assert process.stdout.split() == ["1", "False"]


@pytest.mark.parametrize("path", [*FILE_NAMES, "binary_compressed.pcd", "a.csv", "a.e57"], indirect=True)
def test_limit_is_inclusive(path):
    assert len(io.read(path, max_points=50)) == 50
    with pytest.raises(FileError, match=re.escape(path.name) + ": has 50 points"):
        io.read(path, max_points=49)


def test_python_calls_check_limits_before_copying():
    with pytest.raises(WfError, match="the limit is 1,073,741,823"):
        wfcli.complete(np.broadcast_to(np.zeros(3), (2**30, 3)))
    points = torch.zeros(1, 1, 3).expand(1, 2**20 + 1, 3)
    with pytest.raises(UsageError, match="at most 1,048,576 points"):
        ops.emd(points, points)
