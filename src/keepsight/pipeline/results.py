"""The `metrics` stage: a scenario's own findings, with what every run reports, as the files in `results/`."""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from keepsight.artifacts.details import Details
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Plan, evaluate_file
from keepsight.artifacts.predictions import Evaluation
from keepsight.artifacts.storage import read_json, write_json, write_text
from keepsight.pipeline import provenance, retention
from keepsight.report.markup import csv_cell
from keepsight.scenarios.parts.findings import Doubt, Findings

Measure = Callable[[Layout, Plan, Sequence[Evaluation]], Findings]


def write(layout: Layout, measure: Measure, tasks: int, settings: Mapping[str, Any], left_out: Sequence[str]) -> None:
    """`settings` go into the stamp as they are. `left_out` are the sets of the protocol's pool that did not run."""
    plan = Plan.load(evaluate_file(layout.plan, tasks))
    evaluations = [Evaluation.load(layout.evaluation(task)) for task in range(1, tasks + 1)]
    similarity = read_json(layout.results / "similarity.json")
    stamp = provenance.stamp(layout, plan, {**settings, **{key: similarity[key] for key in ("distance", "beta")}})
    own = measure(layout, plan, evaluations)
    kept = retention.measure(layout.results, plan, evaluations, own.rows, own.no_scr)

    summary = {"method": stamp.method, "backbone": stamp.backbone, **own.summary, **kept.scores}
    notes = [*provenance.notes(layout, stamp, left_out), *own.notes, *kept.notes]
    write_json(layout.results / "summary.json", summary | {"intervals": own.intervals | kept.intervals, "notes": notes})
    resampled = {"score": own.resampled, "scr": kept.resampled}
    Details(
        own.details,
        kept.upstream,
        similarity["similarity_matrix"],
        provenance.cost(layout, evaluations),
        stamp,
        {name: values.round(4).tolist() for name, values in resampled.items() if values is not None},
    ).save(layout.results)
    for name in ("confusions", "suspects"):  # DVC expects them in every scenario
        write_text(layout.results / f"review/{name}.csv", _table(own.doubts.get(name, [])))

    points = [
        {
            "task": task,
            "method": ours,
            "frozen": theirs,
            **{key: one for key, one in row.items() if isinstance(one, float)},
        }
        for task, (ours, theirs, row) in enumerate(zip(own.curve, own.frozen_curve, own.rows, strict=True), 1)
    ]
    write_json(layout.results / "plots/accuracy.json", points)
    changes = [[0.0, *(value - one.frozen for value in one.by_task)] for one in kept.upstream.values()]
    mean = np.mean(changes, axis=0).tolist() if changes else []
    write_json(layout.results / "plots/zero_shot.json", [{"task": t, "change": one} for t, one in enumerate(mean)])


def _table(doubts: Sequence[Doubt]) -> str:
    """It starts with a byte order mark, without which Excel misreads names."""
    writer = csv.writer(content := io.StringIO(), lineterminator="\n")
    writer.writerows([Doubt._fields[:5], *(map(csv_cell, one[:5]) for one in doubts)])
    return "\ufeff" + content.getvalue()
