"""Training images whose label disagrees with the other images and with the texts."""

import numpy as np

from keepsight.metrics.arrays import Array

RIDGE, TEXT_WEIGHT, LEAST_MARGIN = 1.0, 0.3, 0.25
_IMAGES_AT_ONCE = 4096


def doubts(outputs: Array, labels: Array, texts: Array) -> tuple[Array, Array]:
    """-> each image's likeliest class, and by how much that beats its label. Both [N].

    outputs [N, D] are unit, and texts [C, D] give logits, or are [C, 0]. A ridge regression is fitted to what the texts
    get wrong, and scores each image as if it had been left out.
    """
    parts = [slice(start, start + _IMAGES_AT_ONCE) for start in range(0, len(labels), _IMAGES_AT_ONCE)]
    centre = outputs.mean(0)
    size = max(float(1 - centre @ centre), 1e-12) ** 0.5

    def terms(part: slice) -> tuple[Array, Array, Array]:
        """The inputs, with a column for the intercept; the one-hot labels; and the residuals."""
        logits = outputs[part, : texts.shape[1]] @ texts.T
        shares, targets = np.exp(logits - logits.max(1, keepdims=True)), labels[part, None] == np.arange(len(texts))
        inputs = np.column_stack([(outputs[part] - centre) / size, np.full(len(targets), 100.0)])
        return inputs, targets, targets - TEXT_WEIGHT * shares / shares.sum(1, keepdims=True)

    gram, moments = RIDGE * np.eye(outputs.shape[1] + 1), np.zeros((outputs.shape[1] + 1, len(texts)))
    for inputs, _, residuals in map(terms, parts):
        gram, moments = gram + inputs.T @ inputs, moments + inputs.T @ residuals
    inverse, best, margins = np.linalg.inv(gram), [], []
    for inputs, targets, residuals in map(terms, parts):
        solved = inputs @ inverse
        scores = targets - (residuals - solved @ moments) / (1 - (solved * inputs).sum(1, keepdims=True))
        best.append(scores.argmax(1))
        margins.append(scores.max(1) - scores[targets])
    alone = np.bincount(labels)[labels] == 1  # without it, its class has no image to be like
    return np.concatenate(best), np.where(alone, 0, np.concatenate(margins))
