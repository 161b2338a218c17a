"""Weighted k-means. It has a random stream of its own, so the same rows always give the same groups."""

import torch
from torch import Tensor

_ROUNDS = 10


def k_means(x: Tensor, weights: Tensor, count: int) -> Tensor:
    """Rows [n, d] that stand for `weights` [n] images each -> each row's group [n], counted from 0 with no gap.

    Equal rows can leave fewer than `count` groups.
    """
    if len(x) <= count:
        return torch.arange(len(x), device=x.device)
    x = x - x.mean(0)
    centres = x[_starts(x.cpu(), weights.cpu(), count)]
    for _ in range(_ROUNDS):
        groups: Tensor = (centres.square().sum(1) - 2 * x @ centres.T).argmin(1).unique(return_inverse=True)[1]
        centres = group_means(x, weights, groups)
    return groups


def _starts(x: Tensor, weights: Tensor, count: int) -> list[int]:
    """k-means++: each row is drawn by its squared distance to those before it. A few columns are enough for that."""
    x, random = x[:, :: x.shape[1] // 256 + 1].contiguous(), torch.Generator().manual_seed(0)
    chosen, nearest = [int(weights.argmax())], torch.full_like(weights, torch.inf)
    while len(chosen) < count and (nearest := nearest.minimum((x - x[chosen[-1]]).square().sum(1))).any():
        chosen.append(int(torch.multinomial(weights * nearest, 1, generator=random)))
    return chosen


def group_sums(x: Tensor, groups: Tensor) -> Tensor:
    """[n, ...], [n] -> [groups, ...]."""
    return x.new_zeros(int(groups.max()) + 1, *x.shape[1:]).index_add(0, groups, x)


def group_means(x: Tensor, weights: Tensor, groups: Tensor) -> Tensor:
    """[n, d], [n], [n] -> [groups, d]."""
    return group_sums(x * weights[:, None], groups) / group_sums(weights, groups)[:, None]
