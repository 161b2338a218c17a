"""A project's model, with what the review needs beside its answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keepsight.artifacts.bundle import Bundle
from keepsight.artifacts.images import Blob
from keepsight.artifacts.run_files import RunFiles
from keepsight.errors import KeepsightError
from keepsight.features.store import FeatureStore
from keepsight.learning.tagging import Demand
from keepsight.metrics.arrays import Array
from keepsight.service.review import ordering
from keepsight.service.review.knowledge import Knowledge, Places
from keepsight.service.review.vocabulary import Vocabulary
from keepsight.service.served import Row
from keepsight.service.torch_runtime import TorchModel

_CLASSES_SHOWN, _TAGS_SHOWN = 3, 5


@dataclass(frozen=True, slots=True)
class Guess:
    """What the model makes of a photo that it has not learned."""

    suggested: Places
    likeliest: dict[int, float]  # probabilities by place, falling
    doubt: float  # from 0 to 1
    novelty: float  # likewise, and 0 if the model cannot tell
    point: Array  # in the space of the learned photos


class Examiner(TorchModel):
    def __init__(self, bundle: Bundle, run: RunFiles, store: FeatureStore, version: str) -> None:
        """With the project's `store`, the towers see a photo once, for the review and for teaching."""
        if bundle.about.scenario == "generation":
            raise KeepsightError("The review serves classes and tags, and this project's model writes text.")
        super().__init__(bundle, trust_code=True, version=version)
        self.has_tags = bundle.about.scenario == "multi_label"
        self.knowledge, self._store = Knowledge.of(run, self.has_tags), store
        self.vocabulary = Vocabulary(self.about)
        self._thresholds = self._model.thresholds(Demand()) if self.has_tags else np.empty(0)
        self._places: dict[str, int] = {}
        for place, name in enumerate(self.about.names):
            self._places.setdefault(name, place)

    def guesses(self, pixels: Sequence[bytes], blobs: Sequence[Blob]) -> list[Guess]:
        with self._turn:
            images = self._model.encoded(self._store, pixels, blobs)
            rows = self._model.predict(images, top=None if self.has_tags else _CLASSES_SHOWN)
        features = map(np.stack, zip(*(image.features for image in images), strict=True))
        points = self.knowledge.space.points(*features).astype(np.float16)
        guess = self._tags if self.has_tags else self._label
        return [guess(row, point) for row, point in zip(rows, points, strict=True)]

    def _label(self, row: Row, point: Array) -> Guess:
        likeliest = {self._places[entry["label"]]: entry["probability"] for entry in row["top"]}
        doubt = float(ordering.doubt_of_label(np.array(list(likeliest.values()))))
        return Guess((next(iter(likeliest)),), likeliest, doubt, row.get("novelty", 0.0), point)

    def _tags(self, row: Row, point: Array) -> Guess:
        probabilities = np.array([row["probabilities"][name] for name in self.about.names])
        given = tuple(self._places[name] for name in row["labels"])
        likeliest = {}
        for rank, place in enumerate(np.argsort(-probabilities, kind="stable").tolist()):
            if rank < _TAGS_SHOWN or place in given:
                likeliest[place] = float(probabilities[place])
        return Guess(given, likeliest, float(ordering.doubt_of_tags(probabilities, self._thresholds)), 0.0, point)
