"""Frozen features that depend on the method: of changed copies of training images, and of its own prompt."""

from dataclasses import asdict, dataclass
from pathlib import Path

from keepsight.artifacts.storage import Format, digest_of, read_arrays, write_arrays
from keepsight.metrics.arrays import Array

REQUEST = Format("keepsight-view-request", 1)
VIEWS = Format("keepsight-views", 1)
INFO_FILE = "views.json"
ARRAYS_FILE = "views.safetensors"


@dataclass(frozen=True)
class ViewRequest:
    """The bank depends on this alone, so methods and settings that ask for the same share it."""

    views: list[list[str]]  # each view's augmentation steps; empty for no bank
    images_per_class: int | None = None  # None for all
    template: str | None = None  # the method's `prompt_template`, which the pipeline fills in

    def save(self, path: Path) -> None:
        REQUEST.write(path, {key: value for key, value in asdict(self).items() if key != "template" or value})

    @classmethod
    def load(cls, path: Path) -> "ViewRequest":
        return cls(**REQUEST.read(path))


@dataclass(frozen=True)
class ViewBank:
    ids: Array  # [M], within the training split
    features: Array  # [M, views, D], not normalised
    texts: Array | None = None  # [C, D]: every class under the request's template, as unit features

    def save(self, folder: Path) -> None:
        content = write_arrays(folder / ARRAYS_FILE, {key: one for key, one in vars(self).items() if one is not None})
        texts = {} if self.texts is None else {"texts_digest": digest_of(self.texts.tobytes())}
        VIEWS.write(folder / INFO_FILE, {"digest": digest_of(content), **texts})

    @classmethod
    def load(cls, folder: Path) -> "ViewBank":
        VIEWS.read(folder / INFO_FILE)
        return cls(**read_arrays(folder / ARRAYS_FILE))

    @staticmethod
    def load_texts(folder: Path) -> Array:
        return read_arrays(folder / ARRAYS_FILE)["texts"]
