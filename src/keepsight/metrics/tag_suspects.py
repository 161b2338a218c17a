"""Training images with a tag that disagrees with the other images."""

import numpy as np

from keepsight.metrics.arrays import Array
from keepsight.metrics.suspects import RIDGE

LEAST_PHOTOS = 4  # with a tag, and without it
LEAST_SHARE = 0.75  # of the way from the mean score of its own side to that of the other
LEAST_DEVIATIONS = 2.5  # standard ones, from the mean of its own side


def doubts(outputs: Array, shown: Array, checked: Array) -> tuple[Array, Array]:
    """-> the tags that each image seems to have, bool [N, C], and how doubtful its worst one is, [N].

    outputs [N, D] are unit, and the two masks are [N, C]. A ridge regression scores each image as if it had been left
    out. A tag is doubtful, by a margin above 0, if the image scores far from the images that are marked as it is, and
    near those that are marked the other way.
    """
    scores = _left_out(outputs, np.where(checked, shown, (shown & checked).sum(0) / checked.sum(0).clip(min=1)))
    likely, margins = shown & checked, np.zeros(len(outputs))
    for tag, own in enumerate(scores.T):
        present, absent = own[checked[:, tag] & shown[:, tag]], own[checked[:, tag] & ~shown[:, tag]]
        if min(len(present), len(absent)) < LEAST_PHOTOS:
            continue
        gap = present.mean() - absent.mean()
        if gap <= np.sqrt((present.var() + absent.var()) / 2):  # the regression cannot tell the two sides apart
            continue
        level = (own - absent.mean()) / gap  # 0 for a usual image without the tag, and 1 for one with it
        limits = [max(LEAST_SHARE, LEAST_DEVIATIONS * side.std() / gap) for side in (present, absent)]
        beyond = np.where(checked[:, tag], np.where(shown[:, tag], 1 - level - limits[0], level - limits[1]), 0)
        likely[:, tag] = np.where(checked[:, tag], shown[:, tag] ^ (beyond > 0), level > 0.5)
        margins = np.maximum(margins, beyond)
    return likely, margins


def _left_out(outputs: Array, targets: Array) -> Array:
    centred = (outputs - outputs.mean(0)).astype(float)
    size = max(float(centred.var(0).sum()), 1e-12) ** 0.5
    inputs = np.column_stack([centred / size, np.full(len(outputs), 100.0)])  # the last column is the intercept's
    solved = inputs @ np.linalg.inv(inputs.T @ inputs + RIDGE * np.eye(inputs.shape[1]))
    errors = targets - solved @ (inputs.T @ targets)
    return np.asarray(targets - errors / (1 - (solved * inputs).sum(1, keepdims=True)))
