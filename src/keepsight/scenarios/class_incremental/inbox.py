"""The unlabelled photos that a task may learn from: none that is labelled, held out, or near a held-out one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keepsight.artifacts.datasets import Datasets
from keepsight.artifacts.plan_files import Part
from keepsight.artifacts.selected import Selected
from keepsight.artifacts.storage import digest_of
from keepsight.metrics.arrays import Array
from keepsight.params import Params
from keepsight.scenarios.parts.grouping import groups_of
from keepsight.scenarios.parts.planning import Sources


class Inbox:
    """An appended dataset rules photos out from its own task on, so that earlier tasks stay as they are."""

    def __init__(self, sources: Sources, params: Params) -> None:
        self._datasets, self._names = sources.datasets, params.unlabelled
        self._ruled_out: dict[str, dict[str, list[int]]] = {}  # by learned dataset, and then by inbox
        if not self._names:
            return
        digests = [sources.with_features(sources.part(name, [])).digests for name in self._names]
        self._digest = digest_of(repr(digests).encode())[:16]
        self._groups = groups_of(self._datasets, [*params.datasets, *params.photo_sets])
        later = [] if params.looks_ahead else params.appended
        at_once = [name for name in params.learned if name not in later]
        self._ruled_out[params.downstream] = self._photos([*at_once, *params.strangers], [*at_once, *params.upstream])
        for name in params.appended:
            self._ruled_out[name] = self._photos([name], [name]) if name in later else self._photos([], [])

    def beside(self, part: Part) -> Part:
        if not self._names:
            return part
        return replace(part, unlabelled=self._ruled_out[part.dataset], digests=part.digests | {"inbox": self._digest})

    def _photos(self, labelled: Sequence[str], scored: Sequence[str]) -> dict[str, list[int]]:
        """By inbox, the photos that the datasets `labelled` teach, or that belong with a held-out image of `scored`."""
        known = {pixels for name in labelled for pixels in Selected.whole(self._datasets, "training", name).pixels()}
        held = [group for name in scored for group in self._held_groups(name).tolist()]
        found = {}
        for name in self._names:
            photos = Selected.whole(self._datasets, "training", name)
            is_known = np.array([pixels in known for pixels in photos.pixels()])
            found[name] = photos.ids[is_known | np.isin(self._groups[name]["train"], held)].tolist()
        return found

    def _held_groups(self, name: str) -> Array:
        groups, scored = self._groups[name], self._datasets.features(name, "scored")
        return np.concatenate([groups["test"], groups["val"], groups[scored.split][scored.ids]])


def allowed(datasets: Datasets, parts: Sequence[Part]) -> Selected | None:
    """What the last of these tasks may learn from, with each photo once. None if nothing is left."""
    names = list(parts[-1].unlabelled)
    if not names:
        return None
    photos = Selected.whole(datasets, "training", *names)
    is_allowed = np.zeros(len(photos), dtype=bool)
    is_allowed[list({pixels: row for row, pixels in enumerate(photos.pixels())}.values())] = True
    for position, name in enumerate(names):
        ruled_out = [number for part in parts for number in part.unlabelled[name]]
        is_allowed[(photos.parts == position) & np.isin(photos.ids, ruled_out)] = False
    return photos[is_allowed] if is_allowed.any() else None


def unrelated(datasets: Datasets, parts: Sequence[Part]) -> Selected | None:
    """For cross-validation, which scores training images too: those of `allowed` that belong with none of them."""
    if not (photos := allowed(datasets, parts)):
        return None
    learned = list(dict.fromkeys(part.dataset for part in parts))
    groups = groups_of(datasets, [*learned, *photos.names])
    own = [
        groups[photos.names[position]]["train"][number]
        for position, number in zip(photos.parts, photos.ids, strict=True)
    ]
    return photos[~np.isin(own, np.concatenate([groups[name]["train"] for name in learned]))] or None
