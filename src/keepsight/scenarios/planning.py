"""The `plan` stage: which classes each task teaches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from keepsight.data import features, views
from keepsight.data.naming import duplicates
from keepsight.data.shards import Shards
from keepsight.data.store import Card
from keepsight.data.tasks import Order, order_classes, split_classes
from keepsight.errors import KeepsightError, brief
from keepsight.layout import Layout
from keepsight.params import Params
from keepsight.scenarios.class_incremental.plan_files import Part, Plan, evaluate_file, similarity_file, train_file


@dataclass(frozen=True)
class Curriculum:
    """`downstream` is split over the first tasks. Each appended dataset is one further task."""

    downstream: str
    appended: Sequence[str]
    tasks: int  # all of them, the base task and the appended ones included
    base: int
    classes: int | None  # keep only so many, from the start of the order
    order: Order
    order_seed: int


def curriculum(params: Params) -> Curriculum:
    return Curriculum(
        params.downstream,
        params.appended,
        len(params.tasks),
        params.base,
        params.classes,
        params.order,
        params.order_seed,
    )


def check(params: Params, cards: Mapping[str, Card]) -> list[str]:
    """Refuse, from the cards alone, a plan that could not be trained or scored. Returns its classes, sorted."""
    tasks = assign(curriculum(params), cards)
    for number, (dataset, labels) in enumerate(tasks, 1):
        _check_images(number, dataset, cards[dataset], labels, params.scored_on)
    return sorted(cards[dataset].classes[label] for dataset, labels in tasks for label in labels)


def assign(curriculum: Curriculum, cards: Mapping[str, Card]) -> list[tuple[str, list[int]]]:
    """Each task's dataset and labels."""
    name = curriculum.downstream
    names = cards[name].classes
    labels = order_classes(names, curriculum.order, curriculum.order_seed)
    wanted = curriculum.classes or len(names)
    if wanted > len(names):
        raise KeepsightError(f"`classes` is {wanted}, but {name} has only {len(names)}.")
    if len(labels) < wanted:
        raise KeepsightError(
            f"`order` lists {len(labels)} of {wanted} classes. List them all, or set `classes: {len(labels)}`."
        )
    groups = split_classes(labels[:wanted], curriculum.tasks - len(curriculum.appended), curriculum.base)
    tasks = [(name, group) for group in groups]
    tasks += [(extra, list(range(len(cards[extra].classes)))) for extra in curriculum.appended]

    if repeated := duplicates([cards[dataset].classes[label] for dataset, group in tasks for label in group]):
        raise KeepsightError(f"Every task must teach new classes, but these come twice: {brief(repeated)}.")
    return tasks


def write(layout: Layout, curriculum: Curriculum, upstream: Sequence[str]) -> None:
    shards = {name: Shards(layout.shards(name)) for name in (curriculum.downstream, *curriculum.appended, *upstream)}
    tasks = assign(curriculum, {name: dataset.card for name, dataset in shards.items()})

    def part(name: str, labels: Sequence[int], folder: Callable[[str], Path]) -> Part:
        encoded = features.FEATURES.read(folder(name) / features.INFO_FILE)
        digests = {"shards": shards[name].digest(encoded["split"]), "features": encoded["digest"]}
        return Part(name, list(labels), [shards[name].card.classes[label] for label in labels], digests)

    trained = [part(name, labels, layout.features) for name, labels in tasks]
    scored = [part(name, labels, layout.zero_shot) for name, labels in tasks]
    others = [part(name, range(len(shards[name].card.classes)), layout.zero_shot) for name in upstream]
    Plan(trained, others).save(similarity_file(layout.plan))
    for one in trained:
        one.digests["views"] = views.VIEWS.read(layout.views(one.dataset) / views.INFO_FILE)["digest"]
    for task in range(1, len(tasks) + 1):
        Plan(trained[:task], []).save(train_file(layout.plan, task))
        Plan(scored[:task], others).save(evaluate_file(layout.plan, task))


def _check_images(number: int, dataset: str, card: Card, labels: Sequence[int], scored_on: str) -> None:
    if not card.size("train"):
        raise KeepsightError(
            f"{dataset} has no training images, so it can only be upstream. To learn it, add it again with "
            "`--resplit --replace`."
        )
    if empty := [card.classes[label] for label in labels if not card.counts["train"][label]]:
        raise KeepsightError(f"{dataset} has no training image of {brief(empty)}. Add some, or leave them out.")
    # Validation images are held out of the classes that have a training image to spare.
    spare = [count - 1 for count in card.counts["train"]]
    scored = card.counts["test"] if scored_on == "test" else card.counts.get("val", spare)
    if not any(scored[label] for label in labels):
        names = brief(card.classes[label] for label in labels)
        raise KeepsightError(f"Task {number} ({names}) has no {scored_on} image. Add some, or use fewer tasks.")
