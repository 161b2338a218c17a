"""Whether a model's probabilities say how often it is right."""

import numpy as np

from keepsight.metrics.arrays import Array

BINS = 15


def calibration_error(confidence: Array, right: Array) -> float:
    """ECE in points: the mean gap between the top probability [N] and the accuracy, within bins of equal width."""
    return float(100 * np.abs(excess_by_bin(confidence, right)).sum() / len(right))


def excess_by_bin(confidence: Array, right: Array) -> Array:
    """-> [BINS]: by how many images the top probabilities in each bin overstate the right answers."""
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return np.bincount(bins, confidence - right, BINS)
