"""A model as the server sees it, whichever runtime runs it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Any, ClassVar

from keepsight.artifacts.bundle import About
from keepsight.distributed.parallel import cores
from keepsight.errors import KeepsightError
from keepsight.pictures.opening import BadImageError

Row = dict[str, Any]  # of `Model.predict`, without its `path`


@dataclass(frozen=True)
class Ask:
    """What a request wants to know of its image."""

    top: int | None = None
    reject_rate: float | None = None
    question: str = ""


class Served(ABC):
    """It has read all that it needs, so that its files may be replaced while it answers."""

    runtime: ClassVar[str]

    def __init__(self, about: About, version: str) -> None:
        self.about, self.version = about, version
        self._decoders = ThreadPoolExecutor(cores())

    def answers(self, uploads: Sequence[IO[bytes]], ask: Ask) -> list[Row | Exception]:
        """An image that cannot be read gets its error, and spoils no other's answer.

        The images are decoded here and not as they arrive, because one thread of the model that a decoder holds up
        stalls all the others.
        """
        self.require_answerable(ask)
        prepared = list(self._decoders.map(self._prepared_or_error, uploads))
        readable = [image for image in prepared if not isinstance(image, Exception)]
        rows = iter(self._answer(readable, ask) if readable else ())
        return [image if isinstance(image, Exception) else next(rows) for image in prepared]

    def require_answerable(self, ask: Ask) -> None:
        if ask.question and self.about.scenario != "generation":
            raise KeepsightError("This model gives classes, and takes no question.")
        if (ask.top or ask.reject_rate) and self.about.scenario != "class_incremental":
            raise KeepsightError("`top` and `reject` serve models with one label an image.")

    @abstractmethod
    def _prepare(self, content: bytes) -> Any:
        """An image file as `_answer` takes it. Several threads call it at once."""

    @abstractmethod
    def _answer(self, images: list[Any], ask: Ask) -> list[Row]: ...

    def _prepared_or_error(self, upload: IO[bytes]) -> Any:
        try:
            return self._prepare(upload.read())
        except ModuleNotFoundError as error:
            return BadImageError(f"the server needs the package {error.name} to read this kind of file")
        except Exception as error:
            return error
