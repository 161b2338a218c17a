"""The `check` stage's output: what a method's settings are checked against."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from keepsight.artifacts.storage import Format

FACTS = Format("keepsight-facts", 1)

# What a task can do: teach new classes, append one class alone, bring more images of known classes, or edit classes.
Change = Literal["add", "single", "revisit", "edit"]


@dataclass(frozen=True)
class Facts:
    classes: list[str]  # all that the run will learn
    has_text: bool  # whether the backbone has a text tower
    changes: list[Change]  # what the tasks do
    notes: list[str] = field(default_factory=list)  # on the data, for the summary
    first_images: int | None = None  # the training images of the first task, which `tuning: auto` goes by
    tasks: int | None = None  # all that the run has
    has_inbox: bool = False  # whether it has unlabelled photos to learn from

    @classmethod
    def of_tasks(cls, tasks: list[list[str]]) -> "Facts":
        """For tasks that only add classes."""
        return cls(sorted(name for names in tasks for name in names), True, ["add"])

    def save(self, path: Path) -> None:
        FACTS.write(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> "Facts":
        return cls(**FACTS.read(path))
