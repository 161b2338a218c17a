"""A classifier's classes through its life: appended datasets add or revisit classes, and edits change them."""

import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import ClassVar, NamedTuple

from keepsight.artifacts.plan_files import DROPPED, Part, class_names, firsts
from keepsight.data import matching
from keepsight.data.matching import KnownClass, Verdict
from keepsight.data.spelling import spelling_key
from keepsight.errors import KeepsightError, brief
from keepsight.metrics.arrays import Array
from keepsight.params import Edit, Match

Image = tuple[str, int]  # its split, and its id there


class Contents(NamedTuple):
    """What the history needs to know of a dataset. The functions take a split, and are called only when needed."""

    names: Sequence[str]
    own_ids: Sequence[str]
    splits: Sequence[str]
    labels: Callable[[str], Sequence[int]]
    pixels: Callable[[str], Sequence[bytes]]
    sources: Callable[[str], Sequence[str]]
    marks: Callable[[str], Array]  # [N, C], for a tagger


class Moved(NamedTuple):
    """A photo that the run has already, and that the last dataset labels otherwise."""

    pixels: bytes
    dataset: str  # where it first came
    source: str
    has: str  # in words, as is `comes_as`
    comes_as: str
    correction: str  # the label that gives it what it comes as


class _Known(NamedTuple):
    """A photo that the run has already."""

    dataset: str  # where it first came
    source: str
    has: KnownClass | None  # its class now
    came_as: KnownClass | None  # in the latest dataset that had it


@dataclass
class Task:
    dataset: str
    brought: list[KnownClass] = field(default_factory=list)
    routes: dict[int, KnownClass | None] = field(default_factory=dict)  # where each label's images go
    moved: dict[Image, KnownClass | None] = field(default_factory=dict)  # single images
    edit: str = ""
    open: dict[int, Verdict] = field(default_factory=dict)  # the labels of removed or doubtful classes


