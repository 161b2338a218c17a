"""A regression favours the classes that have many rows. These corrections give a small class the same chance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from keepsight.methods.parts.ridge import usual_scale

ENOUGH_IMAGES = 100  # beyond about so many, more images hardly widen a class
RIDGE_POWER, GAIN_POWER, LOGIT_SHIFT = 0.3, 0.28, 0.5


def log_sizes(counts: Tensor) -> Tensor:
    """Each class's images [C] -> the log of their effective number, less its mean over the classes."""
    logs = -(1 / counts + 1 / ENOUGH_IMAGES).log()
    return logs - logs.mean()


@dataclass(frozen=True)
class Balance:
    """A class's score is gain (p(x) + k(x, X) a) + offset."""

    gains: Tensor  # [C]
    offsets: Tensor  # [C]

    @classmethod
    def of(cls, sizes: Tensor) -> "Balance":
        """`sizes` are those of `log_sizes`."""
        return cls((-GAIN_POWER * sizes).exp(), -LOGIT_SHIFT * sizes / usual_scale(len(sizes)))

    def __call__(self, scores: Tensor) -> Tensor:
        return torch.addcmul(self.offsets, self.gains, scores)
