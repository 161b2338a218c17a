"""The `check` stage's output: what a method's settings are checked against."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from keepsight.artifacts.storage import Format

FACTS = Format("keepsight-facts", 1)

# What a task can do to the classes: teach new ones, bring more images of known ones, or take some away.
Change = Literal["add", "revisit", "remove"]


@dataclass(frozen=True)
class Facts:
    classes: list[str]  # all that the run will learn
    has_text: bool  # whether the backbone has a text tower
    changes: list[Change]  # what the tasks do

    def save(self, path: Path) -> None:
        FACTS.write(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> "Facts":
        return cls(**FACTS.read(path))
