"""The `repeats` stage's output: the images of an appended dataset that are neither encoded nor learned again."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from keepsight.artifacts.storage import Format

REPEATS = Format("keepsight-repeats", 1)


@dataclass(frozen=True)
class Repeats:
    ids: dict[str, list[int]] = field(default_factory=dict)  # by split
    notes: list[str] = field(default_factory=list)

    def save(self, path: Path) -> None:
        REPEATS.write(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> "Repeats":
        return cls(**REPEATS.read(path))
