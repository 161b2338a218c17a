"""From the regression's scores to probabilities: over the learned names, and over learned and unseen ones together."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from keepsight.learning.kernel import SAME_IMAGE, log_gap
from keepsight.methods.keepsight.memory import Memory
from keepsight.methods.parts.clusters import group_means

SCALE_DOUBT = 0.2  # the standard deviation of the log of the best scale around the usual one


def fitted_scale(held_out: Tensor, labels: Tensor, usual: float) -> Tensor:
    """The factor that makes the top probability of held-out scores [n, C] most truthful, as its posterior mean."""
    steps = torch.linspace(-1.2, 1.2, 25)
    scales, right = usual * steps.exp(), held_out.argmax(1) == labels
    tops = torch.stack([(scale * held_out).softmax(1).amax(1) for scale in scales]).clamp(1e-5, 1 - 1e-5)
    posterior = (torch.where(right, tops, 1 - tops).log().sum(1) - (steps / SCALE_DOUBT).square() / 2).softmax(0)
    return (posterior @ scales.log()).exp()


@dataclass(frozen=True)
class Gaps:
    """How far a training image usually lies from its nearest other one, as log(1 - k)."""

    by_class: Tensor  # [C]; empty if all images are the same

    @classmethod
    def of(cls, gram: Tensor, memory: Memory) -> "Gaps":
        rows = memory.unmerged | (memory.places == 0)
        nearest = torch.cat([part.masked_fill(part > 1 - SAME_IMAGE, -1).amax(1) for part in gram.split(1024)])[rows]
        if (nearest < 0).any():
            return cls(torch.empty(0))
        return cls(group_means(log_gap(nearest)[:, None], torch.ones(len(nearest)), memory.labels[rows])[:, 0])

    def strangeness(self, likeness: Tensor, labels: Tensor) -> Tensor:
        """How much wider than usual an image's gap to a class is. Its k to that class's nearest row [B] -> [B]."""
        if not len(self.by_class):
            return torch.zeros_like(likeness)
        return log_gap(likeness) - (self.by_class[labels] + self.by_class.mean()) / 2  # a small class says little


def joined(learned_odds: Tensor, logits: Tensor, is_learned: Tensor) -> Tensor:
    """Log-probabilities [B, C], from the log-odds [B] that the name is a learned one, and logits within each group."""
    within = [logits.masked_fill(~group, -torch.inf).log_softmax(1) for group in (is_learned, ~is_learned)]
    odds = learned_odds[:, None]
    return torch.where(is_learned, logsigmoid(odds) + within[0], logsigmoid(-odds) + within[1])
