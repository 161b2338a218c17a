"""Requests that wait at the same time go through the model together."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from keepsight.service.background import Background
from keepsight.service.served import Ask, Row, Served

_SECONDS_BETWEEN_LOOKS = 0.1  # at whether the server stops


class Answer(NamedTuple):
    row: Row
    version: str  # of the model that gave it


@dataclass(frozen=True, eq=False)
class _Job:
    upload: IO[bytes]
    ask: Ask
    outcome: Future[Answer] = field(default_factory=Future)


class Batcher(Background):
    """It never waits for a batch to fill, so a lone request is answered at once."""

    def __init__(self, model: Callable[[], Served], most: int, note_size: Callable[[int], None]) -> None:
        super().__init__()
        self._model, self._most, self._note_size = model, most, note_size
        self._waiting: list[_Job] = []
        self._arrival = threading.Condition()

    def submit(self, upload: IO[bytes], ask: Ask) -> Future[Answer]:
        job = _Job(upload, ask)
        with self._arrival:
            self._waiting.append(job)
            self._arrival.notify()
        return job.outcome

    def work(self) -> None:
        while not self.stopping.is_set():
            if jobs := [job for job in self._next_batch() if job.outcome.set_running_or_notify_cancel()]:
                self._answer(jobs)

    def _next_batch(self) -> list[_Job]:
        """The oldest job, and the next ones that ask the same."""
        with self._arrival:
            self._arrival.wait_for(lambda: self._waiting, _SECONDS_BETWEEN_LOOKS)
            batch = [job for job in self._waiting if job.ask == self._waiting[0].ask][: self._most]
            self._waiting = [job for job in self._waiting if job not in batch]
        return batch

    def _answer(self, jobs: list[_Job]) -> None:
        model = self._model()
        self._note_size(len(jobs))
        try:
            results = model.answers([job.upload for job in jobs], jobs[0].ask)
        except Exception as error:
            results = [error] * len(jobs)
        for job, result in zip(jobs, results, strict=True):
            if isinstance(result, Exception):
                job.outcome.set_exception(result)
            else:
                job.outcome.set_result(Answer(result, model.version))
