"""An export's record of the photos behind its model, with which `Classifier.load` goes on learning."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from keepsight.artifacts.identities import packed
from keepsight.artifacts.storage import Format, read_arrays, write_arrays
from keepsight.metrics.arrays import Array

RECORD = Format("keepsight-record", 2)  # version 1 has no photos without a class
INFO_FILE = "record.json"
ARRAYS_FILE = "record.safetensors"
WITHOUT_CLASS = ("unlabelled", "strangers")

Label = str | int | float | bool  # a class, as its user knows it


@dataclass(frozen=True)
class StoredRecord:
    labels: list[Label]  # of the classes, in the order of learning
    settings: dict[str, Any]  # `tuning`, `bindings` and `seed`, as they were chosen
    is_complete: bool  # False if the model also learned photos that are not listed
    # With a row for each photo: `pixels`, its digest; `places`, its class or its marks; and `is_test`. For a method
    # that can be edited, also with a row for each training photo: `outputs`, `inner`, `view_rows` into `views`, and
    # `groups`, the first row of its group. `unlabelled.pixels`, `.outputs` and `.inner` are the inbox's, if there is
    # one, and those of `strangers` are alike.
    arrays: dict[str, Array]

    def described(self) -> str:
        """For the model card."""
        features = ", and the frozen features of those that it learned" if "outputs" in self.arrays else ""
        if any(f"{kind}.outputs" in self.arrays for kind in WITHOUT_CLASS):
            features += ", also of those without a class" if features else ", and the features of those without a class"
        return f"So that it can go on learning, it holds a digest of each photo{features}. It holds no file names."

    def save(self, folder: Path) -> None:
        write_arrays(folder / ARRAYS_FILE, self.arrays)
        RECORD.write(folder / INFO_FILE, {key: value for key, value in vars(self).items() if key != "arrays"})

    @classmethod
    def load(cls, folder: Path) -> "StoredRecord | None":
        """None for an export of a release up to 0.4.0."""
        if not (folder / INFO_FILE).is_file():
            return None
        return cls(**RECORD.read(folder / INFO_FILE), arrays=read_arrays(folder / ARRAYS_FILE))


def without_class(kind: str, pixels: Sequence[bytes], outputs: Array, inner: Array) -> dict[str, Array]:
    """A record's arrays of the photos of one kind."""
    return {f"{kind}.pixels": packed(pixels), f"{kind}.outputs": outputs, f"{kind}.inner": inner.astype("float16")}
