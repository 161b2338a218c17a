"""What each appended dataset and each edit gained and lost, class by class."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan, evaluate_file
from keepsight.artifacts.predictions import Evaluation, Predictions
from keepsight.metrics.arrays import Array
from keepsight.report import text
from keepsight.report.content import Table


def earlier_right(before: Predictions, after: Predictions) -> Array:
    """For each image of `after`: 1 or 0 for whether `before` was right, or -1 if it did not score that image."""
    then = dict(zip(_images(before), (before.method == before.labels).tolist(), strict=True))
    return np.array([then.get(image, -1) for image in _images(after)], dtype=int)


def measure(layout: Layout, plan: Plan, evaluations: Sequence[Evaluation]) -> Iterator[dict[str, Any]]:
    """Each class's counts of right answers, before and after, on the images that were scored both times."""
    for number, part in enumerate(plan.tasks[1:], 2):
        if (part.edit or part.dataset != plan.tasks[0].dataset) and "downstream" in evaluations[number - 2].groups:
            before, after = (evaluations[one - 1].downstream for one in (number - 1, number))
            names = [name for one in Plan.load(evaluate_file(layout.plan, number)).tasks for name in one.names]
            then, now = earlier_right(before, after), after.method == after.labels
            kinds = {"images": then >= 0, "before": then == 1, "after": now & (then >= 0)}
            kinds |= {"new_images": then < 0, "new_right": now & (then < 0)}
            counts = {key: np.bincount(after.labels[one], minlength=len(names)).tolist() for key, one in kinds.items()}
            classes = [{"name": name, **{key: one[n] for key, one in counts.items()}} for n, name in enumerate(names)]
            yield {"task": number, "change": part.edit or f"append {part.dataset}", "classes": classes}


def table(change: dict[str, Any]) -> Table:
    def percent(right: int, images: int) -> str:
        return text.number(100 * right / images) if images else ""

    classes = sorted(change["classes"], key=lambda one: (one["after"] == one["before"], one["after"] - one["before"]))
    total: dict[str, Any] = {key: sum(one[key] for one in classes) for key in classes[0] if key != "name"}
    total["name"] = "all classes"
    rows = [
        [
            one["name"],
            str(one["images"]),
            *(percent(one[key], one["images"]) for key in ("before", "after")),
            f"{one['after'] - one['before']:+d}" if one["after"] != one["before"] else "",
            str(one["new_images"] or ""),
            percent(one["new_right"], one["new_images"]),
        ]
        for one in (total, *classes)
    ]
    header = ["class", "images", "before", "after", "images won", "new images", "their accuracy"]
    remark = "Accuracy before and after is on the images that were scored both times. The greatest loss comes first."
    return Table(f"Task {change['task']}: {change['change']}", header, rows, remark=remark)


def _images(scored: Predictions) -> Iterator[tuple[int, int]]:
    return zip(scored.tasks.tolist(), scored.ids.tolist(), strict=True)
