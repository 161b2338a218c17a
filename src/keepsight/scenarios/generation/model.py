"""The pretrained model, as this scenario runs it."""

from pathlib import Path

from keepsight.backbones.generative.captioner import Captioner
from keepsight.scaling.memory import UNLIMITED, Memory


def load(folder: Path, image_size: int | None, precision: str, memory: Memory = UNLIMITED) -> Captioner:
    return Captioner(folder, image_size, precision, memory=memory)
