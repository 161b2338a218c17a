"""The frozen text features of the learned classes. Only a renamed class needs one that no dataset has."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from keepsight.artifacts.features import Features
from keepsight.artifacts.layout import Layout
from keepsight.artifacts.plan_files import Part
from keepsight.artifacts.storage import read_arrays, write_arrays
from keepsight.metrics.arrays import Array

FILE = "class_texts.safetensors"


def save(layout: Layout, tasks: Sequence[Part], texts: Array) -> None:
    if any(part.renamed for part in tasks):
        write_arrays(layout.evaluation(len(tasks)) / FILE, {"texts": texts})


def load(layout: Layout, tasks: Sequence[Part], others: Sequence[Part] = ()) -> Array:
    """-> [C, D]: those of the classes after these tasks, and then those of other parts."""
    stored = cache(lambda name: Features.load(layout.zero_shot(name)).texts)
    found = [stored(part.dataset)[part.labels] for part in (*tasks, *others)]
    if any(part.renamed for part in tasks):
        found[: len(tasks)] = [read_arrays(layout.evaluation(len(tasks)) / FILE)["texts"]]
    return np.concatenate(found)
