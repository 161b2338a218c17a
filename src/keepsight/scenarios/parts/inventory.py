"""What a finished run holds: the photos of each class, and what each task did."""

import numpy as np

from keepsight.artifacts.details import Details
from keepsight.artifacts.marks import PRESENT
from keepsight.artifacts.run_files import RunFiles
from keepsight.artifacts.tagged import Tagged
from keepsight.errors import brief
from keepsight.params import Scenario


def photo_counts(run: RunFiles, scenario: Scenario) -> list[list[int]]:
    """For each class, the photos that were learned, and then those that were scored."""
    if scenario == "multi_label":
        sides = Tagged.of(run.datasets, "training", run.trained), Tagged.of(run.datasets, "scored", run.plan.tasks)
        return [(side.marks == PRESENT).sum(0).tolist() for side in sides]
    classes = len(run.own_ids)
    return [
        np.bincount(side.labels, minlength=classes).tolist() for side in (run.training_images(), run.scored_images())
    ]


def changes(run: RunFiles) -> list[str]:
    """Each task in words. It names the classes that it brought, as far as they are still there."""
    first, found = run.plan.tasks[0].dataset, []
    for part in run.plan.tasks:
        words = part.edit or f"{'learn' if part.dataset == first else 'append'} {part.dataset}"
        found.append(f"{words}: {brief(part.names, 4)}" if part.names else words)
    return found


def scores_by_task(details: Details) -> tuple[str, list[float | None]]:
    """The name of the main score, and its value after each task on all the photos that were scored then."""
    own = details.own
    if "accuracy" in own:
        return "accuracy", own["accuracy"]
    if details.stamp.scenario == "multi_label":
        key = "f1" if "f1" in own["by_task"][0] else "map"
        return {"f1": "F1", "map": "mAP"}[key], [row[key] for row in own["by_task"]]
    return "score", [None] * len(details.stamp.tasks)
