"""From the words in `classes=` to learned classes and unseen names."""

from collections.abc import Sequence

from keepsight.data import matching
from keepsight.data.matching import KnownClass
from keepsight.data.spelling import may_be_slip, spelling_key
from keepsight.errors import KeepsightError


def places_of(words: Sequence[str], names: Sequence[str], own_ids: Sequence[str]) -> list[int | None]:
    """Each word's learned class, by its id or its name, or None for an unseen name. Old exports have no ids."""
    index = matching.Index(_known(names, own_ids))
    found = [matching.find(word, index.near(word)) for word in words]
    asked: dict[KnownClass, str] = {}
    for word, other in zip(words, found, strict=True):
        if other and asked.setdefault(other, word) != word:
            raise KeepsightError(f"{asked[other]} and {word} are one class. Give each class once.")
    for word, other in zip(words, found, strict=True):
        if other is None:
            _require_no_slip(word, [known for known in index.near(word) if known not in asked])
    return [other.label if other else None for other in found]


def meant(words: Sequence[str], names: Sequence[str], own_ids: Sequence[str]) -> list[str]:
    """The learned name that each word stands for, or else the word, which may be as near to one as it likes."""
    index = matching.Index(_known(names, own_ids))
    found = [matching.find(word, index.near(word)) for word in words]
    return [other.name if other else word for word, other in zip(words, found, strict=True)]


def _known(names: Sequence[str], own_ids: Sequence[str]) -> list[KnownClass]:
    by_name: dict[str, KnownClass] = {}
    for place, name in enumerate(names):
        by_name[name] = KnownClass(own_ids[place] if own_ids else name, name, place)  # datasets may share a name
    return list(by_name.values())


def _require_no_slip(word: str, left_out: Sequence[KnownClass]) -> None:
    key = spelling_key(word)
    for other in left_out:
        if any(may_be_slip(key, spelling) for spelling in other.ids | other.names):
            raise KeepsightError(
                f"'{word}' was not learned, and is nearly {other}. If you mean that class, write {other.id}. "
                "If it is another one, ask about both."
            )
