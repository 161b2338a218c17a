"""The `report` stage: accuracy, and the classes that lost the most of it."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from keepsight.artifacts.details import Details, Summary
from keepsight.artifacts.plan_files import Part, class_names
from keepsight.artifacts.predictions import Predictions
from keepsight.artifacts.run_files import RunFiles
from keepsight.metrics.arrays import Array
from keepsight.report import class_figures, figures, text
from keepsight.report.content import Curve, Gallery, Report, Sample, Table
from keepsight.scenarios.class_incremental import changes, leading, look_alikes, probes
from keepsight.scenarios.parts.showing import GROUPS, SAMPLES, matrix_table, scored_files


class _Loss(NamedTuple):
    lost: int  # so many fewer images are right than before
    heading: str
    images: list[tuple[str, int, str]]  # some that were right: their dataset and id, and what they are taken for now


def compose(run: RunFiles, summary: Summary, details: Details) -> Report:
    if sections := leading.sections(run, details):
        return _of_classifier(run, summary, details, sections)
    rows = [
        *text.headline_rows(summary, "Last accuracy", "last_accuracy", "after the last task"),
        text.score_row(summary, "Average accuracy", "avg_accuracy", "on the classes seen so far, mean over tasks"),
        text.score_row(
            summary, "Mean recall", "last_mean_recall", "the last accuracy, with every class counting the same"
        ),
        text.score_row(summary, "Calibration error", "calibration_error", "gap between confidence and accuracy"),
        *text.forgetting_rows(summary),
        text.change_row(summary, "  Continuum's", "bwt_continuum", "BWT as that library and MoE-Adapters define it"),
        *text.retention_rows(summary),
    ]
    if (theirs := summary["frozen_dataset_prompts_accuracy"]) != summary["frozen_last_accuracy"]:
        rows.insert(2, text.Row("  dataset's prompts", "", text.number(theirs), "elsewhere it has the method's prompt"))
    tables = [matrix_table("Accuracy on each task", details.own["accuracy_matrix"])]
    if "open_upstream" in details.own:
        rows += [
            text.score_row(summary, "Open, downstream", "open_downstream_accuracy", "among learned and upstream names"),
            text.score_row(summary, "Open, upstream", "open_upstream_accuracy", "among the same names"),
        ]
        sets = [[name, *map(text.number, one.values())] for name, one in details.own["open_upstream"].items()]
        tables.append(Table("Accuracy among all names", ["upstream set", "last", "frozen"], sets))
    tables[:0] = changes.tables(details.own.get("changes", []))
    same_classes = not any(part.labels for part in run.plan.tasks[1:])
    if "domain_matrix" in details.own:
        protocol = "Domain" if same_classes else "MTIL"
        rows += [
            text.score_row(summary, f"{protocol} Transfer", "mtil_transfer", "on datasets that are still to come"),
            text.score_row(summary, f"{protocol} Avg", "mtil_avg", "on all datasets, mean over tasks"),
            text.score_row(summary, f"{protocol} Last", "mtil_last", "on all datasets, after the last task"),
        ]
        tables.append(matrix_table("Each dataset among its own classes", details.own["domain_matrix"]))
    if "xtail_matrix" in details.own and not same_classes:
        rows += [
            text.score_row(summary, "X-TAIL Transfer", "xtail_transfer", "the same three, among all datasets' names"),
            text.score_row(summary, "X-TAIL Average", "xtail_avg", ""),
            text.score_row(summary, "X-TAIL Last", "xtail_last", ""),
        ]
        tables.append(matrix_table("Each dataset among all datasets' classes", details.own["xtail_matrix"]))
    if "novel_accuracy" in summary:
        rows += [
            text.score_row(summary, "Novel accuracy", "novel_accuracy", "on the classes that no task teaches"),
            text.score_row(summary, "Harmonic mean", "harmonic_mean", "of the last and the novel accuracy"),
            text.score_row(summary, "Open, base", "open_base_accuracy", "among learned and novel names"),
            text.score_row(summary, "Open, novel", "open_novel_accuracy", "among the same names"),
            text.score_row(summary, "Open, both", "open_both_accuracy", "all those images together"),
        ]
    if summary["frozen_last_accuracy"] is not None:
        tables.append(look_alikes.table(run))
    if "attention_drift" in summary:
        rows.append(
            text.Row("Attention drift", f"{summary['attention_drift']:.2f}", "", "share that moved on earlier tasks")
        )
    return Report(
        text.verdict(summary, "last accuracy", "last_accuracy"),
        rows,
        Curve("accuracy on seen classes (%)", details.own["accuracy"], details.own["frozen_accuracy"]),
        tables,
        [*leading.galleries(run, **details.own["review"]), _suffering(run)],
        pictures=_inside_the_model(run.evaluation_folders),
    )


def _of_classifier(run: RunFiles, summary: Summary, details: Details, sections: list[Table | Gallery]) -> Report:
    """A figure of research appears only where it can vary."""
    photos, has_tasks = text.counted(details.own["test_images"], "test photo"), len(run.plan.tasks) > 1
    rows = [
        *text.headline_rows(summary, "Accuracy", "last_accuracy", f"on {photos}"),
        text.score_row(summary, "Mean recall", "last_mean_recall", "the accuracy, with every class counting the same"),
        text.score_row(summary, "Calibration error", "calibration_error", "gap between confidence and accuracy"),
    ]
    # A method that can be edited keeps every class's statistics or photos. The history has what a change cost it.
    if has_tasks and "edit" not in run.checkpoints[-1].training["supports"]:
        rows += text.forgetting_rows(summary)
    tables, galleries = changes.tables(details.own.get("changes", [])), []
    if "open_upstream" in details.own:
        rows.append(text.score_row(summary, "Open, upstream", "open_upstream_accuracy", "among the learned names too"))
        tables.append(look_alikes.table(run))
    if shows_upstream := any(set(one.by_task) != {one.frozen} for one in details.upstream.values()):
        rows += text.retention_rows(summary)
        galleries.append(_suffering(run))
    last = run.evaluations[-1].downstream
    names, matrix = leading.confusion(run, last.labels, last.method)
    return Report(
        text.plain_verdict(summary, "accuracy", "last_accuracy", photos),
        [row for row in rows if row.method != text.number(None)],
        None,
        tables,
        galleries,
        pictures=_inside_the_model(run.evaluation_folders),
        shows_upstream=shows_upstream,
        leading=sections,
        overview=[
            partial(class_figures.bars, classes=leading.by_class(run), one="class", several="classes"),
            partial(class_figures.confusion, names=names, matrix=matrix),
        ],
    )


def _inside_the_model(evaluations: Sequence[Path]) -> dict[str, Figure]:
    pictures, tasks = {}, len(evaluations)
    if tasks > 1 and len(found := probes.load_all([evaluations[0], evaluations[-1]])) == 2:
        first, last = found
        maps = {"after task 1": first.maps[:, -1], f"after task {tasks}": last.maps[last.tasks == 0, -1]}
        pictures["Attention on images of task 1, before and after"] = figures.attention(first.pixels, maps)
    if use := probes.load_router_use(evaluations[-1]):
        pictures["Router use"] = figures.router_use(**use)
    return pictures


def _suffering(run: RunFiles) -> Gallery:
    plan, evaluations = run.plan, run.evaluations
    last = evaluations[-1]
    scored, names = last.downstream, class_names(plan.tasks)
    was_right = scored.frozen == scored.labels
    if every_task := "downstream" in evaluations[0].groups:
        for task, one in enumerate(evaluations):
            own = scored.tasks == task
            was_right[own] = changes.earlier_right(one.downstream[one.downstream.tasks == task], scored[own]) == 1
    losses = sorted(_losses(scored, was_right, names, plan.tasks), key=lambda loss: -loss.lost)[:GROUPS]
    unseen: list[_Loss] = []
    for part in plan.upstream:
        after = last.upstream[part.dataset]
        unseen += _losses(after, after.frozen == after.labels, part.names, [part])
    losses += sorted(unseen, key=lambda loss: -loss.lost)[: GROUPS // 2]
    groups = {
        loss.heading: [
            Sample(scored_files(run.datasets, dataset, np.array([number]))[0], [("now", answer)])
            for dataset, number, answer in loss.images
        ]
        for loss in losses
    }
    then = "when a class was learned, or for an upstream class before" if every_task else "before"
    remark = f"Accuracy {then} any training, and at the end. These images were right then, and are wrong now."
    return Gallery("The classes that suffered most", remark if groups else "No class lost accuracy.", groups)


def _losses(after: Predictions, was_right: Array, names: list[str], parts: list[Part]) -> Iterator[_Loss]:
    datasets = [part.dataset for part in parts for _ in part.names]
    for label, name in enumerate(names):
        members = after.labels == label
        then, now = members & was_right, members & (after.method == label)
        if then.sum() > now.sum():
            shares = " → ".join(f"{100 * right.sum() / members.sum():.0f}%" for right in (then, now))
            rows = np.flatnonzero(then & ~now)[:SAMPLES]
            images = [(parts[after.tasks[row]].dataset, after.ids[row], names[after.method[row]]) for row in rows]
            yield _Loss(then.sum() - now.sum(), f"{name} ({datasets[label]}): {shares}", images)
