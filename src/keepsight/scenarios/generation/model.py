"""The pretrained model, as this scenario runs it."""

from pathlib import Path

from keepsight.backbones.generative.captioner import Captioner


def load(folder: Path, image_size: int | None, precision: str) -> Captioner:
    return Captioner(folder, image_size, precision)
