"""The classes and photos that a model has been taught. A change gives a new record, and the course that teaches it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from keepsight.artifacts.facts import Change
from keepsight.artifacts.images import Blob
from keepsight.artifacts.record import Label
from keepsight.errors import KeepsightError, brief
from keepsight.features.store import Encoded
from keepsight.learning.course import Course, Examples, single_label
from keepsight.learning.inputs import Classes, Images, fill
from keepsight.metrics.arrays import Array

_NOT_KEPT = "This method needs its earlier photos again, and a saved model lacks them. Call `fit` with them all."

Target = TypeVar("Target")  # what a photo is labelled with: its class, or its tags


@dataclass(frozen=True)
class KnownClass:
    label: Label  # its identity
    name: str  # only for its prompts
    templates: Sequence[str]
    text: Array  # [D]: the frozen text tower's features of those prompts
    task: int  # the position of the task that brought it
    id: str  # as a method gets it


@dataclass(frozen=True)
class Photo(Generic[Target]):
    pixels: bytes  # its identity
    label: Target
    is_test: bool = False  # a project scored it, and so it is never learned
    features: Encoded | None = None
    views: Array | None = None  # [views, D]
    blob: Blob | None = None
    group: bytes | None = None  # the digest of the first photo that it belongs with


@dataclass(frozen=True)
class Record(ABC, Generic[Target]):
    classes: tuple[KnownClass, ...] = ()  # in the order of learning
    photos: tuple[Photo[Target], ...] = ()
    tasks: int = 0
    is_complete: bool = True  # False if the model also learned photos that are not listed
    # Photos without a class, whose label is None. One that is among `photos` too counts as that alone.
    unlabelled: tuple[Photo[None], ...] = ()
    strangers: tuple[Photo[None], ...] = ()

    @property
    def labels(self) -> list[Label]:
        return [known.label for known in self.classes]

    @property
    def trained(self) -> list[Photo[Target]]:
        return [photo for photo in self.photos if not photo.is_test]

    @property
    def task_sizes(self) -> list[int]:
        """The number of classes that each task brought."""
        sizes = Counter(known.task for known in self.classes)
        return [sizes[task] for task in range(self.tasks)]

    @abstractmethod
    def places(self, photos: Iterable[Photo[Target]]) -> Array:
        """The photos' labels as numbers, with a row for each."""

    @staticmethod
    @abstractmethod
    def label_at(place: Array, labels: Sequence[Label]) -> Target:
        """Undo one row of `places`."""

    def extended(self, classes: Sequence[KnownClass], photos: Sequence[Photo[Target]]) -> Self:
        return replace(self, classes=(*self.classes, *classes), photos=(*self.photos, *photos), tasks=self.tasks + 1)

    def corrected(self, labels: Mapping[bytes, Target | None]) -> Self:
        """By the photos' pixel digests. None drops a photo."""
        photos = []
        for photo in self.photos:
            if photo.pixels not in labels:
                photos.append(photo)
            elif (label := labels[photo.pixels]) is not None:
                photos.append(replace(photo, label=label))
        return self._edited(self.classes, photos)

    def without(self, label: Label, heir: Label | None = None) -> Self:
        """The class's photos go to the class `heir`, or else are dropped."""
        return self._edited([known for known in self.classes if known.label != label], self._moved(label, heir))

    def renamed(self, label: Label, new: KnownClass) -> Self:
        classes = [new if known.label == label else known for known in self.classes]
        return self._edited(classes, self._moved(label, new.label))

    def as_asked(self, device: torch.device) -> Classes:
        prompts = tuple(fill(known.templates, [known.name])[0] for known in self.classes)
        texts = torch.tensor(np.stack([known.text for known in self.classes]), device=device)
        names, ids = tuple(known.name for known in self.classes), tuple(known.id for known in self.classes)
        return Classes(names, prompts, texts, ids)

    def examples(self, device: torch.device) -> Callable[[Array], Examples]:
        """It takes a mask of the training photos."""
        trained = self.trained
        return lambda chosen: _examples([trained[row] for row in np.flatnonzero(chosen)], device)

    @abstractmethod
    def _moved(self, label: Label, heir: Label | None) -> list[Photo[Target]]:
        """The photos, once what they had of this class has gone to `heir`, or nowhere."""

    @abstractmethod
    def _require_teachable(self, classes: Sequence[KnownClass], photos: Sequence[Photo[Target]]) -> None: ...

    def _edited(self, classes: Sequence[KnownClass], photos: Sequence[Photo[Target]]) -> Self:
        self._require_teachable(classes, photos)
        return replace(self, classes=tuple(classes), photos=tuple(photos), tasks=self.tasks + 1)


