"""The plan as stored: two files per task. The one for training says nothing of later tasks."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from keepsight.artifacts.storage import Format

PLAN = Format("keepsight-plan", 1)


@dataclass(frozen=True)
class Part:
    """Some classes of one dataset."""

    dataset: str
    labels: list[int]
    names: list[str]
    digests: dict[str, str]  # of the shards and features, so that a stage that reads this file depends on them

    @property
    def ids(self) -> list[str]:
        """A class keeps its id whatever task teaches it, and wherever it stands among the others."""
        return [f"{self.dataset}/{name}" for name in self.names]


@dataclass(frozen=True)
class Plan:
    """What one task's training or evaluation reads."""

    tasks: list[Part]  # the tasks so far; the last is the current one
    upstream: list[Part]
    transfer: list[Part] = field(default_factory=list)  # the upstream sets that have several labels an image
    ahead: list[Part] = field(default_factory=list)  # later tasks, for a protocol that scores them too
    upstream_only: bool = False  # True leaves the learned classes unscored after this task
    unlearned: list[Part] = field(default_factory=list)  # the downstream set's classes that no task teaches

    def save(self, path: Path) -> None:
        PLAN.write(path, {key: parts for key, parts in asdict(self).items() if parts or key in ("tasks", "upstream")})

    @classmethod
    def load(cls, path: Path) -> "Plan":
        stored = PLAN.read(path)
        upstream_only = stored.pop("upstream_only", False)
        lists = {key: [Part(**part) for part in parts] for key, parts in stored.items()}
        return cls(**lists, upstream_only=upstream_only)


def first_places(names: Sequence[str]) -> list[int]:
    """Where each name first stands, whatever its letter case. In rising order."""
    return sorted({name.casefold(): place for place, name in reversed(list(enumerate(names)))}.values())


def train_file(folder: Path, task: int) -> Path:
    return folder / f"train-{task}.json"


def evaluate_file(folder: Path, task: int) -> Path:
    return folder / f"evaluate-{task}.json"


def similarity_file(folder: Path) -> Path:
    """All tasks' training images, and the upstream sets."""
    return folder / "similarity.json"
