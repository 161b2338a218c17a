"""Spreading per-image work over all cores."""

import multiprocessing
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from threading import Semaphore
from types import ModuleType
from typing import TypeVar

from keepsight.distributed.memory import keep_freed_memory
from keepsight.progress import track

Job = TypeVar("Job")
Result = TypeVar("Result")
_NOT_WORTH_SPAWNING = 2  # jobs, as in a small dataset with two splits
_WORTH_A_THREAD = 0.002  # processor seconds of one job
_WORTH_AN_ERRAND = 0.5  # processor seconds of the jobs that are under way
_MOST_THREADS = 8  # each may hold a photo of 80 megapixels
_JOBS_AHEAD = 32
_errand: ContextVar[Callable[[], object] | None] = ContextVar("errand", default=None)


def cores() -> int:
    """The cores that this process may use, which on a cluster are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_jobs(work: Callable[[Job], Result], jobs: Sequence[Job], title: str) -> Iterator[Result]:
    """Results in the order of the jobs. Workers are spawned, so jobs hold plain values."""
    workers = min(cores(), len(jobs))
    if workers < 2 or len(jobs) <= _NOT_WORTH_SPAWNING:
        yield from track(map(work, jobs), title, len(jobs))
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        # A worker would first run the main script again, and with it any call of `keepsight.run` in that script.
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            results = pool.map(work, jobs)
        finally:
            sys.modules["__main__"] = main
        yield from track(results, title, len(jobs))


def threaded(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """`map`, which goes over to all cores once a job is long, as decoding a camera's photo is.

    Threads would only slow short jobs down, and a worker of `run_jobs` has no core to spare.
    """
    remaining = iter(jobs)
    has_cores = cores() > 1 and multiprocessing.parent_process() is None
    for number, job in enumerate(remaining):
        started = time.thread_time()
        result = work(job)
        seconds = time.thread_time() - started
        yield result
        if has_cores and number and seconds > _WORTH_A_THREAD:  # the first may have waited for an import
            yield from _in_threads(work, remaining, seconds)


@contextmanager
def meanwhile(errand: Callable[[], object]) -> Iterator[None]:
    """If `threaded` has to wait long, its caller does this in that time. It must be something that can be left out."""
    token = _errand.set(errand)
    try:
        yield
    finally:
        _errand.reset(token)


def _in_threads(work: Callable[[Job], Result], jobs: Iterator[Job], seconds_each: float) -> Iterator[Result]:
    keep_freed_memory()  # or a sixth of a photo's time goes to faulting its pages in
    pool, free_cores = ThreadPoolExecutor(min(cores(), _MOST_THREADS)), Semaphore(cores())

    def on_a_core(job: Job) -> Result:
        with free_cores:
            return work(job)

    try:
        with free_cores:  # the errand cannot be shared out, so it gets a core to itself
            pending = deque(pool.submit(on_a_core, job) for job in islice(jobs, _JOBS_AHEAD))
            if len(pending) * seconds_each > _WORTH_AN_ERRAND and (errand := _errand.get()):
                errand()
        while pending:
            yield pending.popleft().result()
            pending.extend(pool.submit(on_a_core, job) for job in islice(jobs, 1))
    finally:
        pool.shutdown(cancel_futures=True)


def prefetched(fetch: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """`map`, one job ahead in a thread. `fetch` must draw no random numbers."""
    with ThreadPoolExecutor(1) as thread:
        pending = None
        for job in jobs:
            ready, pending = pending, thread.submit(fetch, job)
            if ready:
                yield ready.result()
        if pending:
            yield pending.result()
