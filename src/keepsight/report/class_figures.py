"""The figures of a classifier or a tagger: precision and recall as bars, and the confusion matrix."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from keepsight.metrics.arrays import Array
from keepsight.report.figures import METHOD_COLOUR

MOST_BARS = 12
_LONGEST_NAME = 24
_RECALL_COLOUR = "#e08a1e"


def bars(axes: Axes, classes: Sequence[Mapping[str, Any]], one: str, several: str) -> None:
    """`one` and `several` are the words for them, such as tag and tags."""
    shown = sorted((known for known in classes if known["support"]), key=lambda known: -known["support"])[:MOST_BARS]
    places = np.arange(len(shown))
    for key, shift, colour in (("precision", -0.2, METHOD_COLOUR), ("recall", 0.2, _RECALL_COLOUR)):
        axes.barh(places + shift, [known[key] or 0 for known in shown], 0.4, color=colour, label=key)
    axes.set_yticks(places, [_shortened(known["name"]) for known in shown])
    which = f"each {one}" if len(shown) == len(classes) else f"the {len(shown)} commonest {several}"
    axes.set(xlabel=f"percent, for {which}", xlim=(0, 100), ylim=(len(shown) - 0.5, -0.5))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def confusion(axes: Axes, names: Sequence[str], matrix: Array) -> None:
    """Each row's shares, with the right answers in blue and the mistakes in red."""
    shares = np.sqrt(matrix / np.maximum(matrix.sum(1, keepdims=True), 1))
    axes.imshow(np.where(np.eye(len(names), dtype=bool), shares, -shares), cmap="RdBu", vmin=-1.3, vmax=1.3)
    numbers, size = range(1, len(names) + 1), 8 if len(names) <= MOST_BARS else 6
    rows = [f"{_shortened(name)} {number}" for number, name in zip(numbers, names, strict=True)]
    axes.set_yticks(range(len(names)), rows, fontsize=size)
    axes.set_xticks(range(len(names)), map(str, numbers), fontsize=size)
    axes.set(xlabel="answer")


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
