"""Seeded, stratified choices of images. A smaller choice is always part of a larger one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from keepsight.artifacts.shards import Shards
from keepsight.metrics.arrays import Array

HELD_OUT_SHARE = 0.2

ScoredOn = Literal["test", "validation"]
Skipped = Mapping[str, Sequence[int]] | None  # ids by split


@dataclass(frozen=True)
class Selection:
    """Sample ids within one stored split, in rising order."""

    split: str
    ids: Array


def ranks(labels: Array, seed: int) -> Array:
    """Each image's place in a seeded order of its class. No class's order depends on another class."""
    result = np.empty(len(labels), dtype=np.int64)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        # RandomState's stream is frozen, so a NumPy upgrade cannot change a sample.
        result[members] = np.random.RandomState([seed, label]).permutation(len(members))
    return result


def held_out(labels: Array, seed: int) -> Array:
    """A mask of the last fifth of every class: at least one image, but never its only one."""
    sizes = np.bincount(labels)[labels]
    held = np.minimum(np.maximum(np.rint(HELD_OUT_SHARE * sizes), 1), sizes - 1)
    return np.asarray(ranks(labels, seed) >= sizes - held)


def training_images(
    shards: Shards, shots: int | None, scored_on: ScoredOn, seed: int, skipped: Skipped = None
) -> Selection:
    """Up to `shots` images a class, without those that serve for validation."""
    labels = shards.labels("train")
    ids = np.arange(len(labels))
    if scored_on == "validation" and "val" not in shards.card.counts:
        ids = ids[~held_out(labels, seed)]
    ids = np.setdiff1d(ids, (skipped or {}).get("train", []))
    order = ranks(labels, seed)[ids] if not skipped else ranks(labels[ids], seed)
    return Selection("train", ids if shots is None else ids[order < shots])


def scored_images(
    shards: Shards, shots: int | None, budget: int | None, scored_on: ScoredOn, seed: int, skipped: Skipped = None
) -> Selection:
    """Up to `shots` images a class, and of those up to `budget` in all, with classes in proportion."""
    split = "test" if scored_on == "test" else "val" if "val" in shards.card.counts else "train"
    labels = shards.labels(split)
    ids = np.flatnonzero(held_out(labels, seed)) if split == "train" else np.arange(len(labels))
    ids = np.setdiff1d(ids, (skipped or {}).get(split, []))
    if shots is not None:
        ids = ids[ranks(labels[ids], seed) < shots]
    if budget is not None:
        ids = ids[_proportional(labels[ids], budget, seed)]
    return Selection(split, ids)


def _proportional(labels: Array, budget: int, seed: int) -> Array:
    """Positions of `budget` images. Every class gives its first image before any gives its second."""
    depth = ranks(labels, seed) / np.bincount(labels)[labels]
    tie_break = np.random.RandomState(seed).permutation(labels.max() + 1)[labels]
    return np.sort(np.lexsort((tie_break, depth))[:budget])
