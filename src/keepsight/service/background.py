"""A thread that works for as long as the server runs."""

import threading
from abc import ABC, abstractmethod


class Background(ABC):
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._thread = threading.Thread(target=self.work, name=type(self).__name__, daemon=True)

    @abstractmethod
    def work(self) -> None:
        """It returns soon after `stopping` is set."""

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self._thread.join()
