"""What a second image tower adds to an image's frozen features, and where that lies among the inner ones."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

ROWS = 3  # its output, and the range and the spread of its patch tokens


def summary(tower: Any, x: Tensor) -> Tensor:
    """A timm ViT's input [B, 3, H, W] -> [B, ROWS, width].

    A mean over the patches would hide a small defect. Each channel's range and spread show it, wherever it lies.
    """
    tokens = tower.forward_features(x)
    patches = tokens[:, tower.num_prefix_tokens :].float()
    spread = (patches - patches.mean(1, keepdim=True)).square().mean(1).sqrt()
    return torch.stack([tower.forward_head(tokens).float(), patches.amax(1) - patches.amin(1), spread], dim=1)


def appended(inner: Tensor, rows: Tensor) -> Tensor:
    """[B, taps, width], [B, ROWS, its width] -> [B, taps + ROWS, the greater width]. Zeros fill the narrower ones."""
    width = max(inner.shape[2], rows.shape[2])
    return torch.cat([pad(part, (0, width - part.shape[2])) for part in (inner, rows)], dim=1)


def parted(inner: Tensor, second_width: int) -> tuple[Tensor, Tensor]:
    """Undo `appended`. With a width of 0, the second part has no rows."""
    taps = inner.shape[1] - (ROWS if second_width else 0)
    return inner[:, :taps], inner[:, taps:, :second_width]
