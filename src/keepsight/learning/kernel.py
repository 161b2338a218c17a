"""How alike two images are at several depths of the frozen towers. Our method and the test of novelty rest on it."""

import statistics
from collections.abc import Sequence

import torch
from torch import Tensor

SAME_IMAGE = 1e-4  # 1 - k below this is a copy
_EVEN_ROWS = 10  # a channel's variance starts as if from so many rows in which all channels vary alike
_LEAST_WITHIN = 1e-3  # so that copies, which do not vary at all, favour no depth
_MOST_FAVOUR = 4.0  # or one depth with tight classes would blind the kernel to all others
ROWS_AT_ONCE = 256  # of a square matrix

Scaled = list[tuple[Tensor, Tensor]]  # each depth's rows [B, d], and their squared lengths [B]


class Kernel:
    """The weighted mean over depths of exp(-sharpness d² / m), with m the mean d² between two stored rows."""

    def __init__(
        self,
        stored: Tensor,
        widths: Sequence[int],
        shapes: Sequence[tuple[float, float]],
        typical: Tensor | None = None,
        *,
        levelling: float = 0.0,
        separation: float = 0.0,
        labels: Tensor | None = None,
    ) -> None:
        """`shapes` has each depth's weight and sharpness. With the mask `typical`, it is fitted to those rows alone.

        Each channel is divided by its spread to the power of `levelling`. Each depth's weight is divided by the share
        of its variance that lies within the classes, to the power of `separation`. `labels` are the typical rows'.
        """
        self.widths = list(widths)
        rows = (stored if typical is None else stored[typical]).float()
        self.centre = rows.mean(0)  # without it, float32 would lose the differences
        self.scales: list[Tensor | float] = []
        favours = []
        for x, (_, sharpness) in zip((rows - self.centre).split(self.widths, dim=1), shapes, strict=True):
            levels = _levels(x, levelling) if levelling else 1.0
            mean = 2 * float((levels * x).square().sum()) / max(len(x) - 1, 1)
            self.scales.append(levels * (sharpness / max(mean, 1e-6)) ** 0.5)
            favours.append(1.0 if labels is None else _share_within(levels * x, labels) ** -separation)
        usual, weights = statistics.geometric_mean(favours), []
        for (weight, _), favour in zip(shapes, favours, strict=True):
            weights.append(weight * min(max(favour / usual, 1 / _MOST_FAVOUR), _MOST_FAVOUR))
        self.weights = [weight / sum(weights) for weight in weights]
        self.stored = self._scaled(stored)

    def gram(self) -> Tensor:
        """-> [N, N], of the stored rows. It is symmetric, so each block of rows meets only those up to its own."""
        count = len(self.stored[0][0])
        gram = torch.empty(count, count)
        for start in range(0, count, ROWS_AT_ONCE):
            end = min(start + ROWS_AT_ONCE, count)
            block = self._between(self._stored_at(slice(start, end)), self._stored_at(slice(end)))
            gram[start:end, :end], gram[:start, start:end] = block, block[:, :start].T
        return gram

    def __call__(self, features: Tensor) -> Tensor:
        """[B, all widths] -> [B, N]."""
        return self._between(self._scaled(features), self.stored)

    def _between(self, first: Scaled, second: Scaled) -> Tensor:
        total = torch.zeros(first[0][0].shape[0], len(second[0][0]))
        for weight, (x, own), (rows, theirs) in zip(self.weights, first, second, strict=True):
            exponent = torch.addmm(-theirs, x, rows.T, alpha=2).sub_(own[:, None])
            total.add_(exponent.clamp_(max=0).exp_(), alpha=weight)
        return total

    def _stored_at(self, rows: slice) -> Scaled:
        return [(x[rows], squares[rows]) for x, squares in self.stored]

    def _scaled(self, features: Tensor) -> Scaled:
        depths = (features.float() - self.centre).split(self.widths, dim=1)
        scaled = [scale * x for x, scale in zip(depths, self.scales, strict=True)]
        return [(x, x.square().sum(1)) for x in scaled]


def _levels(centred: Tensor, power: float) -> Tensor:
    """[n, d] -> a factor for each channel, [d]."""
    variances = centred.square().mean(0)
    relative = len(centred) * variances / variances.mean().clamp(min=1e-20)
    return ((relative + _EVEN_ROWS) / (len(centred) + _EVEN_ROWS)) ** (-power / 2)


def _share_within(centred: Tensor, labels: Tensor) -> float:
    """The variance within classes over that of all rows [n, d]. It is 1 if no class has two rows."""
    counts = labels.bincount()
    freedom = len(labels) - int(counts.count_nonzero())
    if not (freedom and centred.any()):
        return 1.0
    sums = centred.new_zeros(len(counts), centred.shape[1]).index_add_(0, labels, centred)
    within = (centred - sums[labels] / counts[labels, None]).square().sum() / freedom
    return max(float(within / (centred.square().sum() / (len(labels) - 1))), _LEAST_WITHIN)


def factorised(gram: Tensor, ridge: Tensor | float) -> Tensor:
    """L [N, N] in float64, with L Lᵀ = K + ridge I. `ridge` may have a value for each row."""
    matrix = torch.empty(gram.shape, dtype=torch.float64).T.copy_(gram)  # by columns, so that LAPACK needs no copy
    matrix.diagonal().add_(ridge)
    factor: Tensor = torch.linalg.cholesky(matrix, out=matrix)
    return factor


def inverted(gram: Tensor, ridge: Tensor | float) -> Tensor:
    """(K + ridge I)⁻¹ in float64, in the memory of its factor."""
    factor = factorised(gram, ridge)
    return torch.cholesky_inverse(factor, out=factor)


def solution(factor: Tensor, targets: Tensor) -> Tensor:
    """(L Lᵀ)⁻¹ targets, in float64. `torch.cholesky_solve` would first copy L."""
    half = torch.linalg.solve_triangular(factor, targets.double(), upper=False)
    found: Tensor = torch.linalg.solve_triangular(factor.T, half, upper=True)
    return found


def left_out_errors(block: Tensor, coefficients: Tensor) -> Tensor:
    """The errors on some rows f under the fit to all others, with no new fit (Rasmussen and Williams, section 5.4.2).

    With A = K + ridge I, they are ((A⁻¹)_ff)⁻¹ (A⁻¹R)_f. This takes those two parts, [f, f] and [f, ...].
    """
    errors: Tensor = torch.linalg.solve(block, coefficients)
    return errors


def log_gap(likeness: Tensor) -> Tensor:
    """log(1 - k), where all copies lie equally near."""
    return floored_log(1 - likeness)


def floored_log(gap: Tensor) -> Tensor:
    return gap.clamp(min=SAME_IMAGE).log()
