"""Labelled photos from a path: a dataset in any layout, a table of decisions, or a table of corrections."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from keepsight.artifacts.images import Blob
from keepsight.artifacts.marks import PRESENT, UNSURE
from keepsight.data import corrections, decisions, matching
from keepsight.data.matching import KnownClass
from keepsight.data.readers import detection
from keepsight.data.readers.listing import Entry, Listing, Spool, children, nfc
from keepsight.data.readers.search import Options
from keepsight.data.readers.tables import WORKBOOKS, Row
from keepsight.data.spelling import spelling_key
from keepsight.data.tag_history import words_of
from keepsight.errors import KeepsightError

_TABLES = (".csv", ".tsv", ".txt", *WORKBOOKS)


@dataclass(frozen=True)
class Lesson:
    listing: Listing
    is_by_hand: bool = False  # True if each row is someone's word on that photo, and not just where it lies
    declared: list[str] = field(default_factory=list)  # labels that were made as new ones, however like a known one
    dropped: list[Entry] = field(default_factory=list)  # photos that are to be taken out
    strangers: list[Entry] = field(default_factory=list)  # photos that are of none of the classes


class _Said(NamedTuple):
    """One row about one photo."""

    entry: Entry
    fate: Literal["labelled", "dropped", "stranger"]


def read(
    path: Path, scratch: Path, options: Options, classes: Sequence[KnownClass], stored: Callable[[], corrections.Stored]
) -> Lesson:
    """The photos' bytes may lie in `scratch`. A row may name one of the known `classes`, and a `stored` photo."""
    path = path.expanduser()
    if not (options.label_column or options.layout or options.only):
        if _is_table(path) and decisions.is_table(path):
            return _Table(path, scratch, options, classes, stored()).of_decisions()
        if _is_table(path) and (rows := corrections.filled_rows(path)):
            return _Table(path, scratch, options, classes, stored()).of_corrections(rows)
        for file in children(path) if path.is_dir() else ():
            if file.suffix.lower() == ".csv" and _holds_decisions(file):
                raise KeepsightError(f"{path} holds the decisions of a review. Name that table, {file}, or move it.")
    return Lesson(detection.read(path, scratch, options=options))


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in _TABLES and path.is_file()


def _holds_decisions(file: Path) -> bool:
    """A faulty table is reported by whichever reader takes it."""
    try:
        return decisions.is_table(file)
    except KeepsightError:
        return False


