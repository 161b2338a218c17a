"""The `report` stage: accuracy, and the classes that lost the most of it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from keepsight.artifacts.details import Details, Summary
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan
from keepsight.artifacts.predictions import Evaluation, Predictions
from keepsight.metrics.arrays import Array
from keepsight.report import figures, text
from keepsight.report.content import Curve, Gallery, Report, Sample, Table
from keepsight.scenarios.class_incremental import look_alikes, probes
from keepsight.scenarios.parts.showing import GROUPS, SAMPLES, matrix_table, scored_files


class _Loss(NamedTuple):
    images: int  # fewer are right than before
    heading: str
    dataset: str
    ids: Array  # of images that were right and no longer are
    answers: list[str]  # what they are taken for now


def compose(layout: Layout, plan: Plan, summary: Summary, details: Details) -> Report:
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
    if "domain_matrix" in details.own:
        rows += [
            text.score_row(summary, "MTIL Transfer", "mtil_transfer", "on datasets that are still to come"),
            text.score_row(summary, "MTIL Avg", "mtil_avg", "on all datasets, mean over tasks"),
            text.score_row(summary, "MTIL Last", "mtil_last", "on all datasets, after the last task"),
        ]
        tables.append(matrix_table("Each dataset among its own classes", details.own["domain_matrix"]))
    if "xtail_matrix" in details.own:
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
        tables.append(look_alikes.table(layout, plan))
    if "attention_drift" in summary:
        rows.append(
            text.Row("Attention drift", f"{summary['attention_drift']:.2f}", "", "share that moved on earlier tasks")
        )
    return Report(
        text.verdict(summary, "last accuracy", "last_accuracy"),
        rows,
        Curve("accuracy on seen classes (%)", details.own["accuracy"], details.own["frozen_accuracy"]),
        tables,
        [_suffering(layout, plan)],
        pictures=_inside_the_model(layout, len(plan.tasks)),
    )


def _inside_the_model(layout: Layout, tasks: int) -> dict[str, Figure]:
    pictures = {}
    if tasks > 1 and len(found := probes.load_all([layout.evaluation(1), layout.evaluation(tasks)])) == 2:
        first, last = found
        maps = {"after task 1": first.maps[:, -1], f"after task {tasks}": last.maps[last.tasks == 0, -1]}
        pictures["Attention on images of task 1, before and after"] = figures.attention(first.pixels, maps)
    if use := probes.load_router_use(layout.evaluation(tasks)):
        pictures["Router use"] = figures.router_use(**use)
    return pictures


def _suffering(layout: Layout, plan: Plan) -> Gallery:
    evaluations = [Evaluation.load(layout.evaluation(task + 1)) for task in range(len(plan.tasks))]
    last = evaluations[-1]
    # Later tasks add their images at the end, so a task's images keep their places.
    when_learned = last.downstream.frozen
    if every_task := "downstream" in evaluations[0].groups:
        firsts = [one.downstream.method[one.downstream.tasks == t] for t, one in enumerate(evaluations)]
        when_learned = np.concatenate(firsts)
    learned = [(part.dataset, name) for part in plan.tasks for name in part.names]
    losses = sorted(_losses(last.downstream, when_learned, learned), key=lambda loss: -loss.images)[:GROUPS]
    unseen = [
        loss
        for part in plan.upstream
        for after in [last.upstream[part.dataset]]
        for loss in _losses(after, after.frozen, [(part.dataset, name) for name in part.names])
    ]
    losses += sorted(unseen, key=lambda loss: -loss.images)[: GROUPS // 2]
    groups = {
        loss.heading: [
            Sample(image, [("now", answer)])
            for image, answer in zip(scored_files(layout, loss.dataset, loss.ids), loss.answers, strict=True)
        ]
        for loss in losses
    }
    then = "when a class was learned, or for an upstream class before" if every_task else "before"
    remark = f"Accuracy {then} any training, and at the end. These images were right then, and are wrong now."
    return Gallery("The classes that suffered most", remark if groups else "No class lost accuracy.", groups)


def _losses(after: Predictions, before: Array, classes: list[tuple[str, str]]) -> Iterator[_Loss]:
    """`classes` gives each label's dataset and name."""
    for label, (dataset, name) in enumerate(classes):
        members = after.labels == label
        then, now = members & (before == label), members & (after.method == label)
        if then.sum() > now.sum():
            shares = " → ".join(f"{100 * right.sum() / members.sum():.0f}%" for right in (then, now))
            rows = np.flatnonzero(then & ~now)[:SAMPLES]
            answers = [classes[answer][1] for answer in after.method[rows]]
            yield _Loss(then.sum() - now.sum(), f"{name} ({dataset}): {shares}", dataset, after.ids[rows], answers)
