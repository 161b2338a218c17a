"""What a user asks of a classifier's answers: each class's scores, accuracy against coverage, and a paired test."""

from typing import NamedTuple

import numpy as np

from keepsight.metrics.arrays import Array

COVERAGES = (100, 95, 90, 80, 70, 50)  # in percent


class Covered(NamedTuple):
    coverage: float  # the share of the photos that are answered, in percent
    accuracy: float  # on those
    confidence: float  # the least among them


def confusion_matrix(labels: Array, answers: Array, classes: Array) -> Array:
    """A row for each true class and a column for each answer. `classes` are sorted, and other photos do not count."""
    counted = np.isin(labels, classes) & np.isin(answers, classes)
    matrix = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(matrix, (np.searchsorted(classes, labels[counted]), np.searchsorted(classes, answers[counted])), 1)
    return matrix


def counts_by_class(labels: Array, answers: Array, classes: int) -> Array:
    """-> [4, C], as `presence.confusion` has them for tags."""
    right, given, shown = (np.bincount(own, minlength=classes) for own in (labels[labels == answers], answers, labels))
    return np.array([right, given - right, shown - right, len(labels) - given - shown + right])


def against_coverage(confidence: Array, right: Array) -> list[Covered]:
    """The accuracy when only the surest photos are answered. Equally sure ones come in together."""
    ranked, found = np.sort(confidence)[::-1], []
    for share in COVERAGES:
        least = ranked[-(-share * len(ranked) // 100) - 1]
        is_answered = confidence >= least
        found.append(Covered(100 * float(is_answered.mean()), 100 * float(right[is_answered].mean()), float(least)))
    return list(dict.fromkeys(found))


def paired_p_value(right: Array, other: Array, groups: Array) -> float:
    """McNemar's exact test, two-sided. A group has one vote, for the model that gets more of it right."""
    from scipy.stats import binomtest  # slow to import

    leads = np.bincount(np.unique(groups, return_inverse=True)[1], right.astype(int) - other.astype(int))
    decided = int(np.count_nonzero(leads))
    return float(binomtest(int((leads > 0).sum()), decided).pvalue) if decided else 1.0
