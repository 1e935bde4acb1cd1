import threading
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from wfcli.batch.jobs import Job
from wfcli.batch.pipeline import Computation, Stages, run_jobs

JOBS = [Job(Path(str(number)), Path()) for number in range(9)]


def get_number(job):
    return int(job.source.name)


@pytest.mark.parametrize(("group_size", "worker_count"), [(1, 1), (4, 1), (1, 3), (4, 2)])
def test_failure_in_any_stage_affects_only_its_job(group_size, worker_count):
    def fail_on(failing_number, number):
        if number == failing_number:
            raise ValueError(number)
        return number

    group_sizes = []
    outcomes = {}

    def compute(numbers):
        group_sizes.append(len(numbers))
        return [fail_on(5, number) for number in numbers]

    computation = Computation(compute, group_size, worker_count)
    stages = Stages(lambda job: fail_on(1, get_number(job)), computation, lambda _, n: fail_on(7, n))
    run_jobs(JOBS, stages, lambda job, outcome: outcomes.update({get_number(job): repr(outcome)}))
    assert outcomes == {n: f"ValueError({n})" if n in (1, 5, 7) else str(n) for n in range(9)}
    assert max(group_sizes) == group_size


def test_reading_and_writing_overlap_with_computing():
    """Job 1 can be computed only while job 0 is being written and job 2 read."""
    barrier = threading.Barrier(3, timeout=60)
    outcomes = []

    def wait_on(index, job):
        if job is JOBS[index]:
            barrier.wait()
        return job

    stages = Stages(
        lambda job: wait_on(2, job),
        Computation(lambda jobs: [wait_on(1, jobs[0])]),
        lambda job, _: wait_on(0, job),
    )
    run_jobs(JOBS, stages, lambda _, outcome: outcomes.append(outcome))
    assert outcomes == JOBS


def test_workers_are_initialized_and_their_results_keep_the_order_of_the_jobs():
    current = threading.local()
    is_computed = [threading.Event() for _ in JOBS]
    outcomes = []

    def compute(numbers):
        (number,) = numbers
        if number == 0:
            assert is_computed[3].wait(60)
        is_computed[number].set()
        return [number * current.factor]

    computation = Computation(compute, 1, 2, lambda: setattr(current, "factor", 10))
    stages = Stages(get_number, computation, lambda _, result: result)
    run_jobs(JOBS, stages, lambda _, outcome: outcomes.append(outcome))
    assert outcomes == list(range(0, 90, 10))


def test_each_stage_runs_in_the_context_of_its_job():
    current = threading.local()
    outcomes = []

    @contextmanager
    def set_current_job(job):
        current.job = job
        yield

    def compute(inputs):
        return ([job, current.job] for job in inputs)

    stages = Stages(lambda _: current.job, Computation(compute, 4), lambda _, jobs: [*jobs, current.job])
    run_jobs(JOBS, stages, lambda _, outcome: outcomes.append(outcome), set_current_job)
    assert outcomes == [[job] * 3 for job in JOBS]


def test_failed_groups_arrays_are_freed_before_the_retries():
    live_arrays = weakref.WeakValueDictionary()
    outcomes = []

    def compute(numbers):
        features = np.zeros(len(numbers))
        live_arrays[id(features)] = features
        if sum(map(len, live_arrays.values())) > 1:
            raise MemoryError
        return numbers

    stages = Stages(get_number, Computation(compute, 3), lambda _, number: number)
    run_jobs(JOBS[:3], stages, lambda _, outcome: outcomes.append(outcome))
    assert outcomes == [0, 1, 2]
