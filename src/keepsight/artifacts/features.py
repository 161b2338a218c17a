"""Frozen features of chosen images, computed once and shared by every stage that needs them."""

from dataclasses import dataclass
from pathlib import Path

from keepsight.artifacts import embeddings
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
    pixels: Array | None = None  # the images' digests; releases up to 0.4.0 stored none

    def labels_by_id(self, rows: Array | slice = slice(None)) -> dict[int, int]:
        return dict(zip(self.ids[rows].tolist(), self.labels[rows].tolist(), strict=True))

    def save(self, folder: Path, inner: str = "", encoder: str = "") -> None:
        """`inner` is the digest of the embeddings beside them, and `encoder` that of what made both."""
        arrays = {"ids": self.ids, "labels": self.labels, "images": self.images, "texts": self.texts}
        if self.pixels is not None:
            arrays["pixels"] = self.pixels
        content = write_arrays(folder / ARRAYS_FILE, arrays)
        info = {"split": self.split, "encoder": encoder, "digest": digest_of(content + inner.encode())}
        FEATURES.write(folder / INFO_FILE, info)

    @staticmethod
    def is_whole(folder: Path) -> bool:
        """Whether the features and the embeddings are as they were saved. It reads all of them."""
        content = (folder / ARRAYS_FILE).read_bytes() + embeddings.digest(folder).encode()
        return bool(FEATURES.read(folder / INFO_FILE)["digest"] == digest_of(content))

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
