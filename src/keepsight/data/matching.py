"""Which known class an appended class or a typed word stands for. A class is its user's id."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from keepsight.data.spelling import leading_number, may_be_slip, spelling_key, stems
from keepsight.errors import KeepsightError, brief, unknown

_SHORTEST_CODE = 4  # digits. A shorter leading number is a position in a list, and no product's code.


@dataclass(eq=False)
class KnownClass:
    id: str
    name: str
    label: int  # in the dataset of the task that brought it
    ids: set[str] = field(default_factory=set)  # as keys: its own, and those of all that were merged into it
    names: set[str] = field(default_factory=set)  # as keys: its names, former ones and those of merged classes too
    has_stored_name: bool = True  # False if its dataset has another name for it

    def __post_init__(self) -> None:
        self.ids.add(spelling_key(self.id))
        self.names.add(spelling_key(self.name))

    def __str__(self) -> str:
        return shown(self.name, self.id)


class Index:
    """Narrows many classes down to the few that `verdict` and `find` must compare a word with."""

    def __init__(self, classes: Sequence[KnownClass] = ()) -> None:
        self._places: dict[KnownClass, int] = {}
        self._by_stem: dict[str, set[KnownClass]] = {}
        for known in classes:
            self.enter(known)

    def enter(self, known: KnownClass) -> None:
        """A further class, or one that has got another id or name."""
        self._places.setdefault(known, len(self._places))
        for stem in _stems(known.id, known.ids | known.names):
            self._by_stem.setdefault(stem, set()).add(known)

    def leave(self, known: KnownClass) -> None:
        for stem in _stems(known.id, known.ids | known.names):
            self._by_stem[stem].discard(known)

    def near(self, *words: str) -> list[KnownClass]:
        """In the order in which they first entered."""
        wanted = {stem for word in words for stem in _stems(word, {spelling_key(word)})}
        found = {known for stem in wanted for known in self._by_stem.get(stem, ())}
        return sorted(found, key=self._places.__getitem__)


class Verdict(NamedTuple):
    kind: Literal["new", "same", "removed", "doubtful"]
    classes: Sequence[KnownClass] = ()  # the class that it is, was, or may be


def shown(name: str, class_id: str) -> str:
    """With its id, where the name does not tell that."""
    return name if spelling_key(name) == spelling_key(class_id) else f"{name} ({class_id})"


def are_positions(ids: Sequence[str], names: Sequence[str]) -> bool:
    """Whether the ids only number a list of names, as 0, 1, 2 do. Another dataset then means others by them."""
    if not all(class_id.isdecimal() for class_id in ids) or list(ids) == list(names):
        return False
    numbers = sorted(map(int, ids))
    return numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(ids)))


def verdict(class_id: str, name: str, known: Sequence[KnownClass], removed: Sequence[KnownClass]) -> Verdict:
    """For a class of an appended dataset."""
    key, name_key = spelling_key(class_id), spelling_key(name)
    if same := [other for other in known if key in other.ids]:
        return Verdict("same", same[:1])
    # A plain word can stand for the class of that name. An id with more in it, such as a number, cannot.
    is_plain = key.replace(" ", "") == name_key.replace(" ", "")
    if gone := [other for other in removed if key in other.ids or (is_plain and name_key in other.names)]:
        return Verdict("removed", gone[-1:])
    if namesakes := [other for other in known if name_key in other.names]:
        return Verdict("same" if is_plain and len(namesakes) == 1 else "doubtful", namesakes)
    code = _code(class_id)
    alike = [other for other in known if (code and code == _code(other.id)) or _may_be_meant(key, other)]
    return Verdict("doubtful", alike) if alike else Verdict("new")


def find(spelling: str, known: Sequence[KnownClass]) -> KnownClass | None:
    """By its id, or else by its name, a former name, or the number that its id begins with."""
    key = spelling_key(spelling)
    rules: list[Callable[[KnownClass], bool]] = [
        lambda other: other.id == spelling,
        lambda other: key in other.ids,
        lambda other: key == spelling_key(other.name),
        lambda other: key in other.names,
        lambda other: key == leading_number(other.id),
    ]
    for rule in rules:
        found = list(filter(rule, known))
        if len(found) == 1:
            return found[0]
        if len({other.id for other in found}) > 1:
            raise KeepsightError(f"{spelling} may be {brief(found)}. Give the id of the one that you mean.")
        if found:
            raise KeepsightError(
                f"Several classes are called {spelling}. Join them with `keepsight use --appending update`."
            )
    return None


def required(spelling: str, known: Sequence[KnownClass]) -> KnownClass:
    if (found := find(spelling, known)) is None:
        raise unknown("class", spelling, dict.fromkeys(word for other in known for word in (other.name, other.id)))
    return found


def _stems(class_id: str, keys: set[str]) -> set[str]:
    found = {number for number in (leading_number(class_id), _code(class_id)) if number is not None}
    for key in keys:
        found |= stems(key)
        if key.isdecimal():
            found.add("".join(str(int(digit)) for digit in key).lstrip("0"))
    return found


def _code(class_id: str) -> str | None:
    number = class_id if class_id.isdecimal() else leading_number(class_id)
    return number.lstrip("0") if number and len(number.lstrip("n0")) >= _SHORTEST_CODE else None


def _may_be_meant(key: str, known: KnownClass) -> bool:
    if key.isdecimal() and any(other.isdecimal() and int(other) == int(key) for other in known.ids):
        return True  # a spreadsheet drops leading zeros
    return any(may_be_slip(key, other) for other in known.ids | known.names)
