"""The frozen model: the floor for accuracy, and by definition an SCR of 0."""

from dataclasses import dataclass

import gin
from torch import Tensor

from keepsight.learning.inputs import Classes, Images, Task
from keepsight.learning.method import Method, cosines
from keepsight.learning.trainer import Trainer


@gin.configurable
@dataclass(kw_only=True, eq=False)
class ZeroShot(Method):
    def learn(self, task: Task, trainer: Trainer) -> None:
        """Nothing is learned."""

    def has_fixed_towers(self) -> bool:
        return True

    def score(self, images: Images, classes: Classes) -> Tensor:
        return cosines(images.frozen, self.text_features(classes))

    def softmax_factor(self) -> float | None:
        return self.backbone.info.logit_scale
