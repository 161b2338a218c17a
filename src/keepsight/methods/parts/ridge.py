"""Ridge regression onto one-hot labels, in float64 and so on the CPU: with a kernel, or on random features."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from keepsight.errors import KeepsightError

MOST_ROWS = 25_000  # their kernel matrix takes 5 GB, and its factor as much again
_ROWS_AT_ONCE = 2048


def usual_scale(classes: int) -> float:
    """The factor that turns a regression onto one-hot labels into logits, as found for CLIP on validation images."""
    return float(8 * (classes / 10) ** 0.35)


def gaussian_kernel(x: Tensor, stored: Tensor, gamma: float) -> Tensor:
    """exp(-gamma ‖x - x'‖²): [B, d], [N, d] -> [B, N]."""
    x, stored = x.double(), stored.double()
    return (2 * x @ stored.T).sub_(x.square().sum(1)[:, None]).sub_(stored.square().sum(1)).mul_(gamma).exp_()


def solve(gram: Tensor, ridge: float, targets: Tensor) -> Tensor:
    """(gram + ridge I)⁻¹ targets. It overwrites `gram`, which can be gigabytes."""
    gram.diagonal().add_(ridge)
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed:  # a tiny ridge is lost in the rounding of a large, singular matrix
        return torch.matmul(torch.linalg.pinv(gram, hermitian=True), targets.double())
    return torch.cholesky_solve(targets.double(), factor).contiguous()  # as it will be when it is loaded again


def require_room(rows: int, advice: str) -> None:
    if rows > MOST_ROWS:
        raise KeepsightError(f"This method solves for {rows:,} features at once, and can take {MOST_ROWS:,}. {advice}")


class RandomRidge:
    """Scores h (HᵀH + λI)⁻¹ HᵀY, where h = ReLU(xW) for a fixed, wide W.

    With fewer images than W has columns, it keeps the images' features and solves the equal, smaller dual system.
    With more, it keeps only the sums HᵀH and HᵀY.
    """

    def __init__(self, projection: Tensor) -> None:
        self.projection = projection  # W [d, width]
        self.rows = torch.empty(0, len(projection))  # [n, d]: the features that are in no sum
        self.labels = torch.empty(0, dtype=torch.long)
        self.gram = torch.empty(0, 0, dtype=torch.float64)  # HᵀH [width, width]
        self.moments = torch.empty(0, 0, dtype=torch.float64)  # HᵀY [width, C]
        self.weights = torch.empty(0, 0, dtype=torch.float64)  # [width, C]

    def hidden(self, x: Tensor) -> Tensor:
        return (x.cpu().double() @ self.projection.double()).relu_()

    def learn(self, x: Tensor, labels: Tensor, classes: int, ridge: float) -> None:
        self.rows, self.labels = torch.cat([self.rows, x.cpu()]), torch.cat([self.labels, labels])
        if len(self.gram) or len(self.rows) > self.projection.shape[1]:
            self._sum_rows(classes)
            self.weights = solve(self.gram.clone(), ridge, self.moments)
        else:
            hidden = self.hidden(self.rows)
            self.weights = hidden.T @ solve(hidden @ hidden.T, ridge, one_hot(self.labels, classes))

    def scores(self, x: Tensor) -> Tensor:
        """[B, d] -> [B, C]."""
        return (self.hidden(x) @ self.weights).float()

    def state(self) -> dict[str, Tensor]:
        return {f"ridge.{name}": tensor for name, tensor in vars(self).items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        vars(self).update({name: state[f"ridge.{name}"] for name in vars(self)})

    def _sum_rows(self, classes: int) -> None:
        width = self.projection.shape[1]
        if not len(self.gram):
            self.gram, self.moments = self.gram.new_zeros(width, width), self.moments.new_zeros(width, 0)
        self.moments = pad(self.moments, (0, classes - self.moments.shape[1]))
        for rows, labels in zip(self.rows.split(_ROWS_AT_ONCE), self.labels.split(_ROWS_AT_ONCE), strict=True):
            hidden = self.hidden(rows)
            self.gram.addmm_(hidden.T, hidden)
            self.moments.index_add_(1, labels, hidden.T)
        self.rows, self.labels = self.rows[:0], self.labels[:0]