class History:
    least_classes: ClassVar[int] = 2

    def __init__(self, datasets: Mapping[str, Contents], matches: Sequence[Match] = ()) -> None:
        self.datasets, self.tasks = datasets, list[Task]()
        self._matches = {(match.dataset, match.id): match for match in matches}
        self._removed: list[KnownClass] = []
        self._spellings = matching.Index()  # of `classes`
        self._by_pixels = cache(lambda name: _index(datasets[name], datasets[name].pixels))
        self._by_source = cache(lambda name: _index(datasets[name], datasets[name].sources))

    def __len__(self) -> int:
        return len(self.tasks)

    @property
    def classes(self) -> list[KnownClass]:
        return [known for task in self.tasks for known in task.brought]

    def add(self, dataset: str, labels: Sequence[int], updates: bool) -> int:
        """One task. If it `updates`, a known class gets the images of its id, and those of an open label go nowhere.

        Returns the position of the first task whose images this changes.
        """
        task, contents = Task(dataset), self.datasets[dataset]
        by_name = updates and matching.are_positions(contents.own_ids, contents.names)
        for label in labels:
            class_id, name = contents.own_ids[label], contents.names[label]
            verdict, known = Verdict("new"), self._spellings.near(class_id, name) if updates else []
            if updates:
                verdict = self._verdict(dataset, class_id, name, known, by_name)
            if verdict is _SKIPPED:
                task.routes[label] = None
            elif verdict.kind == "same":
                task.routes[label] = verdict.classes[0]
                if not by_name and not any(spelling_key(class_id) in other.ids for other in known):
                    verdict.classes[0].ids.add(spelling_key(class_id))  # so a later dataset is not asked again
                    self._spellings.enter(verdict.classes[0])
            elif verdict.kind == "new":
                new = KnownClass(class_id, name, label)
                task.brought.append(_set_apart(new, known) if updates else new)
                task.routes[label] = task.brought[-1]
            else:
                task.routes[label], task.open[label] = None, verdict
        for new in task.brought:
            self._spellings.enter(new)
        self.tasks.append(task)
        return len(self.tasks) - 1

    def apply(self, edit: Edit) -> None:
        """One task, with no images. A checked edit passes over whatever a replaced dataset has lost since."""

        def present(spelling: str) -> KnownClass | None:
            return (matching.find if edit.checked else matching.required)(spelling, self.classes)

        for row, (dataset, source, name) in enumerate(edit.correct):
            pixels = bytes.fromhex(edit.pixels[row]) if edit.pixels else self.pixels_of(dataset, source)
            if not self._correct(pixels, name) and not edit.checked:
                raise KeepsightError(f"A correction names {source} in {dataset}, which this run does not use.")
        for name, into in edit.merge:
            if merged := present(name):
                self._merge(merged, matching.required(into, self.classes))
        for name, new in edit.rename:
            if known := present(name):
                self._rename(known, new)
        for name in edit.remove:
            if known := present(name):
                self._removed.append(known)
                self._redirect(known, None)
        if len(self.classes) < self.least_classes:
            raise KeepsightError(f"That would leave {'fewer than two classes' if self.classes else 'no class'}.")
        self.tasks.append(Task(self.tasks[0].dataset, edit=edit.described()))

    def split_off(self, edit: Edit) -> bool:
        """Give the last task's new classes the known photos that the edit moves to them, for they may have no others.

        Returns whether there are any. The task then counts as an edit.
        """
        task = self.tasks[-1]
        for pixels, (_, _, name) in zip(edit.pixels, edit.correct, strict=False):
            if any(known.id == name for known in task.brought) and self._correct(bytes.fromhex(pixels), name):
                task.edit = f"append {task.dataset}"
        return bool(task.edit)

    def require_settled(self, with_new_photos: Collection[int]) -> None:
        """Refuse the last task if one of its labels may mean two things. A removed class's old photos are skipped."""
        task, questions = self.tasks[-1], []
        for label, verdict in task.open.items():
            class_id = self.datasets[task.dataset].own_ids[label]
            new, skip = f"--new-class {shlex.quote(class_id)}", f"--skip-class {shlex.quote(class_id)}"
            if verdict.kind == "doubtful":
                same = f"--same-class {shlex.quote(f'{class_id}={verdict.classes[0].id}')}"
                questions.append(f"{class_id} may be a new class, or {brief(verdict.classes, 3)}. Say {new} or {same}.")
            elif label in with_new_photos:
                questions.append(f"{class_id} was removed, and has new photos here. Say {new} or {skip}.")
        if questions:
            start = f"{task.dataset} has {len(questions)} class(es) that only you can settle:"
            raise KeepsightError("\n  ".join([start, *questions[:20]]))

    def arrivals(self, insists: bool = False) -> tuple[Counter[int], list[Moved]]:
        """Of the last task: the number of new photos of each label, and the known ones that come with another.

        A folder that still has a photo where it was is no word against a correction made since, unless it `insists`.
        """
        *earlier, last = self.tasks
        known: dict[bytes, _Known] = {}
        for task in earlier:
            for image, label, pixels, source in self._images(task):
                came_as = task.routes[label]
                first = known.get(pixels) or _Known(task.dataset, source, task.moved.get(image, came_as), came_as)
                known[pixels] = first._replace(came_as=came_as)
        fresh: Counter[int] = Counter()
        moved = {}
        for _, label, pixels, _ in self._images(last):
            if (photo := known.get(pixels)) is None:
                fresh[label] += 1
            elif (target := last.routes[label]) not in (None, photo.has) and (insists or target is not photo.came_as):
                assert target
                has = str(photo.has or "no class")
                moved[pixels] = Moved(pixels, photo.dataset, photo.source, has, str(target), target.id)
        return fresh, list(moved.values())

    def pixels_of(self, dataset: str, source: str) -> bytes:
        if not (found := self._by_source(dataset).get(source) if dataset in self.datasets else None):
            raise KeepsightError(
                f"A correction names {source} in {dataset}, which has no such image now. Put the file back and "
                f"`keepsight add {dataset} PATH --replace`, or delete that entry from `edits` in params.yaml."
            )
        split, number = found[0]
        return self.datasets[dataset].pixels(split)[number]

    def images_with(self, pixels: bytes) -> Iterator[tuple[Task, Image]]:
        """Every copy of a photo in the tasks so far, whatever its dataset and name."""
        for task in self.tasks:
            for split, number in self._by_pixels(task.dataset).get(pixels, ()):
                if self.datasets[task.dataset].labels(split)[number] in task.routes:
                    yield task, (split, number)

    def parts(self, split_of: Callable[[str], str], start: int = 0) -> list[Part]:
        """The tasks from `start` on, as the classes now are. `split_of(dataset)` says whose corrections they carry."""
        places: dict[KnownClass | None, int] = {known: place for place, known in enumerate(self.classes)}
        places[None] = DROPPED
        parts = []
        for task in self.tasks[start:]:
            own = {known.label: known for known in task.brought}
            joined = []
            for label, known in task.routes.items():
                if known and own.get(label) is not known:
                    joined.append((label, places[known]))
            moved = []
            for (split, number), known in task.moved.items():
                if split == split_of(task.dataset):
                    moved.append((number, places[known]))
            names, own_ids = [known.name for known in task.brought], [known.id for known in task.brought]
            if own_ids == [self.datasets[task.dataset].own_ids[label] for label in own]:
                own_ids = []
            renamed = [place for place, known in enumerate(task.brought) if not known.has_stored_name]
            parts.append(Part(task.dataset, list(own), names, {}, joined, sorted(moved), renamed, task.edit, own_ids))
        return parts

    def _images(self, task: Task) -> Iterator[tuple[Image, int, bytes, str]]:
        contents = self.datasets[task.dataset]
        for split in contents.splits if task.routes else ():
            columns = zip(contents.labels(split), contents.pixels(split), contents.sources(split), strict=True)
            for number, (label, pixels, source) in enumerate(columns):
                if label in task.routes:
                    yield (split, number), label, pixels, source

    def _correct(self, pixels: bytes, name: str | None) -> bool:
        """Returns whether the run has that photo."""
        images = list(self.images_with(pixels))
        for task, image in images:
            task.moved[image] = None if name is None else matching.required(name, self.classes)
        return bool(images)

    def _verdict(self, dataset: str, own_id: str, name: str, known: Sequence[KnownClass], by_name: bool) -> Verdict:
        """The user's word comes first, but it cannot give one id to two classes. `known` are those near this one."""
        found = matching.verdict(name if by_name else own_id, name, known, self._removed)
        owner = next((other for other in known if spelling_key(own_id) in other.ids), None)
        has_another_name = own_id.isdecimal() and name != own_id and owner and spelling_key(name) not in owner.names
        if owner and has_another_name and (not by_name or (found.kind == "new" and owner.name == own_id)):
            found = Verdict("doubtful", [owner])
        match = self._matches.get((dataset, own_id))
        if match is None:
            return found
        if match.skip:
            return _SKIPPED
        target = matching.required(match.same_as, self.classes) if match.same_as else None
        if owner and owner is not target and not has_another_name:
            raise KeepsightError(
                f"{own_id} is the id of the class {owner}. Give the photos of {dataset} another one, and add it again."
            )
        return Verdict("same", [target]) if target else Verdict("new")

    def _merge(self, merged: KnownClass, target: KnownClass) -> None:
        if merged is target:
            raise KeepsightError(f"{merged} and {target} are one class already.")
        target.ids |= merged.ids
        target.names |= merged.names
        self._spellings.enter(target)
        self._redirect(merged, target)

    def _rename(self, known: KnownClass, new: str) -> None:
        key = spelling_key(new)
        for other in self._spellings.near(new):
            if other is not known and (key == spelling_key(other.name) or key in other.ids):
                raise KeepsightError(f"There is a class {other} already. To join the two, use --merge.")
        known.name, known.has_stored_name = new, False
        known.names.add(key)
        self._spellings.enter(known)

    def _redirect(self, old: KnownClass, new: KnownClass | None) -> None:
        self._spellings.leave(old)
        for task in self.tasks:
            task.brought = [known for known in task.brought if known is not old]
            task.routes = {label: new if known is old else known for label, known in task.routes.items()}
            task.moved = {image: new if known is old else known for image, known in task.moved.items()}


