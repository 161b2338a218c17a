"""The `plan` stage: which classes each task teaches, revisits or edits. It serves a tagger too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from keepsight.artifacts import marks
from keepsight.artifacts.datasets import Datasets
from keepsight.artifacts.plan_files import (
    Changes,
    Part,
    Plan,
    Step,
    changes_file,
    class_names,
    evaluate_file,
    similarity_file,
    strangers_file,
    train_file,
)
from keepsight.artifacts.selected import Selected
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.tagged import Tagged, stored_marks
from keepsight.data.history import Contents, require_training_images
from keepsight.errors import KeepsightError, brief
from keepsight.metrics.arrays import Array
from keepsight.params import Params
from keepsight.scenarios.class_incremental.inbox import Inbox
from keepsight.scenarios.class_incremental.steps import histories
from keepsight.scenarios.parts.planning import Sources


def write(datasets: Datasets, params: Params, has_text: bool, out: Path) -> None:
    """Two files for each task that has stages of its own and for the last, and one for all of `changes`."""
    sources = Sources(datasets)
    steps = list(_steps(sources, params))
    upstream, transfer = sources.upstream(params.upstream)
    latest = [step.trained[position] for position, step in enumerate(steps)]
    Plan(list(map(sources.with_features, latest)), upstream).save(similarity_file(out))
    strangers_file(out).unlink(missing_ok=True)
    if params.strangers:
        Plan([sources.with_features(sources.part(name, [])) for name in params.strangers], []).save(strangers_file(out))

    has_rivals = has_text and not params.fits_thresholds  # whether classes are scored among names that come later
    unlearned = _unlearned(sources, params.downstream, latest[: params.downstream_tasks]) if has_rivals else []
    plans = list(Changes(steps, upstream, unlearned, transfer).plans())
    horizon = _horizon(datasets, latest) if has_rivals and params.downstream_tasks == 1 and params.looks_ahead else 0
    for task in {*range(1, len(params.tasks) + 1), len(steps)}:
        trained, plan = plans[task - 1]
        if horizon > 1 and task <= horizon and not plan.upstream_only:
            plan = replace(plan, ahead=plans[horizon - 1][1].tasks[task:], whole_datasets=True)
        Plan(trained, []).save(train_file(out, task))
        plan.save(evaluate_file(out, task))
    if changes := steps[len(params.tasks) :]:
        trained, plan = plans[len(params.tasks)]
        first = replace(changes[0], trained=dict(enumerate(trained)), scored=dict(enumerate(plan.tasks)))
        Changes([first, *changes[1:]], upstream, unlearned, transfer).save(changes_file(out))


def _steps(sources: Sources, params: Params) -> Iterator[Step]:
    datasets = sources.datasets
    cards = {name: datasets.shards(name).card for name in params.learned}
    training_labels = cache(lambda name: datasets.features(name, "training").labels_by_id())
    inbox = Inbox(sources, params)

    trained: list[Part] = []
    scored: list[Part] = []
    for history, start in histories(params, cards, lambda name: _contents(datasets.shards(name))):
        changed = [inbox.beside(sources.for_training(part)) for part in history.parts(lambda _: "train", start)]
        now_trained = [*trained[:start], *changed]
        now_scored = [*scored[:start], *map(sources.for_scoring, history.parts(sources.scored_split, start))]
        if len(history) > params.downstream_tasks and not params.fits_thresholds:
            require_training_images(now_trained, training_labels, start)
        if now_scored[-1].edit and not _has_images(datasets, now_scored):
            raise KeepsightError(f"No image of {brief(class_names(now_scored))} is left to score. Append some.")
        upstream_only = params.score_after == "last" and len(history) < params.task_count
        yield Step(_changed(trained, now_trained, start), _changed(scored, now_scored, start), upstream_only)
        trained, scored = now_trained, now_scored


def _has_images(datasets: Datasets, scored: Sequence[Part]) -> bool:
    if scored[0].takes_all:
        return bool((Tagged.of(datasets, "scored", scored).marks == marks.PRESENT).any())
    return bool(len(Selected.of(datasets, "scored", scored)))


def _changed(before: Sequence[Part], after: Sequence[Part], start: int) -> dict[int, Part]:
    changed = {}
    for position in range(start, len(after)):
        if position >= len(before) or after[position] != before[position]:
            changed[position] = after[position]
    return changed


def _contents(shards: Shards) -> Contents:
    def ids(split: str) -> Array:
        return np.arange(len(shards.labels(split)))

    return Contents(
        shards.card.classes,
        shards.own_ids,
        list(shards.card.counts),
        labels=cache(lambda split: shards.labels(split).tolist()),
        pixels=cache(lambda split: shards.pixels(split, ids(split))),
        sources=lambda split: shards.sources(split, ids(split)),
        marks=cache(lambda split: stored_marks(shards, split, ids(split))),
    )


def _horizon(datasets: Datasets, tasks: Sequence[Part]) -> int:
    """How many tasks from the first on are whole datasets with images to score."""
    for position, part in enumerate(tasks):
        if part.edit or not len(datasets.features(part.dataset, "scored").ids):
            return position
    return len(tasks)


def _unlearned(sources: Sources, downstream: str, taught: Sequence[Part]) -> list[Part]:
    """The downstream set's classes that no task teaches, if any of them has an image to score."""
    whole = sources.whole(downstream)
    rest = sorted({*whole.labels} - {label for part in taught for label in part.labels})
    if not rest or not np.isin(sources.datasets.features(downstream, "scored").labels, rest).any():
        return []
    return [sources.for_scoring(replace(whole, labels=rest, names=[whole.names[label] for label in rest]))]
