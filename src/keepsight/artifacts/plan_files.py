"""The plan as stored: two files per task. The one for training says nothing of later tasks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from keepsight.artifacts.facts import Change
from keepsight.artifacts.storage import Format

PLAN = Format("keepsight-plan", 2, compact=True)  # version 1 has neither revisits nor edits
CHANGES = Format("keepsight-changes", 1, compact=True)
DROPPED = -1  # in place of a class
_OF_EVERY_PART = ("dataset", "labels", "names", "digests")


@dataclass(frozen=True)
class Part:
    """Some classes of one dataset, or one task. A class's place is counted through the classes of all tasks."""

    dataset: str
    labels: list[int]
    names: list[str]
    digests: dict[str, str]  # of the shards and features, so that a stage that reads this file depends on them
    joined: list[tuple[int, int]] = field(default_factory=list)  # [label, place]: labels of classes from elsewhere
    moved: list[tuple[int, int]] = field(default_factory=list)  # [image id, place or DROPPED]: corrected labels
    renamed: list[int] = field(default_factory=list)  # positions in `names` that have no stored text features
    edit: str = ""  # for a task that only edits classes, and has no images: what it does, in words
    own_ids: list[str] = field(default_factory=list)  # the user's ids of the classes, unless their dataset has them
    takes_all: bool = False  # with several labels: True if images that show none of its classes count too
    marked: list[tuple[int, int, int]] = field(default_factory=list)  # [image id, place, mark]: tags that came later
    unlabelled: dict[str, list[int]] = field(default_factory=dict)  # by inbox, the photos that this part rules out

    @property
    def ids(self) -> list[str]:
        """A class keeps its id whatever task teaches it, and wherever it stands among the others."""
        return [f"{self.dataset}/{name}" for name in self.names]

    def stored(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if value or key in _OF_EVERY_PART}

    def routes(self, first: int) -> dict[int, int]:
        """Each label's place, if the part's own classes start at `first`."""
        own = {label: place for place, label in enumerate(self.labels, first)}
        return own | dict(self.joined)

    def targets(self, first: int, labels: Mapping[int, int]) -> list[int]:
        """Images' labels, by their ids -> each image's place, or DROPPED if it is none of this part's."""
        routes, moved = self.routes(first), dict(self.moved)
        return [moved.get(number, routes.get(label, DROPPED)) for number, label in labels.items()]

    def change(self, earlier: Sequence["Part"]) -> Change:
        """What this part does, as the task after `earlier`."""
        if self.edit or self.joined:
            return "edit" if self.edit else "revisit"
        is_alone = len(self.labels) == 1 and not self.takes_all  # a tag is learned against the photos without it
        return "single" if is_alone and earlier and self.dataset != earlier[0].dataset else "add"


@dataclass(frozen=True)
class Plan:
    """What one task's training or evaluation reads."""

    tasks: list[Part]  # the tasks so far; the last is the current one
    upstream: list[Part]
    transfer: list[Part] = field(
        default_factory=list
    )  # the upstream sets that have several labels an image, or questions
    ahead: list[Part] = field(default_factory=list)  # later tasks, for a protocol that scores them too
    upstream_only: bool = False  # True leaves the learned classes unscored after this task
    unlearned: list[Part] = field(default_factory=list)  # the downstream set's classes that no task teaches
    whole_datasets: bool = False  # True also scores each task's dataset by itself

    def save(self, path: Path) -> None:
        content: dict[str, Any] = {}
        for key, value in vars(self).items():
            if value or key in ("tasks", "upstream"):
                content[key] = [part.stored() for part in value] if isinstance(value, list) else value
        PLAN.write(path, content)

    @classmethod
    def load(cls, path: Path) -> "Plan":
        content = PLAN.read(path)
        for key, value in content.items():
            if isinstance(value, list):
                content[key] = [Part(**part) for part in value]
        return cls(**content)


@dataclass(frozen=True)
class Step:
    """One task, as the parts that it adds to the plan or changes in it, by their position."""

    trained: dict[int, Part]
    scored: dict[int, Part]
    upstream_only: bool = False


@dataclass(frozen=True)
class Changes:
    """The plan of the `changes` stage. It grows only by what each task changes."""

    steps: list[Step]  # the first has the parts of all earlier tasks too
    upstream: list[Part]
    unlearned: list[Part]
    transfer: list[Part]

    def plans(self) -> Iterator[tuple[list[Part], Plan]]:
        """After each step, the tasks as they are trained, and the plan of their evaluation."""
        trained: dict[int, Part] = {}
        scored: dict[int, Part] = {}
        for step in self.steps:
            trained |= step.trained
            scored |= step.scored
            plan = Plan(list(scored.values()), self.upstream, self.transfer, upstream_only=step.upstream_only)
            yield list(trained.values()), plan if step.upstream_only else replace(plan, unlearned=self.unlearned)

    def save(self, path: Path) -> None:
        steps = []
        for step in self.steps:
            trained = {position: part.stored() for position, part in step.trained.items()}
            scored = {position: part.stored() for position, part in step.scored.items()}
            steps.append({"trained": trained, "scored": scored, "upstream_only": step.upstream_only})
        others = {key: [part.stored() for part in parts] for key, parts in vars(self).items() if key != "steps"}
        CHANGES.write(path, {"steps": steps, **others})

    @classmethod
    def load(cls, path: Path) -> "Changes":
        content, steps = CHANGES.read(path), []
        for step in content.pop("steps"):
            trained = {int(position): Part(**part) for position, part in step["trained"].items()}
            scored = {int(position): Part(**part) for position, part in step["scored"].items()}
            steps.append(Step(trained, scored, step["upstream_only"]))
        return cls(steps, **{key: [Part(**part) for part in parts] for key, parts in content.items()})


def firsts(parts: Sequence[Part]) -> list[int]:
    """The place of each part's first class, and then the number of all classes."""
    return [0, *accumulate(len(part.labels) for part in parts)]


def class_names(parts: Sequence[Part]) -> list[str]:
    """In the order of their places."""
    return [name for part in parts for name in part.names]


def class_ids(parts: Sequence[Part]) -> list[str]:
    return [class_id for part in parts for class_id in part.ids]


def first_places(names: Sequence[str]) -> list[int]:
    """Where each name first stands, whatever its letter case. In rising order."""
    return sorted({name.casefold(): place for place, name in reversed(list(enumerate(names)))}.values())


def train_file(folder: Path, task: int) -> Path:
    return folder / f"train-{task}.json"


def evaluate_file(folder: Path, task: int) -> Path:
    return folder / f"evaluate-{task}.json"


def changes_file(folder: Path) -> Path:
    return folder / "changes.json"


def strangers_file(folder: Path) -> Path:
    """Only a run with photos of no class has it. No task reads it, so those photos retrain nothing."""
    return folder / "strangers.json"


def similarity_file(folder: Path) -> Path:
    """All tasks' training images, and the upstream sets."""
    return folder / "similarity.json"
