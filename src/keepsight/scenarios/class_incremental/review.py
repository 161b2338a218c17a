"""What to look at first: the most confused pairs of classes, and the training images whose labels look wrong."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from keepsight.artifacts import class_texts
from keepsight.artifacts.backbone_info import BackboneInfo
from keepsight.artifacts.features import Features
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan, taught_file
from keepsight.artifacts.predictions import Predictions
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.taught import Taught
from keepsight.metrics import suspects
from keepsight.scenarios.parts.findings import Doubt

TEXT_SOFTENING = 0.8  # the frozen model is surer than it should be
SHOWN = 4  # pairs of classes in the report, and images of each

_Source = Callable[[str, str, int], str]


def review(layout: Layout, plan: Plan, last: Predictions) -> dict[str, list[Doubt]]:
    shards = cache(lambda name: Shards(layout.shards(name)))
    names = [name for part in plan.tasks for name in part.names]

    def source(dataset: str, split: str, number: int) -> str:
        return shards(dataset).sources(split, np.array([number]))[0]

    return {
        "confusions": list(_confusions(layout, plan, last, names, source)),
        "suspects": list(_suspects(layout, plan, names, source)),
    }


def first_pairs(doubts: Sequence[Doubt]) -> dict[str, Any]:
    """For details.json and the report: the number of all doubts, and a few images of the first pairs of classes."""
    pairs: dict[tuple[str, str], list[Doubt]] = {}
    for one in doubts:
        pairs.setdefault((one.label, one.suggested), []).append(one)
    shown = [{"count": len(found), "first": [one._asdict() for one in found[:SHOWN]]} for found in pairs.values()]
    return {"count": len(doubts), "pairs": shown[:SHOWN]}


def _confusions(layout: Layout, plan: Plan, last: Predictions, names: list[str], source: _Source) -> Iterator[Doubt]:
    """The commonest pair first. No new label is proposed, as the model is more often wrong than the label."""
    wrong, split_of = last[last.method != last.labels], cache(lambda name: Features.split_of(layout.zero_shot(name)))
    rows = [tuple(row) for row in np.column_stack([wrong.labels, wrong.method, wrong.tasks, wrong.ids]).tolist()]
    counts = Counter(row[:2] for row in rows)
    for label, answer, task, number in sorted(rows, key=lambda row: (-counts[row[:2]], row)):
        split = split_of(dataset := plan.tasks[task].dataset)
        yield Doubt(dataset, source(dataset, split, number), names[label], names[answer], "", split, number)


def _suspects(layout: Layout, plan: Plan, names: list[str], source: _Source) -> Iterator[Doubt]:
    """The most doubtful first."""
    taught = Taught.of(layout, Plan.load(taught_file(layout.plan)).tasks)
    texts = TEXT_SOFTENING * BackboneInfo.load(layout.backbone).logit_scale * class_texts.load(layout, plan.tasks)
    best, margins = suspects.doubts(taught.outputs, taught.labels, texts)
    for row in np.argsort(-margins, kind="stable")[: np.sum(margins > suspects.LEAST_MARGIN)]:
        dataset, number, label, other = (
            taught.datasets[row],
            int(taught.ids[row]),
            names[taught.labels[row]],
            names[best[row]],
        )
        if label.casefold() != other.casefold():
            yield Doubt(dataset, source(dataset, "train", number), label, other, other, "train", number)
