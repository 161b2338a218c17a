"""A trained method as one module from pixels to scores, which is what another runtime needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from torch import Tensor, nn
from torch.nn.functional import normalize

from keepsight.backbones import blocks
from keepsight.backbones.backbone import Backbone
from keepsight.learning.inputs import Images


class PixelScorer(nn.Module):
    """uint8 [B, 3, H, W] -> `score` of those pixels, which uses the image tower and what was learned."""

    def __init__(self, backbone: Backbone, learned: nn.Module, score: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.tower, self.learned, self._score = backbone.vision.module, learned, score

    def forward(self, pixels: Tensor) -> Tensor:
        return self._score(pixels)


class FeatureScorer(nn.Module):
    """uint8 [B, 3, H, W] -> `head` of the image tower's features, as the tower now is."""

    def __init__(self, backbone: Backbone, learned: nn.Module, head: Callable[[Images], Tensor]) -> None:
        """`learned` holds whatever the method has hooked into the tower. `head` reads only features, never files."""
        super().__init__()
        self.tower, self.learned = backbone.vision.module, learned
        self.second = backbone.second.model if backbone.info.second_width else None
        self._backbone, self._head = backbone, head

    def forward(self, pixels: Tensor) -> Tensor:
        return self.of_features(self.features(pixels))

    def of_features(self, images: Images) -> Tensor:
        return self._head(images)

    def features(self, pixels: Tensor) -> Images:
        """A second tower runs only if the inner features are read."""
        with self._backbone.autocast(), blocks.tapped(self.tower) as means:
            features = self.tower(self._backbone.normalised(pixels)).float()
        return _Batch((), features, cache(lambda _: self._backbone.inner_features(means, pixels).cpu()))


class CosineScorer(FeatureScorer):
    """The cosines [B, C] of the features with one direction for each class."""

    def __init__(self, backbone: Backbone, learned: nn.Module, directions: Tensor) -> None:
        unit = normalize(directions, dim=1)
        super().__init__(backbone, learned, lambda images: normalize(images.frozen, dim=1) @ unit.T)


@dataclass(frozen=True)
class _Batch(Images):
    """It has no files. So its length is 0, and nothing splits it by a size that an exported graph leaves open."""
