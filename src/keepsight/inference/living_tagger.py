"""A tagger that goes on learning in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from keepsight.artifacts import marks
from keepsight.artifacts.facts import Change
from keepsight.artifacts.marks import ABSENT, PRESENT, UNMENTIONED
from keepsight.artifacts.record import Label
from keepsight.errors import KeepsightError, brief
from keepsight.inference.arguments import ReadImage, sorted_labels
from keepsight.inference.living_model import LivingModel
from keepsight.learning.core import Core
from keepsight.learning.frozen_tags import BLANK_PROMPT
from keepsight.learning.method import MultiLabelMethod
from keepsight.learning.record import Record
from keepsight.learning.tag_record import TagRecord, Tags
from keepsight.learning.tagging import Demand, tag_logits
from keepsight.metrics.arrays import Array
from keepsight.params import Scenario
from keepsight.scenarios.multi_label.predict import thresholds
from keepsight.scenarios.parts.classifying import checked

_DISPUTED = "are known with other tags, which they keep. `correct` changes those"
_COPIES = "are copies of earlier ones in X, with other tags. A tag is present if either has it"
_TESTED = "are test photos of the project that made this model, and are not learned"


@dataclass(frozen=True)
class LivingTagger(LivingModel[Tags]):
    scenario: ClassVar[Scenario] = "multi_label"

    record: TagRecord = TagRecord()  # noqa: RUF009 (it is frozen)
    stored_thresholds: list[float] | None = None  # an export's own, which hold until the first change

    @cached_property
    def method(self) -> MultiLabelMethod:
        assert isinstance(self.core.method, MultiLabelMethod)
        return self.core.method

    @torch.no_grad()
    def score(self, images: Sequence[ReadImage]) -> Array:
        """-> logits [N, C], for the tags in the order of learning."""
        if not images:
            return np.empty((0, len(self.classes)), np.float32)
        return checked(tag_logits(self.method, self._as_given(images), self.classes))

    def thresholds(self, demand: Demand) -> Array:
        return thresholds(self.method, self.classes.names, demand, self.stored_thresholds)

    def learn(self, images: Sequence[ReadImage], labels: Sequence[Tags]) -> tuple[Self, list[str]]:
        """One task. A photo that came in an earlier one gets the tags that were not checked on it."""
        fresh, fills, warnings = self._sorted_out(images, labels)
        news = [*(tags for _, tags in fresh), *fills.values()]
        taught = {label for tags in news for label, mark in tags.items() if mark >= ABSENT}
        if not taught:
            if not self.record.classes:
                raise KeepsightError("No tag is checked on any of these photos, so there is nothing to learn.")
            return self, warnings
        new_labels = sorted_labels(taught - set(self.record.labels))
        change: Change = "add" if len(taught) == len(new_labels) else "revisit"
        known = {*self.record.labels, *new_labels}
        fresh = [(image, {label: mark for label, mark in tags.items() if label in known}) for image, tags in fresh]
        columns = sorted_labels(taught)
        table = np.array([[tags.get(label, UNMENTIONED) for label in columns] for _, tags in fresh])
        strata = marks.rarest(table.reshape(len(fresh), len(taught)))
        lent = replace(self, record=self._filled(fills, images))._extended(new_labels, fresh, strata, change)
        photos = list(lent.record.photos)
        for row, before in enumerate(self.record.photos):
            photos[row] = replace(photos[row], blob=before.blob)
        model = lent._with(lent.core, replace(lent.record, photos=tuple(photos)))
        return model, [*warnings, *model._one_sided(new_labels)]

    def _taught(self, record: Record[Tags], change: Change, new_photos: int) -> Core:
        assert isinstance(record, TagRecord)
        return self.core.learn(record.tag_course(change, self.frozen.untouched.device, self._blank_text), self.seed)

    def _with(self, core: Core, record: Record[Tags]) -> Self:
        return replace(super()._with(core, record), stored_thresholds=None)

    def _require_known(self, label: Tags) -> None:
        for tag in label:
            self._known(tag)

    def _require_able(self, change: Change, new_names: Sequence[str]) -> None:
        if self.record.classes and not self.method.fitted:
            raise KeepsightError(
                "This model follows a paper's protocol, and learns more only in its project. Or call `fit`."
            )
        super()._require_able(change, new_names)

    def _filled(self, fills: Mapping[bytes, Tags], images: Sequence[ReadImage]) -> TagRecord:
        """The record with further marks for known photos. They get their images, of which it may have kept nothing."""
        given = {image.pixels: image for image in images}
        photos = list(self.record.photos)
        for row, photo in enumerate(photos):
            if tags := fills.get(photo.pixels):
                features = photo.features or self.frozen.features([given[photo.pixels]])[0]
                photos[row] = replace(
                    photo, label={**photo.label, **tags}, features=features, blob=given[photo.pixels].blob
                )
        return replace(self.record, photos=tuple(photos))

    def _blank_text(self) -> Tensor:
        return torch.from_numpy(self.frozen.texts(["{}"], [BLANK_PROMPT])[0])

    def _sorted_out(
        self, images: Sequence[ReadImage], labels: Sequence[Tags]
    ) -> tuple[list[tuple[ReadImage, Tags]], dict[bytes, Tags], list[str]]:
        """The new photos, the further marks of known ones by their digests, and warnings."""
        known = {photo.pixels: photo for photo in self.record.photos}
        given: dict[bytes, tuple[int, ReadImage, dict[Label, int]]] = {}
        positions: dict[str, list[int]] = {_COPIES: [], _DISPUTED: [], _TESTED: []}
        for number, (image, tags) in enumerate(zip(images, labels, strict=True)):
            first_number, _, first = given.setdefault(image.pixels, (number, image, dict(tags)))
            if first_number == number:
                continue
            if _disagree(first, tags):
                positions[_COPIES].append(number)
            first |= {label: max(mark, first.get(label, mark)) for label, mark in tags.items()}
        fresh: list[tuple[ReadImage, Tags]] = []
        fills: dict[bytes, Tags] = {}
        for pixels, (number, image, tags) in given.items():
            if (photo := known.get(pixels)) is None:
                fresh.append((image, tags))
            elif photo.is_test:
                positions[_TESTED].append(number)
            else:
                if _disagree(photo.label, tags):
                    positions[_DISPUTED].append(number)
                is_open = {label for label in tags if photo.label.get(label, UNMENTIONED) < ABSENT}
                fills[pixels] = {label: mark for label, mark in tags.items() if label in is_open and mark >= ABSENT}
        warnings = [
            f"The photos at position(s) {brief(found, 10)} {text}." for text, found in positions.items() if found
        ]
        return fresh, fills, warnings

    def _one_sided(self, labels: Sequence[Label]) -> list[str]:
        """A warning about the new tags that nothing can be set against."""
        table, known = self.record.places(self.record.trained), self.record.labels
        if everywhere := [label for label in labels if (table[:, known.index(label)] == PRESENT).all()]:
            return [f"Every photo shows {brief(everywhere)}, so most others will get that too. Add photos without it."]
        return []


def _disagree(first: Tags, second: Tags) -> bool:
    return any({mark, second.get(label)} == {PRESENT, ABSENT} for label, mark in first.items())
