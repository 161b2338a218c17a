"""Distances from a query to a task's anchors. A single query allows closed forms for optimal transport.

Queries are unit [B, D]. A task's classes have means [C, D], bases [C, D, K] and spreads [C, K].
"""

import math

import torch
from torch import Tensor

from keepsight.methods.area.sphere import exp_map


def mean_cost(queries: Tensor, anchors: Tensor) -> Tensor:
    """The transport cost from a point mass to uniform anchors [A, D], where only one plan is possible. -> [B]."""
    return (1 - queries @ anchors.T).mean(1)


def soft_min_cost(queries: Tensor, anchors: Tensor, epsilon: float) -> Tensor:
    """-ε log mean exp(-cost / ε): entropic transport with the anchors' side left free. -> [B]."""
    return -epsilon * (((queries @ anchors.T - 1) / epsilon).logsumexp(1) - math.log(len(anchors)))


def literal(queries: Tensor, bases: Tensor, spreads: Tensor) -> Tensor:
    """The paper's rule: the anchors are the basis vectors themselves."""
    vectors = bases.mT[spreads > 0]
    return mean_cost(queries, vectors) if len(vectors) else torch.ones_like(queries[:, 0])


def authors_value(queries: Tensor, bases: Tensor, epsilon: float) -> Tensor:
    """What the authors' Sinkhorn loop returns for one query: mean cost / ε - log N. Their code takes the largest."""
    count = bases.any(1).sum()  # the other columns are 0
    return (1 - queries @ bases.sum((0, 2)) / count) / epsilon - count.log()


def recommended(queries: Tensor, means: Tensor, bases: Tensor, spreads: Tensor, epsilon: float) -> Tensor:
    """The anchors are points: each class's mean, and one standard deviation either way along each direction."""
    directions = bases.mT - (means[:, None] @ bases).mT * means[:, None]  # less any part along the mean
    steps = directions * spreads[..., None]
    sides = [exp_map(means[:, None], sign * steps)[spreads > 0] for sign in (1, -1)]
    return soft_min_cost(queries, torch.cat([means, *sides]), epsilon)


def cosine(queries: Tensor, means: Tensor) -> Tensor:
    """The cosine distance to the task's nearest class mean."""
    return 1 - (queries @ means.T).amax(1)


def weights(distances: Tensor, tau: float) -> Tensor:
    """[B, tasks] -> p ∝ exp(-W / τ)."""
    return (-distances / tau).softmax(1)
