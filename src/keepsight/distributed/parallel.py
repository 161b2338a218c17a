"""Spreading per-image work over all cores."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import ModuleType
from typing import TypeVar

from keepsight.progress import track

Job = TypeVar("Job")
Result = TypeVar("Result")
_NOT_WORTH_SPAWNING = 2  # jobs, as in a small dataset with two splits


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


def in_lasting_processes(work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """For many short calls in a row. The workers wait some minutes for the next."""
    from joblib import Parallel, delayed

    share = -(-len(jobs) // (2 * cores()))
    return list(Parallel(cores(), batch_size=share, pre_dispatch="all")(map(delayed(work), jobs)))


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
