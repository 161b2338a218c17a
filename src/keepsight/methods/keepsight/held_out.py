"""The regression's errors on training images that are held out, without fitting it again."""

from collections.abc import Sequence

import torch
from torch import Tensor

from keepsight.learning.kernel import left_out_errors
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
    rows = torch.cat(list(folds))
    unit = factor.new_zeros(len(factor), len(rows)).index_put_((rows, torch.arange(len(rows))), factor.new_ones(()))
    halves = torch.linalg.solve_triangular(factor, unit, upper=False).split([len(fold) for fold in folds], dim=1)
    errors = [left_out_errors(half.T @ half, coefficients[fold]) for half, fold in zip(halves, folds, strict=True)]
    return torch.cat(errors).float()
