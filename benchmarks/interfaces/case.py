"""One scenario at one size: its photos, its project, and ways to time a program there."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import review_scale, serving
from benchmarks.interfaces import plain
from benchmarks.interfaces.inputs import CAPTIONS, CLASSES, Batch, Supply
from benchmarks.interfaces.meter import FORK, Meter, Usage, apart, become_module, run_module

CLIENTS = 4
Words = Sequence[object]  # of a command, after `python -m`


@dataclass(frozen=True)
class Size:
    images: int = 1  # times the photos of each class
    classes: int = CLASSES
    tasks: int = 1
    changes: int = 0  # that the project has behind it


@dataclass(frozen=True)
class Setup:
    """What all cases of one call share."""

    supply: Supply
    backbone: str
    captioner: str
    plain_backbone: Path
    precision: str | None  # for labels and tags; None leaves it to Keepsight
    is_cold: bool  # every command starts a new Python


@dataclass(frozen=True)
class Case:
    setup: Setup
    scenario: str
    size: Size
    root: Path

    @property
    def project(self) -> Path:
        return self.root / "project"

    @property
    def backbone(self) -> str:
        return self.setup.captioner if self.scenario == CAPTIONS else self.setup.backbone

    def batch(self, part: str) -> Batch:
        """The part `learned` has three times the photos of any other. Captions have a fifth as many."""
        each = (3 if part == "learned" else 1) * (1 if self.scenario == CAPTIONS else 5)
        return self.setup.supply.batch(self.scenario, part, self.size.classes, each, self.size.images)

    def keepsight(self, *commands: Words) -> Usage:
        """These commands in the project, one after the other."""
        return apart(_timed, self.project, [("keepsight", *words) for words in commands], self.setup.is_cold)

    def dvc(self, folder: Path, *words: object) -> Usage:
        return apart(_timed, folder, [("dvc", *words)], True)

    def plain(self, *words: object, times: int = 1) -> Usage:
        return apart(_timed, self.root, [(plain.__name__, *words)] * times, self.setup.is_cold)

    def plain_on(self, function: str, part: str, *more: object) -> Usage:
        return self.plain(function, self.setup.plain_backbone, self.batch(part).listing, *more)

    def served(self, *words: object) -> Usage:
        """A server's answers to one request for each asked photo. Its start is not timed."""
        return apart(_asked, self.root, words, self.setup.is_cold, list(self.batch("asked").labelled()))

    def reviewed(self) -> Usage:
        words = ("keepsight", "review", self.batch("inbox").photos, "--table", self.root / "decided.csv", "--port", 0)
        return apart(_scanned, self.project, words, self.setup.is_cold)


def _timed(folder: Path, commands: Sequence[Words], is_cold: bool) -> Usage:
    with Meter() as meter:
        for words in commands:
            if is_cold:
                subprocess.run([sys.executable, "-m", *map(str, words)], cwd=folder, check=True)
            else:
                run_module(folder, words)
    return meter.usage


def _asked(folder: Path, words: Words, is_cold: bool, photos: Sequence[str]) -> Usage:
    with _server(folder, words, is_cold) as port:
        forms = [serving.form_of(Path(photo).read_bytes()) for photo in photos]
        serving.send(port, forms[-1:], lambda number: number < 1, 1)  # it is ready once it has answered
        with Meter() as meter:
            replies = serving.send(port, forms, lambda number: number < len(forms), CLIENTS)
    if refused := [reply.status for reply in replies if reply.status != 200]:
        raise RuntimeError(f"{len(refused)} requests failed, the first with the status {refused[0]}.")
    return meter.usage


def _scanned(folder: Path, words: Words, is_cold: bool) -> Usage:
    """Until the page has ordered all photos, and has given its first cards."""
    with _server(folder, words, is_cold) as port, Meter() as meter:
        while not (state := review_scale.request(port, "state"))["scan"]["is_complete"]:
            if state["fault"]:
                raise RuntimeError(state["fault"])
            time.sleep(0.05)
        review_scale.request(port, "cards?pile=new")
    return meter.usage


@contextmanager
def _server(folder: Path, words: Words, is_cold: bool) -> Iterator[int]:
    """The port that it names in its first line."""
    reading, writing = os.pipe()
    start: Callable[[Path, Words], object] = become_module if is_cold else run_module

    def serve() -> None:
        os.dup2(writing, 1)
        sys.stdout = os.fdopen(1, "w")
        start(folder, words)

    process = FORK.Process(target=serve)
    process.start()
    os.close(writing)
    try:
        with os.fdopen(reading) as printed:
            if not (found := re.search(r"127\.0\.0\.1:(\d+)", printed.readline())):
                raise RuntimeError("The server did not start.")
            yield int(found[1])
    finally:
        process.terminate()
        process.join()
