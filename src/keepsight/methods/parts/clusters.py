"""Weighted k-means. It draws no random number, so the same rows always give the same groups."""

import torch
from torch import Tensor

_ROUNDS = 10


def k_means(x: Tensor, weights: Tensor, count: int) -> Tensor:
    """Rows [n, d] that stand for `weights` [n] images each -> each row's group [n], counted from 0 with no gap.

    The centres start at the heaviest rows, spread evenly among equals. Equal rows can leave fewer than `count` groups.
    """
    if len(x) <= count:
        return torch.arange(len(x), device=x.device)
    x = x - x.mean(0)
    evenly = torch.zeros_like(weights).index_fill(0, torch.linspace(0, len(x) - 1, count, device=x.device).long(), 0.5)
    centres = x[(weights + evenly).argsort(descending=True, stable=True)[:count]]
    for _ in range(_ROUNDS):
        groups: Tensor = (centres.square().sum(1) - 2 * x @ centres.T).argmin(1).unique(return_inverse=True)[1]
        centres = group_means(x, weights, groups)
    return groups


def group_sums(x: Tensor, groups: Tensor) -> Tensor:
    """[n, ...], [n] -> [groups, ...]."""
    return x.new_zeros(int(groups.max()) + 1, *x.shape[1:]).index_add(0, groups, x)


def group_means(x: Tensor, weights: Tensor, groups: Tensor) -> Tensor:
    """[n, d], [n], [n] -> [groups, d]."""
    return group_sums(x * weights[:, None], groups) / group_sums(weights, groups)[:, None]
