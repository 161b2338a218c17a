"""A tagger's tags through its life. Beside the classes of a `History`, it follows each tag's mark on each photo."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from keepsight.artifacts import marks
from keepsight.artifacts.marks import ABSENT, PRESENT, UNMENTIONED, UNSURE
from keepsight.artifacts.plan_files import Part
from keepsight.data import matching
from keepsight.data.history import Contents, History, Moved, Task
from keepsight.data.matching import KnownClass
from keepsight.data.sampling import leaders
from keepsight.metrics.arrays import Array
from keepsight.params import Edit, Match

NO_TAG = "(none)"  # in a correction: the photo shows none of the tags


@dataclass
class News:
    """What the last appended dataset says that the run did not know."""

    photos: Counter[int] = field(default_factory=Counter)  # by each label that it newly checks: how many show it
    disputed: dict[int, dict[KnownClass, int]] = field(default_factory=dict)  # by row: marks against the known ones
    outdated: dict[int, dict[KnownClass, int]] = field(default_factory=dict)  # likewise, those from before a correction
    completed: set[int] = field(default_factory=set)  # the rows of known photos on which it checks further tags


class TagHistory(History):
    """Its rows count through the splits of all datasets, in the order of learning."""

    least_classes: ClassVar[int] = 1

    def __init__(self, datasets: Mapping[str, Contents], matches: Sequence[Match] = ()) -> None:
        super().__init__(datasets, matches)
        self._blocks: dict[tuple[str, str], slice] = {}
        self._size = 0
        for name, contents in datasets.items():
            for split in contents.splits:
                self._blocks[name, split] = slice(self._size, self._size + len(contents.labels(split)))
                self._size = self._blocks[name, split].stop
        self._marks: dict[KnownClass, Array] = {}
        self._came_as: dict[KnownClass, Array] = {}  # in the latest dataset that checked it, whatever was corrected
        self._is_used = np.zeros(self._size, dtype=bool)  # False for repeats, dropped photos and later datasets
        self._altered: set[int] = set()  # rows whose marks are not those of their own dataset
        self._only_adding: set[int] = set()  # the tasks that say nothing new of a known tag
        self.news = News()

    def add(self, dataset: str, labels: Sequence[int], updates: bool) -> int:
        """A photo that the run has already gets the tags that were not checked on it, and keeps the others."""
        position = super().add(dataset, labels, updates)
        task, rows = self.tasks[-1], self._rows(dataset)
        given = np.concatenate([self.datasets[dataset].marks(split) for split in self.datasets[dataset].splits])
        is_fresh = self._photos[rows] >= rows[0] if updates else np.ones(len(rows), dtype=bool)
        known_rows, repeats = self._known_rows(rows) if updates else (rows[:0], rows[:0])
        self._is_used[rows], self.news = is_fresh, News()
        for known in task.brought:
            self._marks[known], self._came_as[known] = marks.unmentioned(self._size), marks.unmentioned(self._size)
        first_changed = position
        is_dropped = ~is_fresh & ~np.isin(self._photos[rows], self._photos[known_rows])
        for label, tag in task.routes.items():
            new_marks = given[is_fresh, label]
            if tag:
                column = self._column(task, tag, given)
                self._marks[tag][rows] = self._came_as[tag][rows] = column
                _note(self.news.outdated, tag, self._photos[rows[is_dropped]], column[is_dropped])
                if len(filled := self._fill(tag, known_rows, column[repeats])):
                    new_marks, first_changed = np.concatenate([new_marks, filled]), 0
            if marks.is_checked(new_marks).any():
                self.news.photos[label] = int((new_marks == PRESENT).sum())
        revisited = [task.routes[label] for label in self.news.photos if task.routes[label] not in task.brought]
        if not is_fresh.any() and not any(revisited):
            self._only_adding.add(position)
        return first_changed

    def split_off(self, edit: Edit) -> bool:
        """A dataset can by itself give a new tag to known photos."""
        return False

    def arrivals(self, insists: bool = False) -> tuple[Counter[int], list[Moved]]:
        disputed, outdated = self.news.disputed, self.news.outdated if insists else {}
        rows = sorted({*disputed, *outdated})
        return self.news.photos, [self._moved(row, outdated.get(row, {}) | disputed.get(row, {})) for row in rows]

    def completions(self) -> list[Moved]:
        """The known photos on which the last dataset checks further tags."""
        return [self._moved(row, {}) for row in sorted(self.news.completed)]

    def _moved(self, row: int, changed: Mapping[KnownClass, int]) -> Moved:
        (dataset, split), block = next(found for found in self._blocks.items() if row < found[1].stop)
        contents, number = self.datasets[dataset], row - block.start
        has = {known: int(self._marks[known][row]) for known in self.classes}
        source, pixels = contents.sources(split)[number], contents.pixels(split)[number]
        return Moved(pixels, dataset, source, _shown(has), _shown({**has, **changed}), _cell({**has, **changed}))

    def parts(self, split_of: Callable[[str], str], start: int = 0) -> list[Part]:
        parts, first_tasks = [], [task.dataset for task in self.tasks]
        for position, part in enumerate(super().parts(split_of, start), start):
            marked = []
            if first_tasks.index(part.dataset) == position:
                marked = self._differences(part.dataset, split_of(part.dataset))
            joined = [] if position in self._only_adding else part.joined
            parts.append(replace(part, joined=joined, marked=marked, takes_all=True))
        return parts

    def _correct(self, pixels: bytes, name: str | None) -> bool:
        """`name` lists all tags of the photo. None drops it."""
        rows = []
        for dataset in dict.fromkeys(task.dataset for task in self.tasks):
            for split, number in self._by_pixels(dataset).get(pixels, ()):
                rows.append(self._blocks[dataset, split].start + number)
        if rows:
            listed = {} if name is None else _listed(name, self.classes)
            for known, column in self._marks.items():
                column[rows] = UNMENTIONED if name is None else listed.get(known, ABSENT)
            self._is_used[rows] = False
            self._is_used[rows[0]] = name is not None
            self._altered.update(rows)
        return bool(rows)

    def _redirect(self, old: KnownClass, new: KnownClass | None) -> None:
        super()._redirect(old, new)
        for columns in (self._marks, self._came_as):
            column = columns.pop(old)
            if new:
                columns[new] = marks.merged(columns[new], column)

    def _rows(self, dataset: str) -> Array:
        blocks = [self._blocks[dataset, split] for split in self.datasets[dataset].splits]
        return np.arange(blocks[0].start, blocks[-1].stop)

    @cached_property
    def _photos(self) -> Array:
        """For each row, the first one that has its pixels."""
        return leaders([pixels for name, split in self._blocks for pixels in self.datasets[name].pixels(split)])

    def _known_rows(self, rows: Array) -> tuple[Array, Array]:
        """The earlier rows whose photos come again among these, and each one's position among them."""
        positions = np.full(self._size, -1)
        positions[self._photos[rows]] = np.arange(len(rows))
        earlier = positions[self._photos[: rows[0]]]
        found = np.flatnonzero((earlier >= 0) & self._is_used[: rows[0]])
        return found, earlier[found]

    def _column(self, task: Task, tag: KnownClass, given: Array) -> Array:
        """Several labels of one dataset may stand for the same tag."""
        routes = [(label, 0) for label, known in task.routes.items() if known is tag]
        return marks.routed(given, routes, 1)[:, 0]

    def _fill(self, tag: KnownClass, rows: Array, given: Array) -> Array:
        """Returns the marks that were taken. A table that only repeats itself is no word against a correction."""
        has, came_as = self._marks[tag][rows], self._came_as[tag][rows]
        is_checked = marks.is_checked(given)
        is_news = is_checked & (given != came_as) & (given != has)
        is_taken = is_news & ~marks.is_checked(has)
        is_disputed = is_news & ~is_taken
        is_outdated = ~is_news & (given != has) & (is_checked | marks.is_checked(has))
        _note(self.news.disputed, tag, rows[is_disputed], given[is_disputed])
        _note(self.news.outdated, tag, rows[is_outdated], given[is_outdated])
        self.news.completed.update(rows[is_taken].tolist())
        self._marks[tag][rows[is_taken]] = given[is_taken]
        self._came_as[tag][rows[is_checked]] = given[is_checked]
        self._altered.update(rows[is_taken].tolist())
        return np.asarray(given[is_taken])

    def _differences(self, dataset: str, split: str) -> list[tuple[int, int, int]]:
        """Each image id, place and mark that does not follow from the dataset's own labels."""
        block = self._blocks.get((dataset, split), slice(0, 0))
        rows = np.array(sorted(row for row in self._altered if block.start <= row < block.stop), dtype=np.int64)
        if not len(rows):
            return []
        places, routes = {known: place for place, known in enumerate(self.classes)}, []
        for task in self.tasks:
            if task.dataset == dataset:
                routes += [(label, places[known]) for label, known in task.routes.items() if known]
        ids = rows - block.start
        stored = marks.routed(self.datasets[dataset].marks(split)[ids], routes, len(places))
        table = np.column_stack([self._marks[known][rows] for known in places])
        return [(int(ids[row]), int(place), int(table[row, place])) for row, place in np.argwhere(table != stored)]


