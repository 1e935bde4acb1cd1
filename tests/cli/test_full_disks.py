"""Writes that fail or are interrupted: to outputs, to caches and to the standard streams."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import trimesh

from tests.cli.files import list_files
from wfcli import io
from wfcli.cli import main
from wfcli.data.datasets import cache as data_cache
from wfcli.data.datasets.samples import Source
from wfcli.errors import FileError
from wfcli.io.atomic_write import write_atomically
from wfcli.ops import cache

resource = pytest.importorskip("resource")
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
WF = [sys.executable, "-m", "wfcli"]


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for number in range(3):
        np.save(f"in/{number}.npy", np.random.default_rng(number).random((3000, 3), np.float32))
    return sorted(Path("in").iterdir())


@contextmanager
def limit_file_size(size):
    """The system refuses to let any file grow past `size` bytes."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


@pytest.mark.parametrize("suffix", sorted({*io.CLOUD_SUFFIXES, *io.MESH_SUFFIXES}))
def test_disk_full_at_any_byte_keeps_the_previous_output(suffix, capsys):
    trimesh.creation.icosphere(3).export("in/ball.stl")
    Path("out").mkdir()
    target = Path(f"out/result{suffix}")
    arguments = ["sample", "in/0.npy" if suffix in io.CLOUD_SUFFIXES else "in/ball.stl", "-o", str(target)]
    assert main.run(arguments) == 0
    previous_content = target.read_bytes()
    for size in (0, 500, len(previous_content) // 2, len(previous_content) - 1):
        capsys.readouterr()
        with limit_file_size(size):
            status = main.run(arguments)
        assert (status, list_files("out"), target.read_bytes()) == (1, [target.name], previous_content), size
        line = capsys.readouterr().err.splitlines()[-1]
        assert line.startswith(f"wf: error: {target}: ") and "free disk space" in line and len(line) < 120


def test_disk_full_keeps_the_previous_training_state(capsys):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1/surface.zip", "run")
    previous_content = Path("run/state.pt").read_bytes()
    resume = ["train", "--resume", "--out=run", "--device=cpu"]
    with limit_file_size(len(previous_content) * 3 // 4):  # The checkpoint fits, and the state does not.
        assert main.run(resume) == 1
    assert capsys.readouterr().err.endswith("state.pt: File too large; free disk space, or write elsewhere\n")
    assert Path("run/state.pt").read_bytes() == previous_content
    assert main.run(resume) == 0


@needs_full_device
@pytest.mark.parametrize("arguments", ["--help", "sample in -o out --json"])
def test_full_stdout_is_reported_and_all_files_are_written(arguments):
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*WF, *arguments.split()], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith("wf: error: standard output: No space left on device; send it elsewhere\n")
    assert arguments == "--help" or list_files("out") == list_files("in")


@pytest.mark.parametrize(
    ("arguments", "stream", "status", "expected_text"),
    [
        ("--help", "stdout", 141, ""),
        ("sample in -o out", "stdout", 141, "wf: 3 done\n"),
        ("sample in/0.npy none.npy in/1.npy in/2.npy -o out --json", "stdout", 1, "1 failed: none.npy\n"),
        ("sample in -o out", "stderr", 0, "out/2.npy: 3,000 points\n"),
    ],
)
def test_closed_pipe_is_silent_and_all_files_are_written(arguments, stream, status, expected_text):
    reader, writer = os.pipe()
    os.close(reader)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: writer}
    result = subprocess.run([*WF, *arguments.split()], text=True, **streams)
    os.close(writer)
    other_text = result.stderr if stream == "stdout" else result.stdout
    assert (result.returncode, other_text[-len(expected_text) :]) == (status, expected_text)
    assert arguments == "--help" or list_files("out") == list_files("in")


SIGNAL_DURING_WRITE_SCRIPT = """
import contextlib, os
from wfcli.cli.main import main
from wfcli.io.formats import npy
@contextlib.contextmanager
def write_with_signal(path, write_atomically=npy.write_atomically):
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(b"partial")
        os.kill(os.getpid(), {number})
        yield temporary_path
npy.write_atomically = write_with_signal
main()
"""


@pytest.mark.parametrize(("number", "status"), [("SIGKILL", -9), ("SIGINT", -2), ("SIGTERM", 143)])
def test_signal_during_a_write_leaves_a_complete_file(number, status, scans):
    np.save("out.npy", np.eye(3))
    code = SIGNAL_DURING_WRITE_SCRIPT.format(number=int(getattr(signal, number)))
    result = subprocess.run(
        [sys.executable, "-c", code, "sample", scans[0], "-o", "out.npy", "--overwrite"],
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (status, "")
    if number == "SIGKILL":
        assert np.array_equal(np.load("out.npy"), np.eye(3))
    else:
        assert np.array_equal(np.load("out.npy"), np.load(scans[0]))
        assert list_files(".") == ["in/0.npy", "in/1.npy", "in/2.npy", "out.npy"]


def test_truncated_or_damaged_kernel_is_a_cache_miss(caplog, monkeypatch):
    monkeypatch.setenv("WF_CACHE_DIR", "kernels")
    path = cache.get_entry_path("kernel", 1)
    code = bytes(range(256))
    with limit_file_size(100):
        cache.write_entry(path, code)
    assert (list_files("kernels"), "WF_CACHE_DIR" in caplog.text) == ([], True)
    cache.write_entry(path, code)
    intact = path.read_bytes()
    assert cache.read_entry(path) == code
    for damaged in (b"", intact[:20], intact[:-1], intact[:-1] + b"\0", bytes(len(intact))):
        path.write_bytes(damaged)
        assert cache.read_entry(path) is None


def test_full_data_cache_names_its_variable_and_stale_temporary_files_are_removed(scans, monkeypatch):
    def refuse(path):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setenv("WF_DATA_CACHE", "cache")
    sources = [Source(path) for path in scans]
    with pytest.raises(FileError, match=r"cache: .*full.*WF_DATA_CACHE"), limit_file_size(50_000):
        data_cache.load_cached_clouds(sources, "shapes", "label")
    assert not [name for name in list_files("cache") if not name.endswith(".lock")]

    stem = Path("cache") / cache.get_entry_path("clouds", "shapes", "label").name
    with (
        write_atomically(stem.with_suffix(".f32")) as private_temporary,
        write_atomically("cache/another.f32") as other_temporary,
    ):
        pass
    private_temporary.touch()
    other_temporary.touch()
    assert len(data_cache.load_cached_clouds(sources, "shapes", "label")[2]) == 3000
    assert (private_temporary.exists(), other_temporary.exists()) == (False, True)

    monkeypatch.setattr(data_cache, "FileLock", refuse)
    assert len(data_cache.load_cached_clouds(sources, "shapes", "label")[2]) == 3000
