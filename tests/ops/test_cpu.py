"""The numpy entry points, threads, and the kernel cache."""

import ctypes
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.ops.clouds import KINDS, make_cloud
from wfcli import ops
from wfcli.errors import UsageError
from wfcli.ops import cpu, reference
from wfcli.ops.cpu import farthest_point_sampling, threads
from wfcli.ops.cpu.tree import CHILD, MAX_DEPTH, build_tree

# The quickest kernel to compile.
FIRST_USE_SCRIPT = """
import logging, numpy
logging.basicConfig(level=logging.INFO)
from wfcli.ops.cpu.layout import convert_to_columns
print(convert_to_columns(numpy.ones((2, 3), numpy.float32))[:, :2].sum())
"""


def run_python(code, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    return process


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_numpy_entry_points(dtype):
    grid = (make_cloud(1, 500) * 1000).round()
    points = (grid[0].numpy() + np.float64(0 if dtype == np.float32 else 2e9)).astype(dtype)
    points.flags.writeable = False
    distances, indices = cpu.knn(points[::2], np.asfortranarray(points), 3)
    expected = reference.knn(grid[:, ::2], grid, 3)
    assert np.array_equal(distances, expected[0][0]) and np.array_equal(indices, expected[1][0])
    assert np.array_equal(cpu.fps(points, 120), reference.fps(grid, 120)[0])


def test_numpy_entry_points_check_their_arguments():
    with pytest.raises(UsageError, match=r"\(3, 9\); expected \(points, 3\)"):
        cpu.fps(np.zeros((3, 9)), 2)
    with pytest.raises(UsageError, match="k = 10"):
        cpu.knn(np.zeros((9, 3)), np.zeros((9, 3)), 10)


def test_kernels_run_without_torch():
    run_python("""
import sys, numpy
from wfcli.ops import cpu
points = numpy.random.default_rng(0).random((20_000, 3))
assert (cpu.knn(points, points, 4)[1][:, 0] == numpy.arange(20_000)).all() and cpu.fps(points, 9)[0] == 0
assert "torch" not in sys.modules
""")


def test_eager_calls_load_no_compiler():
    ops.fps(make_cloud(1, 9), 2)  # Fills the cache.
    loaded = run_python("""
import sys, torch
from wfcli import ops
ops.fps(torch.rand(1, 9, 3), 2)
print({"torch._dynamo", "wfcli.ops.runtime.custom_ops", "scipy.linalg"} & set(sys.modules))
""").stdout
    assert loaded == "set()\n"


def test_kernel_cache_is_reused_and_repaired(tmp_path):
    def count_compilations():
        process = run_python(FIRST_USE_SCRIPT, WF_CACHE_DIR=tmp_path)
        assert process.stdout == "6.0\n"
        return process.stderr.count("compiling CPU kernels")

    # A run that is killed while it compiles must leave nothing that blocks the next.
    environment = os.environ | {"WF_CACHE_DIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", FIRST_USE_SCRIPT], stderr=subprocess.PIPE, env=environment
    ) as first:
        assert b"compiling" in first.stderr.readline()
        first.kill()
    count_compilations()
    (entry_path,) = tmp_path.glob("wfcli*")
    assert count_compilations() == 0
    entry_path.write_bytes(entry_path.read_bytes()[:500])
    assert count_compilations() == 1


def test_a_cache_that_cannot_be_written_is_only_a_warning(tmp_path):
    (tmp_path / "file").touch()  # Unlike permissions, this stops root too.
    process = run_python(FIRST_USE_SCRIPT, WF_CACHE_DIR=tmp_path / "file" / "cache")
    assert process.stdout == "6.0\n" and "set WF_CACHE_DIR" in process.stderr


