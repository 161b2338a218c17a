"""From the upstream sets' predictions to SCR, for any scenario."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keepsight.artifacts.details import UpstreamScores
from keepsight.artifacts.plan_files import Plan
from keepsight.artifacts.predictions import Evaluation
from keepsight.artifacts.scr_files import scr_from_files
from keepsight.artifacts.storage import read_json, write_text
from keepsight.metrics import accuracy, bootstrap, scr
from keepsight.metrics.arrays import Array


@dataclass(frozen=True)
class Retention:
    upstream: dict[str, UpstreamScores]
    scores: dict[str, float | None]  # by the summary's keys
    intervals: dict[str, list[float]]
    notes: list[str]
    resampled: Array | None = None  # SCR


def measure(
    results: Path, plan: Plan, evaluations: Sequence[Evaluation], rows: Sequence[Mapping[str, Any]], not_applicable: str
) -> Retention:
    """Also writes metrics.json, where `rows` adds the scenario's own figures to each task's line.

    `not_applicable` is why there can be no SCR at all, or empty.
    """
    upstream = {
        part.dataset: UpstreamScores(
            classes=len(part.labels),
            images=len(evaluations[0].upstream[part.dataset].ids),
            frozen=evaluations[0].upstream[part.dataset].frozen_accuracy() or 0.0,
            by_task=[evaluation.upstream[part.dataset].accuracy() for evaluation in evaluations],
        )
        for part in plan.upstream
    }
    _write_rows(results / "metrics.json", upstream, rows)
    notes = _near_chance(upstream)
    try:
        # From the two files, so that `keepsight scr` gives the summary's figures.
        scores = scr_from_files(results / "metrics.json", results / "similarity.json")
    except scr.ScrRefusedError as refusal:
        notes.append(f"SCR is not applicable: {not_applicable}." if not_applicable else str(refusal))
        return Retention(upstream, dict.fromkeys(scr.KEYS), {}, notes)
    if len(upstream) < scr.GROUPS:
        notes.append("The low and mid SCR groups are empty: they need at least three upstream sets.")
    similarity = np.array(read_json(results / "similarity.json")["similarity_matrix"])
    parts = per_image(evaluations, similarity)
    resampled = bootstrap.resampled_sum(dict(zip(upstream, parts, strict=True)))
    return Retention(upstream, scores, {"scr": bootstrap.interval(parts)}, notes, resampled)


def per_image(evaluations: Sequence[Evaluation], similarity: Array) -> list[Array]:
    """For each upstream set, every image's part in SCR. Their means add up to it."""
    changes = [
        np.array([100.0 * (one.method == one.labels) - 100.0 * (one.frozen == one.labels) for one in by_task])
        for by_task in zip(*(evaluation.upstream.values() for evaluation in evaluations), strict=True)
    ]
    return scr.per_image(changes, similarity)


def _near_chance(upstream: Mapping[str, UpstreamScores]) -> list[str]:
    return [
        f"{name} is near chance for the frozen model ({one.frozen:.1f}%, against {100 / one.classes:.1f}%). "
        "It has little to lose, and adds noise to SCR."
        for name, one in upstream.items()
        if accuracy.near_chance(one.frozen, one.classes, one.images)
    ]


def _write_rows(path: Path, upstream: Mapping[str, UpstreamScores], extras: Sequence[Mapping[str, Any]]) -> None:
    """JSON Lines in the form of the DFA-MoE code, which counts tasks from 0."""
    rows: list[dict[str, Any]] = [{"task": -1, "zs_pre": {name: one.frozen for name, one in upstream.items()}}]
    for task, extra in enumerate(extras):
        rows.append({"task": task, "zs": {name: one.by_task[task] for name, one in upstream.items()}, **extra})
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))
