"""The images that some parts of a plan name, with their classes and all that is stored of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from keepsight.artifacts import embeddings
from keepsight.artifacts.datasets import Datasets, Side
from keepsight.artifacts.images import Blob
from keepsight.artifacts.plan_files import DROPPED, Part, firsts
from keepsight.artifacts.views import ViewBank
from keepsight.metrics.arrays import Array


@dataclass(frozen=True)
class Selected:
    """Each array has a row for each image. The images are in the order of the parts."""

    datasets: Datasets
    side: Side
    names: Sequence[str]  # each part's dataset
    parts: Array  # the position of the image's part
    ids: Array  # within the dataset's split
    rows: Array  # within the dataset's features
    labels: Array  # counted through the classes of all parts

    @classmethod
    def of(cls, datasets: Datasets, side: Side, parts: Sequence[Part], start: int = 0) -> "Selected":
        """The images of `parts[start:]`."""
        columns, first_places = [], firsts(parts)
        for position in range(start, len(parts)):
            part, first = parts[position], first_places[position]
            features = datasets.features(part.dataset, side)
            # A dataset may have a thousand parts, so each looks only at the images that can be its own.
            is_moved = np.isin(features.ids, [number for number, _ in part.moved])
            rows = np.flatnonzero(np.isin(features.labels, list(part.routes(first))) | is_moved)
            labels = np.array(part.targets(first, features.labels_by_id(rows)), dtype=np.int64)
            rows, labels = rows[labels != DROPPED], labels[labels != DROPPED]
            columns.append((np.full(len(rows), position), features.ids[rows], rows, labels))
        names = [part.dataset for part in parts]
        return cls(datasets, side, names, *map(np.concatenate, zip(*columns, strict=True)))

    @classmethod
    def whole(cls, datasets: Datasets, side: Side, *names: str) -> "Selected":
        """All chosen images of these datasets, also those that show no class. They keep their stored labels."""
        columns = []
        for position, name in enumerate(names):
            features = datasets.features(name, side)
            rows = np.arange(len(features.ids))
            columns.append((np.full(len(rows), position), features.ids, rows, features.labels))
        return cls(datasets, side, names, *map(np.concatenate, zip(*columns, strict=True)))

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, chosen: Array) -> "Selected":
        """By a mask, or by positions in rising order."""
        return replace(
            self, parts=self.parts[chosen], ids=self.ids[chosen], rows=self.rows[chosen], labels=self.labels[chosen]
        )

    def outputs(self) -> Array:
        """-> [N, D], not normalised."""
        found = [self.datasets.features(self.names[-1], self.side).images[:0]]
        for name, _, rows in self._by_part():
            found.append(self.datasets.features(name, self.side).images[rows])
        return np.concatenate(found)

    def blobs(self) -> list[Blob]:
        found = []
        for name, ids, _ in self._by_part():
            found += self.datasets.shards(name).blobs(self.datasets.features(name, self.side).split, ids)
        return found

    def pixels(self) -> list[bytes]:
        """Each image's pixel digest."""
        found = []
        for name, ids, _ in self._by_part():
            found += self.datasets.shards(name).pixels(self.datasets.features(name, self.side).split, ids)
        return found

    def has_inner(self) -> bool:
        """Release 0.2.0 stored no inner features."""
        return (self.datasets.folder(self.names[0], self.side) / embeddings.INFO_FILE).is_file()

    def inner_blobs(self) -> tuple[list[Blob], list[int]]:
        """Where each image's inner features lie, and their shape."""
        found, shape, blobs_in = [], [0, 0], cache(embeddings.blobs)
        for name, _, rows in self._by_part():
            folder = self.datasets.folder(name, self.side)
            stored, shape = blobs_in(folder), embeddings.shape(folder)
            found += [stored[row] for row in rows]
        return found, shape

    def inner(self) -> Array:
        """-> [N, taps, width]."""
        blobs, shape = self.inner_blobs()
        return np.stack([embeddings.read(blob, *shape) for blob in blobs])

    def views(self) -> tuple[Array, Array]:
        """The features of the images' views, [M, views, D], and each image's row among them, or -1."""
        found, view_rows, done = [], [], 0
        for name, ids, _ in self._by_part():
            bank = ViewBank.load(self.datasets.views(name))
            has_views = np.isin(ids, bank.ids)
            found.append(bank.features[np.searchsorted(bank.ids, ids[has_views])])
            view_rows.append(np.where(has_views, done + has_views.cumsum() - 1, -1))
            done += len(found[-1])
        return np.concatenate(found), np.concatenate(view_rows)

    def _by_part(self) -> Iterator[tuple[str, Array, Array]]:
        """The dataset, ids and rows of each part that has images."""
        for position in np.unique(self.parts):
            own = self.parts == position
            yield self.names[position], self.ids[own], self.rows[own]
