"""Put a dataset's classes in order, and split them into tasks."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from keepsight.errors import KeepsightError, brief, unknown

Order = Literal["label", "shuffled", "pcg64", "python"] | list[int | str]


def order_classes(names: Sequence[str], order: Order, seed: int) -> list[int]:
    """Labels in the order of learning. A list gives names or labels, and may leave classes out."""
    if order == "label":
        return list(range(len(names)))
    if order == "shuffled":  # as numpy.random.seed(seed) and a permutation: the field's usual order
        return [int(label) for label in np.random.RandomState(seed).permutation(len(names))]
    if order == "pcg64":
        return [int(label) for label in np.random.Generator(np.random.PCG64(seed)).permutation(len(names))]
    if order == "python":  # the sorted names under Python's own shuffle, as in ECA's code
        by_name = sorted(range(len(names)), key=names.__getitem__)
        random.Random(seed).shuffle(by_name)
        return by_name
    labels = [_label(names, item) for item in order]
    if repeated := [names[label] for label, count in Counter(labels).items() if count > 1]:
        raise KeepsightError(f"`order` names a class more than once: {brief(repeated)}.")
    return labels


def split_classes(labels: Sequence[int], tasks: int, base: int) -> list[list[int]]:
    """`tasks` groups, of which the first has `base` classes if that is not 0. Early groups take the remainder."""
    first, rest = ([list(labels[:base])], labels[base:]) if base else ([], labels)
    count = tasks - len(first)
    if base > len(labels) or len(rest) < count or (count == 0 and rest):
        with_base = f" with a base task of {base}" if base else ""
        raise KeepsightError(
            f"{len(labels)} classes cannot be split into {tasks} tasks{with_base}. "
            "Change it with `keepsight use --tasks N --base N`."
        )
    return first + ([part.tolist() for part in np.array_split(rest, count)] if count else [])


def _label(names: Sequence[str], item: int | str) -> int:
    if isinstance(item, int):
        if not 0 <= item < len(names):
            raise KeepsightError(f"`order` has label {item}, but labels run from 0 to {len(names) - 1}.")
        return item
    if item in names:
        return names.index(item)
    folded = [name.casefold() for name in names]
    if folded.count(item.casefold()) != 1:
        raise unknown("class in `order`", item, names)
    return folded.index(item.casefold())
