"""One method on one draw of a dataset, under each protocol. The core learns and scores, on stored features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from benchmarks.rivals.samples import DESIGN, HELD_OUT, NEW, PRACTICAL, Photos, Samples
from keepsight.artifacts.novelty import STRANGER
from keepsight.inference import rejection
from keepsight.learning.core import Core
from keepsight.learning.course import Examples, single_label
from keepsight.learning.description import untaught
from keepsight.learning.inputs import Classes, Images, fill
from keepsight.learning.method import required_factor
from keepsight.metrics.answers import USUAL_REJECT_RATE
from keepsight.metrics.calibration import excess_by_bin

INBOX = 30  # unlabelled photos a class, where the dataset has so many
STRANGERS = 200  # from each other dataset
Figures = dict[str, float | list[float]]


@dataclass(frozen=True)
class Trial:
    """A variant is `rail`, `rail@few-shot` for a tuning, or `rail; gamma = 0.3` with bindings."""

    samples: Samples
    dataset: str
    variant: str
    shots: int
    seed: int
    split: str = "test"

    @property
    def count(self) -> int:
        return len(self.samples.texts(self.dataset))

    @property
    def pool(self) -> Photos:
        return self.samples.photos(self.dataset, "train")

    @property
    def drawn(self) -> Photos:
        return self.pool.draw(self.shots, self.seed)

    @property
    def scored(self) -> Photos:
        return self.samples.photos(self.dataset, self.split)

    @property
    def random(self) -> np.random.RandomState:
        return np.random.RandomState(self.seed)

    def classes(self, labels: Sequence[int]) -> Classes:
        card, texts = self.samples.card(self.dataset), torch.tensor(self.samples.texts(self.dataset))
        return Classes(tuple(card.classes), fill(card.templates, card.classes), texts, frozen_fits=True).at(labels)

    def answers(
        self, train: Photos, inbox: Photos | None = None, learned: int | None = None, order: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whether each scored photo is answered rightly among all names, and the answer's probability.

        The first `learned` classes of the `order` are taught, in one task.
        """
        order = np.arange(self.count) if order is None else order
        confidence, best = self.taught(train, inbox, learned, order)(self.scored).max(1)
        return order[best.numpy()] == self.scored.labels, confidence.numpy()

    def taught(
        self, train: Photos, inbox: Photos | None, learned: int | None, order: np.ndarray
    ) -> Callable[[Photos], torch.Tensor]:
        """The model, as a function from photos to their probabilities, with the classes in that `order`."""
        name, *bindings = (part.strip() for part in self.variant.split(";"))
        name, _, tuning = name.partition("@")
        bindings = ["prompt_template = None", *bindings]
        start = untaught(self.samples.layout.root / "gin", "class_incremental", name, tuning or "x-tail", bindings)
        classes, labels = self.classes(order.tolist()), order.argsort()[train.labels]
        taught = classes[: learned or self.count]
        course = single_label(
            taught,
            [len(taught)],
            "add",
            labels,
            labels < len(taught),
            lambda chosen: Examples(_images(train[chosen]), torch.empty(0, 0, 0), torch.full([chosen.sum()], -1)),
            _images(inbox) if inbox else None,
        )
        method = Core(start, lambda: self.samples.model.untouched).learn(course, self.seed).method

        @torch.no_grad()
        def probabilities(photos: Photos) -> torch.Tensor:
            return (required_factor(method, classes) * method.score(_images(photos), classes)).softmax(1)

        return probabilities

    def figures(self, train: Photos, inbox: Photos | None = None) -> Figures:
        right, confidence = self.answers(train, inbox)
        labels = self.scored.labels
        return {
            "accuracy": 100 * right.mean(),
            "recall": 100 * np.mean(np.bincount(labels, right) / np.bincount(labels)),
            "images": len(right),
            "excess": excess_by_bin(confidence, right).tolist(),  # these add up over datasets
        }


def few_shot(trial: Trial) -> Figures:
    return trial.figures(trial.drawn)


def halves(trial: Trial) -> Figures:
    """Every other class is learned, and every image chooses among all names."""
    labels = np.arange(trial.count)
    right, _ = trial.answers(trial.drawn, None, len(labels[::2]), np.concatenate([labels[::2], labels[1::2]]))
    percent, is_learned = 100.0 * right, trial.scored.labels % 2 == 0
    return {"learned": percent[is_learned].mean(), "unlearned": percent[~is_learned].mean(), "accuracy": percent.mean()}


