"""`keepsight.Classifier`: a scikit-learn estimator for photos with one label. See docs/classifier.md."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin

from keepsight.artifacts.record import Label
from keepsight.errors import KeepsightError
from keepsight.inference import arguments, rejection
from keepsight.inference.arguments import ReadImage
from keepsight.inference.estimator import Estimator, Outcome, working
from keepsight.inference.living_classifier import LivingClassifier
from keepsight.learning.method import Method, required_factor
from keepsight.metrics.arrays import Array

Photos = Iterable[Any] | None


class Classifier(ClassifierMixin, Estimator[LivingClassifier]):  # type: ignore[misc]
    """Learns classes from photos, and goes on learning as they change.

    The arguments are the params of the same names, and their defaults are those of the `classifier` preset.
    A `precision` of None takes the one that suits this machine. `project` is a folder with your own gin/ and src/.
    `X` is a sequence of paths, PIL images, NumPy arrays, bytes or open files.
    """

    _kind = LivingClassifier

    def fit(self, X: Iterable[Any], y: Iterable[Label], *, unlabelled: Photos = None, strangers: Photos = None) -> Self:
        """Forget all that was learned, and learn these photos.

        It also learns from the `unlabelled` photos, which may show anything. `strangers` belong to no class, and teach
        `predict` what to reject.
        """
        return self._fit(*self._lesson(X, y, known=[]), unlabelled=_listed(unlabelled), strangers=_listed(strangers))

    def partial_fit(
        self,
        X: Iterable[Any],
        y: Iterable[Label],
        classes: Iterable[Label] | None = None,
        *,
        unlabelled: Photos = None,
        strangers: Photos = None,
    ) -> Self:
        """Learn new classes, more photos of known ones, or both. `classes` is never needed, and has no effect.

        `unlabelled` and `strangers` join the earlier ones, and X may then be empty.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, unlabelled=unlabelled, strangers=strangers)
        more = {"unlabelled": _listed(unlabelled), "strangers": _listed(strangers)}
        known = self._unchanged().record.labels
        return self._learn_more(*self._lesson(X, y, known, may_be_empty=any(more.values())), **more)

    def correct(self, X: Iterable[Any], y: Iterable[Label | None]) -> Self:
        """Give learned photos another of the classes. A label of None forgets its photo."""
        with self._editing() as model:
            images = arguments.listed_images(X)
            labels = arguments.listed_labels(y, len(images), allow_none=True)
            edited = model.correct(self._corrections(images, labels))
        return self._keep(edited)

    def predict(self, X: Iterable[Any], *, reject: bool | float = False) -> Array:
        """With `reject`, a photo that is unlike every class gets None. A share says how many known ones it may cost."""
        model = self._fitted()
        with working(self._own_code):
            if rate := rejection.rate_of(reject):
                model.required_measure()  # a refusal comes before any image is read
            images = self._read(X)
            is_rejected = model.novelties(images) > 1 - rate if rate else None
            if not images:
                return self.classes_[:0]
            answers: Array = arguments.label_array(model.record.labels)[model.score(images).argmax(1)]
            if rate:
                answers = answers.astype(object)
                answers[is_rejected] = None
        return answers

    def novelty(self, X: Iterable[Any]) -> Array:
        """-> [photos], from 0 to 1: the share of the learned classes' own photos that look less strange."""
        model = self._fitted()
        with working(self._own_code):
            model.required_measure()
            return model.novelties(self._read(X))

    def predict_proba(self, X: Iterable[Any]) -> Array:
        """-> [photos, classes], in the order of `classes_`."""
        model = self._fitted()
        columns = {label: column for column, label in enumerate(arguments.sorted_labels(model.record.labels))}
        with working(self._own_code):
            method = model.core.method
            assert isinstance(method, Method)
            factor, images = required_factor(method, model.classes), self._read(X)
            probabilities = np.zeros((len(images), len(columns)))
            if images:
                shares = softmax(factor * model.score(images).astype(float), axis=1)
                for place, label in enumerate(model.record.labels):  # two datasets may each have a class of one name
                    probabilities[:, columns[label]] += shares[:, place]
        return probabilities

    def score(self, X: Iterable[Any], y: Iterable[Label], sample_weight: Any = None) -> float:
        """The share of right answers, from 0 to 1. It warns if the model has learned some of these photos."""
        known = self._fitted().record.labels
        images, labels = self._lesson(X, y, known)
        with working(self._own_code):
            best = self._scored(images).argmax(1)
        right = [known[place] == label for place, label in zip(best, labels, strict=True)]
        return float(np.average(right, weights=sample_weight))

    def _lesson(
        self, X: Any, y: Any, known: Sequence[Label], may_be_empty: bool = False
    ) -> tuple[list[arguments.Given], list[Label]]:
        images = arguments.listed_images(X)
        labels = arguments.listed_labels(y, len(images))
        if images or not may_be_empty:
            self._require_lesson(images, labels, known)
        return images, labels

    def _learn(
        self, model: LivingClassifier, images: Sequence[ReadImage], labels: Sequence[Any], **more: Any
    ) -> Outcome[LivingClassifier]:
        if not any(more.values()):
            return model.learn(images, labels)
        read = {}
        for name, given in more.items():
            try:
                read[name] = arguments.read_images(given, model.frozen.rendering)
            except KeepsightError as error:
                raise KeepsightError(f"In `{name}`: {error}") from error
        extended = model.with_photos(**read)
        taught, notes = extended.learn(images, labels)
        if taught is extended and extended.inbox != model.inbox:  # a stranger may have left it too
            taught = extended.with_inbox_learned()
        return taught, notes


def _listed(photos: Photos) -> list[arguments.Given]:
    return [] if photos is None else arguments.listed_images(photos)
