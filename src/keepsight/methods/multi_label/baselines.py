"""The frozen model, and sequential tuning of weights that all classes share. See docs/methods/baselines.md."""

from dataclasses import dataclass

import gin
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Classes, Images, PixelExamples, Task
from keepsight.learning.method import MultiLabelMethod, softmax_logits
from keepsight.learning.trainer import Trainer
from keepsight.methods.parts.weights import WeightTuning
from keepsight.methods.zero_shot import ZeroShot


@gin.configurable
@dataclass(kw_only=True, eq=False)
class ZeroShotPresence(ZeroShot, MultiLabelMethod):
    softmax: bool  # False scores each class by itself, as the methods that learn must

    def presence(self, images: Images, classes: Classes) -> Tensor:
        scores = self.backbone.info.logit_scale * self.score(images, classes)
        return softmax_logits(scores) if self.softmax else scores


@gin.configurable
@dataclass(kw_only=True, eq=False)
class FinetunePresence(WeightTuning, MultiLabelMethod):
    """Binary cross-entropy on the new classes, with the scaled cosine plus one shared bias as the logit."""

    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        self.learned.bias = nn.Parameter(torch.zeros(()))

    def learn(self, task: Task, trainer: Trainer) -> None:
        if not task.first:
            # Cosines are far from centred. Start where the frozen model's positives and negatives meet.
            frozen = self.logits(task.images.frozen, task.new.frozen).cpu()
            sides = [frozen[task.labels == side].mean() for side in task.labels.unique()]
            self.learned.bias.fill_(-torch.stack(sides).mean())

        def loss(pixels: Tensor, labels: Tensor) -> Tensor:
            logits = self.logits(*self.encode(pixels, task.new)) + self.learned.bias
            return binary_cross_entropy_with_logits(logits, labels * (1 - self.ls) + self.ls / 2)

        self.tune(trainer, PixelExamples(self.backbone, task.images, task.labels), loss)

    def presence(self, images: Images, classes: Classes) -> Tensor:
        logits: Tensor = self.backbone.info.logit_scale * self.score(images, classes) + self.learned.bias
        return logits