def test_a_processor_without_wide_vectors_gives_the_same_indices(tmp_path):
    points = make_cloud(1, 600, 1, "lattice")
    np.save(tmp_path / "points.npy", points[0])
    code = f"""
import numpy
from wfcli.ops import cpu
points = numpy.load({str(tmp_path / "points.npy")!r})
print([cpu.knn(points, points, 3)[1].tolist(), cpu.fps(points, 200).tolist()])
"""
    expected = [reference.knn(points, points, 3)[1][0].tolist(), reference.fps(points, 200)[0].tolist()]
    assert run_python(code, NUMBA_CPU_NAME="generic").stdout == f"{expected}\n"


@pytest.mark.parametrize("kind", KINDS)
def test_a_sweep_selects_the_samples_of_the_reference(kind, monkeypatch):
    points = make_cloud(1, 3000, 2, kind)
    expected = reference.fps(points, 3000)[0].numpy()
    monkeypatch.setattr(farthest_point_sampling, "MIN_SWEPT_POINTS", 0)
    for leaf_size, max_deferred_keys in ((160, 1024), (5, 2)):
        monkeypatch.setattr(farthest_point_sampling, "LEAF_SIZE", leaf_size)
        monkeypatch.setattr(farthest_point_sampling, "MAX_DEFERRED_KEYS", max_deferred_keys)
        for n in (100, 700, 3000):
            assert np.array_equal(cpu.fps(points[0].numpy(), n), expected[:n])


def test_the_deepest_tree_fits_the_search_stack():
    sizes = 2.0 ** np.arange(-149, 128)
    points = np.concatenate([sign * sizes[:, None] * axis for axis in np.eye(3) for sign in (1, -1)])
    tree = build_tree(points.astype(np.float32), 1)
    level = np.array([0])
    levels = 0
    while len(level):
        children = tree.nodes[level, CHILD][tree.nodes[level, CHILD] > 0]
        level = np.concatenate([children, children + 1])
        levels += 1
    assert 250 < levels < MAX_DEPTH
    assert sorted(tree.order) == list(range(len(points)))


@pytest.fixture(params=["OpenMP", "Python threads"])
def three_threads(request, monkeypatch, single_thread):
    torch.set_num_threads(3)
    if request.param == "Python threads":
        monkeypatch.setattr(threads, "_find_openmp_entry", lambda: None)


def test_worker_count_equals_torchs_thread_count(three_threads):
    barrier = threading.Barrier(3, timeout=60)

    def wait_for_others(item):
        barrier.wait()
        return item, threading.get_ident()

    items, workers = zip(
        *threads.run_tasks(wait_for_others, [(item,) for item in range(6)], 1e9), strict=True
    )
    assert items == tuple(range(6)) and len(set(workers)) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="torch uses GNU OpenMP on Linux")
def test_openmp_entry_belongs_to_torchs_runtime():
    torch.set_num_threads(3)
    assert threads._find_openmp_entry() is not None
    assert ctypes.CDLL(None).omp_get_max_threads() == 3


@pytest.mark.parametrize(
    ("value", "expected"), [("1", 1), ("3", 3), (" 5,2", 5), ("", 7), ("0", 7), ("-2", 7), ("many", 7)]
)
def test_omp_num_threads_applies_without_torch(monkeypatch, value, expected):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(7), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert threads.get_thread_count() == expected


def test_a_failure_in_a_thread_reaches_the_caller(three_threads):
    with pytest.raises(ZeroDivisionError):
        threads.run_tasks(lambda item: 1 / item, [(3,), (2,), (1,), (0,)], 1e9)


def test_concurrent_callers_match_a_single_thread(three_threads):
    def run_operators(batch):
        a = make_cloud(batch, 9000, 1)
        b = make_cloud(batch, 9000, 2)
        emd_result = ops.emd_matching(a[:, :300], b[:, :300])
        return (
            *ops.knn(a, b, 4),
            *ops.chamfer(a, b),
            ops.ball_query(a, b, 0.3, 8),
            ops.fps(a, 300),
            emd_result,
        )

    with ThreadPoolExecutor(2) as pool:
        actual = list(pool.map(run_operators, [1, 3]))
    torch.set_num_threads(1)
    torch.testing.assert_close(actual, [run_operators(1), run_operators(3)], rtol=0, atol=0)
