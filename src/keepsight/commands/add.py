"""`keepsight add`: check a dataset, and store it under `data/`."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import TEXT_KINDS, Card, Kind, archive_path, read_samples, stored_names
from keepsight.commands.project import pinned
from keepsight.data import ingest
from keepsight.data.catalogue import Catalogue, Known
from keepsight.data.readers import detection, hub, topics
from keepsight.data.readers.listing import Listing, child_named
from keepsight.errors import KeepsightError, brief, unknown
from keepsight.params import checked_name
from keepsight.pipeline import release


@dataclass(frozen=True)
class Request:
    name: str
    path: Path | None  # None downloads a dataset of the catalogue
    choices: ingest.Choices
    label_column: str | None = None
    test_only: bool = False
    replace: bool = False
    kind: Kind | None = None  # None goes by the catalogue, or else by the files
    topics: Path | None = None


def add(layout: Layout, request: Request) -> str:
    """Returns what was found. On any failure, `data/` and `data.dvc` stay as they were."""
    catalogue = Catalogue(layout.pipeline)
    known, name = catalogue.find(request.name), catalogue.canonical(request.name)
    try:
        checked_name(name)
    except ValueError as error:
        raise KeepsightError(f"'{name}' will not do: {error}.") from error
    starter = release.starter_data(layout.root) / name
    if request.path is None and known is None and not starter.is_dir():
        raise KeepsightError(f"{unknown('dataset', name, catalogue.datasets)} For your own data, give its PATH.")
    if request.test_only and request.choices.resplit:
        raise KeepsightError("--test-only keeps no training images, and --resplit makes some. Choose one.")
    if known and known.split_of and request.choices.resplit:
        raise KeepsightError(f"{name} is a published split, which --resplit would undo. Add it as {known.split_of}.")
    pinned.put_in_place(layout)
    _check_free(layout, name, request.replace)

    with tempfile.TemporaryDirectory(dir=layout.scratch()) as folder:
        scratch = Path(folder)
        if request.path is None and known is None:  # one that a refresh brought
            findings = ingest.Findings(Card.load(shutil.copytree(starter, scratch / "new")), [])
        else:
            listing, choices = _listing(request, known, layout.pipeline, scratch)
            listing = topics.assign(listing, request.topics, layout.pipeline / "topics")
            if name in stored_names(layout.data) and not request.choices.resplit:
                choices = replace(choices, sides=_sides(layout.data / name, choices.seed))
            findings = ingest.ingest(listing, choices, scratch / "new")
        _swap_in(layout, scratch / "new", layout.data / name, scratch / "old")
    findings.notes.extend(_differences(known, findings.card) if known else ())
    return _report(name, findings)


def _sides(folder: Path, seed: int) -> dict[bytes, str]:
    """The split of each image of a dataset that is being replaced, if we drew that split with this seed."""
    sides: dict[bytes, str] = {}
    with suppress(KeepsightError, OSError, zipfile.BadZipFile):  # a damaged dataset is a good reason to replace it
        card = Card.load(folder)
        for split in card.counts if card.origin.endswith(f"with seed {seed}") else ():
            with zipfile.ZipFile(archive_path(folder, split)) as archive:
                sides |= {ingest.fingerprint(archive.read(one.member)): split for one in read_samples(folder, split)}
    return sides


def _check_free(layout: Layout, name: str, overwrite: bool) -> None:
    # Names that differ only in case would be one folder on macOS and Windows.
    for other in (path.name for path in layout.data.glob("*") if path.name.casefold() == name.casefold()):
        if other not in stored_names(layout.data):
            raise KeepsightError(
                f"data/{other} was not made by Keepsight. Move it out of data/, and add it from there."
            )
        if not (overwrite and other == name):
            raise KeepsightError(f"data/{other} exists. Choose another name, or overwrite {other} with --replace.")


def _listing(request: Request, known: Known | None, pipeline: Path, scratch: Path) -> tuple[Listing, ingest.Choices]:
    choices = request.choices
    if known:
        choices = replace(choices, known_names=known.names, known_templates=known.templates or [known.template])
    if known and known.names_file and not choices.names_file:
        choices = replace(choices, names_file=pipeline / "names" / known.names_file)
    if request.path:
        path = _split_file(known, request.path) if known and known.split_file else request.path
        listing = detection.read(path, scratch, request.label_column, request.kind or (known.kind if known else None))
        if known and known.split_of and not any(entry.split in ("test", "val") for entry in listing.entries):
            raise KeepsightError(f"{request.path} has no test split. For {known.name}, {known.how_to_get()}.")
    elif known and known.hub:
        snapshot = hub.download(known.hub, request.test_only)
        listing = detection.read(snapshot, scratch)
        listing.layout = f"{known.hub} at revision {snapshot.name}"
        choices = replace(choices, resplit=choices.resplit or (known.unsplit and not request.test_only))
    else:
        raise KeepsightError(f"{request.name} has no download: {known and known.how_to_get()}.")
    if request.test_only:
        splits = {entry.split for entry in listing.entries}
        kept = next((split for split in ("test", "val") if split in splits), None)
        listing.entries = [replace(entry, split="test") for entry in listing.entries if kept in (None, entry.split)]
    return listing, choices


def _split_file(known: Known, path: Path) -> Path:
    """One folder may hold the files of several splits, and only this entry's will do."""
    path, wanted = path.expanduser(), str(known.split_file).casefold()
    found = child_named(path, wanted) if path.is_dir() else path
    if not found or found.name.casefold() != wanted:
        raise KeepsightError(f"{path} is no folder with {known.split_file}. For {known.name}, {known.how_to_get()}.")
    return found


def _differences(known: Known, card: Card) -> Iterator[str]:
    if (count := len(card.classes)) != known.classes:
        yield f"The papers' {known.name} has {known.classes} classes, and this copy has {count}."
    for split, images in known.images.items():
        if split in card.counts and (found := card.size(split)) != images:
            yield f"The papers' {known.name} has {images} {split} images, and this copy has {found}."


def _swap_in(layout: Layout, new: Path, target: Path, old: Path) -> None:
    layout.data.mkdir(exist_ok=True)
    if target.exists():
        target.rename(old)
    try:
        new.rename(target)
        pinned.pin(layout)
    except BaseException:
        if target.exists():
            target.rename(new)
        if old.exists():
            old.rename(target)
        raise


def _report(name: str, findings: ingest.Findings) -> str:
    card = findings.card
    one, several = ("topic", "topics") if card.kind in TEXT_KINDS else ("class", "classes")
    lines = [
        f"Added data/{name}, {card.kind}: {card.origin}.",
        f"{len(card.classes)} {several}: {brief(card.classes, 12)}",
    ]
    for split, counts in card.counts.items():
        spread = str(counts[0]) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
        lines.append(f"{split}: {card.size(split)} images ({spread} a {one})")
    lines += [f"{len(card.templates)} template(s), such as: {first}" for first in card.templates[:1]]
    return "\n".join([*lines, *(f"Note: {note}" for note in findings.notes)])
