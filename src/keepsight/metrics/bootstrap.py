"""Percentile bootstrap intervals over test images."""

from collections.abc import Sequence

import numpy as np

from keepsight.storage import Array

RESAMPLES = 4000


def interval(groups: Sequence[Array]) -> list[float]:
    """The 95% interval of the sum of the groups' means, each group being resampled by itself.

    A group holds one value per image. Giving each image's difference between two models makes it paired.
    """
    random = np.random.RandomState(0)
    totals = np.zeros(RESAMPLES)
    for group in groups:
        # Drawing counts of the distinct values equals drawing images, and its cost does not grow with them.
        values, counts = np.unique(group, return_counts=True)
        totals += random.multinomial(len(group), counts / len(group), RESAMPLES) @ values / len(group)
    return [float(bound) for bound in np.percentile(totals, [2.5, 97.5])]
