"""Which classes each task teaches: the part of the `plan` stage that all scenarios share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from keepsight.artifacts import features, views
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Part, Plan, evaluate_file, similarity_file, train_file
from keepsight.artifacts.shards import Shards
from keepsight.artifacts.store import Card
from keepsight.data.tasks import Order, order_classes, split_classes
from keepsight.errors import KeepsightError, brief
from keepsight.params import Params


@dataclass(frozen=True)
class Curriculum:
    """`downstream` is split over the first tasks. Each appended dataset is one further task."""

    downstream: str
    appended: Sequence[str]
    tasks: int  # all of them, the base task and the appended ones included
    base: int
    classes: int | Literal["half"] | None  # keep only so many, from the start of the order
    order: Order
    order_seed: int
    score_after: str = "every"


def curriculum(params: Params) -> Curriculum:
    return Curriculum(
        params.downstream,
        params.appended,
        len(params.tasks),
        params.base,
        params.classes,
        params.order,
        params.order_seed,
        params.score_after,
    )


def check(
    params: Params, cards: Mapping[str, Card], trains_every_class: bool = True, names_may_overlap: bool = False
) -> list[list[str]]:
    """Refuse, from the cards alone, a plan that could not be trained or scored. Returns each task's classes."""
    tasks: list[list[str]] = []
    for number, (dataset, labels) in enumerate(assign(curriculum(params), cards), 1):
        _check_training_images(dataset, cards[dataset], labels, trains_every_class)
        _check_scored_images(number, cards[dataset], labels, params.scored_on)
        tasks.append([cards[dataset].classes[label] for label in labels])
        earlier = {name.casefold() for names in tasks[:-1] for name in names}
        repeated = [name for name in tasks[-1] if name.casefold() in earlier]
        if repeated and (not names_may_overlap or len(repeated) == len(labels)):
            raise KeepsightError(f"Every task must teach new classes, but these come twice: {brief(repeated)}.")
    return tasks


def assign(curriculum: Curriculum, cards: Mapping[str, Card]) -> list[tuple[str, list[int]]]:
    """Each task's dataset and labels."""
    name = curriculum.downstream
    names = cards[name].classes
    labels = order_classes(names, curriculum.order, curriculum.order_seed)
    wanted = (len(names) + 1) // 2 if curriculum.classes == "half" else curriculum.classes or len(names)
    if wanted > len(names):
        raise KeepsightError(f"`classes` is {wanted}, but {name} has only {len(names)}.")
    if len(labels) < wanted:
        raise KeepsightError(
            f"`order` lists {len(labels)} of {wanted} classes. List them all, or set `classes: {len(labels)}`."
        )
    groups = split_classes(labels[:wanted], curriculum.tasks - len(curriculum.appended), curriculum.base)
    tasks = [(name, group) for group in groups]
    tasks += [(extra, list(range(len(cards[extra].classes)))) for extra in curriculum.appended]
    return tasks


def write(
    layout: Layout,
    curriculum: Curriculum,
    upstream: Sequence[str],
    looks_ahead: bool = False,
    scores_rest: bool = False,
) -> None:
    """With `looks_ahead`, later tasks are scored too. With `scores_rest`, so are the classes that no task teaches."""
    shards = {name: Shards(layout.shards(name)) for name in (curriculum.downstream, *curriculum.appended, *upstream)}
    tasks = assign(curriculum, {name: dataset.card for name, dataset in shards.items()})

    def part(name: str, labels: Sequence[int], folder: Callable[[str], Path]) -> Part:
        encoded = features.FEATURES.read(folder(name) / features.INFO_FILE)
        digests = {"shards": shards[name].digest(encoded["split"]), "features": encoded["digest"]}
        return Part(name, list(labels), [shards[name].card.classes[label] for label in labels], digests)

    trained = [part(name, labels, layout.features) for name, labels in tasks]
    scored = [part(name, labels, layout.zero_shot) for name, labels in tasks]
    others = [part(name, range(len(shards[name].card.classes)), layout.zero_shot) for name in upstream]
    transfer = [one for one in others if shards[one.dataset].card.kind == "multi-label"]
    others = [one for one in others if one not in transfer]
    Plan(trained, others).save(similarity_file(layout.plan))
    for training, scoring in zip(trained, scored, strict=True):
        bank = views.VIEWS.read(layout.views(training.dataset) / views.INFO_FILE)
        training.digests["views"] = bank["digest"]
        if "texts_digest" in bank:
            scoring.digests["texts"] = bank["texts_digest"]
    unlearned, name = [], curriculum.downstream
    rest = sorted(
        {*range(len(shards[name].card.classes))} - {one for of, labels in tasks if of == name for one in labels}
    )
    if scores_rest and rest and set(rest) & set(features.Features.load(layout.zero_shot(name)).labels.tolist()):
        unlearned = [replace(part(name, rest, layout.zero_shot), digests=scored[0].digests)]
    for task in range(1, len(tasks) + 1):
        Plan(trained[:task], []).save(train_file(layout.plan, task))
        skips = curriculum.score_after == "last" and task < len(tasks)
        ahead = scored[task:] if looks_ahead and not skips else []
        Plan(scored[:task], others, transfer, ahead, skips, [] if skips else unlearned).save(
            evaluate_file(layout.plan, task)
        )


def _check_training_images(dataset: str, card: Card, labels: Sequence[int], every_class: bool) -> None:
    if not card.size("train"):
        raise KeepsightError(
            f"{dataset} has no training images, so it can only be upstream. To learn it, add it again with "
            "`--resplit --replace`."
        )
    empty = [card.classes[label] for label in labels if not card.counts["train"][label]]
    if empty and (every_class or len(empty) == len(labels)):
        raise KeepsightError(f"{dataset} has no training image of {brief(empty)}. Add some, or leave them out.")


def _check_scored_images(number: int, card: Card, labels: Sequence[int], scored_on: str) -> None:
    # Validation images are held out of the classes that have a training image to spare.
    spare = [count - 1 for count in card.counts["train"]]
    scored = card.counts["test"] if scored_on == "test" else card.counts.get("val", spare)
    if not any(scored[label] for label in labels):
        names = brief(card.classes[label] for label in labels)
        raise KeepsightError(f"Task {number} ({names}) has no {scored_on} image. Add some, or use fewer tasks.")
