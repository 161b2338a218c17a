"""The report's table of unseen names, each beside the learned name that takes its images."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keepsight.artifacts import class_texts
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Part, Plan, first_places
from keepsight.artifacts.predictions import Evaluation, Predictions
from keepsight.metrics.arrays import Array
from keepsight.report import text
from keepsight.report.content import Table

TITLE = "Unseen names and their learned look-alikes"
MOST_ROWS = 12


class Pair(NamedTuple):
    unseen: str
    learned: str
    images: int
    accuracy: float
    frozen_accuracy: float
    taken: float  # the share of the unseen class's images that get the learned name, in percent
    frozen_taken: float


def table(layout: Layout, plan: Plan) -> Table:
    found = sorted(pairs(layout, plan), key=lambda pair: (pair.accuracy - pair.frozen_accuracy, -pair.taken))
    header = ["unseen name", "learned look-alike", "images", "accuracy", "frozen", "taken", "frozen"]
    rows = [[pair.unseen, pair.learned, str(pair.images), *map(text.number, pair[3:])] for pair in found[:MOST_ROWS]]
    remark = (
        "Each image chose among learned and unseen names together. The look-alike is the learned name that the class's "
        "images got most often, or else the one with the nearest text. “Taken” is the percentage that got it. "
        f"These are {len(rows)} of {len(found)} unseen classes, with the greatest loss first."
    )
    lack = "This run scored no unseen name. To see what learning does to such names, give it an upstream set."
    return Table(TITLE, header if rows else [], rows, remark=remark if rows else lack)


def pairs(layout: Layout, plan: Plan) -> Iterator[Pair]:
    last = Evaluation.load(layout.evaluation(len(plan.tasks)))
    names, texts = _classes(layout, plan, [])
    if "halves/novel" in last.groups:
        yield from _pairs(last.groups["halves/novel"], *_classes(layout, plan, plan.unlearned), len(names))
    learned = len(first_places(names))
    names, texts = _classes(layout, plan, plan.upstream)
    places = first_places(names)  # the vocabulary, in which equal names are one class
    for group in last.under("open").values():
        yield from _pairs(group, [names[place] for place in places], texts[places], learned)


def _classes(layout: Layout, plan: Plan, others: Sequence[Part]) -> tuple[list[str], Array]:
    names = [name for part in (*plan.tasks, *others) for name in part.names]
    return names, class_texts.load(layout, plan.tasks, others)


def _pairs(group: Predictions, names: Sequence[str], texts: Array, learned: int) -> Iterator[Pair]:
    """The first `learned` of the names are learned ones."""
    for label in np.unique(group.labels[group.labels >= learned]):
        ours, frozen = group.method[group.labels == label], group.frozen[group.labels == label]
        votes = np.bincount(ours[ours < learned], minlength=learned)
        twin = np.lexsort((texts[:learned] @ texts[label], votes))[-1]
        shares = [100 * float(np.mean(answers == one)) for one in (label, twin) for answers in (ours, frozen)]
        yield Pair(names[label], names[twin], len(ours), *shares)
