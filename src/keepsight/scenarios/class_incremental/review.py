"""What to look at first: the most confused pairs of classes, and the training images whose labels look wrong."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from keepsight.artifacts import class_texts
from keepsight.artifacts.backbone_info import BackboneInfo
from keepsight.artifacts.features import Features
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan, taught_file
from keepsight.artifacts.predictions import Evaluation
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.taught import Taught
from keepsight.metrics import suspects
from keepsight.report.content import Gallery, ReviewRow, Sample
from keepsight.scenarios.parts.showing import GROUPS, SAMPLES

TEXT_SOFTENING = 0.8  # the frozen model is surer than it should be


class Doubt(NamedTuple):
    dataset: str
    split: str
    number: int
    label: str
    suggested: str


def review(layout: Layout, plan: Plan) -> tuple[list[Gallery], dict[str, list[ReviewRow]]]:
    """Two galleries, and the rows of the two CSV files."""
    names, shards = (
        [name for part in plan.tasks for name in part.names],
        cache(lambda name: Shards(layout.shards(name))),
    )
    confused, doubted = list(_confusions(layout, plan, names)), list(_suspects(layout, plan, names))

    def source(one: Doubt) -> str:
        return shards(one.dataset).sources(one.split, np.array([one.number]))[0]

    def samples(doubts: Sequence[Doubt]) -> list[Sample]:
        blobs = [shards(one.dataset).blobs(one.split, np.array([one.number]))[0] for one in doubts[:SAMPLES]]
        return [Sample(blob.read(), [("", source(one))]) for blob, one in zip(blobs, doubts, strict=False)]

    def groups(doubts: Sequence[Doubt], words: str) -> dict[str, list[Sample]]:
        pairs = {
            pair: [one for one in doubts if one[3:] == pair]
            for pair in [*dict.fromkeys(one[3:] for one in doubts)][:GROUPS]
        }
        return {f"{label}, {words} {other}: {len(found)}": samples(found) for (label, other), found in pairs.items()}

    galleries = [
        Gallery(
            "The most confused pairs",
            f"review/confusions.csv lists all {len(confused)} scored image(s) that the model got wrong.",
            groups(confused, "taken for"),
        ),
        Gallery(
            "Training labels that look wrong",
            f"review/suspects.csv lists {len(doubted)} training image(s) that fit another class much better. "
            "Delete the rows that are right as they are, and run `keepsight use --correct` on the file.",
            groups(doubted, "but like"),
        ),
    ]
    return galleries, {
        "confusions": [ReviewRow(one.dataset, source(one), one.label, one.suggested, "") for one in confused],
        "suspects": [ReviewRow(one.dataset, source(one), one.label, one.suggested, one.suggested) for one in doubted],
    }


def _confusions(layout: Layout, plan: Plan, names: Sequence[str]) -> Iterator[Doubt]:
    """The commonest pair first."""
    last = Evaluation.load(layout.evaluation(len(plan.tasks))).downstream
    wrong, split_of = last[last.method != last.labels], cache(lambda name: Features.split_of(layout.zero_shot(name)))
    rows = list(
        zip(wrong.labels.tolist(), wrong.method.tolist(), wrong.tasks.tolist(), wrong.ids.tolist(), strict=True)
    )
    counts = Counter(row[:2] for row in rows)
    for label, answer, task, number in sorted(rows, key=lambda row: (-counts[row[:2]], row)):
        dataset = plan.tasks[task].dataset
        yield Doubt(dataset, split_of(dataset), number, names[label], names[answer])


def _suspects(layout: Layout, plan: Plan, names: Sequence[str]) -> Iterator[Doubt]:
    taught = Taught.of(layout, Plan.load(taught_file(layout.plan)).tasks)
    texts = TEXT_SOFTENING * BackboneInfo.load(layout.backbone).logit_scale * class_texts.load(layout, plan.tasks)
    best, margins = suspects.doubts(taught.outputs, taught.labels, texts)
    for row in np.argsort(-margins, kind="stable")[: np.sum(margins > suspects.LEAST_MARGIN)]:
        if (label := names[taught.labels[row]]).casefold() != names[best[row]].casefold():
            yield Doubt(taught.datasets[row], "train", int(taught.ids[row]), label, names[best[row]])
