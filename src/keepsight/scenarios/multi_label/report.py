"""The `report` stage: the answers that users get, each tag's figures, and the photos that went wrong."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from keepsight.artifacts.details import Details, Summary
from keepsight.artifacts.run_files import RunFiles
from keepsight.metrics.presence import THRESHOLD
from keepsight.report import class_figures, figures, text
from keepsight.report.content import Curve, Gallery, Report, Sample, Table
from keepsight.report.text import Row
from keepsight.scenarios.parts import inventory
from keepsight.scenarios.parts.showing import MOST_TASKS, matrix_table, scored_files

DECISIONS = {
    "cf1": ("CF1", "mean F1 of the classes"),
    "of1": ("OF1", "F1 of the pooled counts"),
    "fpr": ("False positives", "share of all negatives"),
}
_MAP = "mean average precision: how well images are ranked, whatever the threshold"


def compose(run: RunFiles, summary: Summary, details: Details) -> Report:
    own, is_tagger, has_tasks = details.own, run.plan.tasks[0].takes_all, len(run.plan.tasks) > 1
    # Where no upstream answer differs from the frozen model's, every figure of zero-shot skill is 0.
    shows_upstream = not (is_tagger and summary["intervals"].get("scr") == [0, 0])
    rows = _tagger_rows(summary, own) if is_tagger else _protocol_rows(summary, has_tasks)
    for name, one in summary.get("transfer", {}).items():
        meaning = f"its {one['classes']} shared classes"
        rows.append(text.score_row(one | {"intervals": {}}, f"mAP on {name}", "map", meaning))
    rows += _forgetting_rows(summary, own, is_tagger)
    if shows_upstream:
        rows += [row for row in text.retention_rows(summary) if row.method != text.number(None)]

    leading = sections(run, details)
    tables = [] if leading else [_tag_table(own["tags"], run.backbone.has_text)]
    bars = partial(class_figures.bars, classes=own["tags"], one="tag", several="tags")
    drawings: dict[str, figures.Drawing] = {"Precision and recall": bars}
    measure, key, curve = ("F1", "f1", None) if is_tagger else ("mAP", "map", None)
    if has_tasks:
        remark = "Each column is scored on the images that there were when its task was learned."
        tables.append(_changes_table(own["changes"]))
        tables.append(matrix_table(f"{measure} on each task's tags", own[f"{key}_matrix"], remark))
        scores = ([row[key] for row in own[side]] for side in ("by_task", "frozen_by_task"))
        curve = Curve(f"{measure} on all tags so far (%)", *scores)
    if has_tasks and not is_tagger:
        lines = {name: [row[key] for row in own["by_task"]] for key, (name, _) in DECISIONS.items()}
        drawings["F1 and false positives"] = partial(
            figures.lines_by_task, lines=lines, label=f"at p > {THRESHOLD} (%)"
        )
    photos = text.counted(own["test_images"], "test photo")
    verdict = text.plain_verdict(summary, "F1", "last_f1", photos) if is_tagger else _protocol_verdict(summary)
    galleries = [] if leading else _galleries(run, own["mistakes"])
    return Report(verdict, rows, curve, tables, galleries, drawings, shows_upstream=shows_upstream, leading=leading)


def sections(run: RunFiles, details: Details) -> list[Table | Gallery]:
    """What the report and the model card of a tagger begin with. A paper's protocol has none."""
    if not run.plan.tasks[0].takes_all:
        return []
    own = details.own
    tables = [_tag_table(own["tags"], run.backbone.has_text), _confusion_table(own["tags"])]
    return [*tables, *_galleries(run, own["mistakes"]), _history(run, own)]


def _confusion_table(tags: Sequence[Mapping[str, Any]]) -> Table:
    rows, shades = [], []
    for tag in tags:
        found, false, missed, absent = tag["confusion"]
        rows.append([tag["name"], *map(str, (found, missed, false, absent))])
        shown, lacking = max(found + missed, 1), max(false + absent, 1)
        shades.append([found / shown, -((missed / shown) ** 0.5), -((false / lacking) ** 0.5), absent / lacking])
    remark = "The test photos on which the tag is checked. The first two columns show it, and the last two do not."
    return Table("Confusion matrix", ["tag", "found", "missed", "false", "left alone"], rows, shades, remark)


def _history(run: RunFiles, own: Mapping[str, Any]) -> Table:
    moves = {change["task"]: change for change in own["changes"]}
    rows = []
    for task, (words, scores) in enumerate(zip(inventory.changes(run), own["by_task"], strict=True), 1):
        rows.append([f"{task}. {words}", text.number(scores["f1"]), "", ""])
        if move := moves.get(task):
            rows[-1][2:] = str(move["right_won"] + move["false_dropped"]), str(move["right_lost"] + move["false_added"])
    if not moves:
        return Table("History", ["change", "F1"], [rows[0][:2]])
    remark = (
        "The latest change comes first. F1 is on all the test photos that there were then. The other columns count "
        "the answers for earlier tags on earlier photos."
    )
    return Table("History", ["change", "F1", "now right", "now wrong"], rows[::-1], remark=remark)


def _protocol_verdict(summary: Summary) -> str:
    answers = f"The tags that it gives have an F1 of {text.number(summary['of1'])}"
    if summary["frozen_of1"] is not None:
        answers += f", and the frozen model's {text.number(summary['frozen_of1'])}"
    return f"{answers}. In ranking, {text.verdict(summary, 'last mAP', 'last_map')}"


