"""L2P (Wang et al., CVPR 2022): each image takes prompt tokens from one pool. See docs/methods/trained-rivals.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import gin
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import one_hot

from keepsight.backbones.backbone import Backbone
from keepsight.learning.method import cosines
from keepsight.methods.parts.prompting import PromptMethod, PromptPresence

INITIAL_BOUND = 0.01


def most_frequent(chosen: Tensor, pool_size: int) -> Tensor:
    """Each image's choices [B, k] -> the batch's k most frequent, [1, k]. A tie goes to the earlier prompt."""
    votes = one_hot(chosen.flatten(), pool_size).sum(0)
    return votes.argsort(descending=True, stable=True)[None, : chosen.shape[1]]


@gin.configurable
@dataclass(kw_only=True, eq=False)
class L2p(PromptMethod):
    resumes: ClassVar[bool] = True

    # gin/l2p.gin says what each means.
    pool_size: PositiveInt
    length: PositiveInt
    top_k: PositiveInt
    key_weight: NonNegativeFloat
    batch_vote: bool

    def check(self, classes: Sequence[str]) -> None:
        if self.top_k > self.pool_size:
            raise ValueError(f"top_k cannot be above pool_size, which is {self.pool_size}")

    def feature_width(self) -> int:
        return self.vit.width

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        self.learned.prompts = nn.Parameter(INITIAL_BOUND * torch.rand(self.pool_size, self.length, self.vit.width))
        self.learned.keys = nn.Parameter(INITIAL_BOUND * torch.rand(self.pool_size, backbone.info.embed_dim))

    def features(self, pixels: Tensor, queries: Tensor) -> Tensor:
        return self.prompted(pixels, cosines(queries, self.learned.keys).topk(self.top_k).indices)

    def training_features(self, pixels: Tensor, queries: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        matches = cosines(queries, self.learned.keys)
        chosen = matches.topk(self.top_k).indices
        if self.batch_vote:
            chosen = most_frequent(chosen, self.pool_size)
        pull = (matches * one_hot(chosen, self.pool_size).sum(1)).sum(1).mean()
        return self.prompted(pixels, chosen), {"keys": -self.key_weight * pull}

    def prompted(self, pixels: Tensor, chosen: Tensor) -> Tensor:
        """With the prompts at these places [B or 1, k] -> the mean output of their tokens, [B, width]."""
        return self.vit(pixels, tokens=self.learned.prompts[chosen].flatten(1, 2)).tokens.mean(1)


@gin.configurable
@dataclass(kw_only=True, eq=False)
class L2pPresence(PromptPresence, L2p):
    resumes: ClassVar[bool] = True
