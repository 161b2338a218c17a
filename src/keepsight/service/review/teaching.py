"""Run the command that teaches the decisions, as a child process, so that the server goes on answering."""

import os
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from keepsight.errors import KeepsightError

Progress = Literal["not begun", "running", "done", "failed"]
_SHOWN_BYTES = 6000  # of the end of its output


class Teacher:
    def __init__(self, command: Sequence[str], folder: Path, log: Path) -> None:
        self._command, self._folder, self._log = command, folder, log
        self.running = threading.Event()
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._lock:
            if self.running.is_set():
                raise KeepsightError("The decisions are being taught already.")
            environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    self._command, cwd=self._folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
            self.running.set()
            threading.Thread(target=self._await, args=[self._process], daemon=True).start()

    def progress(self) -> Progress:
        with self._lock:
            if self._process is None:
                return "not begun"
            if self.running.is_set():
                return "running"
            return "failed" if self._process.returncode else "done"

    def output(self) -> str:
        if self._process is None or not self._log.is_file():
            return ""
        lines = self._log.read_bytes()[-_SHOWN_BYTES:].decode(errors="replace").split("\n")
        return "\n".join(line.rstrip().rpartition("\r")[2] for line in lines).strip()  # a progress bar's last state

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        """The next `teach` or `run` goes on from what had finished."""
        if self._process:
            self._process.terminate()
            self._process.wait()

    def _await(self, process: subprocess.Popen[bytes]) -> None:
        process.wait()
        self.running.clear()