class _Table:
    def __init__(
        self, path: Path, scratch: Path, options: Options, classes: Sequence[KnownClass], stored: corrections.Stored
    ) -> None:
        self._path, self._classes, self._stored = path, classes, stored
        self._spool, self._as_tags = Spool(scratch / "stored-photos"), options.leans_to_tags
        self._gone: list[str] = []

    def of_decisions(self) -> Lesson:
        table = decisions.Decisions(self._path)
        if not (made := table.read()):
            raise KeepsightError(f"{self._path.name} holds no decision yet.")
        self._as_tags |= any(decision.kind == "tags" for decision in made)
        chosen = dict.fromkeys(self._id_of(label) for decision in made for label in decision.labels)
        tags = [*(known.id for known in self._classes), *chosen]
        said, declared = [], []
        for decision in made:
            if (entry := self._decided_photo(table, decision)) is None:
                continue
            labels = list(map(self._id_of, decision.labels))
            declared += labels if decision.kind != "class" else []
            if self._as_tags:
                offered = {*map(self._id_of, decision.offered or tags), *labels}
                marks = dict.fromkeys((tag for tag in tags if tag not in offered), UNSURE)
                said.append(_Said(_with_tags(entry, marks | dict.fromkeys(labels, PRESENT)), "labelled"))
            else:
                said.append(_Said(replace(entry, label="".join(labels)), "labelled" if labels else "stranger"))
        if not said:
            raise KeepsightError(f"No photo of {self._path.name} is where the table says, such as {self._gone[0]}.")
        return replace(self._lesson("decisions", said, lets_last_win=True), declared=list(dict.fromkeys(declared)))

    def of_corrections(self, rows: Sequence[Row]) -> Lesson:
        said = []
        for row in rows:
            try:
                said.append(self._corrected(row))
            except KeepsightError as error:
                raise KeepsightError(f"{self._path.name}, line {row.line}: {error}") from error
        return self._lesson("corrections", said, lets_last_win=False)

    def _corrected(self, row: Row) -> _Said:
        try:
            entry = self._stored_photo(row)
        except corrections.UnlearnedError as unlearned:
            entry = Entry(None, "", _source(row.cells["image"]), Blob(unlearned.file))
        if (cell := row.cells["label"]).casefold() == corrections.DROP:
            return _Said(entry, "dropped")
        if self._as_tags:
            marks = {self._id_of(word): mark for word, mark in words_of(cell, self._classes).items()}
            return _Said(_with_tags(entry, marks), "labelled")
        return _Said(replace(entry, label=self._id_of(cell)), "labelled")

    def _decided_photo(self, table: decisions.Decisions, decision: decisions.Decision) -> Entry | None:
        """A table outlasts an inbox that was cleared, and a dataset that was undone."""
        if not decision.dataset and (file := table.file_of(decision)).is_file():
            return Entry(None, "", _source(decision.image), Blob(file))
        if photo := self._stored.at(decision.dataset, decision.image):
            return Entry(None, "", photo.source, self._spool.add(self._stored.content(photo)))
        self._gone.append(nfc(f"{decision.image} in {decision.dataset}" if decision.dataset else decision.image))
        return None

    def _stored_photo(self, row: Row) -> Entry:
        photo = self._stored.find(row, self._path.parent)
        return Entry(None, "", photo.source, self._spool.add(self._stored.content(photo)))

    def _id_of(self, label: str) -> str:
        known = matching.find(label := nfc(label).strip(), self._classes)
        return known.id if known else label

    def _lesson(self, layout: str, said: Sequence[_Said], lets_last_win: bool) -> Lesson:
        by_fate: dict[str, list[Entry]] = {"labelled": [], "dropped": [], "stranger": []}
        for entry, fate in self._one_for_each_photo(said, lets_last_win):
            by_fate[fate].append(entry)
        listing = Listing(layout, _in_one_spelling(by_fate["labelled"]), read_from=[self._path.name])
        if self._as_tags:
            listing.kind, listing.checked_tags = "multi-label", [known.id for known in self._classes]
        if self._gone:
            listing.left_out["they are no longer there"] = self._gone
        return Lesson(listing, is_by_hand=True, dropped=by_fate["dropped"], strangers=by_fate["stranger"])

    def _one_for_each_photo(self, said: Sequence[_Said], lets_last_win: bool) -> Iterator[_Said]:
        latest: dict[bytes, _Said] = {}
        for row in said:
            content = hashlib.sha256(row.entry.blob.read()).digest()
            if not lets_last_win and _meaning(latest.get(content, row)) != _meaning(row):
                raise KeepsightError(f"{self._path.name} gives {row.entry.source} a second label.")
            latest[content] = row
        yield from latest.values()


def _with_tags(entry: Entry, marks: dict[str, int]) -> Entry:
    present, unsure = (tuple(tag for tag in marks if marks[tag] == mark) for mark in (PRESENT, UNSURE))
    return replace(entry, labels=present, unchecked=unsure, reviewed=True)


def _in_one_spelling(entries: Sequence[Entry]) -> list[Entry]:
    """A new class that was typed as `barn owl` and as `Barn_Owl` is one class."""
    spellings: dict[str, str] = {}

    def first(label: str) -> str:
        return spellings.setdefault(spelling_key(label), label) if label else label

    return [
        replace(
            entry,
            label=first(entry.label),
            labels=tuple(map(first, entry.labels)),
            unchecked=tuple(map(first, entry.unchecked)),
        )
        for entry in entries
    ]


def _meaning(row: _Said) -> tuple[str, set[str]]:
    return row.fate, set(map(spelling_key, (row.entry.label, *row.entry.labels)))


def _source(image: str) -> str:
    """Without the steps that lead from the table to the photos."""
    return nfc("/".join(part for part in PurePosixPath(image).parts if part not in ("..", "/")))
