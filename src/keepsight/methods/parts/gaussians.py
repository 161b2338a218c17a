"""A Gaussian per class, from which features of old classes can be drawn."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

JITTER = 1e-4  # added to every covariance's diagonal


class ClassGaussians(nn.Module):
    """Each full covariance is kept as F with FᵀF = Σ. With n images F has min(n, D) rows, not D."""

    means: Tensor  # [C, D]
    factors: Tensor  # [C, R, D], with rows of zeros where a class needs fewer than R

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.empty(0, dim))
        self.register_buffer("factors", torch.empty(0, 0, dim))

    def add(self, classes: Sequence[Tensor]) -> None:
        """Each class's features, [n, D]."""
        factors = [*self.factors, *map(_factor, classes)]
        rank = max(map(len, factors))
        self.factors = torch.stack([pad(factor, (0, 0, 0, rank - len(factor))) for factor in factors])
        self.means = torch.cat([self.means, torch.stack([members.mean(0) for members in classes])])

    def sample(self, per_class: int, shrinkage: float = 0) -> tuple[Tensor, Tensor]:
        """-> features [C * per_class, D] and their labels. `shrinkage` mean variances widen every class."""
        classes, rank, dim = self.factors.shape
        device = self.means.device
        spread = torch.randn(classes, per_class, rank, device=device) @ self.factors
        extra = JITTER + shrinkage * self.factors.square().sum(1).mean() if shrinkage else JITTER
        features = self.means[:, None] + spread + extra**0.5 * torch.randn(classes, per_class, dim, device=device)
        return features.flatten(0, 1), torch.arange(classes, device=device).repeat_interleave(per_class)

    def draw(self, labels: Tensor, count: int) -> Tensor:
        """-> [len(labels), count, D], from these classes alone."""
        _, rank, dim = self.factors.shape
        spread, jitter = (torch.randn(len(labels), count, size, device=self.means.device) for size in (rank, dim))
        features: Tensor = self.means[labels, None] + spread @ self.factors[labels] + JITTER**0.5 * jitter
        return features


def _factor(members: Tensor) -> Tensor:
    centred = (members - members.mean(0)).cpu().double() / max(len(members) - 1, 1) ** 0.5
    factor: Tensor = torch.linalg.qr(centred, mode="r").R
    return factor.float().to(members.device)
