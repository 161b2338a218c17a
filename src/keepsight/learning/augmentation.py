"""Random changes to training images. They draw from torch's seeded stream."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

Augmentation = list[Literal["flip", "crop", "colour", "autoaugment", "randaugment", "occlusion", "cutout"]]


def augment(pixels: Tensor, steps: Sequence[str]) -> Tensor:
    """uint8 [B, 3, H, W] -> the same, with the steps applied in order and drawn anew for each image."""
    if not steps:
        return pixels
    from torchvision.transforms import v2  # takes seconds, which a method on cached features never has to spend

    known = {
        "flip": v2.RandomHorizontalFlip(),
        "crop": v2.RandomResizedCrop(pixels.shape[-2:]),
        "colour": v2.ColorJitter(0.2, 0.2, 0.2, 0.1),
        "autoaugment": v2.AutoAugment(),
        "randaugment": v2.RandAugment(),
        "occlusion": occlude,
        "cutout": cut_out,
    }
    transform = v2.Compose([known[step] for step in steps])
    return torch.stack([transform(image) for image in pixels.cpu()])


def occlude(image: Tensor) -> Tensor:
    """uint8 [3, H, W] with noise in one rectangle: 10 to 40% of the area, of aspect ratio 1/3 to 3."""
    _, rows, columns = image.shape
    area = torch.empty(()).uniform_(0.1, 0.4).item() * rows * columns
    aspect = torch.empty(()).uniform_(0.33, 3).item()
    height, width = min(round(math.sqrt(area * aspect)), rows), min(round(math.sqrt(area / aspect)), columns)
    top, left = (int(torch.randint(room + 1, ())) for room in (rows - height, columns - width))
    covered = image.clone()
    covered[:, top : top + height, left : left + width] = torch.randint(256, (3, height, width), dtype=torch.uint8)
    return covered


def cut_out(image: Tensor) -> Tensor:
    """uint8 [3, H, W] with one random colour over a fifth of each side, around a random point."""
    spans = []
    for side in image.shape[1:]:
        centre, half = int(torch.randint(side, ())), max(round(0.1 * side), 1)
        spans.append(slice(max(centre - half, 0), centre + half))
    covered = image.clone()
    covered[:, spans[0], spans[1]] = torch.randint(256, (3, 1, 1), dtype=torch.uint8)
    return covered
