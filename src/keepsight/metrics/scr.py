"""Similarity-Calibrated Retention: the change in zero-shot accuracy, weighted towards distant datasets.

`changes` and `similarity` are [tasks, datasets], and changes are in points against the frozen model.
"""

from collections.abc import Sequence

import numpy as np

from keepsight.errors import KeepsightError
from keepsight.metrics.arrays import Array

KEYS = ("scr", "scr_low", "scr_mid", "scr_high", "zero_shot_change")
GROUPS = 3


class ScrRefusedError(KeepsightError):
    """SCR is not defined for these inputs."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"No SCR: {reason}.")


def weights(similarity: Array) -> Array:
    """1 - S, with rows that sum to 1. A row of identical datasets is uniform."""
    risk = np.maximum(1 - similarity, 0)
    risk[risk.sum(1) == 0] = 1
    return np.asarray(risk / risk.sum(1, keepdims=True))


def scr(changes: Array, similarity: Array) -> float:
    return float((weights(similarity) * changes).sum(1).mean())


def retention(changes: Array, similarity: Array) -> dict[str, float | None]:
    """SCR over all datasets and over each task's thirds by rising similarity, and the unweighted change."""
    order = np.argsort(similarity, axis=1, kind="stable")
    third = similarity.shape[1] // GROUPS
    groups = [
        scr(np.take_along_axis(changes, group, 1), np.take_along_axis(similarity, group, 1)) if group.size else None
        for group in np.split(order, [third, 2 * third], axis=1)
    ]
    return dict(zip(KEYS, [scr(changes, similarity), *groups, float(changes.mean())], strict=True))


def per_image(changes: Sequence[Array], similarity: Array) -> list[Array]:
    """Each dataset's changes per image, [tasks, N] -> [N]. The means of the results sum to SCR."""
    shares = weights(similarity) / len(similarity)
    return [shares[:, dataset] @ images for dataset, images in enumerate(changes)]
