"""The training images of a finished plan with their frozen features, for the stages that need no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from keepsight.artifacts import embeddings
from keepsight.artifacts.features import Features
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Part, firsts
from keepsight.metrics.arrays import Array


@dataclass(frozen=True)
class Taught:
    """Arrays with a row for each image."""

    datasets: Array
    ids: Array  # within the dataset's training split
    rows: Array  # within the dataset's features
    labels: Array  # among the classes of all tasks
    outputs: Array  # [N, D], unit

    @classmethod
    def of(cls, layout: Layout, tasks: Sequence[Part]) -> "Taught":
        load, found = cache(lambda name: Features.load(layout.features(name))), []
        for part, first in zip(tasks, firsts(tasks), strict=False):
            features = load(part.dataset)
            targets = np.array(part.targets(first, features.labels_by_id()), dtype=int)
            rows = np.flatnonzero(targets >= 0)
            names = np.full(len(rows), part.dataset, dtype=object)
            found.append((names, features.ids[rows], rows, targets[rows], unit(features.images[rows])))
        return cls(*map(np.concatenate, zip(*found, strict=True)))

    def __getitem__(self, chosen: Array) -> "Taught":
        return Taught(*(array[chosen] for array in vars(self).values()))

    def inner(self, layout: Layout) -> Array:
        """-> [N, taps, width]."""
        folders = {name: layout.features(name) for name in set(self.datasets)}
        stored = {name: (embeddings.blobs(one), embeddings.shape(one)) for name, one in folders.items()}
        images = zip(self.datasets, self.rows, strict=True)
        return np.stack([embeddings.read(stored[name][0][row], *stored[name][1]) for name, row in images])


def unit(x: Array) -> Array:
    return np.asarray(x / np.linalg.norm(x, axis=-1, keepdims=True).clip(min=1e-12))
