"""Distributes kernel calls, which release the GIL, over threads.

torch's OpenMP workers spin for milliseconds after each operation and would compete with any other thread
pool. So when torch is loaded, the calls run on those workers.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

# A shorter task does not repay waking a thread.
MIN_TASK_NS = 75_000
# A longer task delays the response to Ctrl-C.
MAX_TASK_NS = 50_000_000
# More tasks than threads balance the load.
TASKS_PER_THREAD = 4

_OpenMpCallback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def get_thread_count() -> int:
    """Return torch's thread count if torch is loaded, else OMP_NUM_THREADS, else the usable core count."""
    if get_torch_thread_count := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return get_torch_thread_count()
    # The variable lists one count per nesting level. OpenMP ignores an invalid value.
    outermost_count = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost_count.isdecimal() and int(outermost_count) > 0:
        return int(outermost_count)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def split_rows(row_count: int, job_count: int, cost_ns: float) -> list[slice]:
    """Return the row range of each task of one job. `cost_ns` is the total of `job_count` such jobs."""
    task_count = min(TASKS_PER_THREAD * get_thread_count(), int(cost_ns // MIN_TASK_NS))
    task_count = max(task_count, int(cost_ns // MAX_TASK_NS))
    rows_per_task = -(-row_count // max(1, task_count // job_count))
    return [slice(start, start + rows_per_task) for start in range(0, row_count, rows_per_task)]


def run_tasks[Result](
    function: Callable[..., Result], tasks: Sequence[tuple], cost_ns: float
) -> list[Result]:
    """Return `function(*task)` for each task. `cost_ns` is the estimated total run time."""
    thread_count = get_thread_count() if cost_ns >= 2 * MIN_TASK_NS and len(tasks) > 1 else 1
    if thread_count == 1:
        return [function(*task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    pending_indices = iter(range(len(tasks)))
    errors: list[BaseException] = []

    def run_worker(_: object = None) -> None:
        try:
            while not errors and (index := next(pending_indices, None)) is not None:
                results[index] = function(*tasks[index])
        except BaseException as error:  # Includes KeyboardInterrupt: nothing can unwind through OpenMP.
            errors.append(error)

    if "torch" in sys.modules and (run_parallel_region := _find_openmp_entry()):
        # Always the full thread count: OpenMP terminates the workers that a smaller region omits.
        run_parallel_region(_OpenMpCallback(run_worker), None, thread_count, 0)
    else:
        workers = [threading.Thread(target=run_worker) for _ in range(min(thread_count, len(tasks)) - 1)]
        for worker in workers:
            worker.start()
        run_worker()
        for worker in workers:
            worker.join()
    if errors:
        raise errors[0]
    return results


@cache
def _find_openmp_entry() -> Any:
    """Return `GOMP_parallel`, or None. Importing torch adds its OpenMP runtime to the global symbols."""
    if os.name != "posix":
        return None
    entry = getattr(ctypes.CDLL(None), "GOMP_parallel", None)
    if entry is not None:
        entry.argtypes = [_OpenMpCallback, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        entry.restype = None
    return entry
