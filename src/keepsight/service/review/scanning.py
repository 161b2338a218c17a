"""Read the folder's photos, have the model guess at each, and order them. The page shows what is ready so far."""

import random
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from keepsight.artifacts.images import BadImageError, Blob, MemoryBlob
from keepsight.data.readers.listing import is_image, walk
from keepsight.distributed.parallel import cores
from keepsight.errors import KeepsightError
from keepsight.inference import files
from keepsight.pictures.rendering import Rendering
from keepsight.service.background import Background
from keepsight.service.review import ordering
from keepsight.service.review.examiner import Examiner, Guess
from keepsight.service.review.thumbnails import Thumbnails, state_of, thumbnail

_FILES_AT_ONCE = 32
_GROWTH = 1.5  # the photos are ordered again whenever there are so many times as many
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_AFTER_A_FAULT = 10


@dataclass(frozen=True)
class Survey:
    """The folder as one model sees it. It never changes, so requests read it without a lock."""

    model: Examiner
    total: int = 0  # files
    done: int = 0
    is_complete: bool = False
    pixels: dict[Path, bytes] = field(default_factory=dict)  # of each file that has been read
    files: dict[bytes, Path] = field(default_factory=dict)  # one for each photo, of which there may be copies
    guesses: dict[bytes, Guess] = field(default_factory=dict)  # in the order of review, and without the project's own
    unreadable: dict[Path, str] = field(default_factory=dict)
    fault: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class _Unread(Blob):
    """A file that was read before. It is reduced again only if something needs its pixels."""

    rendering: Rendering

    def read(self) -> bytes:
        return files.reduce(self.path, self.rendering).content


def photos_in(folder: Path) -> list[Path]:
    return list(dict.fromkeys(real_place(file) for file in walk(folder) if is_image(file)))


def real_place(file: Path) -> Path:
    """One path for a file, by whichever linked folders it is reached."""
    return file.parent.resolve() / file.name


class Scanner(Background):
    """It begins again with each new model, and then also finds the files that have come meanwhile."""

    def __init__(
        self, folder: Path, model: Callable[[], Examiner], thumbnails: Thumbnails, teaching: threading.Event
    ) -> None:
        """While `teaching` is set, it leaves the processor to that."""
        super().__init__()
        self.folder, self.survey = folder, Survey(model())
        self._model, self._thumbnails, self._teaching = model, thumbnails, teaching

    def work(self) -> None:
        while not self.stopping.wait(_SECONDS_BETWEEN_LOOKS):
            if self.survey.is_complete and self.survey.model is self._model():
                continue
            try:
                self._scan(self._model())
            except Exception as error:  # such as a folder that went away, or a full disk
                fault = str(error) if isinstance(error, KeepsightError | OSError) else repr(error)
                if fault != self.survey.fault:
                    print(f"warning: The photos cannot be scanned. {fault}", file=sys.stderr)
                self.survey = replace(self.survey, fault=fault)
                self.stopping.wait(_SECONDS_AFTER_A_FAULT)

    def _scan(self, model: Examiner) -> None:
        waiting = photos_in(self.folder)
        random.Random(0).shuffle(waiting)  # so that the first ones stand for all
        pixels = {file: known for file in waiting if (known := self._remembered(file, model.about.rendering))}
        waiting.sort(key=lambda file: file not in pixels)  # those are quick
        guesses: dict[bytes, Guess] = {}
        unreadable: dict[Path, str] = {}
        ordered = 0
        with ThreadPoolExecutor(cores()) as decoders:
            for start in range(0, max(len(waiting), 1), _FILES_AT_ONCE):
                if not self._may_go_on(model):
                    return
                part = waiting[start : start + _FILES_AT_ONCE]
                read = decoders.map(lambda file: self._read(file, pixels.get(file), model.about.rendering), part)
                new = {}
                for file, found in zip(part, read, strict=True):
                    if isinstance(found, str):
                        unreadable[file] = found
                        continue
                    pixels[file] = found[0]
                    if found[0] not in guesses and found[0] not in model.knowledge.by_pixels:
                        new[found[0]] = found[1]
                if new:
                    guesses.update(zip(new, model.guesses(list(new), list(new.values())), strict=True))
                done = start + len(part)
                survey = self.survey
                if not start or done == len(waiting) or len(guesses) > _GROWTH * ordered:
                    survey, ordered = _survey(model, pixels, guesses), len(guesses)
                progress = {"total": len(waiting), "done": done, "is_complete": done == len(waiting)}
                self.survey = replace(survey, unreadable=dict(unreadable), **progress)  # type: ignore[arg-type]

    def _may_go_on(self, model: Examiner) -> bool:
        while self._teaching.is_set() and not self.stopping.wait(_SECONDS_BETWEEN_LOOKS):
            continue
        return model is self._model() and not self.stopping.is_set()

    def _remembered(self, file: Path, rendering: Rendering) -> bytes | None:
        try:
            return self._thumbnails.pixels_of(file, state_of(file, rendering))
        except OSError:  # `_read` names it
            return None

    def _read(self, file: Path, pixels: bytes | None, rendering: Rendering) -> tuple[bytes, Blob] | str:
        """Its pixels' digest and its content, or what is wrong with it."""
        if pixels:
            return pixels, _Unread(file, rendering=rendering)
        try:
            state, reduced = state_of(file, rendering), files.reduce(file, rendering)
        except OSError as error:
            return error.strerror or str(error)
        except BadImageError as error:
            return str(error)
        self._thumbnails.put(file, state, reduced.digest, thumbnail(reduced.content))
        return reduced.digest, MemoryBlob(content=reduced.content)


def _survey(model: Examiner, pixels: dict[Path, bytes], guesses: dict[bytes, Guess]) -> Survey:
    first_files: dict[bytes, Path] = {}
    for file in sorted(pixels, key=str):
        first_files.setdefault(pixels[file], file)
    photos = sorted(guesses)  # so that the order does not depend on which files were read before
    in_order = {photos[row]: guesses[photos[row]] for row in _order(model, [guesses[photo] for photo in photos])}
    return Survey(model, pixels=dict(pixels), files=first_files, guesses=in_order)


def _order(model: Examiner, guesses: Sequence[Guess]) -> list[int]:
    if not guesses:
        return []
    points = np.stack([guess.point for guess in guesses])
    doubts, novelties = np.array([(guess.doubt, guess.novelty) for guess in guesses]).T
    return list(ordering.order(points, doubts, novelties, model.knowledge.points).tolist())