_SKIPPED = Verdict("removed")


def _set_apart(new: KnownClass, known: Sequence[KnownClass]) -> KnownClass:
    """No two classes share an id or a name. A position that is taken gives way to the name, and a name to the id."""
    if any(new.ids & other.ids for other in known):
        return KnownClass(new.name, new.name, new.label)
    if any(spelling_key(other.name) in new.names for other in known):
        whole = " ".join(new.id.replace("_", " ").split())
        name = whole if spelling_key(new.name) in spelling_key(whole) else f"{new.name} {whole}"
        return KnownClass(new.id, name, new.label, names=new.names, has_stored_name=False)
    return new


def _index(contents: Contents, keys: Callable[[str], Sequence[object]]) -> dict[object, list[Image]]:
    found: dict[object, list[Image]] = {}
    for split in contents.splits:
        for number, key in enumerate(keys(split)):
            found.setdefault(key, []).append((split, number))
    return found


def require_training_images(parts: Sequence[Part], labels_of: Callable[[str], Mapping[int, int]], start: int) -> None:
    """Every class of `parts[start:]` needs one. `labels_of(dataset)` gives its training images' labels, by id."""
    first_places, taught = firsts(parts), set()
    for position in range(start, len(parts)):
        taught.update(parts[position].targets(first_places[position], labels_of(parts[position].dataset)))
    names = class_names(parts[start:])
    if empty := [name for place, name in enumerate(names, first_places[start]) if place not in taught]:
        raise KeepsightError(
            f"That would leave no training image of {brief(empty)}. Add new photos, or remove the class. "
            "A photo that the run already has is not counted again."
        )
