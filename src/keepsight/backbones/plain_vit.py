"""A timm ViT with no text tower, behind the part of open_clip's interface that image code uses."""

from pathlib import Path
from typing import Any

import timm
import torch
from timm.models._hub import save_for_hf
from torch import Tensor, nn

from keepsight.errors import KeepsightError

WEIGHTS_FILE = "model.safetensors"


class PlainVit(nn.Module):
    def __init__(self, name: str, image_size: int | None = None) -> None:
        super().__init__()
        self.visual: Any = timm.create_model(name, pretrained=True, num_classes=0)
        if type(self.visual) is not timm.models.VisionTransformer:
            raise KeepsightError(f"timm:{name} is not a plain ViT. Choose one such as vit_base_patch16_224.dino.")
        tower: Any = self.visual
        if image_size:
            tower.set_input_size((image_size, image_size))
        tower.image_size, tower.patch_size = tower.patch_embed.img_size, tower.patch_embed.patch_size
        resizing = {"size": tower.image_size, "resize_mode": "shortest", "fill_color": 0}
        tower.preprocess_cfg = resizing | {key: tower.pretrained_cfg[key] for key in ("mean", "std", "interpolation")}
        self.embed_dim = self.visual.num_features
        self.logit_scale = torch.zeros(())

    def encode_image(self, pixels: Tensor, normalize: bool) -> Tensor:
        features: Tensor = self.visual(pixels)
        return features


def check_name(name: str) -> None:
    if not name.startswith("local-dir:") and not timm.is_model_pretrained(name):
        raise KeepsightError(f"timm has no pretrained model called {name}. See timm.list_pretrained('vit_*').")


def save(name: str, out: Path) -> PlainVit:
    """Write a folder that `PlainVit(f"local-dir:{out}")` opens offline."""
    model = PlainVit(name)
    save_for_hf(model.visual, str(out), safe_serialization=True)
    return model
