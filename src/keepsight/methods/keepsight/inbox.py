"""Learning from photos without labels. They join the regression with the labels that it guesses for them.

Nothing assumes that the classes are equally common among them, that all occur, or that every photo has a class.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from keepsight.learning.kernel import inverted, log_gap, solution
from keepsight.methods.keepsight.balance import Balance, log_sizes
from keepsight.methods.parts.ridge import usual_scale

ROUNDS = 2
SHARPENING = 1.9  # of the guesses, against the usual scale
NOISE = 0.02  # the ridge of a sure guess
SURENESS_POWER = 1.5
DISTANCE_POWER, DISTANCE_MARGIN = 2.7, 0.14  # how fast a photo's weight falls with its gap to the labelled ones
GUESS_BALANCE, GAIN_BALANCE = 1.3, 0.7  # against the classes that got many guesses


@dataclass(frozen=True)
class Solved:
    """The regression on N labelled rows, which U unlabelled ones follow."""

    gram: Tensor  # [N + U, N + U]
    factor: Tensor  # [N, N], as `factorised` gives it
    coefficients: Tensor  # [N, C]
    counts: Tensor  # [C]: each class's labelled images


def self_trained(solved: Solved, prior: Tensor, bonus: Tensor, strength: float) -> tuple[Tensor, Balance]:
    """-> the coefficients of all rows [N + U, C], and their balance, whose `strength` is the method's.

    `prior` is p(x) of the unlabelled rows, and `bonus` the texts' further part in their scores. Both are [U, C].
    """
    labelled, counts = len(solved.factor), solved.counts
    across = solved.gram[:labelled, labelled:].double()
    explained = solution(solved.factor, across)  # [N, U]
    covariance = solved.gram[labelled:, labelled:] - across.T @ explained  # what the labelled rows leave open
    expected = prior + across.T @ solved.coefficients.double()
    familiarity = _familiarity(solved.gram, labelled)

    scores, crowding, balance = expected, torch.zeros_like(counts), Balance.of(strength * log_sizes(counts))
    for _ in range(ROUNDS):
        logits = SHARPENING * usual_scale(len(counts)) * (balance(scores.float()) + bonus)
        guesses = (logits - GUESS_BALANCE * crowding).softmax(1)
        weights = familiarity * guesses.square().sum(1) ** SURENESS_POWER
        inverse = inverted(covariance, NOISE / (weights + 1e-4))
        own = inverse @ (guesses - expected)
        scores = guesses - own / inverse.diagonal()[:, None]  # each one left out, so that no guess confirms itself
        gained = weights @ guesses
        crowding = log_sizes(counts.log().mean().exp() + gained)
        balance = Balance.of(strength * (log_sizes(counts + gained) - crowding))
    coefficients = torch.cat([solved.coefficients - explained @ own, own]).float()
    return coefficients, replace(balance, gains=balance.gains * (-GAIN_BALANCE * crowding).exp())


def _familiarity(gram: Tensor, labelled: int) -> Tensor:
    """-> [U], from 0 to 1. It is low for a photo that lies farther from all labelled ones than they lie apart."""
    nearest_other = torch.stack([gram[row, :labelled].topk(2).values[1] for row in range(labelled)])
    excess = log_gap(gram[labelled:, :labelled].amax(1)) - log_gap(nearest_other).mean() - DISTANCE_MARGIN
    return (-DISTANCE_POWER * excess.relu()).exp()
