"""Encoding once what is scored twice, for towers that no longer change."""

from collections.abc import Sequence

import torch
from torch import Tensor

from keepsight.backbones.backbone import Backbone
from keepsight.data.images import Blob


def remember(backbone: Backbone) -> None:
    """From now on it keeps every class's features, and those of the latest list of images."""
    encode_images, encode_classes = backbone.encode_images, backbone.encode_classes
    latest: dict[Blob, Tensor] = {}
    classes: dict[tuple[str, ...], Tensor] = {}

    def images_once(images: Sequence[Blob]) -> Tensor:
        if not all(image in latest for image in images):
            latest.clear()
            latest.update(zip(images, encode_images(images), strict=True))
        return torch.stack([latest[image] for image in images])

    def classes_once(prompts: Sequence[Sequence[str]]) -> Tensor:
        if new := [group for group in dict.fromkeys(map(tuple, prompts)) if group not in classes]:
            classes.update(zip(new, encode_classes(new), strict=True))
        return torch.stack([classes[tuple(group)] for group in prompts])

    vars(backbone).update(encode_images=images_once, encode_classes=classes_once)
