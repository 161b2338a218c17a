"""The photos that a run has learned or held out, and those whose labels look wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from keepsight.artifacts import marks
from keepsight.artifacts.images import Blob
from keepsight.artifacts.run_files import RunFiles
from keepsight.artifacts.selected import Selected
from keepsight.artifacts.tagged import Tagged
from keepsight.data.sampling import ranks
from keepsight.metrics import tag_suspects
from keepsight.metrics.arrays import Array, unit
from keepsight.scenarios.class_incremental.review import review
from keepsight.service.review.ordering import Space

_MOST_SAMPLED, _MOST_SUSPECTS = 8192, 1000  # the first suspects are always in the sample

Places = tuple[int, ...]  # of classes or tags, in the order of learning


@dataclass(frozen=True, slots=True)
class KnownPhoto:
    pixels: bytes  # their digest
    blob: Blob
    dataset: str
    source: str  # its path within the dataset
    places: Places


@dataclass(frozen=True)
class Suspect:
    photo: KnownPhoto
    suggested: Places


@dataclass(frozen=True)
class Knowledge:
    learned: list[KnownPhoto]
    held_out: list[KnownPhoto]
    strangers: set[bytes]  # the pixel digests of the photos that were taught as of no class
    space: Space
    sample: list[KnownPhoto]  # all learned photos, unless they are very many
    points: Array  # [the sample, D], in that space
    suspects: list[Suspect]  # the most doubtful first

    @classmethod
    def of(cls, run: RunFiles, has_tags: bool) -> "Knowledge":
        places: list[list[Places]]
        if has_tags:
            tagged = Tagged.of(run.datasets, "training", run.trained).checked()
            sides = [tagged, Tagged.of(run.datasets, "scored", run.plan.tasks).checked()]
            trained, scored = (side.images for side in sides)
            places = [[_where(row == marks.PRESENT) for row in side.marks] for side in sides]
        else:
            trained, scored = run.training_images(), run.scored_images()
            places = [[(label,) for label in side.labels.tolist()] for side in (trained, scored)]
        learned, held_out = _photos(trained, places[0]), _photos(scored, places[1])
        suspects = (
            _tag_suspects(learned, trained.outputs(), tagged.marks) if has_tags else _suspects(run, learned, trained)
        )
        turns, suspected = (
            ranks(trained.labels, seed=0),
            {suspect.photo.pixels for suspect in suspects[:_MOST_SUSPECTS]},
        )
        turns[[photo.pixels in suspected for photo in learned]] = -1
        rows = np.sort(np.argsort(turns, kind="stable")[:_MOST_SAMPLED])
        outputs, sample = trained[rows].outputs(), [learned[row] for row in rows]
        inner = trained[rows].inner() if trained.has_inner() else np.empty((len(rows), 0, 0))
        space = Space.of(outputs, inner)
        strangers = Selected.whole(run.datasets, "training", *run.strangers).pixels() if run.strangers else []
        return cls(learned, held_out, set(strangers), space, sample, space.points(outputs, inner), suspects)

    @cached_property
    def by_pixels(self) -> dict[bytes, KnownPhoto]:
        return {photo.pixels: photo for photo in (*self.held_out, *self.learned)}

    @cached_property
    def by_source(self) -> dict[tuple[str, str], KnownPhoto]:
        return {(photo.dataset, photo.source): photo for photo in (*self.held_out, *self.learned)}

    @cached_property
    def point_of(self) -> dict[bytes, Array]:
        return {photo.pixels: point for photo, point in zip(self.sample, self.points, strict=True)}

    def nearest(self, points: Mapping[bytes, Array], count: int) -> dict[bytes, list[KnownPhoto]]:
        """The learned photos that are nearest to each of these, other than itself."""
        asked = np.array(list(points.values()), np.float32).reshape(len(points), self.points.shape[1])
        found = {}
        for pixels, distances in zip(points, self._squared_lengths - 2 * asked @ self.points.T, strict=True):
            photos = [self.sample[row] for row in np.argsort(distances)[: count + 1]]
            found[pixels] = [photo for photo in photos if photo.pixels != pixels][:count]
        return found

    @cached_property
    def _squared_lengths(self) -> Array:
        return np.asarray(np.square(self.points).sum(1))


def _photos(images: Selected, places: Sequence[Places]) -> list[KnownPhoto]:
    pixels, blobs = images.pixels(), images.blobs()
    photos: list[KnownPhoto] = []
    for part in np.unique(images.parts):
        dataset = images.names[part]
        split = images.datasets.features(dataset, images.side).split
        for source in images.datasets.shards(dataset).sources(split, images.ids[images.parts == part]):
            row = len(photos)
            photos.append(KnownPhoto(pixels[row], blobs[row], dataset, source, places[row]))
    return photos


def _suspects(run: RunFiles, learned: Sequence[KnownPhoto], trained: Selected) -> list[Suspect]:
    """Those that the run's report names."""
    by_number = {(photo.dataset, number): photo for photo, number in zip(learned, trained.ids.tolist(), strict=True)}
    classes = list(zip(run.own_ids, (name for part in run.plan.tasks for name in part.names), strict=True))
    suspects = []
    for doubt in review(run)["suspects"]:
        place = classes.index((doubt.suggested_id, doubt.suggested))
        suspects.append(Suspect(by_number[doubt.dataset, doubt.number], (place,)))
    return suspects


def _tag_suspects(learned: Sequence[KnownPhoto], outputs: Array, table: Array) -> list[Suspect]:
    likely, margins = tag_suspects.doubts(unit(outputs), table == marks.PRESENT, marks.is_checked(table))
    rows = np.argsort(-margins, kind="stable")[: np.sum(margins > 0)]
    return [Suspect(learned[row], _where(likely[row])) for row in rows]


def _where(mask: Array) -> Places:
    return tuple(np.flatnonzero(mask).tolist())
