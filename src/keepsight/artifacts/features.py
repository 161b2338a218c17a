"""Frozen features of chosen images, computed once and shared by every stage that needs them."""

from dataclasses import dataclass
from pathlib import Path

from keepsight.artifacts.storage import Format, digest_of, read_arrays, write_arrays
from keepsight.metrics.arrays import Array

FEATURES = Format("keepsight-features", 1)
BASELINE = Format("keepsight-baseline", 1)
INFO_FILE = "features.json"
ARRAYS_FILE = "features.safetensors"


@dataclass(frozen=True)
class Features:
    split: str
    ids: Array  # [N], within the split
    labels: Array  # [N]
    images: Array  # [N, D], not normalised
    texts: Array  # [C, D], unit means over the dataset's templates; [C, 0] with no text tower

    def labels_by_id(self) -> dict[int, int]:
        return dict(zip(self.ids.tolist(), self.labels.tolist(), strict=True))

    def save(self, folder: Path) -> None:
        arrays = {"ids": self.ids, "labels": self.labels, "images": self.images, "texts": self.texts}
        content = write_arrays(folder / ARRAYS_FILE, arrays)
        FEATURES.write(folder / INFO_FILE, {"split": self.split, "digest": digest_of(content)})

    @classmethod
    def load(cls, folder: Path) -> "Features":
        return cls(cls.split_of(folder), **read_arrays(folder / ARRAYS_FILE))

    @staticmethod
    def split_of(folder: Path) -> str:
        return str(FEATURES.read(folder / INFO_FILE)["split"])


@dataclass(frozen=True)
class Baseline:
    """The frozen model's accuracy on the scored images. A backbone without a text tower has none."""

    accuracy: float | None
    images: int

    def save(self, folder: Path) -> None:
        BASELINE.write(folder / "baseline.json", vars(self))