def with_inbox(kind: str, trial: Trial) -> Figures:
    """The inbox has training photos that were not drawn."""
    sizes = np.full(trial.count, INBOX)
    if kind == "unequal":
        sizes = trial.random.permutation(np.geomspace(INBOX, INBOX / 10, trial.count).round())
    if kind == "absent":
        sizes = trial.random.permutation(np.arange(trial.count) % 2 * INBOX)
    inbox = _first(trial.pool[trial.pool.ranks[:, trial.seed] >= trial.shots], sizes, trial.seed)
    if kind == "strangers":  # 30% of the inbox, from the other practical datasets
        others = [trial.samples.photos(name, "train") for name in PRACTICAL if name != trial.dataset]
        for photos in [one[trial.random.permutation(len(one))[: len(inbox) * 3 // 7 // len(others)]] for one in others]:
            inbox += photos
    return trial.figures(trial.drawn, inbox)


def unequal(trial: Trial) -> Figures:
    """The classes have from `shots` photos down to a fiftieth of that. The largest go to those that have the most."""
    by_supply = np.argsort(-np.minimum(np.bincount(trial.pool.labels), trial.shots) + trial.random.rand(trial.count))
    sizes = np.geomspace(trial.shots, trial.shots / 50, trial.count).round()[by_supply.argsort()]
    return trial.figures(_first(trial.pool, sizes, trial.seed))


def wrong_labels(trial: Trial) -> Figures:
    """A tenth of the training photos get another class."""
    train, random = trial.drawn, trial.random
    labels, wrong = train.labels.copy(), random.permutation(len(train))[: round(len(train) / 10)]
    labels[wrong] = (labels[wrong] + random.randint(1, trial.count, len(wrong))) % trial.count
    return trial.figures(replace(train, labels=labels))


def rejecting(trial: Trial) -> Figures:
    """The percentages that `predict --reject` turns away. Those with `_95` have the threshold that keeps 95%."""
    labels, scored = np.arange(trial.count), trial.scored
    group = (*PRACTICAL, *NEW) if trial.dataset in (*PRACTICAL, *NEW) else (*DESIGN, *HELD_OUT)
    others = [trial.samples.photos(name, trial.split) for name in group if name != trial.dataset]
    others = [photos[trial.random.permutation(len(photos))[:STRANGERS]] for photos in others]
    own, *strange = map(_novelty(trial, labels), (scored, *others))
    of_half = _novelty(trial, labels[::2])(scored)
    known, alike = of_half[scored.labels % 2 == 0], of_half[scored.labels % 2 == 1]
    # The look-alike is the unlearned class that gets through most often.
    twin = min(labels[1::2], key=lambda label: of_half[scored.labels == label].mean())
    taught = _novelty(trial, labels[::2], twin)(scored)
    limit = 1 - USUAL_REJECT_RATE
    shares = {
        "own": np.mean(own > limit),
        "others": np.mean([np.mean(one > limit) for one in strange]),
        "alike": np.mean(alike > limit),
        "others_95": np.mean([np.mean(one > _keeping_95(own)) for one in strange]),
        "alike_95": np.mean(alike > _keeping_95(known)),
        "twin": np.mean(of_half[scored.labels == twin] > limit),
        "taught": np.mean(taught[scored.labels == twin] > limit),
        "own_taught": np.mean(taught[scored.labels % 2 == 0] > limit),
    }
    return {name: 100 * share for name, share in shares.items()}


PROTOCOLS: dict[str, Callable[[Trial], Figures]] = {
    "few-shot": few_shot,
    "halves": halves,
    **{f"inbox-{kind}": partial(with_inbox, kind) for kind in ("even", "unequal", "absent", "strangers")},
    "unequal": unequal,
    "wrong-labels": wrong_labels,
    "rejection": rejecting,
}


def _keeping_95(novelties: np.ndarray) -> float:
    """A novelty ends at 1, and a photo that has it is rejected whatever the threshold."""
    return min(float(np.quantile(novelties, 0.95, method="higher")), 1 - 1e-9)


def _novelty(trial: Trial, labels: np.ndarray, stranger: int = -1) -> Callable[[Photos], np.ndarray]:
    """For a model of the classes with these labels, which is taught the photos of one other class as strangers."""
    train = trial.drawn[np.isin(trial.drawn.labels, [*labels, stranger])]
    places = np.where(train.labels == stranger, STRANGER, np.searchsorted(labels, train.labels))
    fitted = rejection.fitted(
        places,
        range(len(train)),
        trial.samples.texts(trial.dataset)[labels],
        lambda chosen: (train.outputs[chosen], train.inner[chosen]),
        trial.samples.model.untouched.info.second_width,
    )
    measure = rejection.required(fitted, rejection.measure(fitted))
    return lambda photos: rejection.novelties(measure, torch.tensor(photos.outputs), torch.tensor(photos.inner))


def _first(photos: Photos, sizes: np.ndarray, seed: int) -> Photos:
    """So many of each class, in the order of the draw."""
    rows = [np.flatnonzero(photos.labels == label) for label in range(len(sizes))]
    rows = [own[photos.ranks[own, seed].argsort()][: int(size)] for own, size in zip(rows, sizes, strict=True)]
    return photos[np.concatenate(rows)]


def _images(photos: Photos) -> Images:
    return Images(
        range(len(photos)), torch.tensor(photos.outputs), lambda rows: torch.tensor(photos.inner[rows]).float()
    )
