"""The plan as stored: two files per task. The one for training says nothing of later tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

from keepsight.artifacts.facts import Change
from keepsight.artifacts.storage import Format

PLAN = Format("keepsight-plan", 2)  # version 1 has neither revisits nor edits
DROPPED = -1  # in place of a class
_OF_EVERY_PART = ("dataset", "labels", "names", "digests")


@dataclass(frozen=True)
class Part:
    """Some classes of one dataset, or one task. A class's place is counted through the classes of all tasks."""

    dataset: str
    labels: list[int]
    names: list[str]
    digests: dict[str, str]  # of the shards and features, so that a stage that reads this file depends on them
    joined: list[tuple[int, int]] = field(
        default_factory=list
    )  # [label, place]: further labels, of classes from elsewhere
    moved: list[tuple[int, int]] = field(default_factory=list)  # [image id, place or DROPPED]: corrected labels
    renamed: list[int] = field(default_factory=list)  # positions in `names` that have no stored text features
    edit: str = ""  # for a task that only edits classes, and has no images: what it does, in words

    @property
    def ids(self) -> list[str]:
        """A class keeps its id whatever task teaches it, and wherever it stands among the others."""
        return [f"{self.dataset}/{name}" for name in self.names]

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
        return "single" if len(self.labels) == 1 and earlier and self.dataset != earlier[0].dataset else "add"


@dataclass(frozen=True)
class Plan:
    """What one task's training or evaluation reads."""

    tasks: list[Part]  # the tasks so far; the last is the current one
    upstream: list[Part]
    transfer: list[Part] = field(default_factory=list)  # the upstream sets that have several labels an image
    ahead: list[Part] = field(default_factory=list)  # later tasks, for a protocol that scores them too
    upstream_only: bool = False  # True leaves the learned classes unscored after this task
    unlearned: list[Part] = field(default_factory=list)  # the downstream set's classes that no task teaches
    whole_datasets: bool = False  # True also scores each task's dataset by itself
    replayed: int | None = None  # never stored: while all tasks are taught again, the position of the current one

    def save(self, path: Path) -> None:
        def plain(part: Part) -> dict[str, object]:
            return {key: value for key, value in asdict(part).items() if value or key in _OF_EVERY_PART}

        given = {key: value for key, value in vars(self).items() if value or key in ("tasks", "upstream")}
        PLAN.write(path, {key: list(map(plain, one)) if isinstance(one, list) else one for key, one in given.items()})

    @classmethod
    def load(cls, path: Path) -> "Plan":
        stored = PLAN.read(path)
        lists: dict[str, Any] = {
            key: [Part(**part) for part in one] for key, one in stored.items() if isinstance(one, list)
        }
        return cls(**stored | lists)


def firsts(parts: Sequence[Part]) -> list[int]:
    """The place of each part's first class, and then the number of all classes."""
    return [0, *accumulate(len(part.labels) for part in parts)]


def first_places(names: Sequence[str]) -> list[int]:
    """Where each name first stands, whatever its letter case. In rising order."""
    return sorted({name.casefold(): place for place, name in reversed(list(enumerate(names)))}.values())


def train_file(folder: Path, task: int) -> Path:
    return folder / f"train-{task}.json"


def evaluate_file(folder: Path, task: int) -> Path:
    return folder / f"evaluate-{task}.json"


def taught_file(folder: Path) -> Path:
    """The training images and their classes after the last task. It does not change with the method."""
    return folder / "taught.json"


def similarity_file(folder: Path) -> Path:
    """All tasks' training images, and the upstream sets."""
    return folder / "similarity.json"
