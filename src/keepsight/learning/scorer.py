"""A trained method as one module from pixels to scores, which is what another runtime needs."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from keepsight.backbones.backbone import Backbone


class CosineScorer(nn.Module):
    """uint8 [B, 3, H, W] -> the cosines [B, C] of the image tower's features with one direction for each class."""

    directions: Tensor

    def __init__(self, backbone: Backbone, learned: nn.Module, directions: Tensor) -> None:
        """`learned` holds whatever the method has hooked into the tower."""
        super().__init__()
        self.tower, self.learned = backbone.vision.module, learned
        self._backbone = backbone
        self.register_buffer("directions", normalize(directions, dim=1))

    def forward(self, pixels: Tensor) -> Tensor:
        with self._backbone.autocast():
            features = self.tower(self._backbone.normalised(pixels))
        return torch.matmul(normalize(features.float(), dim=1), self.directions.T)
