"""The order in which labels would teach the most: photos that are unsure or novel, and unlike those before them.

A Gaussian process over the frozen features says how much is still unknown about each photo, given the learned ones.
The next photo is the one whose label would remove most of that among all photos, each weighted by how unsure or novel
it is. This is Cohn's criterion for active learning, with weights. A lone outlier teaches nothing about the others, and
a near copy of an earlier photo nothing new, so both come late.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from keepsight.metrics.arrays import Array, unit

# They were chosen on training and validation photos. benchmarks/review_order.py measures the result.
SHARPNESS, NOISE, OWN_POWER = 3.0, 0.1, 0.5
NOVEL = 0.95  # from this novelty on, a photo counts more and more as unsure, however sure the model is
FLOOR = 0.2  # is added to each weight, since a new class that looks like a learned one gets sure answers
# The work grows with the square of the first two. Photos after the chosen ones go by their weight alone.
MOST_CANDIDATES, MOST_LEARNED, MOST_CHOSEN = 2000, 2000, 500


@dataclass(frozen=True)
class Space:
    """Every depth of the frozen features counts the same, and two learned photos lie about 1 apart."""

    centre: Array
    scales: Array  # for each column, and 0 for one that is always 0

    @classmethod
    def of(cls, outputs: Array, inner: Array) -> "Space":
        """From learned photos: their outputs [N, D], and their inner features [N, taps, width]."""
        depths = _depths(outputs, inner)
        scales = []
        for depth in depths:
            mean_square = 2 * len(depths) * max(float(depth.var(0).sum()), 1e-6)
            scales.append(depth.any(0) / np.sqrt(mean_square))
        return cls(np.concatenate([depth.mean(0) for depth in depths]), np.concatenate(scales).astype(np.float32))

    def points(self, outputs: Array, inner: Array) -> Array:
        scaled = (np.concatenate(_depths(outputs, inner), axis=1) - self.centre) * self.scales
        return np.ascontiguousarray(scaled[:, self.scales > 0], np.float32)


def doubt_of_label(probabilities: Array) -> Array:
    """[..., classes] -> [...]: 1 if the two likeliest are level, and 0 if one is certain."""
    ranked = np.sort(probabilities, axis=-1)
    return np.asarray(1 - ranked[..., -1] + (ranked[..., -2] if ranked.shape[-1] > 1 else 0))


def doubt_of_tags(probabilities: Array, thresholds: Array) -> Array:
    """[..., tags] -> [...]: 1 if some tag stands at its threshold, and 0 if all are certain."""
    present, absent = probabilities * (1 - thresholds), (1 - probabilities) * thresholds
    return np.asarray((2 * np.minimum(present, absent) / (present + absent).clip(min=1e-12)).max(-1))


def order(points: Array, doubts: Array, novelties: Array, learned: Array) -> Array:
    """The rows of `points` [N, D], most instructive first. `learned` [M, D] are in the same `Space`."""
    weights = FLOOR + np.maximum(doubts, (novelties - NOVEL) / (1 - NOVEL))
    by_weight = np.argsort(-weights, kind="stable")
    candidates = by_weight[:MOST_CANDIDATES]
    covariance = _unexplained(points[candidates].astype(np.float32), learned)
    chosen = candidates[_one_by_one(covariance, weights[candidates].astype(np.float32))]
    return np.concatenate([chosen, by_weight[~np.isin(by_weight, chosen)]])


def _unexplained(points: Array, learned: Array) -> Array:
    """-> [N, N]: the covariance that is left between the photos, given the learned ones that are nearest to them."""
    across = _likeness(learned, points)
    nearest = np.argsort(-across.max(1), kind="stable")[:MOST_LEARNED]
    learned, across = learned[nearest], across[nearest]
    gram = _likeness(learned, learned) + NOISE * np.eye(len(learned), dtype=np.float32)
    explained = solve_triangular(cholesky(gram, lower=True), across, lower=True)
    return np.asarray(_likeness(points, points) - explained.T @ explained)


def _one_by_one(covariance: Array, weights: Array) -> list[int]:
    """Each choice takes one outer product out of the covariance. Only the factors of those are kept."""
    variances, reach = covariance.diagonal().clip(min=0), weights @ np.square(covariance)
    factors = np.zeros((min(len(weights), MOST_CHOSEN), len(weights)), np.float32)
    chosen: list[int] = []
    for step in range(len(factors)):
        gains = weights**OWN_POWER * reach / (variances + NOISE)
        gains[chosen] = -np.inf
        chosen.append(best := int(gains.argmax()))
        earlier = factors[:step]
        factor = factors[step] = (covariance[best] - earlier[:, best] @ earlier) / np.sqrt(variances[best] + NOISE)
        weighted = weights * factor
        overlap = covariance @ weighted - (earlier @ weighted) @ earlier
        reach += factor * (factor * (weighted @ factor) - 2 * overlap)
        variances = (variances - np.square(factor)).clip(min=0)
    return chosen


def _likeness(first: Array, second: Array) -> Array:
    products = first @ second.T  # NumPy works out only half of this where the two are one array
    squares = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * products
    return np.asarray(np.exp(-SHARPNESS * squares.clip(min=0)))


def _depths(outputs: Array, inner: Array) -> list[Array]:
    return [unit(outputs), *unit(inner.astype(np.float32)).swapaxes(0, 1)]
