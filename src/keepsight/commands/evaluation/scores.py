"""From a model's answers to the figures of `keepsight evaluate --json`. All shares are in percent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keepsight.artifacts import marks
from keepsight.commands.evaluation.subject import Subject
from keepsight.commands.evaluation.truth import Truth
from keepsight.data import matching
from keepsight.data.spelling import spelling_key
from keepsight.errors import KeepsightError
from keepsight.metrics import classes, intervals, presence, tag_intervals
from keepsight.metrics.arrays import Array

_ELSEWHERE = -1  # an answer of the earlier model that is none of the present classes


@dataclass(frozen=True)
class Answers:
    given: Array  # each photo's class [N], or its tags as bool [N, C]
    right: Array  # bool [N]. With tags, whether all that are checked are right.
    confidence: Array | None  # [N]. With tags, that of the least sure decision.
    words: list[Any]  # each photo's answer, as an id or a list of ids


def answers_of(subject: Subject, truth: Truth) -> Answers:
    rows = subject.answers(truth.blobs)
    for row, source in zip(rows, truth.sources, strict=True):
        if "error" in row:
            raise KeepsightError(f"{subject.title} cannot read {source}: {row['error']}.")
    ids = {known.name: known.id for known in subject.classes}
    places = {known.name: _place(known, truth.classes) for known in subject.classes}
    if not subject.is_tagger:
        given = np.array([places[row["label"]] for row in rows])
        sure = np.array([row["top"][0]["probability"] for row in rows]) if "top" in rows[0] else None
        return Answers(given, given == truth.labels, sure, [ids[row["label"]] for row in rows])
    given, sureness = np.zeros(truth.labels.shape, bool), np.ones(truth.labels.shape)
    for number, row in enumerate(rows):
        for name, probability in row["probabilities"].items():
            if (place := places[name]) != _ELSEWHERE:
                given[number, place] |= (is_given := name in row["labels"])
                sureness[number, place] = probability if is_given else 1 - probability
    checked = marks.is_checked(truth.labels)
    right = ~(checked & (given != (truth.labels == marks.PRESENT))).any(1)
    words = [[ids[name] for name in row["labels"]] for row in rows]
    return Answers(given & checked, right, np.where(checked, sureness, 1).min(1), words)


def _place(known: matching.KnownClass, present: Sequence[matching.KnownClass]) -> int:
    """Another model's class is the present one that has its id, or else its name if it has no id of its own."""
    if known in present:
        return known.label
    key = spelling_key(known.id)
    if same := [other for other in present if other.id == known.id] or [other for other in present if key in other.ids]:
        return same[0].label
    verdict = matching.verdict(known.id, known.name, present, [])
    return verdict.classes[0].label if verdict.kind == "same" else _ELSEWHERE


def figures(truth: Truth, answers: Answers) -> dict[str, Any]:
    found: dict[str, Any] = {
        "accuracy": 100 * float(answers.right.mean()),
        "interval": intervals.wilson(answers.right, truth.groups),
        "images": len(answers.right),
    }
    if has_tags := truth.labels.ndim == 2:
        shown = truth.labels == marks.PRESENT
        counts = presence.confusion(answers.given, shown, marks.is_checked(truth.labels))
        found |= presence.pooled(counts)._asdict()
        found["f1_interval"] = tag_intervals.of_f1(answers.given, shown, truth.groups)
        places = np.flatnonzero(counts.sum(0))
        matrix = counts[[3, 1, 2, 0]].T.reshape(-1, 2, 2)[places]
    else:
        counts = classes.counts_by_class(truth.labels, answers.given, len(truth.classes))
        places = np.union1d(truth.labels, answers.given)
        matrix = classes.confusion_matrix(truth.labels, answers.given, places)
    found["classes"] = []
    for known, own in zip(truth.classes, counts.T, strict=True):
        scores = presence.pooled(own[:, None])._asdict()
        found["classes"].append({"id": known.id, "name": known.name, **scores, "support": int(own[0] + own[2])})
    found["confusion"] = {"ids": [truth.classes[place].id for place in places], "matrix": matrix.tolist()}
    covered = [] if answers.confidence is None else classes.against_coverage(answers.confidence, answers.right)
    found["coverage"] = [row._asdict() for row in covered]
    found["mistakes"] = [_photo(truth, row, answers) for row in np.flatnonzero(~answers.right).tolist()]
    return found | {"kind": "tags" if has_tags else "classes"}


def compared(truth: Truth, answers: Answers, earlier: Answers) -> dict[str, Any]:
    def photos(mask: Array) -> list[dict[str, Any]]:
        return [_photo(truth, row, answers) | {"earlier": earlier.words[row]} for row in np.flatnonzero(mask).tolist()]

    found = {
        "accuracy": 100 * float(earlier.right.mean()),
        "difference": 100 * float(answers.right.sum() - earlier.right.sum()) / len(answers.right),
        "interval": intervals.paired(answers.right, earlier.right, truth.groups),
        "p_value": classes.paired_p_value(answers.right, earlier.right, truth.groups),
        "fixed": photos(answers.right & ~earlier.right),
        "broken": photos(earlier.right & ~answers.right),
    }
    if truth.labels.ndim == 2:
        counts = presence.confusion(earlier.given, truth.labels == marks.PRESENT, marks.is_checked(truth.labels))
        found["f1"] = presence.pooled(counts).f1
    return found


def _photo(truth: Truth, row: int, answers: Answers) -> dict[str, Any]:
    label = truth.labels[row]
    ids = [truth.classes[place].id for place in (np.flatnonzero(label == marks.PRESENT) if label.ndim else [label])]
    return {"image": truth.sources[row], "label": ids if label.ndim else ids[0], "answer": answers.words[row]}
