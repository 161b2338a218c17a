"""A timm ViT with no text tower, behind the part of open_clip's interface that image code uses."""

from pathlib import Path
from typing import Any

import timm
import torch
from timm.data.constants import DEFAULT_CROP_PCT
from timm.models._hub import save_for_hf
from torch import Tensor, nn

from keepsight.artifacts.backbone_info import INFO_FILE, BackboneInfo
from keepsight.backbones.undrawn import Undrawn
from keepsight.errors import KeepsightError

WEIGHTS_FILE = "model.safetensors"
_RESIZE_MODES = {"squash": "squash", "border": "longest"}  # timm's `crop_mode` in open_clip's words


class PlainVit(nn.Module):
    def __init__(self, name: str, image_size: int | None = None, pinned: str | None = None) -> None:
        """`pinned` is the place of the weights on the hub, as REPOSITORY@COMMIT."""
        super().__init__()
        overlay = {"hf_hub_id": pinned} if pinned else None
        folder = Path(name.removeprefix("local-dir:"))
        is_saved = name.startswith("local-dir:") and (folder / INFO_FILE).is_file()
        # timm also rescales what it would have drawn. Only a ViT has the option to leave that out.
        options: dict[str, Any] = {"weight_init": "skip"} if is_saved or name.startswith("vit_") else {}
        with Undrawn():
            self.visual: Any = timm.create_model(
                name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=0, **options
            )
        if type(self.visual) is not timm.models.VisionTransformer:
            raise KeepsightError(f"timm:{name} is not a plain ViT. Choose one such as vit_base_patch16_224.dino.")
        tower: Any = self.visual
        if image_size:
            tower.set_input_size((image_size, image_size))
        tower.image_size, tower.patch_size = tower.patch_embed.img_size, tower.patch_embed.patch_size
        resizing = {"size": tower.image_size, "resize_mode": "shortest", "fill_color": 0}
        tower.preprocess_cfg = resizing | {key: tower.pretrained_cfg[key] for key in ("mean", "std", "interpolation")}
        if is_saved:
            tower.preprocess_cfg |= BackboneInfo.load(folder).resizing
        self.embed_dim = self.visual.num_features
        self.logit_scale = torch.zeros(())

    def own_resizing(self) -> dict[str, Any]:
        """How timm's test transform differs from resizing the shorter side to the input size."""
        config = self.visual.pretrained_cfg
        mode = _RESIZE_MODES.get(config.get("crop_mode"), "shortest")
        return {"crop_pct": config.get("crop_pct") or DEFAULT_CROP_PCT, "resize_mode": mode}

    def encode_image(self, pixels: Tensor, normalize: bool) -> Tensor:
        features: Tensor = self.visual(pixels)
        return features


def check_name(name: str) -> None:
    if not name.startswith("local-dir:") and not timm.is_model_pretrained(name):
        raise KeepsightError(f"timm has no pretrained model called {name}. See timm.list_pretrained('vit_*').")


def save(model: PlainVit, out: Path) -> Path:
    """Write a folder that `PlainVit(f"local-dir:{out}")` opens offline. Returns the file of its weights."""
    save_for_hf(model.visual, str(out), safe_serialization=True)
    return out / WEIGHTS_FILE
