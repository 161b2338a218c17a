"""95% intervals of an accuracy, and of a difference of two. Unlike a bootstrap's, they have width with few images."""

import math

from keepsight.metrics.arrays import Array

Z = 1.959964


def wilson(right: Array) -> list[float]:
    """Wilson's score interval, in percent. Four right answers of four give 51 to 100."""
    count, hits = len(right), int(right.sum())
    half = Z * math.sqrt(hits * (count - hits) / count + Z**2 / 4)
    return [round(100 * (hits + Z**2 / 2 + sign * half) / (count + Z**2), 10) for sign in (-1, 1)]


def paired(right: Array, other: Array) -> list[float]:
    """Of the first model's lead on the same images, in points. Each model gets one more win (Bonett and Price)."""
    count, won, lost = len(right) + 2, int((right & ~other).sum()), int((other & ~right).sum())
    half = Z * math.sqrt(won + lost + 2 - (won - lost) ** 2 / count)
    return [max(-100.0, min(100.0, 100 * (won - lost + sign * half) / count)) for sign in (-1, 1)]
