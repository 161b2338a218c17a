"""Fetch the pretrained model, and save it as a folder that loads offline."""

from keepsight.artifacts.layout import Layout
from keepsight.backbones.fetch import save_backbone
from keepsight.backbones.names import resolve
from keepsight.params import Params


def backbone(layout: Layout, params: Params) -> None:
    save_backbone(params.backbone, resolve(params.backbone, layout.pipeline / "backbones.yaml"), layout.backbone)
