"""Seeded, stratified choices of images. A smaller choice is always part of a larger one."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from keepsight.artifacts.shards import Shards
from keepsight.metrics.arrays import Array

HELD_OUT_SHARE = 0.2
MOST_VALIDATION_SHOTS = 4  # as in CoOp's code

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


def fair_share(sizes: Sequence[int], capacity: int) -> int:
    """The most rows that a class may keep, when small classes leave their room to large ones. At least 1."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := capacity // (len(sizes) - done)):
            return max(share, 1)
        capacity -= size
    return max(sizes)


def held_out(labels: Array, seed: int) -> Array:
    """A mask of the last fifth of every class: at least one image, but never its only one."""
    sizes = np.bincount(labels)[labels]
    held = np.minimum(np.maximum(np.rint(HELD_OUT_SHARE * sizes), 1), sizes - 1)
    return np.asarray(ranks(labels, seed) >= sizes - held)


def leaders(groups: Sequence[Hashable]) -> Array:
    """For each image, the position of the first one of its group. The copies of a photo are a group."""
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(group, row) for row, group in enumerate(groups)], dtype=np.int64)


def held_out_groups(labels: Array, groups: Sequence[Hashable], seed: int) -> Array:
    """As `held_out`, with each group counted once and kept on one side.

    A group may span classes. Every class keeps a group for training, and gives one if it can.
    """
    members, cells, sizes = _cells(labels, groups)
    group_of, label_of = cells.T
    held = held_out(_rarest(cells), seed)
    held[group_of[2 * sizes > np.bincount(labels)[label_of]]] = False  # most of a class is better learned
    for label in np.setdiff1d(label_of, label_of[~held[group_of]]):
        held[group_of[label_of == label][0]] = False
    for label in np.setdiff1d(np.flatnonzero(np.bincount(label_of) > 1), label_of[held[group_of]]):
        learned = cells[~held[group_of]]
        needed = learned[np.bincount(learned[:, 1])[learned[:, 1]] == 1, 0]  # the last groups of their classes
        own = np.flatnonzero((label_of == label) & ~np.isin(group_of, needed))
        if len(own) and not held[group_of[label_of == label]].any():
            held[group_of[own[sizes[own].argmin()]]] = True
    return np.asarray(held[members])


def folds(labels: Array, groups: Sequence[Hashable], count: int, seed: int) -> Array:
    """Each image's fold. A group lies in one, and gets -1 if a class could not be learned without it."""
    members, cells, _ = _cells(labels, groups)
    group_of, label_of = cells.T
    rarest = _rarest(cells)
    found = (ranks(rarest, seed) + rarest) % count  # so that small classes fill the folds evenly
    for label in np.unique(label_of):
        own = group_of[label_of == label]
        if len(np.unique(found[own])) == 1:
            found[own[0]] = -1
    return np.asarray(found[members])


def _cells(labels: Array, groups: Sequence[Hashable]) -> tuple[Array, Array, Array]:
    """Each image's group, counted from 0. Then the pairs of a group and a label that occur, [P, 2], and their sizes."""
    members = np.unique(leaders(groups), return_inverse=True)[1]
    cells, sizes = np.unique(np.column_stack([members, labels]), axis=0, return_counts=True)
    return members, cells, sizes


def _rarest(cells: Array) -> Array:
    """For each group, that of its classes which the fewest groups have."""
    group_of, label_of = cells.T
    order = np.lexsort((np.bincount(label_of)[label_of], group_of))
    return np.asarray(label_of[order][np.unique(group_of[order], return_index=True)[1]])


def _for_validation(shards: Shards, seed: int, groups: Array | None) -> Array:
    labels = shards.labels("train")
    keys = shards.pixels("train", np.arange(len(labels))) if groups is None else groups.tolist()
    return held_out_groups(labels, keys, seed)


def training_images(
    shards: Shards,
    shots: int | None,
    scored_on: ScoredOn,
    seed: int,
    skipped: Skipped = None,
    groups: Array | None = None,
    shots_seed: int | None = None,
) -> Selection:
    """Up to `shots` images a class, without those that serve for validation.

    `groups` are those of the training images. Without them, only equal images are kept on one side.
    `shots_seed` draws the images in place of `seed`, which then only holds out those for validation.
    """
    labels = shards.labels("train")
    ids = np.arange(len(labels))
    if scored_on == "validation" and "val" not in shards.card.counts:
        ids = ids[~_for_validation(shards, seed, groups)]
    ids = np.setdiff1d(ids, (skipped or {}).get("train", []))
    if shots is None:
        return Selection("train", ids)
    draw = seed if shots_seed is None else shots_seed
    order = ranks(labels[ids], draw) if skipped else _without_gaps(labels[ids], ranks(labels, draw)[ids])
    return Selection("train", ids[order < shots])


def _without_gaps(labels: Array, places: Array) -> Array:
    """Each class's places counted from 0 again, so that an image that is held out costs its class no shot."""
    result = np.empty_like(places)
    for label in np.unique(labels):
        members = labels == label
        result[members] = places[members].argsort().argsort()
    return result


def scored_shots(shots: int | None, test_shots: int | None, scored_on: ScoredOn) -> int | None:
    """The most images that a learned class is scored on. Few shots come with no more validation images than that."""
    if scored_on == "test" or shots is None:
        return test_shots
    return min(shots, MOST_VALIDATION_SHOTS, test_shots or shots)


def scored_images(
    shards: Shards,
    shots: int | None,
    budget: int | None,
    scored_on: ScoredOn,
    seed: int,
    skipped: Skipped = None,
    groups: Array | None = None,
) -> Selection:
    """Up to `shots` images a class, and of those up to `budget` in all, with classes in proportion."""
    split = "test" if scored_on == "test" else "val" if "val" in shards.card.counts else "train"
    labels = shards.labels(split)
    ids = np.flatnonzero(_for_validation(shards, seed, groups)) if split == "train" else np.arange(len(labels))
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
