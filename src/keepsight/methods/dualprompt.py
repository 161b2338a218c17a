"""DualPrompt (Wang et al., ECCV 2022): general prefixes, and those of each task. See docs/methods/trained-rivals.md."""

from dataclasses import dataclass
from typing import ClassVar

import gin
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Task
from keepsight.learning.method import cosines
from keepsight.learning.trainer import Trainer
from keepsight.methods.parts.growing import GrowingParameter
from keepsight.methods.parts.prompting import PromptMethod, PromptPresence

INITIAL_BOUND = 0.01


@gin.configurable
@dataclass(kw_only=True, eq=False)
class DualPrompt(PromptMethod):
    resumes: ClassVar[bool] = True

    # gin/dualprompt.gin says what each means.
    general_blocks: NonNegativeInt
    general_length: PositiveInt
    expert_blocks: PositiveInt
    expert_length: PositiveInt
    key_weight: NonNegativeFloat

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        backbone.read_class_token_only()
        general = min(self.general_blocks, self.vit.depth - 1)
        expert = min(self.expert_blocks, self.vit.depth - general)
        self.learned.general = nn.Parameter(INITIAL_BOUND * torch.rand(general, 2, self.general_length, self.vit.width))
        self.learned.experts = GrowingParameter(expert, 2, self.expert_length, self.vit.width)  # a row for each task
        self.learned.keys = GrowingParameter(backbone.info.embed_dim)

    def learn(self, task: Task, trainer: Trainer) -> None:
        experts, keys = self.learned.experts, self.learned.keys
        experts.grow(experts.new if len(experts.new) else INITIAL_BOUND * torch.rand(1, *experts.new.shape[1:]))
        keys.grow(INITIAL_BOUND * torch.rand(1, self.backbone.info.embed_dim))
        super().learn(task, trainer)
        trainer.log["own_key_share"] = (self.nearest_task(task.images.frozen) == len(keys.old)).float().mean().item()

    def nearest_task(self, queries: Tensor) -> Tensor:
        """[B, D] -> [B]."""
        return cosines(queries, self.learned.keys.all()).argmax(1)

    def features(self, pixels: Tensor, queries: Tensor) -> Tensor:
        return self.prompted(pixels, self.learned.experts.all()[self.nearest_task(queries)])

    def training_features(self, pixels: Tensor, queries: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        pull = cosines(queries, self.learned.keys.new).mean()
        return self.prompted(pixels, self.learned.experts.new), {"keys": -self.key_weight * pull}

    def prompted(self, pixels: Tensor, experts: Tensor) -> Tensor:
        """With the general prefixes, and then these [B or 1, blocks, 2, L, width] -> [B, D]."""
        prefixes = [*self.learned.general[None].unbind(1), *experts.unbind(1)]
        return self.vit(pixels, prefixes=dict(enumerate(prefixes))).features


@gin.configurable
@dataclass(kw_only=True, eq=False)
class DualPromptPresence(PromptPresence, DualPrompt):
    resumes: ClassVar[bool] = True
