"""From one image's probabilities to its answer. `predict` shares this with the ONNX server, so it needs only NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keepsight.metrics.arrays import Array

USUAL_REJECT_RATE = 0.05  # the share of the learned classes' own photos that may be turned away


def likeliest(names: Sequence[str], probabilities: Array, scores: Array, top: int) -> list[dict[str, Any]]:
    """The first `top` names, with their probabilities. The `scores` [C] rank those that round to one probability."""
    shares: dict[str, float] = {}  # two datasets may each have a class of one name
    order = np.argsort(-scores, kind="stable")
    if len(set(names)) == len(names):
        order = order[:top]
    for column, probability in zip(order.tolist(), probabilities[order].tolist(), strict=True):
        shares[names[column]] = shares.get(names[column], 0.0) + probability
    first = sorted(shares, key=lambda name: -shares[name])[:top]
    return [{"label": name, "probability": shares[name]} for name in first]


def tagged(names: Sequence[str], probabilities: Array, scores: Array, present: Array) -> dict[str, Any]:
    """The tags that are `present`, by falling `scores`, and every tag's probability. All three are [C]."""
    order = np.argsort(-scores, kind="stable")
    return {
        "labels": [names[column] for column in order[present[order]]],
        "probabilities": dict(zip(names, probabilities.tolist(), strict=True)),
    }
