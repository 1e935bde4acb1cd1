"""Out of memory, no home directory, unusual names, newer formats and bugs: one line each, no data loss."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import wfcli
from tests import miniatures as mini
from wfcli.cli import main
from wfcli.errors import FileError, WfError, get_exhausted_memory
from wfcli.ops import cache

EXAMPLE = Path("examples/scan.ply").absolute()
TRAIN = "train --model=leap --epochs=1 --device=cpu " + " ".join(
    f"--set={key}={value}" for key, value in (mini.BRIEF | mini.TINY["leap"] | {"epoch_pairs": 4}).items()
)
GPU_OUT_OF_MEMORY = "CUDA out of memory. Tried to allocate 2.00 GiB.\nGPU 0 has a total capacity of 7.79 GiB"


@pytest.fixture
def run_with_scans(run_command):
    """Runs `wf` beside three scans, and returns its status and its error lines."""
    Path("in").mkdir()
    points = wfcli.read(EXAMPLE).points
    for number, name in enumerate("abc"):
        np.save(f"in/{name}.npy", points[:: 20 + number])

    def run_with_scans(command_line):
        result = run_command(command_line)
        lines = result.stderr.replace(os.sep, "/").splitlines()
        assert all(line.startswith("wf: ") for line in lines)
        return result.status, "".join(line for line in lines if "error" in line)

    return run_with_scans


def create_failing_function(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.mark.parametrize(
    ("line", "patch_target", "subject", "hint"),
    [
        ("complete in/a.npy -o out.ply", "torch.nn.Linear.forward", "in/a.npy: ", "split"),
        ("complete in -o out --model=tiny", "torch.nn.Module.load_state_dict", "tiny: ", "free"),
        ("sample in/a.npy -o out.ply -n 9", "wfcli.sampling.sample", "in/a.npy: ", "lower -n"),
        (f"{TRAIN} --out=mine", "torch.Tensor.backward", "mine: ", "--set batch="),
        ("eval in/a.npy in/b.npy", "wfcli.evaluation.metrics.distances.match_clouds", "in/a.npy: ", "thin"),
        ("bench --op=knn", "wfcli.benchmarks.harness.run_op", "", "--points"),
    ],
)
def test_gpu_out_of_memory_names_the_file_and_the_remedy(
    run_with_scans, monkeypatch, line, patch_target, subject, hint
):
    mini.write_checkpoint(Path("tiny"), frame="scan")
    monkeypatch.setattr(patch_target, create_failing_function(torch.OutOfMemoryError(GPU_OUT_OF_MEMORY)))
    status, message = run_with_scans(line)
    assert (status, Path("out.ply").exists()) == (1, False)
    assert f"{subject}not enough GPU memory; " in message
    assert hint in message and message.endswith("--device cpu")


def test_file_too_large_for_the_gpu_does_not_fail_its_group(run_with_scans, monkeypatch):
    from wfcli.completion import pipeline

    def complete_with_memory_limit(scans, *others, complete_files=pipeline.complete_files):
        if sum(len(scan.cloud) for scan in scans) >= len(np.load("in/a.npy")):
            raise torch.OutOfMemoryError(GPU_OUT_OF_MEMORY)
        return complete_files(scans, *others)

    mini.write_checkpoint(Path("tiny"), frame="scan")
    monkeypatch.setattr(pipeline, "complete_files", complete_with_memory_limit)
    monkeypatch.setattr("wfcli.completion.predict.SCANS_AT_ONCE", {"cpu": 16})
    status, message = run_with_scans("complete in -o out --format=ply --model=tiny --device=cpu")
    assert (status, message.count("error"), "in/a.npy: not enough GPU memory" in message) == (1, 1, True)
    assert sorted(path.name for path in Path("out").iterdir()) == ["b.ply", "c.ply"]


def test_out_of_memory_is_recognised_for_each_library():
    for allocate in (torch.empty, np.empty, bytearray):
        with pytest.raises((MemoryError, RuntimeError)) as raised:
            allocate(2**56)
        assert get_exhausted_memory(raised.value) == "memory"
    for message in ("CUDA error: out of memory", "CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED"):
        wrapped = WfError("knn.cu failed to compile or launch")
        wrapped.__cause__ = RuntimeError(message)
        assert get_exhausted_memory(wrapped) == "GPU memory"
    assert get_exhausted_memory(FileError("CUDA out of memory.ply", "the file is empty")) is None


MEMORY_LIMIT_SCRIPT = """
import resource, sys, torch
from wfcli.cli.main import run
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**31, resource.getrlimit(resource.RLIMIT_AS)[1]))
print(*[run(line.split()) for line in sys.argv[1:]], file=sys.stderr)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_each_command_reports_a_memory_limit(run_with_scans):
    with Path("huge.bin").open("wb") as sparse:
        sparse.truncate(2**33)
    lines = ["complete huge.bin -o out.ply", "sample huge.bin in/a.npy -o out", "eval huge.bin in/a.npy"]
    lines += [f"{TRAIN} --set=width=65536 --out=mine", "bench --op=knn --points=2000000000 --device=cpu"]
    result = subprocess.run(
        [sys.executable, "-c", MEMORY_LIMIT_SCRIPT, *lines],
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    messages = [line.split(";")[0] for line in result.stderr.splitlines() if "error" in line]
    subjects = ["huge.bin: "] * 3 + ["mine: ", ""]
    assert messages == [f"wf: error: {subject}not enough memory" for subject in subjects]
    assert result.stderr.endswith("1 1 1 1 1\n") and Path("out/a.npy").exists()


def test_files_of_a_newer_format_are_refused_and_unchanged(run_with_scans):
    Path("new").mkdir()
    metadata = {"wf": json.dumps({"format_version": 99})}
    safetensors.torch.save_file({"weight": torch.ones(1)}, "new/model.safetensors", metadata)
    torch.save({"format_version": 99}, "new/state.pt")
    before = {path: path.read_bytes() for path in Path("new").iterdir()}
    for line in ("complete in -o out --model=new", "eval --model=new", "train --init=new --out=out"):
        status, message = run_with_scans(line)
        assert status == 1 and "model.safetensors: the checkpoint is in a newer format" in message
    status, message = run_with_scans("train --resume --out=new")
    assert status == 1 and "state.pt: the state is in a newer format" in message
    assert {path: path.read_bytes() for path in Path("new").iterdir()} == before


def test_bug_prints_one_line_unless_wf_traceback_is_set(run_with_scans, monkeypatch, capsys):
    monkeypatch.setattr(
        "wfcli.evaluation.metrics.distances.match_clouds", create_failing_function(KeyError("lost"))
    )
    status, message = run_with_scans("eval in/a.npy in/b.npy")
    assert status == 1 and "in/a.npy: unexpected KeyError at test_faults.py:" in message
    monkeypatch.setenv("WF_TRACEBACK", "1")
    assert main.run(["eval", "in/a.npy", "in/b.npy"]) == 1
    assert "in score_files" in capsys.readouterr().err


FAILING_THREAD_SCRIPT = """
import threading, wfcli.sampling
from wfcli.cli.main import main
def sample(cloud, *arguments):
    thread = threading.Thread(target=open, args=["no/events", "w"])
    thread.start()
    thread.join()
    return cloud
wfcli.sampling.sample = sample
main()
"""


def test_exception_in_a_library_thread_prints_one_line(run_with_scans):
    command = [sys.executable, "-c", FAILING_THREAD_SCRIPT, "sample", "in/a.npy", "-o", "out.npy", "-n", "9"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr == "wf: error: no/events: No such file or directory\n"


FINALISER_SCRIPT = """
import signal, time, wfcli.sampling
from wfcli.cli.main import main
class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
def sample(*arguments):
    Finalised()
    for _ in range(2000):
        time.sleep(0.01)
wfcli.sampling.sample = sample
main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_sigint_is_not_lost_inside_a_finaliser(run_with_scans):
    command = [sys.executable, "-c", FINALISER_SCRIPT, "sample", "in/a.npy", "-o", "out.ply", "-n", "9"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (-2, "")


def test_without_a_home_the_cache_is_not_in_the_working_directory(monkeypatch):
    pwd = pytest.importorskip("pwd")
    for name in ("HOME", "XDG_CACHE_HOME", "WF_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", create_failing_function(KeyError("no such user")))
    assert cache.get_cache_directory() == Path("/.cache/wfcli")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
@pytest.mark.parametrize(
    ("locale", "expected"),
    [
        ({"PYTHONUTF8": "1", "PYTHONIOENCODING": "utf-8:strict"}, "é 点".encode()),
        ({"PYTHONUTF8": "1", "PYTHONIOENCODING": "latin-1"}, b"\xe9 \\u70b9"),
        ({"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "LC_ALL": "C"}, "é 点".encode()),
    ],
)
def test_names_are_printed_in_any_locale(run_with_scans, locale, expected):
    for old, new in [("a", "é 点".encode()), ("b", b"caf\xe9")]:
        Path(f"in/{old}.npy").rename(os.fsdecode(b"in/%s.npy" % new))
    command = [sys.executable, "-m", "wfcli", "sample", "in", "-o", "out [1]"]
    lines = subprocess.check_output(command, env=os.environ | locale).splitlines()
    assert [line.split(b".npy")[0] for line in lines] == [
        b"out [1]/" + name for name in (b"c", b"caf\xe9", expected)
    ]


@pytest.mark.parametrize("name", ["é [a-z] (1) {x} 点 %s", *["caf\udce9"] * (sys.platform == "linux")])
def test_every_command_accepts_unusual_names(name, tmp_path, monkeypatch, capfdbinary):
    monkeypatch.chdir(tmp_path)
    directory = Path(name)
    for kind, points in [("partial", mini.create_view), ("complete", mini.create_shape)]:
        for number in "12":
            mini.write_cloud(directory / "pairs" / kind / f"{name}{number}.npy", points(number))
    shutil.copy(EXAMPLE, scan := f"{directory / name}.ply")
    pairs = directory / "pairs"
    model = directory / "run"
    for line, *arguments in [
        ("sample -n 300", scan, f"-o{directory / name}.h5"),
        ("sample", f"{directory / name}.h5", f"-o{directory / name}.laz"),
        (f"{TRAIN} --dataset=folder", f"--data={pairs}", f"--out={directory / 'run'}"),
        ("train --resume --epochs=2", f"--out={directory / 'run'}"),
        ("complete --points=9", f"{directory / name}.laz", f"-o{directory}/out/", f"--model={model}"),
        ("eval --metrics=cd_l1", f"{pairs}/partial", f"{pairs}/complete", f"--report={directory}/report"),
    ]:
        assert main.run([*line.split(), *arguments]) == 0, capfdbinary.readouterr().err
    assert len(wfcli.read(directory / "out" / f"{name}.laz")) == 309
    scores = json.loads((directory / "report" / "scores.json").read_text())
    assert [sample["name"] for sample in scores["samples"]] == [f"{name}1", f"{name}2"]
