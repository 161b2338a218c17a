"""Sequential fine-tuning of both towers, with nothing against forgetting."""

from dataclasses import dataclass

import gin
from torch import nn

from keepsight.backbones.backbone import Backbone
from keepsight.methods.tuning import SequentialTuning


@gin.configurable
@dataclass(kw_only=True, eq=False)
class Finetune(SequentialTuning):
    def attach(self, backbone: Backbone) -> None:
        super().attach(backbone)
        # The weights without their modules, which so stay in evaluation mode.
        self.learned.image = nn.ParameterList(backbone.model.visual.parameters())
        self.learned.text = nn.ParameterList(backbone.model.text.parameters())
