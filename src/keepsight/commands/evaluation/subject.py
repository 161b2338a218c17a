"""A model that is to be scored, with what it knows of its classes and of the photos that it has learned."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import keepsight
from keepsight.artifacts import bundle
from keepsight.artifacts.bundle import About, Bundle
from keepsight.artifacts.identities import unpacked
from keepsight.artifacts.images import Blob
from keepsight.artifacts.plan_files import firsts
from keepsight.artifacts.record import StoredRecord
from keepsight.artifacts.tagged import Tagged
from keepsight.data import matching
from keepsight.data.matching import KnownClass
from keepsight.data.spelling import spelling_key
from keepsight.errors import KeepsightError
from keepsight.pipeline.finished import Finished
from keepsight.scenarios.class_incremental import inbox

_IMAGES_AT_ONCE = 1000


class Predictor(Protocol):
    def predict(self, images: Any, *, top: int | None = None) -> list[dict[str, Any]]: ...


@dataclass(frozen=True)
class Subject:
    title: str
    model: Predictor
    is_tagger: bool
    classes: list[KnownClass]  # the label of each is its place in this list
    learned: set[bytes]  # pixel digests, also of photos that it learned without a label
    lists_all_learned: bool

    @classmethod
    def of_export(cls, folder: Path, trust_code: bool) -> "Subject":
        about = Bundle.of_export(folder := folder.expanduser()).about
        classes, record = _classes(about, str(folder)), StoredRecord.load(folder / bundle.RECORD)
        learned = set()
        if record:
            learned.update(unpacked(record.arrays["pixels"][~record.arrays["is_test"]]))
            learned.update(unpacked(record.arrays["unlabelled.pixels"]) if "unlabelled.pixels" in record.arrays else ())
        model, is_tagger = keepsight.load(folder, trust_code), about.scenario == "multi_label"
        return cls(str(folder), model, is_tagger, classes, learned, bool(record and record.is_complete))

    @classmethod
    def of_run(cls, run: Finished) -> "Subject":
        """Its classes also go by the ids that were merged into them."""
        title, files, is_tagger = "this project's model", run.files, run.stamp.scenario == "multi_label"
        classes = _classes(run.bundle.about, title)
        by_name, taken = {known.name: known for known in classes}, {spelling_key(known.id) for known in classes}
        for part, first in zip(files.trained, firsts(files.trained), strict=False):
            shards = files.datasets.shards(part.dataset)
            has_ids = not matching.are_positions(shards.own_ids, shards.card.classes)
            for label, place in part.routes(first).items():
                known = by_name[run.bundle.about.names[place]]
                known.names.add(spelling_key(shards.card.classes[label]))
                if has_ids and (key := spelling_key(shards.own_ids[label])) not in taken:
                    known.ids.add(key)
        trained = Tagged.of(files.datasets, "training", files.trained).checked().images if is_tagger else None
        learned = set((trained or files.training_images()).pixels())
        if unlabelled := inbox.allowed(files.datasets, files.trained):
            learned.update(unlabelled.pixels())
        from keepsight.inference.model import Model  # imports torch

        return cls(title, Model(run.bundle, trust_code=True), is_tagger, classes, learned, True)

    def answers(self, blobs: Sequence[Blob]) -> list[dict[str, Any]]:
        """The rows of `predict`, with the likeliest class if the method gives probabilities."""
        rows: list[dict[str, Any]] = []
        top = None if self.is_tagger else 1
        for start in range(0, len(blobs), _IMAGES_AT_ONCE):
            images = [blob.path if blob.size < 0 else blob.read() for blob in blobs[start : start + _IMAGES_AT_ONCE]]
            try:
                rows += self.model.predict(images, top=top)
            except KeepsightError:
                if top is None:
                    raise
                rows += self.model.predict(images, top=(top := None))
        return rows


def _classes(about: About, title: str) -> list[KnownClass]:
    """Classes of one name, which datasets that are kept apart may have, are one class to a user."""
    if about.scenario == "generation":
        raise KeepsightError(f"`evaluate` scores classes and tags, and {title} writes text.")
    by_name: dict[str, KnownClass] = {}
    for name, class_id in zip(about.names, about.labels(), strict=True):
        by_name.setdefault(name, KnownClass(str(class_id), name, len(by_name)))
    return list(by_name.values())
