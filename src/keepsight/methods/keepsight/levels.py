"""Class means with one shared covariance, at one depth of the image tower. All of it is on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize


@dataclass(frozen=True)
class Level:
    """Sums over all images so far. They do not depend on how those were split into tasks."""

    means: Tensor  # [C, d]
    scatter: Tensor  # [d (d + 1) / 2]: the upper triangle of the sum of (x - mean)(x - mean)ᵀ

    @classmethod
    def of_class(cls, members: Tensor) -> "Level":
        """members [n, d]."""
        centred = members - members.mean(0)
        return cls(members.mean(0, keepdim=True), (centred.T @ centred)[_upper(members.shape[1])])

    def __add__(self, other: "Level") -> "Level":
        return Level(torch.cat([self.means, other.means]), self.scatter + other.scatter)


@dataclass(frozen=True)
class Metric:
    """A level's Mahalanobis distance, under its shrunk covariance."""

    whitening: Tensor  # W [d, d], with W Wᵀ the inverse covariance
    means: Tensor  # [C, d], whitened
    typical: float  # the squared distance at which a new image of a class is expected from its true mean

    @classmethod
    def of(cls, level: Level, freedom: int, shrinkage: float) -> "Metric":
        """`freedom` is the number of images less that of classes."""
        dim = level.means.shape[1]
        if not freedom or not level.scatter.any():  # no image differs from its class's mean
            return cls(torch.eye(dim), level.means, typical=0.0)
        upper = torch.zeros(dim, dim, dtype=torch.float64).masked_scatter(_upper(dim), level.scatter.double())
        values, vectors = torch.linalg.eigh(upper, UPLO="U")
        values = values.clamp(min=0)
        shrunk = values + shrinkage * values.mean()
        whitening = (vectors * (freedom / shrunk).sqrt()).float()
        # Training images lie closer than new ones, as the covariance was fitted to them. Leaving one out would
        # turn its leverage h into h / (1 - h), and the mean of h needs only the eigenvalues.
        leverage = min(float((values / shrunk).sum()) / freedom, 1 - 1e-6)
        return cls(whitening, level.means @ whitening, freedom * leverage / (1 - leverage))

    def distances(self, x: Tensor) -> Tensor:
        """[B, d] -> squared distances to every class, [B, C]."""
        centre = self.means.mean(0)  # without it, float32 would lose the differences
        x, means = x @ self.whitening - centre, self.means - centre
        return (x.square().sum(1, keepdim=True) - 2 * x @ means.T + means.square().sum(1)).clamp(min=0)

    def length(self, steps: Tensor) -> Tensor:
        """[B, d] -> [B], in standard deviations."""
        return (steps @ self.whitening).square().sum(1).sqrt()

    def lean(self, x: Tensor, labels: Tensor, directions: Tensor) -> Tensor:
        """How far each x [B, d] lies from its class's mean along a direction [B, d], in standard deviations."""
        along = normalize(directions @ self.whitening, dim=1)
        return ((x @ self.whitening - self.means[labels]) * along).sum(1)


def log_radii(levels: Sequence[Tensor]) -> Tensor:
    """One class's features, [n, d] at each level -> each image's mean log squared distance to their mean, [n or 0]."""
    count = len(levels[0])
    squares = torch.stack([(x - x.mean(0)).square().sum(1) for x in levels]) * count / max(count - 1, 1)
    return squares[:, (squares > 1e-10).all(0)].log().mean(0)  # a lone image, or copies of one, say nothing


def _upper(dim: int) -> Tensor:
    return torch.ones(dim, dim, dtype=torch.bool).triu()
