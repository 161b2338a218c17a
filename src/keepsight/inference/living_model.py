"""A model that goes on learning in memory: the core, with the record of its classes and photos."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, Self

import numpy as np
import torch
from torch import Tensor

from keepsight.artifacts.facts import Change, Facts
from keepsight.artifacts.images import MemoryBlob
from keepsight.artifacts.record import Label
from keepsight.data import limits, naming
from keepsight.errors import KeepsightError, unknown
from keepsight.inference import relatives
from keepsight.inference.arguments import ReadImage
from keepsight.inference.frozen_model import FrozenModel
from keepsight.learning.core import Core
from keepsight.learning.description import require_able
from keepsight.learning.inputs import Classes, Images, LazyImages
from keepsight.learning.method import Learner, Method
from keepsight.learning.record import KnownClass, Photo, Record, Target
from keepsight.learning.views import encode_views, viewed
from keepsight.metrics.arrays import Array
from keepsight.params import Scenario

_SAMPLE_SEED = 0  # as in params.yaml


def reads_pixels(method: Learner[Any]) -> bool:
    """Whether its learning is likely to read the images themselves, and not only their frozen features."""
    return "edit" not in method.supports or method.trains_image_tower() or bool(method.views().views)


@dataclass(frozen=True)
class LivingModel(ABC, Generic[Target]):
    """Every change gives a new one."""

    scenario: ClassVar[Scenario]

    core: Core
    frozen: FrozenModel
    seed: int
    gin: Path  # where the other methods are, for advice
    record: Record[Target]

    @property
    def settings(self) -> Method:
        assert isinstance(self.core.settings, Method)
        return self.core.settings

    @cached_property
    def classes(self) -> Classes:
        return self.record.as_asked(self.frozen.untouched.device).worded(self.settings.prompt_template)

    @abstractmethod
    def score(self, images: Sequence[ReadImage]) -> Array:
        """-> [N, C], for the classes in the order of learning."""

    def features(self, images: Sequence[ReadImage]) -> tuple[Array, Array]:
        outputs, inner = zip(*self.frozen.features(images), strict=True)
        return np.stack(outputs), np.stack(inner)

    @abstractmethod
    def learn(self, images: Sequence[ReadImage], labels: Sequence[Target]) -> tuple[Self, list[str]]:
        """One task. Returns the model after it, and warnings."""

    def correct(self, labels: Mapping[bytes, Target | None]) -> Self:
        """By the photos' pixel digests. None drops a photo."""
        for label in labels.values():
            if label is not None:
                self._require_known(label)
        return self._edited(self.record.corrected(labels))

    def merge(self, label: Label, into: Label) -> Self:
        if self._known(label) is self._known(into):
            raise KeepsightError(f"{label} and {into} are one class already.")
        return self._edited(self.record.without(label, heir=into))

    def remove(self, label: Label) -> Self:
        return self._edited(self.record.without(self._known(label).label))

    def rename(self, old: Label, new: Label) -> Self:
        known = self._known(old)
        if new != old and new in self.record.labels:
            raise KeepsightError(f"There is a class {new} already. To join the two, use `merge`.")
        (name,) = self._names([new], replacing=known)
        (text,) = self.frozen.texts(known.templates, [name])
        return self._edited(self.record.renamed(old, replace(known, label=new, name=name, text=text, id=str(new))))

    def require_editable(self) -> None:
        self._require_able("edit", [])

    def _as_given(self, images: Sequence[ReadImage]) -> Images:
        def encode() -> tuple[Tensor, Tensor]:
            outputs, inner = self.features(images)
            return torch.from_numpy(outputs).to(self.frozen.untouched.device), torch.from_numpy(inner)

        return LazyImages([image.blob for image in images], encode)

    def _extended(
        self, new_labels: Sequence[Label], fresh: Sequence[tuple[ReadImage, Target]], strata: Array, change: Change
    ) -> Self:
        """After a task with these new classes and photos. `strata` has a number for each photo's main class."""
        names = self._names(new_labels)
        self._require_able(change, names)
        templates = self.record.classes[0].templates if self.record.classes else naming.DEFAULT_TEMPLATES
        classes = []
        for label, name, text in zip(new_labels, names, self.frozen.texts(templates, names), strict=True):
            classes.append(KnownClass(label, name, templates, text, self.record.tasks, str(label)))
        photos = self._photos(fresh, strata) if fresh else []
        core = self._taught(self.record.extended(classes, photos), change, len(photos))
        kept = [replace(photo, blob=self._kept_blob(photo)) for photo in photos]
        return self._with(core, self.record.extended(classes, kept))

    def _edited(self, record: Record[Target]) -> Self:
        return self._with(self._taught(record, "edit", 0), record)

    @abstractmethod
    def _taught(self, record: Record[Target], change: Change, new_photos: int) -> Core: ...

    @abstractmethod
    def _require_known(self, label: Target) -> None:
        """Refuse a corrected label that names an unknown class."""

    def _with(self, core: Core, record: Record[Target]) -> Self:
        return replace(self, core=core, record=record)

    def _require_able(self, change: Change, new_names: Sequence[str]) -> None:
        names = [*(known.name for known in self.record.classes), *new_names]
        facts = Facts(names, self.frozen.untouched.info.has_text, [change])
        require_able(self.settings, self.core.checkpoint.method, self.gin, self.scenario, facts)
        if len(set(self.record.labels)) < len(self.record.labels):
            raise KeepsightError("This model keeps classes of one name apart, and so learns more only in its project.")
        if not self.record.is_complete and (self.core.replays(change) or self.settings.starts_over):
            raise KeepsightError(
                "This change needs the features of every learned photo, and exports up to release 0.4.0 hold none. "
                "Refresh and run the project and export it again, or call `fit` with all photos."
            )

    def _names(self, labels: Sequence[Label], replacing: KnownClass | None = None) -> list[str]:
        """For the prompts, as `keepsight add` makes them from folder names."""
        others = [known for known in self.record.classes if known is not replacing]
        spellings = [str(label) for label in (*(known.label for known in others), *labels)]
        limits.check_class_count(len(spellings))
        taken, names = {known.name for known in others}, []
        for label, name in zip(labels, naming.readable(spellings)[len(others) :], strict=True):
            names.append(str(label) if name in taken else name)
            taken.add(names[-1])
        limits.check_class_names(names)
        return names

    def _photos(self, fresh: Sequence[tuple[ReadImage, Target]], strata: Array) -> list[Photo[Target]]:
        """By class, as a stored dataset has them."""
        order = strata.argsort(kind="stable")
        fresh, places = [fresh[row] for row in order], strata[order]
        images = [image for image, _ in fresh]
        groups = relatives.leaders(images, places)
        views: dict[int, Any] = {}
        if (request := self.settings.views()).views:
            rows = np.flatnonzero(viewed(places, request, _SAMPLE_SEED))
            bank = encode_views(self.frozen.untouched, [images[row].blob for row in rows], rows, request, _SAMPLE_SEED)
            views = dict(zip(rows.tolist(), bank.features, strict=True))
        photos = []
        for row, features in enumerate(self.frozen.features(images)):
            image, label = fresh[row]
            photos.append(
                Photo(image.pixels, label, features=features, views=views.get(row), blob=image.blob, group=groups[row])
            )
        return photos

    def _kept_blob(self, photo: Photo[Target]) -> MemoryBlob | None:
        """Only a method that reads earlier photos again keeps them. The user's files may be gone by then."""
        method = self.settings
        replays_pixels = "edit" in method.supports and method.trains_image_tower()
        if photo.blob and (replays_pixels or (method.starts_over and reads_pixels(method))):
            return MemoryBlob(content=photo.blob.read())
        return None

    def _known(self, label: Label) -> KnownClass:
        for known in self.record.classes:
            if known.label == label:
                return known
        if str(label) in map(str, self.record.labels):
            raise KeepsightError(f"Unknown class {label!r}. Give it with the type that it has in `classes_`.")
        raise unknown("class", label, map(str, self.record.labels))
