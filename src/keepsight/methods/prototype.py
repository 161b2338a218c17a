"""The nearest class mean, on frozen features."""

from collections.abc import Set
from dataclasses import dataclass
from typing import ClassVar

import gin
import torch
from torch import Tensor

from keepsight.artifacts.facts import Change
from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Images, Task
from keepsight.learning.method import cosines
from keepsight.learning.trainer import Trainer
from keepsight.methods.parts.heads import FrozenHeadMethod


@gin.configurable
@dataclass(kw_only=True, eq=False)
class Prototype(FrozenHeadMethod):
    supports: ClassVar[Set[Change]] = frozenset({"add", "edit"})

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        self.learned.register_buffer("means", torch.empty(0, self.output_width))

    def learn(self, task: Task, trainer: Trainer) -> None:
        means = [members.mean(0) for members in task.by_class(self.unit_outputs(task.images))]
        self.learned.means = torch.cat([self.learned.means, torch.stack(means).to(self.backbone.device)])

    def head_scores(self, images: Images) -> Tensor:
        return cosines(self.unit_outputs(images).to(self.backbone.device), self.learned.means)

    def head_factor(self) -> float:
        return self.backbone.info.logit_scale
