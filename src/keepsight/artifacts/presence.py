"""The `evaluate` stage's output: every scored image's logit for each class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keepsight.artifacts.storage import Format, read_arrays, write_arrays
from keepsight.metrics.arrays import Array

PRESENCE = Format("keepsight-presence", 1)
INFO_FILE = "presence.json"
ARRAYS_FILE = "presence.safetensors"


@dataclass(frozen=True)
class Sheet:
    """One dataset's scored images, by the classes of it that have been learned so far, in the order of learning."""

    ids: Array  # [N]
    classes: Array  # [C], counted through all tasks
    truth: Array  # bool [N, C]
    frozen: Array  # logits [N, C]
    method: Array  # logits [N, C], before tempering. As stored, it lacks the leading classes that cannot change.

    def protocol(self) -> "Sheet":
        """The images that show one of the classes."""
        rows = self.truth.any(1)
        return Sheet(self.ids[rows], self.classes, self.truth[rows], self.frozen[rows], self.method[rows])


@dataclass(frozen=True)
class Presence:
    sheets: dict[str, Sheet]  # by dataset
    temperature: float

    def save(self, folder: Path) -> None:
        arrays = {f"{name}/{key}": array for name, sheet in self.sheets.items() for key, array in vars(sheet).items()}
        write_arrays(folder / ARRAYS_FILE, arrays)
        PRESENCE.write(folder / INFO_FILE, {"datasets": list(self.sheets), "temperature": self.temperature})

    @classmethod
    def load(cls, folder: Path) -> "Presence":
        info, arrays = PRESENCE.read(folder / INFO_FILE), read_arrays(folder / ARRAYS_FILE)
        fields = Sheet.__dataclass_fields__
        sheets = {name: Sheet(*(arrays[f"{name}/{key}"] for key in fields)) for name in info["datasets"]}
        return cls(sheets, info["temperature"])


def load_all(evaluations: Sequence[Path]) -> Iterator[Presence]:
    """After each task, with the logits that earlier evaluations hold filled in."""
    sheets: dict[str, Sheet] = {}
    for stored in map(Presence.load, evaluations):
        for name, sheet in stored.sheets.items():
            kept = len(sheet.classes) - sheet.method.shape[1]
            sheets[name] = (
                replace(sheet, method=np.hstack([sheets[name].method[:, :kept], sheet.method])) if kept else sheet
            )
        yield Presence(dict(sheets), stored.temperature)
