"""The kernel regression of many tags at once, where each tag has its own checked rows."""

from functools import cached_property

import torch
from torch import Tensor

from keepsight.learning.kernel import inverted, left_out_errors


class MaskedRegression:
    """Tags that are checked on the same rows share one matrix, and so do those that lack only a few rows."""

    def __init__(self, gram: Tensor, ridge: float, groups: Tensor) -> None:
        """gram [N, N]. The rows of one of the `groups` [N] are left out together."""
        self._gram, self._ridge = gram, ridge
        members = groups.argsort(stable=True).split(groups.unique(return_counts=True)[1].tolist())
        self._larger_groups = [rows for rows in members if len(rows) > 1]

    def solve(self, residuals: Tensor, checked: Tensor) -> tuple[Tensor, Tensor]:
        """Both are [N, C] -> the coefficients, and each row's value under the fit to all rows outside its group."""
        coefficients, errors = torch.zeros_like(residuals), torch.zeros_like(residuals)
        masks, mask_of = checked.T.unique(dim=0, return_inverse=True)
        for number, mask in enumerate(masks):
            tags = mask_of == number
            if mask.any():
                coefficients[:, tags], errors[:, tags] = self._solve_on(mask, residuals[:, tags])
        return coefficients, torch.where(checked, residuals - errors, self._gram @ coefficients)

    def _solve_on(self, mask: Tensor, residuals: Tensor) -> tuple[Tensor, Tensor]:
        rows, inverse = self._inverse_on(mask)
        coefficients, errors = (torch.zeros(residuals.shape, dtype=torch.float64) for _ in range(2))
        coefficients[rows] = inverse @ residuals.where(mask[:, None], 0)[rows].double()
        errors[rows] = coefficients[rows] / inverse.diagonal()[:, None]
        places = rows.cumsum(0) - 1
        for group in self._larger_groups:
            if len(own := group[mask[group]]) > 1:
                errors[own] = left_out_errors(inverse[places[own, None], places[own]], coefficients[own])
        return coefficients.where(mask[:, None], 0).float(), errors.float()

    def _inverse_on(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """A mask of rows that covers these, and a matrix over them that holds A⁻¹ for these rows alone."""
        if 2 * mask.sum() < len(mask):
            return mask, inverted(self._gram[mask][:, mask], self._ridge)
        inverse = self._whole_inverse
        if not mask.all():  # taking a few rows out, by the Schur complement, is cheaper than starting again
            others = inverse[~mask]
            inverse = torch.addmm(inverse, others.T, torch.linalg.solve(others[:, ~mask], others), alpha=-1)
        return torch.ones_like(mask), inverse

    @cached_property
    def _whole_inverse(self) -> Tensor:
        return inverted(self._gram, self._ridge)
