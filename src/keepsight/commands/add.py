"""`keepsight add`: check a dataset, and store it under `data/`."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from keepsight import params
from keepsight.artifacts.identities import Identities
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import Card, Kind, own_files, stored_names
from keepsight.commands.project import pinned
from keepsight.commands.project.locking import drafting
from keepsight.data import account, ingest, limits
from keepsight.data.catalogue import Catalogue, Known
from keepsight.data.identity import identities_of
from keepsight.data.readers import detection, hub, loose, topics
from keepsight.data.readers.listing import Listing, child_named
from keepsight.data.readers.search import Options
from keepsight.errors import KeepsightError, brief, unknown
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
    options: Options = field(default_factory=Options)
    dry_run: bool = False
    to_learn: bool = False  # True makes training images if there are none
    expects_tags: bool | None = None  # None goes by the project's params


def add(layout: Layout, request: Request) -> str:
    """Returns what was found. On any failure, `data/` and `data.dvc` stay as they were."""
    expects_tags = _learns_tags(layout) if request.expects_tags is None else request.expects_tags
    request = replace(request, options=replace(request.options, expects_tags=expects_tags))
    if request.dry_run:  # it changes nothing, and so need not wait for another command
        with tempfile.TemporaryDirectory(dir=layout.scratch()) as folder:
            return _add(layout, request, Path(folder))
    with drafting(layout) as scratch:
        return _add(layout, request, scratch)


def _learns_tags(layout: Layout) -> bool:
    with suppress(KeepsightError, OSError):  # params that cannot be read stop no dataset from being added
        return params.load(layout.params).scenario == "multi_label"
    return False


def _add(layout: Layout, request: Request, scratch: Path) -> str:
    catalogue = Catalogue(layout.pipeline)
    if request.choices.no_classes and (request.test_only or request.choices.resplit or not request.path):
        raise KeepsightError("--no-classes needs a PATH, and makes no split. Leave out --test-only and --resplit.")
    known = None if request.choices.no_classes else catalogue.find(request.name)
    name = known.name if known and not request.path else request.name
    limits.check_dataset_name(name)
    starter = release.starter_data(layout.root) / name
    if request.path is None and known is None and not starter.is_dir():
        raise KeepsightError(f"{unknown('dataset', name, catalogue.datasets)} For your own data, give its PATH.")
    if request.test_only and request.choices.resplit:
        raise KeepsightError("--test-only keeps no training images, and --resplit makes some. Choose one.")
    if known and known.split_of and request.choices.resplit:
        raise KeepsightError(f"{name} is a published split, which --resplit would undo. Add it as {known.split_of}.")
    if not request.dry_run:
        pinned.put_in_place(layout, name if request.replace else None)
    if not (known and request.path):  # else the files decide whose name it is
        _check_free(layout, name, request)

    if request.path is None and known is None:  # one that a refresh brought
        findings = ingest.Findings(Card.load(shutil.copytree(starter, scratch / "new")), [])
    else:
        listing = topics.assign(_listing(request, known, scratch), request.topics, layout.pipeline / "topics")
        known = _entry_for(listing, request, known)
        name = known.name if known else name
        _check_free(layout, name, request)
        choices = _choices(request, known, layout.pipeline)
        if request.to_learn and not any(entry.split == "train" for entry in listing.entries):
            choices = replace(choices, resplit=True)  # the hub has some datasets as one test split
        if name in stored_names(layout.data) and not request.choices.resplit:
            choices = replace(choices, earlier=_earlier(layout, name, choices.seed))
        findings = ingest.ingest(listing, choices, None if request.dry_run else scratch / "new")
    if not request.dry_run:
        pinned.pin(layout, {name: scratch / "new"})
    findings.notes.extend(_differences(known, findings.card) if known else ())
    return account.described(name, findings, request.dry_run)


def _earlier(layout: Layout, name: str, seed: int) -> Identities | None:
    """The images of a dataset that is being replaced, if we drew its split with this seed."""
    with suppress(KeepsightError, OSError):  # a damaged dataset is a good reason to replace it
        if Card.load(layout.data / name).origin.endswith(f"with seed {seed}"):
            return identities_of(layout.data / name, layout.identities)
    return None


def _check_free(layout: Layout, name: str, request: Request) -> None:
    # Names that differ only in case would be one folder on macOS and Windows.
    for other in (path.name for path in layout.data.glob("*") if path.name.casefold() == name.casefold()):
        if other not in stored_names(layout.data):
            raise KeepsightError(
                f"data/{other} was not made by Keepsight. Move it out of data/, and add it from there."
            )
        if not (request.replace and other == name):
            raise KeepsightError(f"data/{other} exists. Choose another name, or overwrite {other} with --replace.")
        present = {path.name for path in (layout.data / other).iterdir()} - {".DS_Store"}
        if theirs := sorted(present - own_files(layout.data / other)):
            raise KeepsightError(
                f"data/{other} also holds {brief(theirs, 5)}, which --replace would delete. Move that out of data/, "
                "and run `dvc add data`."
            )


def _listing(request: Request, known: Known | None, scratch: Path) -> Listing:
    if request.path and request.choices.no_classes:
        return loose.read(request.path, scratch, request.options.zip_encoding)
    if request.path:
        known = known if known and known.is_spelt(request.name) else None
        path = _split_file(known, request.path) if known and known.split_file else request.path
        given = [one for one in (request.choices.names_file, request.choices.templates_file, request.topics) if one]
        options = replace(request.options, has_topics=bool(request.topics), pools=request.choices.resplit, given=given)
        listing = detection.read(
            path, scratch, request.label_column, request.kind or (known and known.kind) or None, options
        )
        if known and known.split_of and not any(entry.split in ("test", "val") for entry in listing.entries):
            raise KeepsightError(f"{request.path} has no test split. For {known.name}, {known.how_to_get()}.")
    elif known and known.hub:
        snapshot = hub.download(known.hub, request.test_only, known.revision)
        listing = detection.read(snapshot, scratch)
        listing.layout = f"{known.hub} at revision {snapshot.name}"
    else:
        raise KeepsightError(f"{request.name} has no download: {known and known.how_to_get()}.")
    if request.test_only:
        splits = {entry.split for entry in listing.entries}
        kept = next((split for split in ("test", "val") if split in splits), None)
        if dropped := sum(kept not in (None, entry.split) for entry in listing.entries):
            listing.left_out["--test-only keeps only the test images"] = [f"the {dropped:,} images of the other splits"]
        listing.entries = [replace(entry, split="test") for entry in listing.entries if kept in (None, entry.split)]
    return listing


def _entry_for(listing: Listing, request: Request, known: Known | None) -> Known | None:
    """The catalogue's entry, unless the user's own data only shares one of its names."""
    labels = listing.order or {label for entry in listing.entries for label in (entry.label, *entry.labels) if label}
    if not (known and request.path) or known.describes(labels, request.name):
        return known
    listing.notes.append(
        f"This is stored as your own {request.name}. It gets no prompts or names from the catalogue's {known.name}, "
        f"which has {known.classes} classes and goes by that name alone."
    )
    return None


def _choices(request: Request, known: Known | None, pipeline: Path) -> ingest.Choices:
    choices = replace(request.choices, no_groups=request.options.no_groups)
    if not known:
        return choices
    return replace(
        choices,
        known_names=known.names,
        tagged_only=known.kind == "multi-label",
        known_templates=known.templates or [known.template],
        names_file=choices.names_file or (pipeline / "names" / known.names_file if known.names_file else None),
        resplit=choices.resplit or (known.unsplit and not (request.test_only or request.path)),
    )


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
