"""Accuracy and forgetting, in percent. matrix[t][j] is the accuracy on task j after task t, for j <= t."""

import math
from collections.abc import Sequence

import numpy as np

from keepsight.storage import Array

Matrix = Sequence[Sequence[float]]


def accuracy(predictions: Array, labels: Array) -> float:
    return 100 * int(np.sum(predictions == labels)) / len(labels)


def by_task(predictions: Array, labels: Array, tasks: Array) -> list[float]:
    """One row of the matrix."""
    return [accuracy(predictions[tasks == task], labels[tasks == task]) for task in range(tasks.max() + 1)]


def forgetting(matrix: Matrix) -> float | None:
    """The mean fall of the earlier tasks from their best accuracy to their last. None with one task."""
    falls = [max(row[task] for row in matrix[task:]) - matrix[-1][task] for task in range(len(matrix) - 1)]
    return float(np.mean(falls)) if falls else None


def backward_transfer(matrix: Matrix) -> float | None:
    """The mean change of the earlier tasks since they were learned. None with one task."""
    changes = [matrix[-1][task] - matrix[task][task] for task in range(len(matrix) - 1)]
    return float(np.mean(changes)) if changes else None


def near_chance(percent: float, classes: int, images: int) -> bool:
    """Less than 5 points, or less than two standard errors, above guessing."""
    chance = 1 / classes
    return percent / 100 - chance < max(0.05, 2 * math.sqrt(chance * (1 - chance) / images))
