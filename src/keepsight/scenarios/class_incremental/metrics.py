"""The `metrics` stage: from predictions to the files in `results/`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keepsight.layout import Layout
from keepsight.metrics import accuracy, bootstrap, scr
from keepsight.metrics.attention import drift
from keepsight.metrics.scr_files import scr_from_files
from keepsight.scenarios.class_incremental import probes, provenance
from keepsight.scenarios.class_incremental.plan_files import Plan, evaluate_file
from keepsight.scenarios.class_incremental.predictions import NO_ANSWER, Evaluation, Predictions
from keepsight.storage import Array, Format, read_json, write_json, write_text

DETAILS = Format("keepsight-details", 1)


def write(layout: Layout, tasks: int, settings: Mapping[str, Any], left_out: Sequence[str]) -> None:
    """`settings` go into the stamp as they are. `left_out` are the sets of the protocol's pool that did not run."""
    plan = Plan.load(evaluate_file(layout.plan, tasks))
    evaluations = [Evaluation.load(layout.evaluation(task)) for task in range(1, tasks + 1)]
    stamp = provenance.stamp(layout, plan, settings)
    notes = provenance.notes(layout, stamp, left_out)

    downstream = [evaluation.downstream for evaluation in evaluations]
    curve, frozen_curve = [_method(one) for one in downstream], [_frozen(one) for one in downstream]
    matrix = [accuracy.by_task(one.method, one.labels, one.tasks) for one in downstream]
    right, frozen_right = (one == downstream[-1].labels for one in (downstream[-1].method, downstream[-1].frozen))
    intervals = {"last_accuracy": bootstrap.interval([100.0 * right])}
    if has_text := frozen_curve[-1] is not None:
        intervals["gain_over_frozen"] = bootstrap.interval([100.0 * right - 100.0 * frozen_right])

    upstream = {
        part.dataset: {
            "classes": len(part.labels),
            "images": len(evaluations[0].upstream[part.dataset].ids),
            "frozen": _frozen(evaluations[0].upstream[part.dataset]),
            "by_task": [_method(evaluation.upstream[part.dataset]) for evaluation in evaluations],
        }
        for part in plan.upstream
    }
    notes += _near_chance(upstream)
    _write_rows(layout.results / "metrics.json", upstream, curve, matrix)
    similarity = read_json(layout.results / "similarity.json")
    retention: dict[str, float | None] = dict.fromkeys(scr.KEYS)
    try:
        # From the two files, so that `keepsight scr` gives the summary's figures.
        retention = scr_from_files(layout.results / "metrics.json", layout.results / "similarity.json")
        intervals["scr"] = _scr_interval(evaluations, np.array(similarity["similarity_matrix"]))
    except scr.ScrRefusedError as refusal:
        notes.append(str(refusal) if has_text else "SCR is not applicable: the backbone has no text tower.")
    if 0 < len(upstream) < scr.GROUPS:
        notes.append("The low and mid SCR groups are empty: they need at least three upstream sets.")

    summary = {
        "method": stamp["method"],
        "backbone": stamp["backbone"],
        "avg_accuracy": float(np.mean(curve)),
        "last_accuracy": curve[-1],
        "frozen_avg_accuracy": float(np.mean(np.array(frozen_curve))) if has_text else None,
        "frozen_last_accuracy": frozen_curve[-1],
        "forgetting": accuracy.forgetting(matrix),
        "bwt": accuracy.backward_transfer(matrix),
        **retention,
        **_attention_drift(layout, tasks),
        "intervals": intervals,
        "notes": notes,
    }
    write_json(layout.results / "summary.json", summary)
    details = {
        "accuracy": curve,
        "frozen_accuracy": frozen_curve,
        "accuracy_matrix": matrix,
        "test_images": len(right),
        "upstream": upstream,
        "similarity_matrix": similarity["similarity_matrix"],
        "cost": provenance.cost(layout, evaluations),
        "stamp": {**stamp, "distance": similarity["distance"], "beta": similarity["beta"]},
    }
    DETAILS.write(layout.results / "details.json", details)
    _write_plots(layout.results / "plots", curve, frozen_curve, upstream)


def _method(predictions: Predictions) -> float:
    return accuracy.accuracy(predictions.method, predictions.labels)


def _frozen(predictions: Predictions) -> float | None:
    return None if NO_ANSWER in predictions.frozen else accuracy.accuracy(predictions.frozen, predictions.labels)


def _attention_drift(layout: Layout, tasks: int) -> dict[str, float]:
    """Nothing for a single task, or for a method that gives no attention maps."""
    by_task = probes.load_all([layout.evaluation(task) for task in range(1, tasks + 1)])
    return {"attention_drift": drift(*probes.before_and_after(by_task))} if len(by_task) > 1 else {}


def _near_chance(upstream: Mapping[str, Any]) -> list[str]:
    return [
        f"{name} is near chance for the frozen model ({one['frozen']:.1f}%, against {100 / one['classes']:.1f}%). "
        "It has little to lose, and adds noise to SCR."
        for name, one in upstream.items()
        if accuracy.near_chance(one["frozen"], one["classes"], one["images"])
    ]


def _scr_interval(evaluations: Sequence[Evaluation], similarity: Array) -> list[float]:
    changes = [
        np.array([100.0 * (one.method == one.labels) - 100.0 * (one.frozen == one.labels) for one in by_task])
        for by_task in zip(*(evaluation.upstream.values() for evaluation in evaluations), strict=True)
    ]
    return bootstrap.interval(scr.per_image(changes, similarity))


def _write_rows(path: Path, upstream: Mapping[str, Any], curve: list[float], matrix: list[list[float]]) -> None:
    """JSON Lines in the form of the DFA-MoE code, which counts tasks from 0."""
    rows: list[dict[str, Any]] = [{"task": -1, "zs_pre": {name: one["frozen"] for name, one in upstream.items()}}]
    for task, (seen, per_task) in enumerate(zip(curve, matrix, strict=True)):
        scores = {name: one["by_task"][task] for name, one in upstream.items()}
        rows.append({"task": task, "zs": scores, "acc": seen, "acc_per_task": per_task})
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def _write_plots(folder: Path, curve: list[float], frozen: Sequence[float | None], upstream: Mapping[str, Any]) -> None:
    points = [
        {"task": task, "method": a, "frozen": b} for task, (a, b) in enumerate(zip(curve, frozen, strict=True), 1)
    ]
    write_json(folder / "accuracy.json", points)
    changes = [[0.0, *(value - one["frozen"] for value in one["by_task"])] for one in upstream.values()]
    mean = np.mean(changes, axis=0).tolist() if changes else []
    write_json(folder / "zero_shot.json", [{"task": task, "change": change} for task, change in enumerate(mean)])
