"""What each appended dataset and each edit gained and lost, class by class."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keepsight.artifacts.predictions import Predictions
from keepsight.artifacts.run_files import RunFiles
from keepsight.errors import brief
from keepsight.metrics.arrays import Array
from keepsight.report import text
from keepsight.report.content import Table

IN_FULL = 5  # the latest changes list every class. Earlier ones list the classes that gained, lost or got new images.
MOST_NAMED = 5  # classes in a row of the history


def earlier_right(before: Predictions, after: Predictions) -> Array:
    """For each image of `after`: 1 or 0 for whether `before` was right, or -1 if it did not score that image."""
    then = dict(zip(_images(before), (before.method == before.labels).tolist(), strict=True))
    return np.array([then.get(image, -1) for image in _images(after)], dtype=int)


def measure(run: RunFiles) -> list[dict[str, Any]]:
    """Each class's counts of right answers, before and after, on the images that were scored both times."""
    tasks, changes = run.plan.tasks, []
    for number in range(2, len(tasks) + 1):
        part, before, after = tasks[number - 1], run.evaluations[number - 2], run.evaluations[number - 1]
        is_change = part.edit or part.dataset != tasks[0].dataset
        if not is_change or "downstream" not in before.groups:
            continue
        names = run.checkpoints[number - 1].classes
        counts = _counts(before.downstream, after.downstream, len(names))
        listed = np.arange(len(names))
        if number <= len(tasks) - IN_FULL:
            listed = np.flatnonzero((counts["before"] != counts["after"]) | (counts["new_images"] > 0))
        classes = []
        for place in listed:
            classes.append({"name": names[place]} | {key: int(column[place]) for key, column in counts.items()})
        total = {key: int(column.sum()) for key, column in counts.items()}
        changes.append(
            {"task": number, "change": part.edit or f"append {part.dataset}", "total": total, "classes": classes}
        )
    return changes


def tables(changes: Sequence[dict[str, Any]]) -> list[Table]:
    """The latest change comes first. One further table has a row for each of the earlier ones."""
    found = [_table(change) for change in reversed(changes[-IN_FULL:])]
    if earlier := changes[:-IN_FULL]:
        header = ["change", "images", "before", "after", "classes that lost images", "classes that won images"]
        remark = "Accuracy before and after is on the images that were scored both times."
        found.append(
            Table("Earlier changes", header, [_history_row(change) for change in reversed(earlier)], remark=remark)
        )
    return found


def moved(change: dict[str, Any]) -> list[str]:
    """The accuracy before and after it, and the classes that it changed most."""
    _, before, after = _before_and_after(change["total"])
    classes = sorted((counts for counts in change["classes"] if _won(counts)), key=lambda counts: -abs(_won(counts)))
    named = brief((f"{counts['name']} {_won(counts):+d}" for counts in classes), MOST_NAMED)
    return [f"{before} → {after}" if before else "", named]


def _counts(before: Predictions, after: Predictions, classes: int) -> dict[str, Array]:
    then, is_right = earlier_right(before, after), after.method == after.labels
    masks = {
        "images": then >= 0,
        "before": then == 1,
        "after": is_right & (then >= 0),
        "new_images": then < 0,
        "new_right": is_right & (then < 0),
    }
    return {key: np.bincount(after.labels[mask], minlength=classes) for key, mask in masks.items()}


def _table(change: dict[str, Any]) -> Table:
    classes = sorted(change["classes"], key=lambda counts: (_won(counts) == 0, _won(counts)))
    rows = []
    for counts in (change["total"] | {"name": "all classes"}, *classes):
        won = f"{_won(counts):+d}" if _won(counts) else ""
        new = [str(counts["new_images"] or ""), _percent(counts["new_right"], counts["new_images"])]
        rows.append([counts["name"], *_before_and_after(counts), won, *new])
    header = ["class", "images", "before", "after", "images won", "new images", "their accuracy"]
    remark = "Accuracy before and after is on the images that were scored both times. The greatest loss comes first."
    return Table(_title(change), header, rows, remark=remark)


def _history_row(change: dict[str, Any]) -> list[str]:
    classes = sorted(change["classes"], key=lambda counts: -abs(_won(counts)))
    lost = [f"{counts['name']} {_won(counts):+d}" for counts in classes if _won(counts) < 0]
    won = [f"{counts['name']} {_won(counts):+d}" for counts in classes if _won(counts) > 0]
    return [_title(change), *_before_and_after(change["total"]), brief(lost, MOST_NAMED), brief(won, MOST_NAMED)]


def _title(change: dict[str, Any]) -> str:
    return f"Task {change['task']}: {change['change']}"


def _before_and_after(counts: dict[str, Any]) -> list[str]:
    images = counts["images"]
    return [str(images), _percent(counts["before"], images), _percent(counts["after"], images)]


def _won(counts: dict[str, Any]) -> int:
    return int(counts["after"] - counts["before"])


def _percent(right: int, images: int) -> str:
    return text.number(100 * right / images) if images else ""


def _images(scored: Predictions) -> Iterator[tuple[int, int]]:
    return zip(scored.tasks.tolist(), scored.ids.tolist(), strict=True)
