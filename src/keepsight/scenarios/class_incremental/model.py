"""The pretrained model, as this scenario runs it."""

from pathlib import Path

from keepsight.backbones.backbone import Backbone


def load(folder: Path, image_size: int | None, precision: str) -> Backbone:
    return Backbone(folder, image_size, precision)