def _tagger_rows(summary: Summary, own: Mapping[str, Any]) -> list[Row]:
    meaning = f"precision and recall in one, over all tags on {text.counted(own['test_images'], 'photo')}"
    rows = [
        *text.headline_rows(summary, "F1", "last_f1", meaning),
        text.score_row(summary, "Precision", "precision", "share of the given tags that are right"),
        text.score_row(summary, "Recall", "recall", "share of the true tags that are given"),
    ]
    if len(own["tags"]) > 1:
        rows.append(text.score_row(summary, "Mean F1 of the tags", "cf1", "a rare tag counts as much as a common one"))
    if images := (untagged := own["untagged"])["images"]:
        ours, theirs = (text.number(100 * untagged[model] / images) for model in ("method", "frozen"))
        meaning = f"share of the {text.counted(images, 'photo')} without any tag that get one"
        rows.append(Row("False alarms", ours, "" if summary["frozen_last_f1"] is None else theirs, meaning))
    return [*rows, text.score_row(summary, "mAP", "last_map", _MAP)]


def _protocol_rows(summary: Summary, has_tasks: bool) -> list[Row]:
    rows = text.headline_rows(summary, "Last mAP", "last_map", _MAP)
    if has_tasks:
        rows.append(text.score_row(summary, "Average mAP", "avg_map", "on the classes seen so far, mean over tasks"))
    for key, (measure, meaning) in DECISIONS.items():
        meaning += f" at p > {THRESHOLD}"
        if has_tasks:
            meaning += f"; over tasks: {text.number(summary[f'avg_{key}'])}"
        if summary["temperature"] != 1:
            meaning += f"; untempered: {text.number(summary[f'untempered_{key}'])}"
        rows.append(text.score_row(summary, measure, key, meaning))
    return rows


def _forgetting_rows(summary: Summary, own: Mapping[str, Any], is_tagger: bool) -> list[Row]:
    if summary["forgetting"] is None:
        return []
    in_answers = text.score_row(summary, "Forgetting in F1", "f1_forgetting", "fall of earlier tags from their best")
    meaning = f"of the {own['right_tags']} right tags that were given when their task was learned"
    lost = Row("Lost tags", str(own["lost_tags"]), "", meaning)
    return [in_answers, lost] if is_tagger else [*text.forgetting_rows(summary), in_answers, lost]


def _tag_table(tags: Sequence[Mapping[str, Any]], has_frozen: bool) -> Table:
    counts = {"training photos": "photos", "scored photos": "support"}
    scores = {"precision": "precision", "recall": "recall", "F1": "f1"}
    scores |= {"frozen F1": "frozen_f1"} if has_frozen else {}
    scores |= {"average precision": "average_precision"}
    scores |= {"frozen average precision": "frozen_average_precision"} if has_frozen else {}
    header = ["tag", *counts, *scores, "threshold"]
    rows = []
    for tag in tags:
        figures = [*(str(tag[key]) for key in counts.values()), *(text.number(tag[key]) for key in scores.values())]
        rows.append([tag["name"], *figures, f"{tag['threshold']:.2f}"])
    if any(tag["unchecked"] for tag in tags):
        header.append("given where not checked")
        for row, tag in zip(rows, tags, strict=True):
            row.append(f"{tag['given_unchecked']} of {tag['unchecked']}" if tag["unchecked"] else "")
    remark = (
        "The photos are those that show the tag. Precision is the share of right ones among the photos that get it, "
        "and recall the share of its photos that get it. A photo gets a tag if its probability is above the threshold."
    )
    return Table("Each tag", header, rows, remark=remark)


def _changes_table(changes: Sequence[Mapping[str, Any]]) -> Table:
    counts = {
        "right tags lost": "right_lost",
        "right tags won": "right_won",
        "false tags added": "false_added",
        "false tags dropped": "false_dropped",
    }
    rows = []
    for change in reversed(changes[-MOST_TASKS:]):
        changed = f"{change['changed']} of {change['answers']}"
        rows.append(
            [f"Task {change['task']}: {change['change']}", changed, *(str(change[key]) for key in counts.values())]
        )
    remark = (
        "An answer says whether one photo gets one tag. These are the answers that were also given before the task."
    )
    return Table("What each task did to the earlier tags", ["task", "answers changed", *counts], rows, remark=remark)


def _galleries(run: RunFiles, mistakes: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[Gallery]:
    words = {
        "missed": ("Missed tags", "These photos show the tag and do not get it.", "No tag was missed."),
        "false": (
            "False tags",
            "These photos get the tag, and their labels say that it is absent.",
            "No tag was false.",
        ),
    }
    galleries = []
    for kind, (title, remark, otherwise) in words.items():
        groups = {}
        for tag in mistakes[kind]:
            heading = f"{tag['name']}: {kind} on {text.counted(tag['count'], 'photo')}"
            groups[heading] = [_sample(run, photo) for photo in tag["photos"]]
        remark += " The model's surest mistakes come first, and the label may be the one that is wrong."
        galleries.append(Gallery(title, remark if groups else otherwise, groups, of_mistakes=True))
    return galleries


def _sample(run: RunFiles, photo: Mapping[str, Any]) -> Sample:
    (image,) = scored_files(run.datasets, photo["dataset"], np.array([photo["number"]]))
    return Sample(
        image, [("probability", f"{photo['probability']:.2f}"), ("shows", ", ".join(photo["tags"]) or "no tag")]
    )
