"""The state of a review: the photos that wait, those that are decided, and the cards that show them."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from keepsight.data.decisions import Decision, Decisions
from keepsight.data.readers.listing import nfc
from keepsight.errors import KeepsightError
from keepsight.inference import files
from keepsight.service.review.knowledge import KnownPhoto, Places
from keepsight.service.review.ordering import NOVEL
from keepsight.service.review.scanning import Scanner, Survey, real_place
from keepsight.service.review.thumbnails import Thumbnails, thumbnail
from keepsight.service.review.vocabulary import Class, Vocabulary

Pile = Literal["new", "suspects", "decided"]

_NEIGHBOURS = 3
_UNSURE = 0.7  # from this doubt on, a card says so
_LARGE_SIDE = 2048  # pixels
_UNREADABLE_SHOWN = 20


class UnknownPhotoError(KeepsightError):
    def __init__(self) -> None:
        super().__init__("This review has no such photo.")


@dataclass(frozen=True)
class _View:
    """One survey with the table as it was at one moment."""

    survey: Survey
    vocabulary: Vocabulary
    decisions: list[Decision]
    decided: dict[bytes, Decision]  # those about photos of this review, by their pixels, with the latest at the end

    def pile(self, name: Pile) -> list[bytes]:
        if name == "decided":
            return list(reversed(self.decided))
        if name == "suspects":
            return [photo for photo in self.suspects if photo not in self.decided]
        strangers = self.survey.model.knowledge.strangers
        return [photo for photo in self.survey.guesses if photo not in self.decided and photo not in strangers]

    @cached_property
    def suspects(self) -> dict[bytes, Places]:
        return {suspect.photo.pixels: suspect.suggested for suspect in self.survey.model.knowledge.suspects}

    @cached_property
    def new_classes(self) -> list[Class]:
        meanings = (self.vocabulary.meaning(word) for decision in self.decisions for word in decision.labels)
        return list(dict.fromkeys(meaning for meaning in meanings if meaning.is_new))

    def is_news(self, photo: bytes) -> bool:
        """Whether the decision about it says anything that the model has not learned."""
        decision, known = self.decided[photo], self.survey.model.knowledge.by_pixels.get(photo)
        if known is None:
            return bool(decision.labels) or photo not in self.survey.model.knowledge.strangers
        return set(map(self.vocabulary.meaning, decision.labels)) != set(self.vocabulary.at(known.places))


class Desk:
    """A request names a photo by the digest of its pixels, and never by a path."""

    def __init__(self, scanner: Scanner, table: Decisions, thumbnails: Thumbnails) -> None:
        self._scanner, self._table, self._thumbnails = scanner, table, thumbnails
        self._files: dict[str, Path] = {}  # by a decision's `image`
        self._changing = threading.Lock()

    def state(self) -> dict[str, Any]:
        view = self._view()
        survey = view.survey
        unreadable = sorted(survey.unreadable.items())[:_UNREADABLE_SHOWN]
        return {
            "folder": nfc(self._scanner.folder.name),
            "table": nfc(self._table.path.name),
            "order": f"{survey.model.version} {len(survey.guesses)}",  # it changes when the photos are ordered anew
            "has_tags": survey.model.has_tags,
            "classes": [known._asdict() for known in (*view.vocabulary.learned, *view.new_classes)],
            "counts": {name: len(view.pile(name)) for name in ("new", "suspects", "decided")},
            "decisions": len(view.decisions),
            "untaught": sum(map(view.is_news, view.decided)),
            "scan": {"done": survey.done, "total": survey.total, "is_complete": survey.is_complete},
            "unreadable": {
                "count": len(survey.unreadable),
                "first": [f"{self._name_of(file)}: {fault}" for file, fault in unreadable],
            },
            "fault": survey.fault and nfc(survey.fault),
        }

    def cards(self, pile: Pile, start: int, count: int) -> list[dict[str, Any]]:
        view = self._view()
        return self._cards(view, view.pile(pile)[start : start + count])

    def decide(self, photo: bytes, words: Sequence[str]) -> dict[str, Any]:
        """No words stand for none of the classes. It gives the photo's card once the decision is on the disk."""
        with self._changing:
            view = self._view()
            dataset, image = self._name_in_table(view, photo)
            classes = list(dict.fromkeys(view.vocabulary.typed(word, view.new_classes) for word in words))
            labels = tuple(chosen.id for chosen in classes)
            if view.survey.model.has_tags:
                offered = tuple(tag.id for tag in (*view.vocabulary.learned, *view.new_classes))
                self._table.record(Decision(image, "tags", labels, dataset, offered))
            elif classes:
                self._table.record(Decision(image, "new class" if classes[0].is_new else "class", labels, dataset))
            else:
                self._table.record(Decision(image, "none of these", (), dataset))
            return self._cards(self._view(), [photo])[0]

    def undo(self) -> dict[str, Any]:
        """It gives the card of the photo whose decision it took back."""
        with self._changing:
            view = self._view()
            if not view.decisions or (photo := self._photo_of(view.survey, view.decisions[-1])) is None:
                raise KeepsightError("There is no decision of this review to undo.")
            if not view.is_news(photo) and photo not in view.suspects:  # keeping a suspect label teaches nothing
                raise KeepsightError(
                    "The last decision has been taught. Change it under Decided, or run `keepsight teach --undo`."
                )
            self._table.undo()
            return self._cards(self._view(), [photo])[0]

    def picture(self, photo: bytes, is_large: bool) -> bytes:
        survey = self._scanner.survey
        file, known = survey.files.get(photo), survey.model.knowledge.by_pixels.get(photo)
        if file and not is_large and (stored := self._thumbnails.get(photo)):
            return stored
        try:
            if known:
                content = known.blob.read()
            elif file:
                content = files.reduce(file, survey.model.about.rendering).content
            else:
                raise UnknownPhotoError
            return thumbnail(content, _LARGE_SIDE) if is_large else thumbnail(content)
        except (OSError, KeepsightError) as error:  # a run or the user has removed it
            raise UnknownPhotoError from error

    def _view(self) -> _View:
        survey, decisions = self._scanner.survey, self._table.read()
        decided: dict[bytes, Decision] = {}
        for decision in decisions:
            if photo := self._photo_of(survey, decision):
                decided.pop(photo, None)
                decided[photo] = decision
        return _View(survey, survey.model.vocabulary, decisions, decided)

    def _name_in_table(self, view: _View, photo: bytes) -> tuple[str, str]:
        """A photo keeps the name of its first decision, or the table would say two things of it."""
        if earlier := view.decided.get(photo):
            return earlier.photo
        if known := view.survey.model.knowledge.by_pixels.get(photo):
            return known.dataset, known.source
        if file := view.survey.files.get(photo):
            return "", self._table.image_for(file)
        raise UnknownPhotoError

    def _photo_of(self, survey: Survey, decision: Decision) -> bytes | None:
        if decision.dataset:
            known = survey.model.knowledge.by_source.get(decision.photo)
            return known.pixels if known else None
        if decision.image not in self._files:
            self._files[decision.image] = real_place(self._table.file_of(decision))
        return survey.pixels.get(self._files[decision.image])

    def _cards(self, view: _View, photos: Sequence[bytes]) -> list[dict[str, Any]]:
        knowledge, points = view.survey.model.knowledge, {}
        for photo in photos:
            if guess := view.survey.guesses.get(photo):
                points[photo] = guess.point
            elif photo in knowledge.point_of:
                points[photo] = knowledge.point_of[photo]
        nearest = knowledge.nearest(points, _NEIGHBOURS)
        return [self._card(view, photo, nearest.get(photo, [])) for photo in photos]

    def _card(self, view: _View, photo: bytes, neighbours: Sequence[KnownPhoto]) -> dict[str, Any]:
        knowledge, vocabulary = view.survey.model.knowledge, view.vocabulary
        guess, known = view.survey.guesses.get(photo), knowledge.by_pixels.get(photo)
        present = known.places if known else None
        suggested = guess.suggested if guess else view.suspects.get(photo, present or ())
        likeliest = guess.likeliest if guess else dict.fromkeys((*suggested, *(present or ())))
        nearest = []
        for other in neighbours:
            nearest.append({"id": other.pixels.hex(), "names": [own.name for own in vocabulary.at(other.places)]})
        decision = view.decided.get(photo)
        return {
            "id": photo.hex(),
            "name": nfc(known.source) if known else self._name_of(view.survey.files[photo]),
            "is_unsure": bool(guess and guess.doubt >= _UNSURE),
            "is_novel": bool(guess and guess.novelty > NOVEL),
            "choices": [
                vocabulary.learned[place]._asdict() | {"probability": probability}
                for place, probability in likeliest.items()
            ],
            "suggested": [own._asdict() for own in vocabulary.at(suggested)],
            "present": None if present is None else [own._asdict() for own in vocabulary.at(present)],
            "decided": decision and [vocabulary.meaning(word)._asdict() for word in decision.labels],
            "nearest": nearest,
        }

    def _name_of(self, file: Path) -> str:
        folder = self._scanner.folder
        return nfc(file.relative_to(folder).as_posix() if file.is_relative_to(folder) else file.name)
