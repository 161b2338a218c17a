"""A dataset as it lies under `data/`: a card, and one zip of untouched image files per split."""

import json
import zipfile
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath

from keepsight.data.images import Blob
from keepsight.storage import Format

CARD = Format("keepsight-dataset", 1)
CARD_FILE = "dataset.json"
SPLITS = ("train", "val", "test")
_INDEX = "samples.json"


@dataclass(frozen=True)
class Card:
    """What is known of a dataset without opening an image."""

    classes: list[str]  # readable names, in label order
    templates: list[str]  # zero-shot prompts, with {} for the name
    counts: dict[str, list[int]]  # images per split and class
    origin: str  # where the split comes from

    def save(self, folder: Path) -> None:
        CARD.write(folder / CARD_FILE, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "Card":
        return cls(**CARD.read(folder / CARD_FILE))

    def size(self, split: str) -> int:
        return sum(self.counts.get(split, ()))


@dataclass(frozen=True, slots=True)
class Sample:
    """One stored image. `source` is its name in the user's files."""

    member: str
    label: int
    source: str


def stored_names(data: Path) -> list[str]:
    """The datasets under a project's `data/`."""
    return sorted(card.parent.name for card in data.glob(f"*/{CARD_FILE}"))


def archive_path(folder: Path, split: str) -> Path:
    return folder / f"{split}.zip"


def write_split(folder: Path, split: str, images: Iterable[tuple[Blob, int, str]]) -> None:
    """Store (bytes, label, source name) triples. The same triples give the same file on any system."""
    samples = []
    with zipfile.ZipFile(archive_path(folder, split), "w") as archive:
        for number, (blob, label, source) in enumerate(images):
            sample = Sample(f"{number:08d}{PurePosixPath(source).suffix.lower()}", label, source)
            archive.writestr(_member(sample.member), blob.read())
            samples.append(asdict(sample))
        archive.writestr(_member(_INDEX), json.dumps(samples))


def read_samples(folder: Path, split: str) -> list[Sample]:
    with zipfile.ZipFile(archive_path(folder, split)) as archive:
        return [Sample(**sample) for sample in json.loads(archive.read(_INDEX))]


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # dated 1980
    member.create_system = 3  # Unix, also when written on Windows
    member.external_attr = 0o644 << 16
    return member
