"""The time and the peak memory of work that is done in a fork of this process."""

import gc
import multiprocessing
import os
import pkgutil
import runpy
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn, Self

import psutil

import keepsight

Usage = dict[str, float]
FORK = multiprocessing.get_context("fork")
_SECONDS_BETWEEN_SAMPLES = 0.025
_IMPORTED_LATE = (
    *("dvc.cli.parser", "dvc.repo.reproduce", "dvc_data.index", "imagehash", "matplotlib.figure", "onnxscript"),
    *("ot", "scipy.fftpack", "scipy.sparse.csgraph", "scipy.stats", "torch._dynamo", "torch.onnx", "uvicorn"),
    "transformers.models.idefics3.modeling_idefics3",
)


def import_everything() -> None:
    """Imports take the same seconds at every size, which would hide how a command grows."""
    own = [module.name for module in pkgutil.walk_packages(keepsight.__path__, "keepsight.")]
    for name in (*own, *_IMPORTED_LATE):
        if name != "keepsight.__main__":
            import_module(name)
    gc.freeze()


class Meter:
    """It watches this process, and those of its group that began after it, such as a stage that DVC has left behind."""

    def __enter__(self) -> Self:
        self._ended, self._peak = threading.Event(), 0
        self._processor_seconds: dict[int, float] = {}
        self._sample()
        self._spent_before = sum(self._processor_seconds.values())
        self._watcher = threading.Thread(target=self._keep_sampling)
        self._watcher.start()
        self._started = time.perf_counter()
        return self

    def __exit__(self, *_: object) -> None:
        seconds = time.perf_counter() - self._started
        self._ended.set()
        self._watcher.join()
        self._sample()
        self.usage: Usage = {
            "seconds": round(seconds, 3),
            "processor_seconds": round(sum(self._processor_seconds.values()) - self._spent_before, 2),
            "megabytes": round(self._peak / 1e6),  # of the largest process
        }

    def _keep_sampling(self) -> None:
        while not self._ended.wait(_SECONDS_BETWEEN_SAMPLES):
            self._sample()

    def _sample(self) -> None:
        began = psutil.Process().create_time()
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):  # it has ended meanwhile
                if os.getpgid(pid) == os.getpgrp() and (process := psutil.Process(pid)).create_time() >= began:
                    self._peak = max(self._peak, process.memory_info().rss)
                    times = process.cpu_times()
                    self._processor_seconds[pid] = times.user + times.system


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    """Its result. What it prints is shown only if it fails. No cache of an earlier call serves it."""
    receiver, sender = FORK.Pipe(duplex=False)
    with tempfile.TemporaryFile("w+", errors="replace") as log:

        def in_fork() -> None:
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
            sender.send(work(*arguments))

        process = FORK.Process(target=in_fork)
        process.start()
        process.join()
        if process.exitcode or not receiver.poll():
            log.seek(0)
            raise RuntimeError(f"{work.__name__} failed:\n{log.read()[-3000:]}")
    return receiver.recv()


def run_module(folder: Path, words: Sequence[object]) -> None:
    """As `python -m WORDS` would, but in this process."""
    os.chdir(folder)
    sys.argv = list(map(str, words))
    try:
        runpy.run_module(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise


def become_module(folder: Path, words: Sequence[object]) -> NoReturn:
    """A new Python takes the place of this process."""
    os.chdir(folder)
    os.execv(sys.executable, [sys.executable, "-m", *map(str, words)])
