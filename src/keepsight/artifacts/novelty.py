"""The part of an export that an answer's novelty rests on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from keepsight.artifacts.storage import Format, read_arrays, write_arrays
from keepsight.metrics.arrays import Array
from keepsight.metrics.novelty import Gaussians

NOVELTY = Format("keepsight-novelty", 2)  # version 1 has only Gaussians
INFO_FILE = "novelty.json"
ARRAYS_FILE = "novelty.safetensors"
STRANGER = -1  # in place of a label
NEVER_HELD = -1  # in place of a fold
_PLAIN = ("texts", "weights", "held_out")


@dataclass(frozen=True)
class Familiar:
    """The frozen features of some training photos, and of the strangers that were taught."""

    rows: Array  # float16 [N, all widths]: unit features at each depth
    labels: Array  # [N]
    folds: Array  # [N]: the photos of a fold are held out together
    texts: Array  # [C, D], or [C, 0] with no text tower
    widths: list[int]
    second_width: int

    def among(self, classes: Sequence[int]) -> "Familiar":
        """With only these classes. The photos of all others are then strangers."""
        places = np.full(len(self.texts) + 1, STRANGER)  # the last is that of STRANGER itself
        places[list(classes)] = np.arange(len(classes))
        return replace(self, labels=places[self.labels], texts=self.texts[list(classes)])


Novelty = Familiar | Gaussians


def save(folder: Path, novelty: Novelty | None) -> None:
    """None stands for a scenario that rejects nothing."""
    if isinstance(novelty, Familiar):
        NOVELTY.write(folder / INFO_FILE, {"widths": novelty.widths, "second_width": novelty.second_width})
        write_arrays(folder / ARRAYS_FILE, {key: getattr(novelty, key) for key in ("rows", "labels", "folds", "texts")})
        return
    NOVELTY.write(folder / INFO_FILE, {"depths": len(novelty.means) if novelty else 0}, version=1)
    if novelty:
        lists = {"whitening": novelty.whitenings, "means": novelty.means}
        arrays = {f"{name}.{depth}": one for name, by_depth in lists.items() for depth, one in enumerate(by_depth)}
        write_arrays(folder / ARRAYS_FILE, arrays | {name: getattr(novelty, name) for name in _PLAIN})


def load(folder: Path) -> Novelty | None:
    """None also for a model from a release up to 0.3.0."""
    info = NOVELTY.read(folder / INFO_FILE) if (folder / INFO_FILE).is_file() else {}
    if "widths" in info:
        return Familiar(**{**info, **read_arrays(folder / ARRAYS_FILE)})
    if not (depths := range(info.get("depths", 0))):
        return None
    arrays = read_arrays(folder / ARRAYS_FILE)
    whitenings, means = ([arrays[f"{name}.{depth}"] for depth in depths] for name in ("whitening", "means"))
    return Gaussians(whitenings, means, *(arrays[name] for name in _PLAIN))
