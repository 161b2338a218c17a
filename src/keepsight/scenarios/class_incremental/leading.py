"""What the report and the model card of a user's own classifier begin with."""

from typing import Any

import numpy as np

from keepsight.artifacts.details import Details
from keepsight.artifacts.plan_files import class_names
from keepsight.artifacts.run_files import RunFiles
from keepsight.data.matching import shown
from keepsight.metrics import classes, presence
from keepsight.metrics.arrays import Array
from keepsight.report import text
from keepsight.report.content import Gallery, Sample, Table
from keepsight.scenarios.class_incremental import changes
from keepsight.scenarios.parts import inventory

MOST_IN_THE_MATRIX = 25  # classes


def is_classifier(run: RunFiles, details: Details) -> bool:
    """Whether the run follows no protocol: it sees whole pictures, and learns its first dataset all at once."""
    tasks = run.plan.tasks
    is_split = any(part.dataset == tasks[0].dataset and not part.edit for part in tasks[1:])
    is_protocol = is_split or run.plan.unlearned or "domain_matrix" in details.own
    return details.stamp.preparation == "whole" and not is_protocol


def sections(run: RunFiles, details: Details) -> list[Table | Gallery]:
    """Nothing for any other run."""
    if not is_classifier(run, details):
        return []
    last = run.evaluations[-1].downstream
    mistakes, suspects = galleries(run, **details.own["review"])
    tables = [_class_table(by_class(run)), _confusion_table(run, last.labels, last.method)]
    return [*tables, mistakes, _history(run, details), *([suspects] if suspects.groups else [])]


def by_class(run: RunFiles) -> list[dict[str, Any]]:
    last, names = run.evaluations[-1].downstream, class_names(run.plan.tasks)
    counts = classes.counts_by_class(last.labels, last.method, len(names))
    learned, tested = inventory.photo_counts(run, "class_incremental")
    found = []
    for place, (name, class_id) in enumerate(zip(names, run.own_ids, strict=True)):
        scores = presence.pooled(counts[:, [place]])._asdict()
        found.append({"name": shown(name, class_id), "photos": learned[place], "support": tested[place], **scores})
    return found


def _class_table(found: list[dict[str, Any]]) -> Table:
    rows = []
    for known in sorted(found, key=lambda known: -1 if known["f1"] is None else known["f1"]):
        scores = [text.number(known["precision"]), text.number(known["recall"])]
        rows.append([known["name"], *scores, str(known["support"]), str(known["photos"])])
    remark = (
        "The weakest class comes first. Precision is the share of right answers among those that name the class, and "
        "recall the share of its test photos that get it. The last two columns count photos."
    )
    return Table("Each class", ["class", "precision", "recall", "tested", "learned"], rows, remark=remark)


def confusion(run: RunFiles, labels: Array, answers: Array) -> tuple[list[str], Array]:
    """The names and the matrix, of all classes or of those that are most often part of a mistake."""
    names = list(map(shown, class_names(run.plan.tasks), run.own_ids))
    mistakes = np.bincount(np.concatenate([labels, answers])[np.tile(labels != answers, 2)], minlength=len(names))
    places = np.sort(np.argsort(-mistakes, kind="stable")[:MOST_IN_THE_MATRIX])
    return [names[place] for place in places], classes.confusion_matrix(labels, answers, places)


def _confusion_table(run: RunFiles, labels: Array, answers: Array) -> Table:
    names, matrix = confusion(run, labels, answers)
    rows = []
    for number, (name, counts) in enumerate(zip(names, matrix, strict=True), 1):
        rows.append([f"{number}. {name}", *(str(count or "") for count in counts)])
    shares = np.sqrt(matrix / np.maximum(matrix.sum(1, keepdims=True), 1))  # so that one mistake in many shows
    shades = np.where(np.eye(len(names), dtype=bool), shares, -shares).tolist()
    remark = "A row has the test photos of one class, and each column counts those that were given that number's class."
    if len(names) < len(run.own_ids):
        remark += f" These are the {len(names)} of {len(run.own_ids)} classes with the most mistakes."
    header = ["", *map(str, range(1, len(names) + 1))]
    return Table("Confusion matrix", header, rows, shades, remark, is_grid=True)


def _history(run: RunFiles, details: Details) -> Table:
    moves = {change["task"]: changes.moved(change) for change in details.own.get("changes", [])}
    rows = []
    for task, (words, score) in enumerate(zip(inventory.changes(run), details.own["accuracy"], strict=True), 1):
        rows.append([f"{task}. {words}", text.number(score), *moves.get(task, ["", ""])])
    remark = (
        "The latest change comes first. Accuracy is on all the test photos that there were then. The other columns "
        "count only those that were scored before the change too."
    )
    header = ["change", "accuracy", "before and after", "photos won or lost"]
    if not moves:
        return Table("History", header[:2], [row[:2] for row in reversed(rows)])
    return Table("History", header, rows[::-1], remark=remark, wordy=(3,))


def galleries(run: RunFiles, confusions: dict[str, Any], suspects: dict[str, Any]) -> list[Gallery]:
    def sample(doubt: dict[str, Any]) -> Sample:
        (blob,) = run.datasets.shards(doubt["dataset"]).blobs(doubt["split"], np.array([doubt["number"]]))
        return Sample(blob.read(), [("", doubt["image"])])

    def groups(found: dict[str, Any], words: str) -> dict[str, list[Sample]]:
        by_heading = {}
        for pair in found["pairs"]:
            first = pair["first"][0]
            label, other = shown(first["label"], first["label_id"]), shown(first["suggested"], first["suggested_id"])
            by_heading[f"{label}, {words} {other}: {pair['count']}"] = list(map(sample, pair["first"]))
        return by_heading

    wrong = f"review/confusions.csv lists all {confusions['count']} scored image(s) that the model got wrong."
    doubted = (
        f"review/suspects.csv lists {suspects['count']} training image(s) that fit another class much better. "
        "Delete the rows that are right as they are, and run `keepsight teach` on the file."
    )
    return [
        Gallery(
            "The most confused pairs",
            wrong if confusions["count"] else "The model got every scored image right.",
            groups(confusions, "taken for"),
            of_mistakes=True,
        ),
        Gallery("Training labels that look wrong", doubted, groups(suspects, "but like")),
    ]
