"""The `check` and `plan` stages: which classes each task teaches, revisits or edits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from keepsight.artifacts import store
from keepsight.artifacts.backbone_info import BackboneInfo
from keepsight.artifacts.facts import Change, Facts
from keepsight.artifacts.features import Features
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Part, Plan, evaluate_file, similarity_file, taught_file, train_file
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.store import Card
from keepsight.data import repeats
from keepsight.data.history import Contents, History, require_training_images
from keepsight.errors import KeepsightError, brief
from keepsight.params import Params
from keepsight.scenarios.parts import planning


def check(layout: Layout, params: Params, cards: Mapping[str, Card]) -> Facts:
    """Refuse, from the stored datasets alone, a plan that could not be trained or scored."""
    updates = params.appending == "update"
    planning.check(params, cards, names_may_overlap=True, updates=updates)
    earlier = {name: params.learned[:place] for place, name in enumerate(params.learned) if place and updates}
    repeated = {name: repeats.find(layout.data, before, name) for name, before in earlier.items()}
    images = cache(lambda name: {split: store.read_samples(layout.data / name, split) for split in cards[name].counts})

    @cache
    def training_labels(name: str) -> dict[int, int]:
        skipped = set(repeated[name].ids.get("train", ()) if name in repeated else ())
        return {number: one.label for number, one in enumerate(images(name)["train"]) if number not in skipped}

    def contents(name: str) -> Contents:
        def listed() -> dict[str, list[tuple[str, int]]]:
            return {split: [(one.source, one.label) for one in samples] for split, samples in images(name).items()}

        return Contents(cards[name].classes, store.read_own_ids(layout.data / name) or cards[name].classes, listed)

    changes: set[Change] = {"add"}
    names: set[str] = set()
    for history in _histories(params, cards, contents):
        *before, last = parts = history.parts(lambda _: "train")
        changes.add(change := last.change(before))
        if last.dataset in repeated and change != "edit" and not training_labels(last.dataset):
            raise KeepsightError(f"{last.dataset} has no training image that the run does not have already.")
        if change == "edit" or last.dataset in repeated:
            require_training_images(parts, training_labels)
        names.update(last.names)
    notes = [note for found in repeated.values() for note in found.notes]
    return Facts(sorted(names), True, sorted(changes), notes)


def write(layout: Layout, params: Params) -> None:
    sources = planning.Sources(layout, params.datasets)
    has_text, shards = BackboneInfo.load(layout.backbone).has_text, sources.shards
    labels_in = cache(lambda folder, name: Features.load(folder(name)).labels_by_id())

    def contents(name: str) -> Contents:
        return Contents(shards[name].card.classes, shards[name].own_ids, partial(_listed, shards[name]))

    trained, scored = [], []
    for history in _histories(params, {name: one.card for name, one in shards.items()}, contents):
        trained.append([sources.for_training(part) for part in history.parts(lambda _: "train")])
        scored.append([sources.for_scoring(part) for part in history.parts(sources.scored_split)])
        if len(trained) > params.downstream_tasks:
            require_training_images(trained[-1], partial(labels_in, layout.features))
            _require_scored_images(scored[-1], partial(labels_in, layout.zero_shot))

    upstream = [sources.whole(name) for name in params.upstream]
    Plan([sources.with_features(parts[-1]) for parts in trained], upstream).save(similarity_file(layout.plan))
    Plan(list(map(sources.with_features, trained[-1])), []).save(taught_file(layout.plan))
    has_images = [not parts[-1].edit and labels_in(layout.zero_shot, parts[-1].dataset) for parts in scored]
    horizon = [*map(bool, has_images), False].index(False) if has_text and params.downstream_tasks == 1 else 0
    rest = _unlearned(params, sources, scored[params.downstream_tasks - 1]) if has_text else []
    for task, (training, scoring) in enumerate(zip(trained, scored, strict=True), 1):
        Plan(training, []).save(train_file(layout.plan, task))
        plan = Plan(scoring, upstream, upstream_only=params.score_after == "last" and task < len(scored))
        if not plan.upstream_only:
            ahead = scored[horizon - 1][task:] if task < horizon else []
            plan = replace(plan, ahead=ahead, unlearned=rest, whole_datasets=horizon > 1 and task <= horizon)
        plan.save(evaluate_file(layout.plan, task))


def _histories(params: Params, cards: Mapping[str, Card], contents: Callable[[str], Contents]) -> Iterator[History]:
    """The history after each task."""
    history = History({name: contents(name) for name in params.learned})
    for number, (dataset, labels) in enumerate(planning.assign(planning.curriculum(params), cards), 1):
        history.add(dataset, labels, updates=params.appending == "update" and dataset != params.downstream)
        yield history
        for edit in params.edits if number >= params.downstream_tasks else ():
            if edit.after == dataset:
                history.apply(edit)
                yield history


def _listed(shards: Shards) -> dict[str, list[tuple[str, int]]]:
    labels = {split: shards.labels(split) for split in shards.card.counts}
    return {
        split: list(zip(shards.sources(split, np.arange(len(one))), one.tolist(), strict=True))
        for split, one in labels.items()
    }


def _require_scored_images(parts: Sequence[Part], labels_of: Callable[[str], Mapping[int, int]]) -> None:
    if not any(target >= 0 for part in parts for target in part.targets(0, labels_of(part.dataset))):
        names = brief(name for part in parts for name in part.names)
        raise KeepsightError(f"No image of {names} is left to score. Append some.")


def _unlearned(params: Params, sources: planning.Sources, taught: Sequence[Part]) -> list[Part]:
    """The downstream set's classes that no task teaches, if any of them has an image to score."""
    whole = sources.whole(params.downstream)
    rest = sorted({*whole.labels} - {label for part in taught for label in part.labels})
    if not rest or not np.isin(Features.load(sources.layout.zero_shot(whole.dataset)).labels, rest).any():
        return []
    return [sources.for_scoring(replace(whole, labels=rest, names=[whole.names[label] for label in rest]))]
