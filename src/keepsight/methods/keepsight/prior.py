"""What the texts say about an image, as the starting point of the regression."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

USUAL_SPREAD = 2.0  # of zero-shot logits over the names


def trust_in(logits: Tensor, labels: Tensor) -> Tensor:
    """The factor from 0 to 1 on zero-shot's logits [N, C] that explains the labels, as its posterior mean.

    It is near 1 where the texts are good, and near 0 where the names mean nothing to the model.
    """
    factors = torch.linspace(0, 1, 21)
    losses = torch.stack([cross_entropy(factor * logits, labels, reduction="sum") for factor in factors])
    return (-losses).softmax(0) @ factors


@dataclass(frozen=True)
class Prior:
    texts: Tensor  # [C, D], times the logit scale, and less their mean
    trust: Tensor  # []
    gain: Tensor  # []

    @classmethod
    def of(cls, texts: Tensor, outputs: Tensor, labels: Tensor, fit_trust: bool) -> "Prior":
        """texts [C, D], times the logit scale; the training images' unit outputs [N, D], and their labels [N]."""
        texts = texts - texts.mean(0)
        logits = outputs @ texts.T
        trust = trust_in(logits, labels) if fit_trust else torch.ones(())
        # Where all names are close, as textures are, the logits differ little and still tell much.
        spread = logits.square().mean().sqrt().clamp(min=USUAL_SPREAD / 10)
        return cls(texts, trust, trust * (USUAL_SPREAD / spread).sqrt())

    def logits(self, outputs: Tensor) -> Tensor:
        """u(x): [B, D] -> [B, C]."""
        return self.gain * outputs @ self.texts.T
