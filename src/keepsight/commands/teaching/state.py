"""The classes and photos of a project, as params.yaml asks for them by now."""

from collections import deque
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from keepsight.artifacts.identities import Identities, unpacked
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.store import Card
from keepsight.data.corrections import Stored
from keepsight.data.history import Contents, History
from keepsight.data.identity import digests_of, identities_of
from keepsight.data.ingest import Inspected
from keepsight.data.stored_contents import contents_of
from keepsight.params import Match, Params, chain
from keepsight.scenarios.class_incremental.steps import histories


class State:
    def __init__(self, layout: Layout, params: Params) -> None:
        self.params, self._layout = params, layout
        self._cards = {name: Card.load(layout.data / name) for name in params.learned}
        self._identities = {name: identities_of(layout.data / name, layout.identities) for name in params.learned}
        digests = cache(lambda name: self._identities[name].digests())
        self._contents = {name: contents_of(layout.data, name, card, digests) for name, card in self._cards.items()}
        self.stored = cache(lambda: Stored(layout.data, params.learned, digests))

    @property
    def identities(self) -> list[Identities]:
        return list(self._identities.values())

    @cached_property
    def history(self) -> History:
        return _last(self.params, self._cards, self._contents)

    @cached_property
    def splits(self) -> dict[bytes, str]:
        """Each photo's split, by its pixel digest."""
        found: dict[bytes, str] = {}
        for dataset in self._identities.values():
            for split, digests in dataset.digests().items():
                for pixels in digests:
                    found.setdefault(pixels, split)
        return found

    @cached_property
    def strangers(self) -> set[bytes]:
        """Their pixel digests."""
        data, notes = self._layout.data, self._layout.identities
        return {pixels for name in self.params.strangers for pixels in digests_of(data / name, notes)["train"]}

    def history_with(self, name: str, photos: Inspected, matches: Sequence[Match]) -> History:
        """As it would be if these photos were appended under that name."""
        labels, marks = [image.label for image in photos.images], photos.marks()
        pixels, sources = unpacked(photos.grouped.identities.pixels), photos.sources
        contents = Contents(
            photos.names,
            photos.labels,
            ["train"],
            lambda _: labels,
            lambda _: pixels,
            lambda _: sources,
            lambda _: marks,
        )
        card = Card(photos.names, [], {"train": np.count_nonzero(marks > 0, axis=0).tolist()}, "")
        grown = {
            "appended": [*self.params.appended, name],
            "appending": "update",
            "matches": [*self.params.matches, *matches],
            "tasks": chain(self.params.task_count + 1),
            "changes": [],
        }
        params = self.params.model_copy(update=grown)
        return _last(params, self._cards | {name: card}, self._contents | {name: contents})


def _last(params: Params, cards: dict[str, Card], contents: dict[str, Contents]) -> History:
    ((history, _),) = deque(histories(params, cards, contents.__getitem__), maxlen=1)
    return history
