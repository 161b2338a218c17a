"""The pretrained model, as this scenario runs it."""

from pathlib import Path

from keepsight.backbones.backbone import Backbone
from keepsight.scaling.memory import UNLIMITED, Memory


def load(folder: Path, image_size: int | None, precision: str, memory: Memory = UNLIMITED) -> Backbone:
    return Backbone(folder, image_size, precision, memory=memory)
