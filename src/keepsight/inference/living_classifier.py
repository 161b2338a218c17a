"""A classifier that goes on learning in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch

from keepsight.artifacts.facts import Change
from keepsight.artifacts.novelty import STRANGER, Novelty
from keepsight.artifacts.record import Label
from keepsight.errors import KeepsightError, brief
from keepsight.inference import rejection
from keepsight.inference.arguments import ReadImage, sorted_labels
from keepsight.inference.living_model import LivingModel
from keepsight.learning.core import Core
from keepsight.learning.description import takes_no_inbox
from keepsight.learning.method import Method
from keepsight.learning.record import ClassRecord, Photo, Record, stacked_features
from keepsight.metrics.arrays import Array
from keepsight.params import Scenario
from keepsight.scenarios.parts.classifying import checked


@dataclass(frozen=True)
class LivingClassifier(LivingModel[Label]):
    scenario: ClassVar[Scenario] = "class_incremental"

    record: ClassRecord = ClassRecord()  # noqa: RUF009 (it is frozen)
    stored_novelty: Novelty | None = None  # an export's, which holds until the first change

    @property
    def _has_features(self) -> bool:
        return self.record.is_complete and all(photo.features for photo in self.record.trained)

    @cached_property
    def novelty(self) -> Novelty | None:
        """None if the features of some training photos were not kept."""
        trained = self.record.trained
        if self.stored_novelty or not self._has_features:
            return self.stored_novelty

        strangers = self.record.without_known(self.record.strangers)
        photos: list[Photo[Any]] = [*trained, *strangers]

        def features(chosen: Array) -> tuple[Array, Array]:
            return stacked_features([photos[row] for row in np.flatnonzero(chosen)])

        texts = np.stack([known.text for known in self.record.classes])
        groups = [photo.group or photo.pixels for photo in photos]
        labels = np.concatenate([self.record.places(trained), np.full(len(strangers), STRANGER)])
        return rejection.fitted(labels, groups, texts, features, self.frozen.untouched.info.second_width)

    @cached_property
    def _measure(self) -> rejection.Measure | None:
        return rejection.measure(self.novelty) if self.novelty else None

    def required_measure(self) -> rejection.Measure:
        return rejection.required(self.novelty, self._measure)

    def novelties(self, images: Sequence[ReadImage]) -> Array:
        measure = self.required_measure()
        if not images:
            return np.empty(0)
        return rejection.novelties(measure, *map(torch.from_numpy, self.features(images)))

    def with_photos(self, unlabelled: Sequence[ReadImage], strangers: Sequence[ReadImage]) -> Self:
        """With more photos that have no class. The method sees them in its next task."""
        if unlabelled and not self.settings.takes_unlabelled:
            raise takes_no_inbox(self.core.checkpoint.method)
        if strangers and not self._has_features:
            raise KeepsightError("This model has not kept its photos' features, so give the strangers to `fit`.")

        def extended(earlier: tuple[Photo[None], ...], images: Sequence[ReadImage]) -> tuple[Photo[None], ...]:
            photos = {photo.pixels: photo for photo in earlier}
            for image, features in zip(images, self.frozen.features(images), strict=True):
                photos.setdefault(image.pixels, Photo(image.pixels, None, features=features))
            return tuple(photos.values())

        record = self.record
        inbox, taught = extended(record.unlabelled, unlabelled), extended(record.strangers, strangers)
        return self._with(self.core, replace(record, unlabelled=inbox, strangers=taught))

    @property
    def inbox(self) -> list[bytes]:
        """The pixel digests of the unlabelled photos that the method is given."""
        return [photo.pixels for photo in self.record.without_known(self.record.unlabelled, self.record.strangers)]

    def with_inbox_learned(self) -> Self:
        """For a change of the inbox that comes with no task."""
        return self._edited(self.record)

    @torch.no_grad()
    def score(self, images: Sequence[ReadImage]) -> Array:
        method = self.core.method
        assert isinstance(method, Method)
        return checked(method.score(self._as_given(images), self.classes))

    def learn(self, images: Sequence[ReadImage], labels: Sequence[Label]) -> tuple[Self, list[str]]:
        """A photo that came in an earlier task is skipped, and keeps its label and its side."""
        fresh, warnings = self._without_known(images, labels)
        new_labels = sorted_labels(set(labels) - set(self.record.labels))
        taught = {label for _, label in fresh}
        if empty := [label for label in new_labels if label not in taught]:
            raise KeepsightError(
                f"Every photo of the new class {brief(empty)} is known already, under another label. "
                "Give it a new photo, and then move the others with `correct`."
            )
        if not fresh:
            return self, warnings
        order = {label: place for place, label in enumerate(sorted_labels(taught))}
        strata = np.array([order[label] for _, label in fresh])
        return self._extended(new_labels, fresh, strata, self._change(taught, new_labels)), warnings

    def _taught(self, record: Record[Label], change: Change, new_photos: int) -> Core:
        assert isinstance(record, ClassRecord)
        return self.core.learn(record.course(change, new_photos, self.frozen.untouched.device), self.seed)

    def _with(self, core: Core, record: Record[Label]) -> Self:
        return replace(super()._with(core, record), stored_novelty=None)

    def _require_known(self, label: Label) -> None:
        self._known(label)

    def _without_known(
        self, images: Sequence[ReadImage], labels: Sequence[Label]
    ) -> tuple[list[tuple[ReadImage, Label]], list[str]]:
        known = {photo.pixels: photo for photo in self.record.photos}
        fresh = []
        first_labels: dict[bytes, Label] = {}
        positions: dict[str, list[int]] = {}  # by warning
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            photo, warning = known.get(image.pixels), None
            if photo is None:
                fresh.append((image, label))
                if first_labels.setdefault(image.pixels, label) != label:
                    warning = "are copies of earlier ones in X, under another label. Both labels are learned"
            elif photo.label != label:
                warning = "are known under another label, which they keep. `correct` changes it"
            elif photo.is_test:
                warning = "are test photos of the project that made this model, and are not learned"
            if warning:
                positions.setdefault(warning, []).append(number)
        return fresh, [f"The photos at position(s) {brief(found, 10)} {text}." for text, found in positions.items()]

    def _change(self, labels: set[Label], new_labels: Sequence[Label]) -> Change:
        if len(labels) > len(new_labels):
            return "revisit"
        if len(new_labels) == 1 and not self.record.classes and "edit" not in self.settings.supports:
            raise KeepsightError(f"{self.core.checkpoint.method} needs at least two classes to begin with.")
        return "single" if len(new_labels) == 1 and self.record.classes else "add"
