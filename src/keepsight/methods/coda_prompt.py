"""CODA-Prompt (Smith et al., CVPR 2023): prefixes that are sums of components. See docs/methods/trained-rivals.md."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import gin
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Task
from keepsight.learning.trainer import Schedule, Trainer
from keepsight.methods.parts.components import ComponentPool
from keepsight.methods.parts.prompting import PromptMethod
from keepsight.methods.parts.schedules import by_epoch


@gin.configurable
@dataclass(kw_only=True, eq=False)
class CodaPrompt(PromptMethod):
    resumes: ClassVar[bool] = True

    # gin/coda-prompt.gin says what each means.
    blocks: PositiveInt
    components_per_task: PositiveInt
    length: Annotated[int, Field(gt=0, multiple_of=2)]

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        backbone.read_class_token_only()
        sizes, blocks = (backbone.info.embed_dim, self.length, self.vit.width), min(self.blocks, self.vit.depth)
        self.learned.pools = nn.ModuleList(ComponentPool(*sizes) for _ in range(blocks))

    def learn(self, task: Task, trainer: Trainer) -> None:
        for pool in self.learned.pools:
            pool.grow(self.components_per_task)
        super().learn(task, trainer)

    def new_head_rows(self, classes: int) -> Tensor:
        fresh = nn.Linear(self.feature_width(), classes)
        return torch.cat([fresh.weight, fresh.bias[:, None]], dim=1)

    def schedule(self) -> Schedule:
        return by_epoch(self.epochs, lambda epoch: math.cos(0.495 * math.pi * epoch / max(self.epochs - 1, 1)))

    def features(self, pixels: Tensor, queries: Tensor) -> Tensor:
        """The first half of a block's prompt goes before its keys, and the second before its values."""
        prefixes = [pool(queries).unflatten(1, (2, -1)) for pool in self.learned.pools]
        return self.vit(pixels, prefixes=dict(enumerate(prefixes))).features
