"""Open-vocabulary scoring: every image chooses among the learned names and those of all upstream sets."""

from collections.abc import Sequence

import numpy as np
import torch

from keepsight.artifacts.predictions import Predictions
from keepsight.learning.inputs import Classes
from keepsight.learning.method import cosines
from keepsight.scenarios.parts.classifying import Score, checked
from keepsight.scenarios.parts.reading import Labelled

_IMAGES_AT_ONCE = 8192  # the papers' pool has thousands of names


class Vocabulary:
    def __init__(self, groups: Sequence[Classes], reference: Classes | None = None) -> None:
        """A name that comes again, in any letter case, is one class. It keeps its first prompts.

        `reference` is the first group as the frozen model is asked about it.
        """
        everything, firsts = Classes.join(groups), {}
        for place, name in reversed(list(enumerate(everything.names))):
            firsts[name.casefold()] = place
        self.classes = Classes.join([everything[place : place + 1] for place in sorted(firsts.values())])
        self._texts = Classes.join([reference or groups[0], *groups[1:]]).frozen[sorted(firsts.values())]
        self._labels = {name.casefold(): label for label, name in enumerate(self.classes.names)}

    @torch.no_grad()
    def predict(self, score: Score, test: Labelled, names: Sequence[str]) -> Predictions:
        """`names` are those that the labels of `test` index. The result's labels index the vocabulary."""
        chosen, frozen = [], []
        for rows in torch.arange(len(test.images)).split(_IMAGES_AT_ONCE):
            images = test.images[rows]
            chosen.append(checked(score(images, self.classes)).argmax(1))
            frozen.append(checked(cosines(images.frozen, self._texts)).argmax(1))
        labels = np.array([self._labels[name.casefold()] for name in names])[test.labels]
        return Predictions(test.ids, test.parts, labels, np.concatenate(chosen), np.concatenate(frozen))
