"""Keep serving one model while its successor is read, and then change over."""

import gc
import sys
import time
import weakref
from typing import Generic, Protocol, TypeVar

from keepsight.distributed.memory import release_freed_memory
from keepsight.errors import KeepsightError
from keepsight.service.background import Background
from keepsight.service.served import Ask, Served

Loaded = TypeVar("Loaded", bound=Served, covariant=True)

SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_FOR_THE_LAST_BATCH = 5.0  # of a model that was replaced, before its memory is given back
_LONGEST_WAIT = 30.0  # seconds, before a model that could not be read is tried again


class Source(Protocol[Loaded]):
    """Where models appear: an export's folder, or a project."""

    def version(self) -> str | None:
        """Of the model that is there now, or None while there is none. It is quick."""

    def load(self) -> Loaded: ...


class Follower(Background, Generic[Loaded]):
    """`model` is always whole. Whoever has taken it may finish with it."""

    def __init__(self, source: Source[Loaded], usual: Ask) -> None:
        """A model that cannot answer the `usual` request is not taken."""
        super().__init__()
        self._source, self._usual = source, usual
        self.model = self._loaded()
        self.fault: str | None = None  # why the model on the disk is not the one that is served
        self.changes = 0

    def work(self) -> None:
        tried, wait, next_try = None, 0.0, 0.0
        release_freed_memory()
        while not self.stopping.wait(SECONDS_BETWEEN_LOOKS):
            version = self._source.version()
            if version == self.model.version:
                self.fault = None
            if version in (None, self.model.version) or (version == tried and time.monotonic() < next_try):
                continue
            # A copy that is still under way fails now, and succeeds later.
            wait = min(2 * wait, _LONGEST_WAIT) if version == tried else SECONDS_BETWEEN_LOOKS
            self._change()
            tried, next_try = version, time.monotonic() + wait

    def _change(self) -> None:
        try:
            model = self._loaded()
        except Exception as error:  # whatever is wrong with the new model, the old one still answers
            fault = str(error) if isinstance(error, KeepsightError) else f"{type(error).__name__}: {error}"
            if fault != self.fault:
                print(f"warning: The model {self.model.version} stays, as the new one fails. {fault}", file=sys.stderr)
            self.fault = fault
            return
        earlier = weakref.ref(self.model)
        self.model, self.fault = model, None
        self.changes += 1
        print(f"Now serving the model {model.version}.", file=sys.stderr)
        deadline = time.monotonic() + _SECONDS_FOR_THE_LAST_BATCH
        while earlier() and time.monotonic() < deadline and not self.stopping.wait(0.05):
            continue
        gc.collect()  # a torch model has cycles
        release_freed_memory()

    def _loaded(self) -> Loaded:
        model = self._source.load()
        model.require_answerable(self._usual)
        return model
