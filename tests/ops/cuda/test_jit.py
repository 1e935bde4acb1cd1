"""Compilation with the real NVRTC, and the checks and errors of `jit.launch`."""

import logging
import struct
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from tests.ops.clouds import make_cloud
from tests.ops.cuda import emulator
from wfcli import ops
from wfcli.errors import WfError, get_exhausted_memory
from wfcli.ops import cache, reference
from wfcli.ops.cuda import backend, driver, jit

# Not importorskip: a broken installation must not pass for kernels that compile.
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC on Linux only")

EMD_DEFINES = {"THREADS": backend.EMD_THREADS, **backend.EMD_DEFINES}
DEFINES_BY_SOURCE = {
    "knn": [{"RANKS": 1}, {"RANKS": 32}],
    "pruned_knn": [{"RANKS": 1, "IS_BALL_QUERY": False}, {"RANKS": 32, "IS_BALL_QUERY": True}],
    "fps": [{"THREADS": 1024, "PER_THREAD": 16}, {"PER_THREAD": 4}],
    "pruned_fps": [{"THREADS": 1024, "PER_THREAD": 4}],
    "emd": [EMD_DEFINES | {"SHARED_CAPACITY": capacity} for capacity in (0, backend.EMD_SHARED_CAPACITY)],
}
SOURCE_NAMES = sorted({path.stem for path in jit.SOURCE_DIRECTORY.glob("*.cu")} - {"common"})


def make_variant(name, **defines):
    return jit.Variant(name, name, tuple(({"THREADS": 128} | defines).items()))


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("WF_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("name", SOURCE_NAMES)
def test_every_source_compiles(name):
    """Each source compiles on both sides of the architecture switch, and each variant on one."""
    variants = DEFINES_BY_SOURCE.get(name, [{}])
    for defines, capability in [(variants[0], (7, 5)), (variants[-1], (9, 0))]:
        assert jit.compile_variant(make_variant(name, **defines), capability).startswith(b"\x7fELF")


def test_gpu_newer_than_nvrtc_gets_ptx_without_fused_arithmetic():
    code = jit.compile_variant(make_variant("ball_query"), (99, 0))
    assert b".entry ball_query" in code and code.endswith(b"\0")
    assert b"mul.rn.f32" in code and b"fma." not in code


def test_corrupt_cache_entry_is_compiled_again(cache_directory, caplog):
    def is_compiled():
        caplog.clear()
        cache.log_compilation_once.cache_clear()
        with caplog.at_level(logging.INFO, "wfcli"):
            assert jit.compile_variant(make_variant("ball_query"), (9, 0)).startswith(b"\x7fELF")
        return "compiling CUDA" in caplog.text

    assert is_compiled() and not is_compiled()
    (entry_path,) = cache_directory.iterdir()
    entry_path.write_bytes(entry_path.read_bytes()[:-9])
    assert is_compiled() and not is_compiled()


def test_emulator_detects_a_missing_barrier(emulated_cuda, monkeypatch):
    read_source = jit.read_source
    monkeypatch.setattr(jit, "read_source", lambda *args: read_source(*args).replace("__syncthreads();", ""))
    monkeypatch.setattr(emulator, "compile_library", emulator.compile_library.__wrapped__)
    points = make_cloud(1, 300)
    assert not torch.equal(ops.nearest_indices(points, points, 2), reference.knn(points, points, 2)[1])


def test_shuffle_reductions_of_older_gpus(emulated_cuda, monkeypatch):
    monkeypatch.setattr(jit, "enqueue", partial(emulator.enqueue, architecture=750))
    points = make_cloud(1, 300, 1, "lattice")
    assert torch.equal(ops.fps(points, 50), reference.fps(points, 50))


@pytest.mark.parametrize(
    ("position", "invalid_value", "message"),
    [
        (0, torch.zeros(1, 4, 3).double(), "`points` must be a contiguous float"),
        (0, torch.zeros(1, 3, 4).mT, "`points` must be a contiguous float"),
        (0, 0, "`points` must be float"),
        (1, 4.0, "`point_count` must be int"),
        (1, 2**31, "2147483647"),
        (3, torch.zeros(1, 2, dtype=torch.int32), "`indices` must be a contiguous long long"),
        (3, torch.zeros(1, 2, dtype=torch.int64, device="meta"), "`indices` must be .* on cpu"),
        (slice(1, 2), [], "cannot take 3 arguments"),
    ],
)
def test_arguments_are_checked_against_the_declaration(position, invalid_value, message):
    arguments = [torch.zeros(1, 4, 3), 4, 2, torch.zeros(1, 2, dtype=torch.int64)]
    arguments[position] = invalid_value
    with pytest.raises((TypeError, struct.error), match=message):
        jit.launch("fps", 1, 128, *arguments, PER_THREAD=4)


@pytest.fixture
def launches(monkeypatch):
    """Replace the calls that need a GPU, and list the launches."""
    calls = []

    def load_kernel(code, name, device_index):
        return SimpleNamespace(launch=lambda *arguments: calls.append((name, device_index, *arguments)))

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda index: SimpleNamespace(cuda_stream=70 + index))
    monkeypatch.setattr(driver, "load_kernel", load_kernel)
    monkeypatch.setattr(jit, "_load_kernel", jit._load_kernel.__wrapped__)
    return calls


def enqueue_fps(points, **defines):
    jit.enqueue(make_variant("fps", **defines), torch.device("cuda:1"), 5, 128, [points, 4, 2, points])


def test_launch_uses_the_current_stream_of_the_tensors_device(launches):
    points = torch.zeros(3)
    enqueue_fps(points, PER_THREAD=4)
    packed_arguments = struct.pack("=4Q", points.data_ptr(), 4, 2, points.data_ptr())
    assert launches == [("fps", 1, 5, 128, 71, packed_arguments)]


def test_compile_error_is_one_line_with_the_log(launches):
    with pytest.raises(WfError, match=r"^fps.cu failed [^\n]*PER_THREAD[^\n]*$"):
        enqueue_fps(torch.zeros(3))


def test_gpu_older_than_nvrtc_is_named(launches, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (3, 0))
    with pytest.raises(WfError, match=r"this GPU has 3\.0; install a torch built for an older CUDA"):
        enqueue_fps(torch.zeros(3), PER_THREAD=4)


def test_missing_cuda_bindings_is_named(launches, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(WfError, match="install the cuda-bindings"):
        enqueue_fps(torch.zeros(3), PER_THREAD=4)


def test_driver_out_of_memory_is_reported_as_such(launches, monkeypatch):
    def load_kernel(*arguments):
        raise RuntimeError("cuModuleLoadData returned CUDA_ERROR_OUT_OF_MEMORY")

    monkeypatch.setattr(driver, "load_kernel", load_kernel)
    with pytest.raises(WfError) as raised:
        enqueue_fps(torch.zeros(3), PER_THREAD=4)
    assert get_exhausted_memory(raised.value) == "GPU memory"