@dataclass(frozen=True)
class ClassRecord(Record[Label]):
    """With one label a photo."""

    def places(self, photos: Iterable[Photo[Label]]) -> Array:
        """Each photo's class, counted in the order of learning."""
        places = {label: place for place, label in enumerate(self.labels)}
        return np.array([places[photo.label] for photo in photos], dtype=np.int64)

    @staticmethod
    def label_at(place: Array, labels: Sequence[Label]) -> Label:
        return labels[int(place)]

    def course(self, change: Change, new_photos: int, device: torch.device) -> Course:
        """The last task brought the last `new_photos`."""
        trained, inbox = self.trained, self.without_known(self.unlabelled, self.strangers)
        return single_label(
            classes=self.as_asked(device),
            sizes=self.task_sizes,
            change=change,
            labels=self.places(trained),
            is_new=np.arange(len(trained)) >= len(trained) - new_photos,
            examples=self.examples(device),
            unlabelled=_examples(inbox, device).images if inbox else None,
        )

    def without_known(self, photos: Sequence[Photo[None]], others: Sequence[Photo[None]] = ()) -> list[Photo[None]]:
        """Those that have no class by now, and are not among the `others`."""
        known = {photo.pixels for photo in self.photos} | {photo.pixels for photo in others}
        return [photo for photo in photos if photo.pixels not in known]

    def _moved(self, label: Label, heir: Label | None) -> list[Photo[Label]]:
        photos = []
        for photo in self.photos:
            if photo.label != label:
                photos.append(photo)
            elif heir is not None:
                photos.append(replace(photo, label=heir))
        return photos

    def _require_teachable(self, classes: Sequence[KnownClass], photos: Sequence[Photo[Label]]) -> None:
        if len(classes) < min(2, len(self.classes)) or not classes:
            raise KeepsightError("That would leave fewer than two classes.")
        taught = {photo.label for photo in photos if not photo.is_test}
        if empty := [known.label for known in classes if known.label not in taught]:
            raise KeepsightError(f"That would leave no photo of {brief(empty)}. Remove or merge the class instead.")


def stacked_features(photos: Sequence[Photo[Any]]) -> tuple[Array, Array]:
    """-> outputs [N, D], and inner features [N, taps, width]."""
    features = [photo.features for photo in photos if photo.features]
    if len(features) < len(photos):
        raise KeepsightError(_NOT_KEPT)
    outputs, inner = zip(*features, strict=True)
    return np.stack(outputs), np.stack(inner)


def stacked_views(photos: Sequence[Photo[Any]]) -> tuple[Array, Array]:
    """-> the views [M, views, D] of those that have any, and each photo's row among them, or -1."""
    views = [photo.views for photo in photos if photo.views is not None]
    has_views = np.array([photo.views is not None for photo in photos])
    return np.stack(views) if views else np.zeros((0, 0, 0), np.float32), np.where(
        has_views, has_views.cumsum() - 1, -1
    )


class _Absent(Blob):
    """It stands for a photo of which only the features were kept. Its `offset` tells it from the others."""

    def read(self) -> bytes:
        raise KeepsightError(_NOT_KEPT)


def _examples(photos: Sequence[Photo[Any]], device: torch.device) -> Examples:
    (outputs, inner), (views, view_rows) = stacked_features(photos), stacked_views(photos)
    blobs = [photo.blob or _Absent(Path(), row) for row, photo in enumerate(photos)]
    rows = {blob: row for row, blob in enumerate(blobs)}

    def read_inner(asked: Sequence[Blob]) -> Tensor:
        return torch.from_numpy(inner[[rows[blob] for blob in asked]]).float()

    images = Images(blobs, torch.from_numpy(outputs).to(device), read_inner)
    return Examples(images, torch.from_numpy(views).to(device), torch.from_numpy(view_rows))
