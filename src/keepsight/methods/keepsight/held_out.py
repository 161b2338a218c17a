"""The regression's errors on training images that are held out, without fitting it again."""

from collections.abc import Sequence

import torch
from torch import Tensor

from keepsight.learning.kernel import ROWS_AT_ONCE, left_out_errors
from keepsight.methods.keepsight.memory import Memory

MOST_HELD_OUT = 2048


def held_out_folds(memory: Memory, by_content: bool = False) -> list[Tensor]:
    """Sets of rows to hold out in turn. Each takes one image of every class that can spare it, to keep the balance."""
    usable = memory.unmerged & (memory.sizes[memory.labels] > 1)
    places = memory.places_by_content() if by_content else memory.places
    folds = [(usable & (places == place)).nonzero().flatten() for place in range(int(memory.sizes.max()))]
    return [fold for fold in folds[: max(MOST_HELD_OUT // len(memory.sizes), 1)] if len(fold)]


def held_out_errors(factor: Tensor, coefficients: Tensor, folds: Sequence[Tensor]) -> Tensor:
    """Each fold's errors under the fit to all other rows, with no new fit. -> [rows of all folds, C]."""
    rows, order = torch.cat(list(folds)).sort()
    columns = _inverse_columns(factor, rows)
    halves = (columns.T[places] for places in order.argsort().split([len(fold) for fold in folds]))
    errors = [left_out_errors(half @ half.T, coefficients[fold]) for half, fold in zip(halves, folds, strict=True)]
    return torch.cat(errors).float()


def _inverse_columns(factor: Tensor, columns: Tensor) -> Tensor:
    """Of L⁻¹, in rising order. Each is 0 above the diagonal, so it joins the forward substitution only from there."""
    found = factor.new_zeros(len(columns), len(factor)).T
    found[columns, torch.arange(len(columns))] = 1
    for start in range(0, len(factor), ROWS_AT_ONCE):
        end = start + ROWS_AT_ONCE
        begun = found[:, : int((columns < end).sum())]
        begun[start:end] = torch.linalg.solve_triangular(factor[start:end, start:end], begun[start:end], upper=False)
        begun[end:].addmm_(factor[end:, start:end], begun[start:end], alpha=-1)
    return found
