"""The `metrics` stage: a scenario's own findings, with what every run reports, as the files in `results/`."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keepsight.artifacts.details import Details
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.run_files import RunFiles
from keepsight.artifacts.storage import read_json, write_json
from keepsight.pipeline import loss_curve, provenance, retention, review_tables
from keepsight.report.markup import csv_cell
from keepsight.scenarios.parts.findings import Doubt, Findings
from keepsight.scenarios.parts.standing import warnings


def write(layout: Layout, run: RunFiles, own: Findings, settings: Mapping[str, Any], left_out: Sequence[str]) -> None:
    """`settings` go into the stamp as they are. `left_out` are the sets of the protocol's pool that did not run."""
    results = layout.results
    similarity = read_json(results / "similarity.json")
    stamp = provenance.stamp(run, {**settings, **{key: similarity[key] for key in ("distance", "beta")}})
    kept = retention.measure(results, run.plan, run.evaluations, own.rows, own.no_scr)
    summary = {"method": stamp.method, "backbone": stamp.backbone, **own.summary, **kept.scores}
    if warned := warnings(own.standing, run.checkpoints):
        summary = {"warnings": warned, **summary}
    notes = [*provenance.notes(run, stamp, left_out), *own.notes, *kept.notes]
    if stamp.preparation == "whole" and not (kept.upstream or run.plan.transfer):  # one's own photos, and no others
        notes = [note for note in notes if "SCR" not in note]
    write_json(results / "summary.json", summary | {"intervals": own.intervals | kept.intervals, "notes": notes})
    resampled = {"score": own.resampled, "scr": kept.resampled}
    Details(
        own.details,
        kept.upstream,
        similarity["similarity_matrix"],
        provenance.cost(run),
        stamp,
        {name: values.round(4).tolist() for name, values in resampled.items() if values is not None},
    ).save(results)
    names = ("confusions", "suspects")  # DVC expects them in every scenario
    review_tables.replace(layout, {f"{name}.csv": _table(own.doubts.get(name, [])) for name in names})

    points = []
    for task, (ours, theirs, row) in enumerate(zip(own.curve, own.frozen_curve, own.rows, strict=True), 1):
        figures = {key: value for key, value in row.items() if isinstance(value, float)}
        points.append({"task": task, "method": ours, "frozen": theirs, **figures})
    write_json(results / "plots/accuracy.json", points)
    changes = [[0.0, *(value - one.frozen for value in one.by_task)] for one in kept.upstream.values()]
    mean = np.mean(changes, axis=0).tolist() if changes else []
    write_json(results / "plots/zero_shot.json", [{"task": t, "change": one} for t, one in enumerate(mean)])
    write_json(results / "plots/loss.json", loss_curve.points(run.checkpoints))


def _table(doubts: Sequence[Doubt]) -> str:
    """It starts with a byte order mark, without which Excel misreads names."""
    writer = csv.writer(content := io.StringIO(), lineterminator="\n")
    columns = ["dataset", "image", "label", "suggested", "new_label"]
    if any((doubt.label, doubt.suggested) != (doubt.label_id, doubt.suggested_id) for doubt in doubts):
        columns += ["label_id", "suggested_id"]
    writer.writerow(columns)
    for doubt in doubts:
        writer.writerow([csv_cell(getattr(doubt, column)) for column in columns])
    return "\ufeff" + content.getvalue()