def _note(by_row: dict[int, dict[KnownClass, int]], tag: KnownClass, rows: Array, given: Array) -> None:
    for row, mark in zip(rows.tolist(), given.tolist(), strict=True):
        by_row.setdefault(row, {})[tag] = mark


def _listed(cell: str, classes: Sequence[KnownClass]) -> dict[KnownClass, int]:
    return {matching.required(word, classes): mark for word, mark in words_of(cell, classes).items()}


def words_of(cell: str, classes: Sequence[KnownClass]) -> dict[str, int]:
    """From a correction such as `person; dog; horse?`. A known name may itself hold a comma or a semicolon."""
    if cell.casefold() == NO_TAG:
        return {}
    if matching.find(cell, classes):
        return {cell: PRESENT}
    if cell.endswith("?") and matching.find(cell[:-1], classes):
        return {cell[:-1]: UNSURE}
    separator = "[;|]" if re.search("[;|]", cell) else ","
    if not re.search(separator, cell):
        if cell.casefold() == NO_TAG.strip("()"):
            return {}
        return {cell.removesuffix("?"): UNSURE if cell.endswith("?") else PRESENT}
    found: dict[str, int] = {}
    for word in re.split(separator, cell):
        if word := word.strip(" []'\""):  # pandas writes a list as ['cat', 'dog']
            found |= words_of(word, classes)
    return found


def cell_of(ids: Sequence[str], row: Sequence[int]) -> str:
    """One photo's marks, as a correction gives them."""
    words = [tag if mark == PRESENT else f"{tag}?" for tag, mark in zip(ids, row, strict=True) if mark != ABSENT]
    return "; ".join(words) or NO_TAG


def _cell(row: Mapping[KnownClass, int]) -> str:
    return cell_of([known.id for known in row], list(row.values()))


def _shown(row: Mapping[KnownClass, int]) -> str:
    return " and ".join(str(known) for known, mark in row.items() if mark == PRESENT) or "no tag"
