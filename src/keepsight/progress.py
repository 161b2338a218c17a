"""Progress bars for long work."""

import sys
import threading
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

from keepsight.distributed.roles import is_silent

T = TypeVar("T")


def track(items: Iterable[T], title: str, total: int | None = None, unit: str = "batch", done: int = 0) -> "tqdm[T]":
    """Show a bar once the loop has taken a second. A log file gets an update every half minute.

    `done` counts the items of the `total` that an earlier run has worked on.
    """
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        items,
        title,
        total,
        unit=unit,
        initial=done,
        delay=1,
        mininterval=interval,
        maxinterval=interval,
        disable=is_silent() or threading.current_thread().daemon,  # such as a server's
    )


def say(line: str) -> None:
    """Once, however many processes there are."""
    if not is_silent():
        print(line)
