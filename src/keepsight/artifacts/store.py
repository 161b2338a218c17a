"""A dataset as it lies under `data/`: a card, and one zip of untouched image files per split."""

import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from keepsight.artifacts import identities
from keepsight.artifacts.images import Blob
from keepsight.artifacts.storage import Format, write_json
from keepsight.errors import KeepsightError

CARD = Format("keepsight-dataset", 4)
_CARD_FIELDS_SINCE = {"kind": 2, "images": 2, "ocr": 3, "untagged": 4, "unchecked": 4}  # each with its first version
CARD_FILE = "dataset.json"
SPLITS = identities.SPLITS
# Each class as the user's files spell it. It is apart from the card so that earlier releases still read that.
OWN_IDS_FILE = "own_ids.json"
INDEX_MEMBER = "samples.json"
NO_CLASS = "(no class)"  # the one class of a dataset of plain photos
UNLABELLED, NO_LABEL = "unlabelled", -1  # they lie in a zip as a split does, but the card does not list them

Kind = Literal["single-label", "multi-label", "captions", "questions"]
TEXT_KINDS: tuple[Kind, ...] = ("captions", "questions")


@dataclass(frozen=True)
class Card:
    """What is known of a dataset without opening an image."""

    classes: list[str]  # readable names, in label order; for captions and questions, the topics
    templates: list[str]  # zero-shot prompts, with {} for the name
    counts: dict[str, list[int]]  # images per split and class
    origin: str  # where the split comes from
    kind: Kind = "single-label"
    # Per split. With several labels, fewer than `counts` add up to.
    images: dict[str, int] = field(default_factory=dict)
    ocr: bool = False  # whether its texts come with the words that were read in each image
    untagged: dict[str, int] = field(default_factory=dict)  # per split that has any, the images that show no class
    # Per split that has any and class, the images that were not checked for it.
    unchecked: dict[str, list[int]] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        CARD.write(folder / CARD_FILE, *self.stored())

    def stored(self) -> tuple[dict[str, Any], int]:
        """Its content, and the lowest format version that holds it."""
        version = 1 if self.kind == "single-label" else 2
        for key in ("ocr", "untagged", "unchecked"):
            if getattr(self, key):
                version = _CARD_FIELDS_SINCE[key]
        content = {key: value for key, value in asdict(self).items() if _CARD_FIELDS_SINCE.get(key, 1) <= version}
        return content, version

    @classmethod
    def load(cls, folder: Path) -> "Card":
        path = folder / CARD_FILE
        with reading(path):
            return cls(**CARD.checked(json.loads(path.read_bytes()), path))

    @property
    def is_drawn(self) -> bool:
        """Whether Keepsight drew the split. Any other is taken as published."""
        return bool(re.search(r"within each class with seed -?\d+$", self.origin))

    def size(self, split: str) -> int:
        return self.images.get(split, sum(self.counts.get(split, ())))


@dataclass(frozen=True, slots=True)
class Sample:
    """One stored image. `source` is its name in the user's files."""

    member: str
    # What splits and samples go by: the class, the rarest of several classes, or the topic. Images that show no class
    # have the number after the last class.
    label: int
    source: str
    target: Any = None  # the present labels, or a list of [question, answers, *OCR tokens]; a caption has no question
    unchecked: list[int] | None = None  # the labels that are neither present nor known to be absent

    def stored(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


class NewSample(NamedTuple):
    """An image on its way into a split."""

    blob: Blob
    label: int
    source: str
    target: Any = None
    unchecked: list[int] | None = None


def write_own_ids(folder: Path, own_ids: list[str]) -> None:
    write_json(folder / OWN_IDS_FILE, own_ids)


def read_own_ids(folder: Path) -> list[str]:
    """Empty where they equal the class names, and for a dataset that a release up to 0.3.0 stored."""
    with reading(path := folder / OWN_IDS_FILE):
        return list(json.loads(path.read_bytes())) if path.is_file() else []


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name a dataset's file if it turns out to be damaged. `dvc add` or `dvc exp run` may have pinned the damage."""
    try:
        yield
    except (zipfile.BadZipFile, FileNotFoundError, EOFError, ValueError, KeyError, TypeError) as error:
        name = path.parent.name
        raise KeepsightError(
            f"{path} is missing, cut short or damaged. In a project, restore it with "
            f"`dvc checkout --force data/{name}`. If that does not mend it, store the dataset again with "
            f"`keepsight add {name} PATH --replace`."
        ) from error


def own_files(folder: Path) -> set[str]:
    """The names of the files in a dataset's folder that Keepsight put there."""
    archives = [archive_path(folder, split).name for split in (*SPLITS, UNLABELLED)]
    names = (CARD_FILE, OWN_IDS_FILE, identities.FILE, *archives)
    return {name for name in names if (folder / name).is_file()}


def stored_names(data: Path) -> list[str]:
    """The datasets under a project's `data/`."""
    return sorted(card.parent.name for card in data.glob(f"*/{CARD_FILE}"))


def archive_path(folder: Path, split: str) -> Path:
    return folder / f"{split}.zip"


def write_split(folder: Path, split: str, images: Iterable[NewSample]) -> None:
    """The same images give the same file on any system."""
    samples = []
    with zipfile.ZipFile(archive_path(folder, split), "w") as archive:
        for number, (blob, label, source, *targets) in enumerate(images):
            sample = Sample(f"{number:08d}{PurePosixPath(source).suffix.lower()}", label, source, *targets)
            archive.writestr(_member(sample.member), blob.read())
            samples.append(sample.stored())
        archive.writestr(_member(INDEX_MEMBER), json.dumps(samples))


def read_samples(folder: Path, split: str) -> list[Sample]:
    with reading(path := archive_path(folder, split)), zipfile.ZipFile(path) as archive:
        return [Sample(**sample) for sample in json.loads(archive.read(INDEX_MEMBER))]


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # dated 1980
    member.create_system = 3  # Unix, also when written on Windows
    member.external_attr = 0o644 << 16
    return member
