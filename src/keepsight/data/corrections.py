"""A table of corrected labels, as the report writes it or as a user makes it. A photo is known by its content."""

import os
import zipfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from keepsight.artifacts import store
from keepsight.artifacts.images import BadImageError, original, pixel_digest
from keepsight.data.readers.tables import Row, find_table
from keepsight.data.spelling import spelling_key
from keepsight.data.stored_contents import Digests
from keepsight.data.tag_history import NO_TAG
from keepsight.errors import KeepsightError, brief

DROP = "(drop)"  # in place of a label: the image belongs to no class
_IMAGE = {"image": ("image", "path", "file", "filename", "file_name", "image_path")}
_DATASET = {"dataset": ("dataset",)}
_NEW_LABEL = ("new_label", "new_tags", "correct_label", "corrected")
_LABEL = {"label": (*_NEW_LABEL, "label", "class")}
_TAGS = {"label": ("tags", "labels")}  # as in a dataset's own table, where an empty cell says that there is no tag


class Photo(NamedTuple):
    dataset: str
    source: str
    pixels: bytes


class UnlearnedError(KeepsightError):
    """A row names a file whose photo the project does not have."""

    def __init__(self, file: Path) -> None:
        super().__init__(
            f"no learned dataset has the photo in {file}. To learn it too, give this table to `keepsight teach`. "
            "To correct a stored photo, give its path within its dataset."
        )
        self.file = file


def filled_rows(path: Path) -> list[Row] | None:
    """The rows that have a `new_label`, or None for a table without such a column."""
    if (rows := find_table(path, _IMAGE | {"label": _NEW_LABEL}, _DATASET)) is None:
        return None
    filled = [row for row in rows if row.cells["label"]]
    if not filled:
        raise _corrects_nothing(path)
    return [row._replace(cells=row.cells | {"label": _unguarded(row.cells["label"])}) for row in filled]


def _corrects_nothing(path: Path) -> KeepsightError:
    return KeepsightError(f"{path.name} corrects nothing. Write the right class of an image into `new_label`.")


def read(path: Path, data: Path, datasets: Sequence[str], digests: Digests) -> dict[Photo, str | None]:
    """-> each photo's class or list of tags, or None. A row with no `new_label` is passed over.

    `digests(dataset)` has each split's pixel digests.
    """
    rows, if_empty = find_table(path, _IMAGE | _LABEL, _DATASET), ""
    if rows is None:
        rows, if_empty = find_table(path, _IMAGE | _TAGS, _DATASET), NO_TAG
    if rows is None:
        raise KeepsightError(f"{path.name} needs the columns `image` and `new_label`.")
    stored = Stored(data, datasets, digests)
    labels: dict[Photo, str] = {}
    for row in rows:
        if label := _unguarded(row.cells["label"]) or if_empty:
            try:
                photo = stored.find(row, path.parent)
            except KeepsightError as error:
                raise KeepsightError(f"{path.name}, line {row.line}: {error}") from error
            if spelling_key(labels.setdefault(photo, label)) != spelling_key(label):
                raise KeepsightError(f"{path.name}, line {row.line}, gives {photo.source} a second label.")
    if not labels:
        raise _corrects_nothing(path)
    return {photo: None if label.casefold() == DROP else label for photo, label in labels.items()}


class Stored:
    """The learned photos. Whichever copy of one is named, it is found where it first came."""

    def __init__(self, data: Path, datasets: Sequence[str], digests: Digests) -> None:
        self._firsts: dict[bytes, Photo] = {}
        self._by_file_name: dict[str, list[Photo]] = {}
        self._members: dict[bytes, tuple[Path, str]] = {}
        self._archive = lru_cache(maxsize=16)(zipfile.ZipFile)  # one closes when it is dropped
        for dataset in datasets:
            for split, all_pixels in digests(dataset).items():
                archive = store.archive_path(data / dataset, split)
                for sample, pixels in zip(store.read_samples(data / dataset, split), all_pixels, strict=True):
                    self._firsts.setdefault(pixels, photo := Photo(dataset, sample.source, pixels))
                    self._by_file_name.setdefault(_parts(photo.source)[-1], []).append(photo)
                    self._members.setdefault(pixels, (archive, sample.member))

    def at(self, dataset: str, source: str) -> Photo | None:
        found = [photo for photo in self._by_file_name.get(_parts(source)[-1], ()) if photo[:2] == (dataset, source)]
        return self._firsts[found[0].pixels] if found else None

    def with_pixels(self, pixels: bytes) -> Photo | None:
        return self._firsts.get(pixels)

    def content(self, photo: Photo) -> bytes:
        """The file as it was added."""
        archive, member = self._members[photo.pixels]
        with store.reading(archive):
            return self._archive(archive).read(member)

    def find(self, row: Row, folder: Path) -> Photo:
        """A stored path comes first, then the content of a file at that path, and then a path that ends alike."""
        given, dataset = _unguarded(row.cells["image"]), row.cells.get("dataset", "").casefold()
        wanted = _parts(given)
        named = [photo for photo in self._by_file_name.get(wanted[-1], ()) if dataset in ("", photo.dataset.casefold())]
        found = [photo for photo in named if photo.source == given]
        found = found or [photo for photo in named if _parts(photo.source) == wanted]
        if not found and (file := _file(given, folder)):
            return self._by_content(file)
        found = found or [photo for photo in named if _end_alike(wanted, _parts(photo.source))]
        if not found:
            raise KeepsightError(f"no learned dataset has the image '{given}', and there is no such file to look for.")
        if len({photo.pixels for photo in found}) > 1:
            choices = brief(sorted(f"{photo.source} in {photo.dataset}" for photo in found), 4)
            raise KeepsightError(f"'{given}' may be {choices}. Give its path and `dataset`.")
        return self._firsts[found[0].pixels]

    def _by_content(self, file: Path) -> Photo:
        try:
            pixels = pixel_digest(original(file.read_bytes()))
        except BadImageError as error:
            raise KeepsightError(f"{file} cannot be read: {error}.") from error
        if pixels not in self._firsts:
            raise UnlearnedError(file)
        return self._firsts[pixels]


def _parts(path: str) -> tuple[str, ...]:
    return PurePosixPath(path.replace("\\", "/").casefold()).parts or ("",)


def _file(given: str, folder: Path) -> Path | None:
    """Relative to the table's folder, or else to the working directory."""
    for spelling in (given, given.replace("\\", "/")):
        for start in (folder, Path()):
            if os.path.isfile(path := start / os.path.expanduser(spelling)):  # noqa: PTH111, PTH113 (these never raise)
                return path
    return None


def _end_alike(given: Sequence[str], stored: Sequence[str]) -> bool:
    """A longer path of which only the file name can be compared may be that of any other photo."""
    if len(given) > len(stored) == 1:
        return False
    return all(ours == theirs for ours, theirs in zip(reversed(given), reversed(stored), strict=False))


def _unguarded(cell: str) -> str:
    """The report puts a quote before a text that a spreadsheet would take for a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell
