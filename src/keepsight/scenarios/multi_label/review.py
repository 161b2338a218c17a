"""What to look at first: each tag's figures, and the photos on which a tag was missed or falsely given."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from keepsight.artifacts import marks
from keepsight.artifacts.run_files import RunFiles
from keepsight.artifacts.tagged import Tagged
from keepsight.data.tag_history import cell_of
from keepsight.metrics import presence
from keepsight.metrics.arrays import Array
from keepsight.scenarios.multi_label.answers import Answers
from keepsight.scenarios.parts.findings import Doubt

SHOWN_TAGS, SHOWN_PHOTOS = 6, 4  # in each of the report's two galleries


def by_tag(run: RunFiles, last: Answers, counted: Answers, names: Sequence[str]) -> list[dict[str, Any]]:
    """`last` has all scored images, and `counted` those that the scores count."""
    trained = Tagged.of(run.datasets, "training", run.trained).marks
    ours, theirs, precisions = counted.confusion(), counted.confusion("frozen"), counted.average_precisions()
    frozen_precisions = counted.average_precisions("frozen")
    is_open, given = ~last.checked & np.isfinite(last.logits["method"]), last.given()
    tags = []
    for place, name in enumerate(names):
        tags.append(
            {
                "name": name,
                "id": run.own_ids[place],
                "photos": int((trained[:, place] == marks.PRESENT).sum()),
                "photos_without": int((trained[:, place] == marks.ABSENT).sum()),
                "support": int(counted.truth[:, place].sum()),
                "checked": int(counted.checked[:, place].sum()),
                **presence.pooled(ours[:, [place]])._asdict(),
                "confusion": ours[:, place].tolist(),
                "average_precision": presence.mean_precision(precisions[[place]]),
                "threshold": float(last.thresholds["method"][place]),
                "unchecked": int(is_open[:, place].sum()),
                "given_unchecked": int((is_open & given)[:, place].sum()),
            }
        )
        if run.backbone.has_text:
            tags[-1]["frozen_f1"] = presence.pooled(theirs[:, [place]]).f1
            tags[-1]["frozen_average_precision"] = presence.mean_precision(frozen_precisions[[place]])
    return tags


def mistakes(answers: Answers, names: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    """The tags that were most often missed, and most often false, each with the photos that the model is surest of."""
    given = answers.given()
    return {
        "missed": list(_worst(answers, names, answers.checked & answers.truth & ~given, 1)),
        "false": list(_worst(answers, names, answers.checked & ~answers.truth & given, -1)),
    }


def confusions(run: RunFiles, answers: Answers, names: Sequence[str]) -> Iterator[Doubt]:
    """The photos with the most wrong tags first. No new label is proposed, as the model is wrong more often."""
    given, table = answers.given(), marks.of(answers.truth, answers.checked)
    wrong = (answers.checked & (given != answers.truth)).sum(1)
    for row in np.argsort(-wrong, kind="stable")[: np.count_nonzero(wrong)]:
        dataset, number = str(answers.datasets[row]), int(answers.ids[row])
        split = run.datasets.features(dataset, "scored").split
        (image,) = run.datasets.shards(dataset).sources(split, np.array([number]))
        label, suggested = (cell_of(names, own[row].tolist()) for own in (table, given))
        label_id, suggested_id = (cell_of(run.own_ids, own[row].tolist()) for own in (table, given))
        yield Doubt(dataset, image, label, suggested, "", label_id, suggested_id, split, number)


def _worst(answers: Answers, names: Sequence[str], is_wrong: Array, sign: int) -> Iterator[dict[str, Any]]:
    counts, logits = is_wrong.sum(0), answers.logits["method"]
    for place in np.argsort(-counts, kind="stable")[: min(SHOWN_TAGS, np.count_nonzero(counts))].tolist():
        rows = np.flatnonzero(is_wrong[:, place])
        photos = []
        for row in rows[np.argsort(sign * logits[rows, place], kind="stable")[:SHOWN_PHOTOS]]:
            photos.append(
                {
                    "dataset": str(answers.datasets[row]),
                    "number": int(answers.ids[row]),
                    "probability": float(expit(logits[row, place])),
                    "tags": [names[own] for own in np.flatnonzero(answers.truth[row]).tolist()],
                }
            )
        yield {"name": names[place], "count": int(counts[place]), "photos": photos}
