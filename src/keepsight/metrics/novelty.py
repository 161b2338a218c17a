"""How unlike every learned class an image is, by a Gaussian for each class. Its cost grows only with their number.

It adds two groups of signs, each in standard deviations of held-out training images. The first asks whether the image
is far from every class: Mahalanobis distances at several depths (Lee et al., 2018). A plain or blurred image is far
from nothing, so the second asks whether no class stands out, by distance or by its text.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keepsight.metrics.arrays import Array

FOLDS = 4
SHRINKAGE = 1.0  # times the mean variance
LEAST_SPREAD = 0.005


@dataclass(frozen=True)
class Gaussians:
    whitenings: list[Array]  # [d, d] at each depth. The first depth is the tower's output.
    means: list[Array]  # [C, d] at each depth, whitened
    texts: Array  # [C, D], or [C, 0] with no text tower
    weights: Array  # of the signs
    held_out: Array  # the distances of training images that were held out, in rising order

    @classmethod
    def fit(cls, depths: Sequence[Array], labels: Array, places: Array, texts: Array) -> "Gaussians":
        """Unit features [N, d] at each depth. `places` numbers each class's groups of images from 0."""
        filled = np.zeros((labels.max() + 1, FOLDS), dtype=bool)
        filled[labels, places % FOLDS] = True
        spare, found = filled.sum(1)[labels] > 1, [np.empty((0, len(depths) + 2))]
        for held in (spare & (places % FOLDS == fold) for fold in range(FOLDS)):
            if held.any():
                found.append(
                    _signs([x[held] for x in depths], [_fitted(x[~held], labels[~held]) for x in depths], texts)
                )
        signs = np.concatenate(found)
        weights = np.concatenate([_weights(signs[:, :-2]), _weights(signs[:, -2:])])
        whitenings, means = zip(*(_fitted(x, labels) for x in depths), strict=True)
        return cls(list(whitenings), list(means), texts, weights, np.sort(signs @ weights))

    def distances(self, depths: Sequence[Array]) -> Array:
        """-> [B]."""
        return np.asarray(
            _signs(depths, list(zip(self.whitenings, self.means, strict=True)), self.texts) @ self.weights
        )


def _fitted(x: Array, labels: Array) -> tuple[Array, Array]:
    """The whitening is near the identity where nothing varies, so that distances of different fits can be compared."""
    _, groups, counts = np.unique(labels, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(x[np.argsort(groups, kind="stable")], np.cumsum(counts) - counts)
    means = sums / counts[:, None].astype(np.float32)
    centred = x - means[groups]
    scatter = (centred.T @ centred).astype(float)
    shrunk = scatter / max(SHRINKAGE * scatter.diagonal().mean(), 1e-12) + np.eye(len(scatter))
    whitening = np.linalg.inv(np.linalg.cholesky(shrunk)).T.astype(np.float32)
    return whitening, means @ whitening


def _signs(depths: Sequence[Array], fits: Sequence[tuple[Array, Array]], texts: Array) -> Array:
    """-> [B, depths + 2]: each depth's log distance to the nearest class, the output's less that to the usual class,
    and the mean cosine with the texts less the best."""
    squares = [_squares(x @ whitening, means) for x, (whitening, means) in zip(depths, fits, strict=True)]
    nearest, cosines = [np.log(one.min(1)) / 2 for one in squares], depths[0][:, : texts.shape[1]] @ texts.T
    return np.column_stack([*nearest, nearest[0] - np.log(squares[0].mean(1)) / 2, cosines.mean(1) - cosines.max(1)])


def _squares(x: Array, means: Array) -> Array:
    """Squared distances. [B, d], [C, d] -> [B, C]."""
    x, means = x.astype(float), means.astype(float)
    return np.asarray(((x**2).sum(1, keepdims=True) + (means**2).sum(1) - 2 * x @ means.T).clip(min=1e-10))


def _weights(signs: Array) -> Array:
    """Every sign of a group [N, k] counts the same, and their sum has a spread of about 1."""
    if len(signs) < 2:
        return np.ones(signs.shape[1])
    each = 1 / signs.std(0).clip(min=LEAST_SPREAD)
    return np.asarray(each / max((signs @ each).std(), 1))
