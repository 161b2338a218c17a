"""The backbone as a project's params set it up."""

from typing import TYPE_CHECKING

from keepsight.artifacts.layout import Layout
from keepsight.backbones.loading import once
from keepsight.params import Params

if TYPE_CHECKING:
    from keepsight.backbones.backbone import Backbone


def backbone_of(layout: Layout, params: Params) -> "Backbone":
    from keepsight.scenarios.backbone import backbone_for  # imports torch, which a stage with no work is spared

    settings = params.image_size, params.precision, params.preparation, params.memory
    return backbone_for(params.scenario, layout.backbone, *settings, mapped=True)


def frozen_backbone_of(layout: Layout, params: Params) -> "Backbone":
    """For stages that only encode. Those of one process share it, so that its weights are laid out once."""
    backbone = backbone_of(layout, params)
    if params.scenario == "generation":  # too large to keep
        return backbone
    return once(layout.backbone, repr([backbone.identity, params.memory]), lambda: backbone)
