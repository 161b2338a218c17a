"""How far an image lies from every learned class, by Mahalanobis distances at several depths (Lee et al., 2018)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keepsight.metrics.arrays import Array

FOLDS = 4
SHRINKAGE = 1.0  # times the mean variance


@dataclass(frozen=True)
class Novelty:
    whitenings: list[Array]  # [d, d] at each depth
    means: list[Array]  # [C, d] at each depth, whitened
    weights: Array  # [depths]: 1 over the spread of held-out images' log distances
    held_out: Array  # the distances of training images that were held out, in rising order

    @classmethod
    def fit(cls, depths: Sequence[Array], labels: Array, places: Array) -> "Novelty":
        """Unit features [N, d] at each depth. `places` numbers the images of each class from 0."""
        spare, found = np.bincount(labels)[labels] > 1, [np.empty((0, len(depths)))]
        for held in (spare & (places % FOLDS == fold) for fold in range(FOLDS)):
            if held.any():
                found.append(np.transpose([_log_distances(x[held], *_fitted(x[~held], labels[~held])) for x in depths]))
        distances = np.concatenate(found)
        weights = 1 / distances.std(0).clip(min=0.02) if len(distances) else np.ones(len(depths))
        whitenings, means = zip(*(_fitted(x, labels) for x in depths), strict=True)
        return cls(list(whitenings), list(means), weights, np.sort(distances @ weights))

    def distances(self, depths: Sequence[Array]) -> Array:
        """-> [B]."""
        each = [_log_distances(*one) for one in zip(depths, self.whitenings, self.means, strict=True)]
        return np.asarray(self.weights @ each)

    def threshold(self, rate: float) -> float:
        """The distance that at most this share of new images of the learned classes is expected to pass.

        With n held-out images, no share below 1 / (n + 1) can be promised, and their greatest distance is taken.
        """
        rank = math.ceil((len(self.held_out) + 1) * (1 - rate))
        return float(self.held_out[min(rank, len(self.held_out)) - 1])


def _fitted(x: Array, labels: Array) -> tuple[Array, Array]:
    """The whitening is near the identity where nothing varies, so that distances of different fits can be compared."""
    _, groups, counts = np.unique(labels, return_inverse=True, return_counts=True)
    np.add.at(sums := np.zeros((len(counts), x.shape[1]), np.float32), groups, x)
    means = sums / counts[:, None].astype(np.float32)
    centred = x - means[groups]
    scatter = (centred.T @ centred).astype(float)
    shrunk = scatter / max(SHRINKAGE * scatter.diagonal().mean(), 1e-12) + np.eye(len(scatter))
    whitening = np.linalg.inv(np.linalg.cholesky(shrunk)).T.astype(np.float32)
    return whitening, means @ whitening


def _log_distances(x: Array, whitening: Array, means: Array) -> Array:
    """To the nearest class. [B, d] -> [B]."""
    x, means = (x @ whitening).astype(float), means.astype(float)
    squares = (x**2).sum(1) + ((means**2).sum(1) - 2 * x @ means.T).min(1)
    return np.asarray(np.log(squares.clip(min=1e-10)) / 2)
