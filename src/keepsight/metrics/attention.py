"""Attention drift: how far a model's gaze on a task's images moves after that task."""

import numpy as np

from keepsight.metrics.arrays import Array


def drift(before: Array, after: Array) -> float:
    """Maps [images, layers, patches] -> the mean share of attention that moved to other patches, in percent."""
    first, second = (maps / maps.sum(-1, keepdims=True, dtype=np.float64) for maps in (before, after))
    return float(100 * np.abs(first - second).sum(-1).mean() / 2)
