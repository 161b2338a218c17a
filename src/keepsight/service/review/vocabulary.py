"""From the words in a table of decisions to classes, and back."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from keepsight.artifacts.bundle import About
from keepsight.data import matching
from keepsight.data.matching import KnownClass
from keepsight.data.readers.listing import nfc
from keepsight.data.spelling import single_spaced, spelling_key
from keepsight.errors import KeepsightError


class Class(NamedTuple):
    id: str  # what the table holds
    name: str
    is_new: bool = False  # it is in the table, and has not been taught


class Vocabulary:
    def __init__(self, about: About) -> None:
        self.learned = [Class(str(label), name) for label, name in zip(about.labels(), about.names, strict=True)]
        self._known = [KnownClass(own.id, own.name, place) for place, own in enumerate(self.learned)]
        self._meanings: dict[str, Class] = {}

    def at(self, places: Iterable[int]) -> list[Class]:
        return [self.learned[place] for place in places]

    def meaning(self, word: str) -> Class:
        """Of a word in the table. One that fits two classes counts as new, and `teach` refuses it with the reason."""
        if word not in self._meanings:
            self._meanings[word] = Class(word, word, is_new=True)
            with suppress(KeepsightError):
                self._meanings[word] = self._learned(word) or self._meanings[word]
        return self._meanings[word]

    def typed(self, text: str, new: Sequence[Class]) -> Class:
        """Another spelling of a class is that class, and this holds for the `new` ones too."""
        word = nfc(single_spaced(text))
        if not word:
            raise KeepsightError("A class needs a name.")
        same = [other for other in new if spelling_key(other.id) == spelling_key(word)]
        return self._learned(text) or self._learned(word) or (same[0] if same else Class(word, word, is_new=True))

    def _learned(self, word: str) -> Class | None:
        found = matching.find(word, self._known)
        return self.learned[found.label] if found else None
