"""What a history needs to know of a dataset under `data/`, before it is sharded."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from keepsight.artifacts import store
from keepsight.artifacts.marks import ABSENT, PRESENT, UNSURE
from keepsight.artifacts.store import Card, Sample
from keepsight.data.history import Contents
from keepsight.metrics.arrays import Array

Digests = Callable[[str], Mapping[str, Sequence[bytes]]]  # a dataset's pixel digests, by split


def contents_of(data: Path, name: str, card: Card, digests: Digests) -> Contents:
    samples, pixels = cache(lambda split: store.read_samples(data / name, split)), cache(lambda: digests(name))
    return Contents(
        card.classes,
        store.read_own_ids(data / name) or card.classes,
        list(card.counts),
        labels=cache(lambda split: [sample.label for sample in samples(split)]),
        pixels=lambda split: pixels()[split],
        sources=cache(lambda split: [sample.source for sample in samples(split)]),
        marks=cache(lambda split: _marks(samples(split), card)),
    )


def _marks(samples: Sequence[Sample], card: Card) -> Array:
    table = np.full((len(samples), len(card.classes)), ABSENT, np.int8)
    for row, sample in zip(table, samples, strict=True):
        row[sample.target if card.kind == "multi-label" else sample.label] = PRESENT
        row[sample.unchecked or []] = UNSURE
    return table
