"""Which classes each task teaches: the part of the `plan` stage that all scenarios share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from keepsight.artifacts import features, views
from keepsight.artifacts.datasets import Datasets, Side
from keepsight.artifacts.plan_files import Part, Plan, evaluate_file, similarity_file, train_file
from keepsight.artifacts.store import Card
from keepsight.data.tasks import Order, order_classes, split_classes
from keepsight.errors import KeepsightError, brief
from keepsight.params import USUAL_SEED, Params

_DIGEST_LENGTH = 16  # enough to notice a change. The shards' digest is whole, because results quote it.


@dataclass(frozen=True)
class Curriculum:
    """`downstream` is split over the first tasks. Each appended dataset is one further task."""

    downstream: str
    appended: Sequence[str]
    tasks: int  # all of them, the base task and the appended ones included
    base: int
    classes: int | Literal["half"] | None  # keep only so many, from the start of `classes_order`
    order: Order
    order_seed: int
    classes_order: Order = "label"  # an `order` that is a list takes its place
    classes_seed: int = USUAL_SEED


def curriculum(params: Params) -> Curriculum:
    return Curriculum(
        params.downstream,
        params.appended,
        params.task_count - len(params.edits),
        params.base,
        params.classes,
        params.order,
        params.order_seed,
        params.classes_order,
        params.classes_seed,
    )


def check(
    params: Params,
    cards: Mapping[str, Card],
    trains_every_class: bool = True,
    names_may_overlap: bool = False,
    updates: bool = False,
) -> list[list[str]]:
    """Refuse, from the cards alone, a plan that could not be trained or scored. Returns each task's classes.

    With `updates`, an appended dataset may repeat any class, and needs no images to score.
    """
    with_rivals = params.upstream if params.fits_thresholds else [params.downstream, *params.upstream]
    if params.scenario == "generation":
        with_rivals = []
    if lone := [name for name in with_rivals if name in cards and len(cards[name].classes) < 2]:
        raise KeepsightError(
            f"{lone[0]} has one class, so it can only be appended: `keepsight use --append {lone[0]}`."
        )
    tasks: list[list[str]] = []
    earlier: set[str] = set()
    for number, (dataset, labels) in enumerate(assign(curriculum(params), cards), 1):
        is_update = updates and dataset != params.downstream
        # Photos that show no tag teach a tagger too.
        needed = [] if is_update and cards[dataset].untagged.get("train") else labels
        _check_training_images(dataset, cards[dataset], needed, trains_every_class and not is_update)
        tasks.append([cards[dataset].classes[label] for label in labels])
        if is_update:
            continue
        _check_scored_images(number, cards[dataset], labels, params.scored_on)
        repeated = [name for name in tasks[-1] if name.casefold() in earlier]
        if repeated and (not names_may_overlap or len(repeated) == len(labels)):
            advice = " More photos of them need `appending: update` in params.yaml." if names_may_overlap else ""
            raise KeepsightError(f"Every task must teach new classes, but these come twice: {brief(repeated)}.{advice}")
        earlier.update(name.casefold() for name in tasks[-1])
    if params.scenario == "class_incremental" and sum(map(len, tasks)) == 1:
        raise KeepsightError(f"`classes: {params.classes}` leaves one class, and a choice among one is always right.")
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
    if not isinstance(curriculum.order, list):  # another order of learning must not bring other classes
        chosen = set(order_classes(names, curriculum.classes_order, curriculum.classes_seed)[:wanted])
        labels = [label for label in labels if label in chosen]
    groups = split_classes(labels[:wanted], curriculum.tasks - len(curriculum.appended), curriculum.base)
    tasks = [(name, group) for group in groups]
    tasks += [(extra, list(range(len(cards[extra].classes)))) for extra in curriculum.appended]
    return tasks


class Sources:
    """Stamps parts with the digests of what they read, so that a stage that reads a plan depends on that."""

    def __init__(self, datasets: Datasets) -> None:
        self.datasets = datasets
        self._encoded = cache(
            lambda name, side: features.FEATURES.read(datasets.folder(name, side) / features.INFO_FILE)
        )
        self._banks = cache(lambda name: views.VIEWS.read(datasets.views(name) / views.INFO_FILE))
        self._sharded = cache(lambda name, split: datasets.shards(name).digest(split))

    def scored_split(self, dataset: str) -> str:
        return str(self._encoded(dataset, "scored")["split"])

    def part(self, dataset: str, labels: Sequence[int]) -> Part:
        names = self.datasets.shards(dataset).card.classes
        return Part(dataset, list(labels), [names[label] for label in labels], {})

    def whole(self, dataset: str) -> Part:
        """All its classes, for scoring."""
        part = self.part(dataset, range(len(self.datasets.shards(dataset).card.classes)))
        return self._stamped(part, "scored")

    def upstream(self, names: Sequence[str]) -> tuple[list[Part], list[Part]]:
        """The upstream sets with one label an image, and the others."""
        several = [name for name in names if self.datasets.shards(name).card.kind != "single-label"]
        return [self.whole(name) for name in names if name not in several], list(map(self.whole, several))

    def with_features(self, part: Part) -> Part:
        return self._stamped(part, "training")

    def for_training(self, part: Part) -> Part:
        return self._stamped(part, "training", views=self._banks(part.dataset)["digest"])

    def for_scoring(self, part: Part) -> Part:
        if texts := self._banks(part.dataset).get("texts_digest"):
            return self._stamped(part, "scored", texts=texts)
        return self._stamped(part, "scored")

    def _stamped(self, part: Part, side: Side, **more: str) -> Part:
        encoded = self._encoded(part.dataset, side)
        digests = {name: digest[:_DIGEST_LENGTH] for name, digest in {"features": encoded["digest"], **more}.items()}
        return replace(part, digests={"shards": self._sharded(part.dataset, encoded["split"]), **digests})


def write(datasets: Datasets, params: Params, out: Path, looks_ahead: bool = False) -> None:
    """For tasks that only add classes. With `looks_ahead`, later tasks are scored too."""
    sources, cards = Sources(datasets), {name: datasets.shards(name).card for name in params.datasets}
    tasks = [sources.part(*task) for task in assign(curriculum(params), cards)]
    trained, scored = list(map(sources.for_training, tasks)), list(map(sources.for_scoring, tasks))
    others, transfer = sources.upstream(params.upstream)
    Plan(list(map(sources.with_features, tasks)), others).save(similarity_file(out))
    for task in range(1, len(tasks) + 1):
        Plan(trained[:task], []).save(train_file(out, task))
        ahead = scored[task:] if looks_ahead else []
        Plan(scored[:task], others, transfer, ahead).save(evaluate_file(out, task))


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
    scored = card.counts.get("test", [0] * len(spare)) if scored_on == "test" else card.counts.get("val", spare)
    if not any(scored[label] for label in labels):
        names = brief(card.classes[label] for label in labels)
        raise KeepsightError(f"Task {number} ({names}) has no {scored_on} image. Add some, or use fewer tasks.")
