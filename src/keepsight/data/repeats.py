"""The images of an appended dataset that the run has already. An image is known by the content of its file."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from keepsight.artifacts import store
from keepsight.artifacts.repeats import Repeats
from keepsight.errors import brief


class _Stored(NamedTuple):
    dataset: str
    split: str
    number: int
    source: str
    archive: zipfile.ZipFile
    member: zipfile.ZipInfo


def find(data: Path, earlier: Sequence[str], dataset: str) -> Repeats:
    """An image stays where it first came. Within the dataset, a test image comes before its copy in train."""
    ids: dict[str, list[int]] = {}
    crossing = []
    with ExitStack() as archives:
        seen: dict[tuple[int, int], list[_Stored]] = {}
        for image in (one for name in (*earlier, dataset) for one in _images(data, name, archives)):
            alike = seen.setdefault((image.member.CRC, image.member.file_size), [])
            if image.dataset == dataset and (first := _original(image, alike)):
                ids.setdefault(image.split, []).append(image.number)
                if first.split != image.split:
                    crossing.append(f"{image.source} = {first.dataset}'s {first.split} image {first.source}")
            else:
                alike.append(image)
    notes = []
    if count := sum(map(len, ids.values())):
        notes.append(f"{dataset} has {count} image(s) that the run already has. They keep their first label and split.")
    if crossing:
        notes.append(f"{len(crossing)} of them would have stood in both train and test: {brief(crossing, 5)}.")
    return Repeats(ids, notes)


def _original(image: _Stored, alike: Sequence[_Stored]) -> _Stored | None:
    """Copies within one split of the dataset are its own affair."""
    others = (one for one in alike if (one.dataset, one.split) != (image.dataset, image.split))
    return next((one for one in others if one.archive.read(one.member) == image.archive.read(image.member)), None)


def _images(data: Path, dataset: str, archives: ExitStack) -> Iterator[_Stored]:
    for split in reversed(store.SPLITS):
        if (path := store.archive_path(data / dataset, split)).is_file():
            archive = archives.enter_context(zipfile.ZipFile(path))
            for number, sample in enumerate(store.read_samples(data / dataset, split)):
                yield _Stored(dataset, split, number, sample.source, archive, archive.getinfo(sample.member))
