"""The table of decisions that `keepsight review` writes and `keepsight teach` reads."""

import csv
import io
import os
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args
from urllib.parse import quote, unquote

from keepsight.data.readers.listing import nfc
from keepsight.data.readers.tables import Row, find_table, header_key
from keepsight.errors import KeepsightError, unknown

Kind = Literal["class", "new class", "tags", "none of these"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_REQUIRED = {"image": ("image",), "decision": ("decision",), "label": ("label",)}
_OPTIONAL = {"dataset": ("dataset",), "offered": ("offered",)}
_COLUMNS = (*_REQUIRED, *_OPTIONAL)
_READ_AS_A_VALUE = re.compile(r"true|false|[^\W\d_]{3,9}[ ./-]*\d[\d ,./-]*", re.IGNORECASE)  # such as Mar-1


@dataclass(frozen=True)
class Decision:
    """What one photo is. With a `dataset`, it corrects a photo that the project has."""

    image: str  # a file, absolute or relative to the table's folder; or a path within `dataset`
    kind: Kind
    labels: tuple[str, ...] = ()  # one class id, the name of a new class, or all of its tags, new ones too
    dataset: str = ""
    # For tags, all that there were to choose from, so that a later tag is not taken as absent. Empty stands for all.
    offered: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise unknown("decision", self.kind, KINDS)
        if not self.image:
            raise KeepsightError("A decision names no image.")
        if not all(label.strip() for label in self.labels):
            raise KeepsightError(f"The decision about {self.image} has an empty label.")
        if self.kind == "none of these" and self.labels:
            raise KeepsightError(f"{self.image} has a label, and is also none of these. Change one of the two.")
        if self.kind in ("class", "new class") and len(self.labels) != 1:
            raise KeepsightError(f"The decision '{self.kind}' about {self.image} needs one label.")

    @property
    def photo(self) -> tuple[str, str]:
        return self.dataset, self.image


def is_table(path: Path) -> bool:
    """Whether the file has the columns of a table of decisions."""
    return find_table(path, _REQUIRED) is not None


class Decisions:
    """A CSV file with a row for each decision, in the order in which they were made. It need not exist yet.

    Threads may share one. It reads the file again whenever another program has saved it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._rows: list[tuple[Decision, dict[str, str]]] = []  # each with its cells, the user's own columns too
        self._version: tuple[int, ...] | None = None

    def read(self) -> list[Decision]:
        """The last decision about each photo, with the latest at the end."""
        with self._lock:
            latest: dict[tuple[str, str], Decision] = {}
            for decision, _ in self._present():
                latest.pop(decision.photo, None)
                latest[decision.photo] = decision
            return list(latest.values())

    def record(self, decision: Decision) -> None:
        """It is on the disk when this returns, and overrules an earlier decision about that photo."""
        with self._lock:
            self._save([*self._present(), (decision, _cells(decision))])

    def undo(self) -> Decision | None:
        """Takes back the last decision and returns it. An earlier one about that photo then holds again."""
        with self._lock:
            if not (rows := self._present()):
                return None
            self._save(rows[:-1])
            return rows[-1][0]

    def file_of(self, decision: Decision) -> Path:
        """For a decision without a dataset."""
        return self.path.parent / decision.image

    def image_for(self, file: Path) -> str:
        """How a decision names a file, so that the table and the photos can move together."""
        return Path(os.path.relpath(file.parent.resolve() / file.name, self.path.parent.resolve())).as_posix()

    def _present(self) -> list[tuple[Decision, dict[str, str]]]:
        if (version := self._version_now()) != self._version:
            self._rows, self._version = self._parsed() if version else [], version
        return self._rows

    def _version_now(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _parsed(self) -> list[tuple[Decision, dict[str, str]]]:
        rows = find_table(self.path, _REQUIRED, _OPTIONAL)
        if rows is None:
            raise KeepsightError(f"{self.path} is no table of decisions, with `image`, `decision` and `label`.")
        parsed = []
        for row in rows:
            try:
                decision = _decision(row)
            except KeepsightError as error:
                raise KeepsightError(f"{self.path.name}, line {row.line}: {error}") from error
            parsed.append((decision, _cells(decision) | row.others))
        return parsed

    def _save(self, rows: Sequence[tuple[Decision, dict[str, str]]]) -> None:
        """The file is replaced as a whole, so that a crash leaves the old table or the new one."""
        if self.path.suffix.lower() != ".csv":
            raise KeepsightError(f"Decisions are saved as CSV, so {self.path.name} must end in .csv.")
        columns = dict.fromkeys(_COLUMNS)
        for _, cells in rows:
            columns |= dict.fromkeys(cells)
        text = io.StringIO()
        writer = csv.DictWriter(text, list(columns))
        writer.writeheader()
        writer.writerows(cells for _, cells in rows)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}.draft")
        with draft.open("wb") as file:
            file.write(text.getvalue().encode("utf-8-sig"))  # Excel needs the mark to read UTF-8
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)
        self._rows, self._version = list(rows), self._version_now()


def _cells(decision: Decision) -> dict[str, str]:
    label = _joined(decision.labels) if decision.kind == "tags" else _escaped("".join(decision.labels))
    return {
        "image": _guarded(_escaped(decision.image)),
        "decision": decision.kind,
        "label": _guarded(label),
        "dataset": _guarded(decision.dataset),
        "offered": _guarded(_joined(decision.offered)),
    }


def _decision(row: Row) -> Decision:
    image, _, label, dataset, offered = (row.cells.get(job, "").removeprefix("'") for job in _COLUMNS)
    kinds = {header_key(kind): kind for kind in KINDS}
    if (kind := kinds.get(header_key(row.cells["decision"]))) is None:
        raise unknown("decision", row.cells["decision"], KINDS)
    labels = _parted(label) if kind == "tags" or not label else (_unescaped(label),)
    return Decision(_unescaped(image), kind, labels, dataset, _parted(offered))


def _joined(tags: Sequence[str]) -> str:
    return "; ".join(_escaped(tag).replace(";", "%3B") for tag in tags)


def _parted(cell: str) -> tuple[str, ...]:
    return tuple(_unescaped(tag.strip()) for tag in cell.split(";") if tag.strip())


def _escaped(text: str) -> str:
    """As in a URL, but only what a table would not give back: line breaks, outer spaces, and file names' odd bytes."""
    text = re.sub(r"%(?=[0-9A-Fa-f]{2})", "%25", text)
    is_composed = nfc(text) == text
    characters = []
    for place, character in enumerate(text):
        is_outer_space = character.isspace() and place in (0, len(text) - 1)
        is_safe = character.isprintable() and (is_composed or character.isascii()) and not is_outer_space
        characters.append(character if is_safe else quote(character, errors="surrogateescape"))
    return "".join(characters)


def _unescaped(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def _guarded(text: str) -> str:
    """A quote keeps a spreadsheet from making a formula, a number, a date or a truth value of the text."""
    if text and (not text[0].isalpha() or _READ_AS_A_VALUE.fullmatch(text)):
        return f"'{text}"
    return text
