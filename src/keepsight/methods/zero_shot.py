"""The frozen model: the floor for accuracy, and by definition an SCR of 0."""

from collections.abc import Set
from dataclasses import dataclass
from typing import ClassVar

import gin
from torch import Tensor, nn

from keepsight.artifacts.facts import Change
from keepsight.learning.inputs import Classes, Images, Task
from keepsight.learning.method import Method, cosines
from keepsight.learning.trainer import Trainer


@gin.configurable
@dataclass(kw_only=True, eq=False)
class ZeroShot(Method):
    supports: ClassVar[Set[Change]] = frozenset({"add", "revisit", "edit"})

    def learn(self, task: Task, trainer: Trainer) -> None:
        """Nothing is learned."""

    def has_fixed_towers(self) -> bool:
        return True

    def score(self, images: Images, classes: Classes) -> Tensor:
        return cosines(images.frozen, self.frozen_texts(classes))

    def scorer(self, classes: Classes) -> nn.Module | None:
        return self.feature_scorer(classes)

    def softmax_factor(self, classes: Classes) -> float | None:
        return self.backbone.info.logit_scale
