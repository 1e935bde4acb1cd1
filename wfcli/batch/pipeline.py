"""Reads ahead and writes behind while jobs are computed. A failed job affects no other."""

import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from itertools import batched, islice

from wfcli.batch.jobs import Job
from wfcli.errors import iterate_causes

MAX_READER_THREADS = 4

# Entered around each stage of a job, in the thread that runs the stage.
type JobContext = Callable[[Job], AbstractContextManager[object]]


@dataclass(frozen=True)
class Computation[Input, Result]:
    compute: Callable[[list[Input]], Iterable[Result]]  # one result for each input, in order
    group_size: int = 1  # the maximum number of inputs for one call of `compute`
    # Above 1, this many threads call `compute` in place of the calling thread.
    worker_count: int = 1
    initialize_worker: Callable[[], object] | None = None


@dataclass(frozen=True)
class Stages[Input, Result, Report]:
    read: Callable[[Job], Input]
    computation: Computation[Input, Result]
    write: Callable[[Job, Result], Report]


def run_jobs[Input, Result, Report](
    jobs: Sequence[Job],
    stages: Stages[Input, Result, Report],
    on_finished: Callable[[Job, Report | Exception], None],
    job_context: JobContext = nullcontext,
) -> None:
    """Call `on_finished`, from one thread, as each job ends.

    At most two groups for each worker are in memory, besides the one that is being written.
    """

    def read_job(job: Job) -> Input:
        with job_context(job):
            return stages.read(job)

    def write_job(job: Job, result: Result | Exception) -> None:
        try:
            with job_context(job):
                report = result if isinstance(result, Exception) else stages.write(job, result)
        except Exception as error:
            report = error
        on_finished(job, report)

    def start_group(group: Sequence[Job]) -> Callable[[], Iterable[tuple[Job, Result | Exception]]]:
        """Start to read `group`, and return the function that gives its results."""
        inputs = [(job, readers.submit(read_job, job)) for job in group]
        results = _compute_group(inputs, computation.compute, job_context)
        if computation.worker_count == 1:
            return lambda: results
        return workers.submit(list, results).result

    computation = stages.computation
    readers = ThreadPoolExecutor(min(computation.group_size * computation.worker_count, MAX_READER_THREADS))
    workers = ThreadPoolExecutor(computation.worker_count, initializer=computation.initialize_worker)
    writer = ThreadPoolExecutor(1)
    with ExitStack() as cleanup:
        # After an interrupt, computed results are still written, and nothing more is read.
        cleanup.callback(writer.shutdown)
        cleanup.callback(readers.shutdown, cancel_futures=True)
        cleanup.callback(workers.shutdown, cancel_futures=True)
        groups = map(start_group, batched(jobs, computation.group_size))
        # Twice as many groups as workers are in progress, so that a slow one leaves no worker idle.
        started_groups = deque(islice(groups, 2 * computation.worker_count - 1))
        pending_writes: deque[Future[None]] = deque()
        while started_groups:
            started_groups.extend(islice(groups, 1))
            for job, result in started_groups.popleft()():
                pending_writes.append(writer.submit(write_job, job, result))
                while len(pending_writes) > computation.group_size:
                    pending_writes.popleft().result()
        for pending_write in pending_writes:
            pending_write.result()


def _compute_group[Input, Result](
    group: list[tuple[Job, Future[Input]]],
    compute: Callable[[list[Input]], Iterable[Result]],
    job_context: JobContext,
) -> Iterator[tuple[Job, Result | Exception]]:
    remaining: deque[tuple[Job, Future[Input]]] = deque()
    for job, future in group:
        try:
            future.result()
            remaining.append((job, future))
        except Exception as error:
            yield job, error
    is_single_job = len(remaining) == 1
    results = None
    while remaining:
        job = remaining[0][0]
        try:
            with job_context(job):
                results = results or iter(compute([future.result() for _, future in remaining]))
                result: Result | Exception = next(results)
        except Exception as error:
            # The traceback's frames reference tensors, whose memory the next job needs.
            for cause in iterate_causes(error):
                traceback.clear_frames(cause.__traceback__)
            result = error
        if isinstance(result, Exception) and not is_single_job:
            # Any job of the group may be the cause, so each is retried separately.
            for member in remaining:
                yield from _compute_group([member], compute, job_context)
            return
        remaining.popleft()
        yield job, result
