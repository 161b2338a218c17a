"""The figures of `keepsight evaluate`, for a terminal."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keepsight.data import account
from keepsight.errors import brief
from keepsight.report.text import columns, counted, number

MOST_IN_A_MATRIX = 16  # classes
MOST_LISTED = 10  # photos, or pairs of classes
_LEFT_OUT = {
    "learned": "already learned",
    "related": "in one group with a learned photo, as a copy is",
    "skipped": "of skipped classes",
    "unlabelled": "without a label",
}


def described(found: Mapping[str, Any]) -> str:
    has_tags = found["kind"] == "tags"
    blocks = ["\n".join(_headline(found, has_tags)), _classes(found, has_tags)]
    if not has_tags:
        blocks.append(_confusion(**found["confusion"]))
    if len(found["coverage"]) > 1:
        rows = [
            [number(row["coverage"]), number(row["accuracy"]), f"{row['confidence']:.3f}"] for row in found["coverage"]
        ]
        table = columns(["coverage", "accuracy", "confidence from"], rows, words=0)
        blocks.append(f"If only the surest photos are answered:\n{table}")
    if "against" in found:
        blocks.append("\n".join(_against(found["against"])))
    blocks.append("\n".join([*account.remarks({}, found["notes"]), *(f"Missed: {bar}" for bar in found["missed"])]))
    return account.printable(["\n\n".join(filter(None, blocks))])


def _headline(found: Mapping[str, Any], has_tags: bool) -> Iterator[str]:
    photos = counted(found["images"], "photo")
    if has_tags:
        yield f"F1 {number(found['f1'])} ({_interval(found['f1_interval'])}) on {photos}."
        yield f"Precision {number(found['precision'])}, recall {number(found['recall'])}."
        yield f"Accuracy {number(found['accuracy'])} ({_interval(found['interval'])}), for photos with every tag right."
    else:
        yield f"Accuracy {number(found['accuracy'])} ({_interval(found['interval'])}) on {photos}."
    if reasons := [f"{count} {_LEFT_OUT[reason]}" for reason, count in found["left_out"].items() if count]:
        yield f"Left out: {'; '.join(reasons)}."


def _classes(found: Mapping[str, Any], has_tags: bool) -> str:
    """Only those that some photo has or gets."""
    matrices = dict(zip(*found["confusion"].values(), strict=True))
    header = [
        "tag" if has_tags else "class",
        "precision",
        "recall",
        "photos",
        *(["missed", "false"] if has_tags else []),
    ]
    rows = []
    for known in found["classes"]:
        if (matrix := matrices.get(known["id"])) is not None:
            wrong = [matrix[1][0], matrix[0][1]] if has_tags else []
            rows.append([known["id"], number(known["precision"]), number(known["recall"]), known["support"], *wrong])
    return columns(header, rows)


def _confusion(ids: Sequence[str], matrix: Sequence[Sequence[int]]) -> str:
    if len(ids) <= MOST_IN_A_MATRIX:
        rows = [[f"{place + 1} {ids[place]}", *(count or "." for count in row)] for place, row in enumerate(matrix)]
        table = columns(["", *map(str, range(1, len(ids) + 1))], rows)
        return f"The confusion matrix, with a row for each label and a column for each answer:\n{table}"
    cells = np.argwhere(matrix).tolist()
    pairs = Counter({(ids[row], ids[column]): matrix[row][column] for row, column in cells if row != column})
    rows = [[*pair, count] for pair, count in pairs.most_common(MOST_LISTED)]
    table = columns(["label", "taken for", "photos"], rows, words=2) if rows else "  none"
    return f"The most confused pairs (--json has the whole matrix):\n{table}"


def _against(against: Mapping[str, Any]) -> Iterator[str]:
    f1 = f", and an F1 of {number(against['f1'])}" if "f1" in against else ""
    yield f"{against['model']} has an accuracy of {number(against['accuracy'])}{f1}."
    is_clear, (low, high) = against["p_value"] < 0.05, against["interval"]
    yield (
        f"The change in accuracy is {against['difference']:+z.1f} ({_interval(against['interval'], '+z.1f')}), "
        f"which is {'more than' if is_clear else 'within what'} chance would explain (p = {against['p_value']:.2g})."
    )
    if is_clear == (low <= 0 <= high):
        yield "Here the test and the interval disagree. The test is exact, and the interval is an approximation."
    for word, photos in (("Fixed", against["fixed"]), ("Broken", against["broken"])):
        yield f"{word}: {len(photos)}"
        for photo in photos[:MOST_LISTED]:
            yield f"  {photo['image']}: was {_answer(photo['earlier'])}, now {_answer(photo['answer'])}"
        if len(photos) > MOST_LISTED:
            yield f"  and {len(photos) - MOST_LISTED} more, which --json lists"


def _answer(ids: str | Sequence[str]) -> str:
    return ids if isinstance(ids, str) else brief(ids).replace(", ", " + ") or "no tag"


def _interval(bounds: Sequence[float], form: str = ".1f") -> str:
    return f"95%: {bounds[0]:{form}} to {bounds[1]:{form}}"
