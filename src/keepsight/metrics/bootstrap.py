"""Percentile bootstrap intervals over test images."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from keepsight.metrics.arrays import Array

RESAMPLES = 4000
SHARED_RESAMPLES = 1000  # where every image has to be drawn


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
    return bounds(totals)


def resampled_counts(images: int) -> Array:
    """[R, images]: how often each image stands in each resample, for a metric that is not a mean."""
    random = np.random.RandomState(0)
    draws = (np.bincount(random.randint(images, size=images), minlength=images) for _ in range(SHARED_RESAMPLES))
    return np.array([counts.astype(np.uint8) for counts in draws])


def bounds(resampled: Array) -> list[float]:
    return [float(bound) for bound in np.nanpercentile(resampled, [2.5, 97.5])]


def resampled_sum(groups: Mapping[str, Array]) -> Array:
    """[R]: the sum of the groups' means in each resample.

    A group's name seeds its draws. Runs that score the same images so share them, and their difference is paired.
    """
    totals = np.zeros(SHARED_RESAMPLES)
    for name, values in groups.items():
        random = np.random.RandomState(zlib.crc32(name.encode()))
        totals += [values[random.randint(len(values), size=len(values))].mean() for _ in totals]
    return totals
