"""A fixed bank of frozen features for changed copies of training images, for methods that ask for one."""

from dataclasses import asdict, dataclass
from pathlib import Path

from keepsight.storage import Array, Format, digest_of, read_arrays, write_arrays

REQUEST = Format("keepsight-view-request", 1)
VIEWS = Format("keepsight-views", 1)
INFO_FILE = "views.json"
ARRAYS_FILE = "views.safetensors"


@dataclass(frozen=True)
class ViewRequest:
    """The bank depends on this alone, so methods and settings that ask for the same share it."""

    views: list[list[str]]  # each view's augmentation steps; empty for no bank
    images_per_class: int | None = None  # None for all

    def save(self, path: Path) -> None:
        REQUEST.write(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> "ViewRequest":
        return cls(**REQUEST.read(path))


@dataclass(frozen=True)
class ViewBank:
    ids: Array  # [M], within the training split
    features: Array  # [M, views, D], not normalised

    def save(self, folder: Path) -> None:
        content = write_arrays(folder / ARRAYS_FILE, {"ids": self.ids, "features": self.features})
        VIEWS.write(folder / INFO_FILE, {"digest": digest_of(content)})

    @classmethod
    def load(cls, folder: Path) -> "ViewBank":
        VIEWS.read(folder / INFO_FILE)
        return cls(**read_arrays(folder / ARRAYS_FILE))
